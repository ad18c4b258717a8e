/* Chains made from arcs, and networks, against the textbook's loops on the matrix. */
#include "reference.h"

enum { LENGTH = 14 };

static double *by_arc(const problem *p, const rhmm_arcs *arcs, const double *matrix) {
    double *values = doubles(arcs->count);
    for (int64_t a = 0; a < arcs->count; a++)
        values[a] = matrix[arcs->sources[a] * p->n + arcs->targets[a]];
    return values;
}

static void compare_network(const problem *p, const answers *wanted, const double *arc_counts,
                            const rhmm_graph *graph) {
    int64_t n = p->n;
    bool silent = graph->n_states > n;
    rhmm_network_input input = {LENGTH, n, p->scores, INFINITY, NULL, NULL};
    rhmm_network *network;
    double total = NAN;
    for (rhmm_network_use use = RHMM_FOR_SUMS; use <= RHMM_FOR_BEAMS; use++) {
        CHECK_OK(rhmm_network_new(graph, use, &network, NULL));
        CHECK_OK(rhmm_network_smooth(network, &input, NULL, &total, NULL));
        CHECK_CLOSE(total, wanted->log_likelihoods[0], 1e-11);
        rhmm_network_counts counts = counts_for(graph, &input);
        CHECK_OK(rhmm_network_smooth(network, &input, &counts, &total, NULL));
        CHECK_CLOSE(total, wanted->log_likelihoods[0], 1e-11);
        CHECK_ALL_CLOSE(LENGTH * n, counts.column_gamma, wanted->gamma, 1e-9);
        CHECK_ALL_CLOSE(graph->arcs.count - 2 * n * silent, counts.arc_counts, arc_counts, 1e-9);
        CHECK_ALL_CLOSE(n, counts.start_counts + 2 * n * silent, wanted->gamma, 1e-9);
        CHECK_ALL_CLOSE(n, counts.end_counts, wanted->gamma + (LENGTH - 1) * n, 1e-9);
        rhmm_network_free(network);
    }

    rhmm_network_path path = {integers(LENGTH), integers(2), 2, 0};
    CHECK_OK(rhmm_network_new(graph, RHMM_FOR_PATHS, &network, NULL));
    CHECK_OK(rhmm_network_viterbi(network, &input, &path, &total, NULL));
    CHECK(path.n_arcs == (silent ? 3 * LENGTH - 2 : LENGTH - 1));
    path.arcs = integers(path.capacity = path.n_arcs + 1);
    CHECK_OK(rhmm_network_viterbi(network, &input, &path, &total, NULL));
    CHECK_CLOSE(total, wanted->best_scores[0], 1e-11);
    check_paths_are_best(p, wanted, path.states);
    for (int64_t t = 1; t < LENGTH; t++)
        CHECK(graph->arcs.targets[path.arcs[silent ? 3 * t : t - 1]] == path.states[t]);
    CHECK(rhmm_network_smooth(network, &input, NULL, &total, NULL) == RHMM_BAD_ARGUMENT);
    rhmm_network_free(network);
}

static void compare(const problem *p) {
    int64_t n = p->n, *path = integers(LENGTH);
    answers wanted = solve(p, NULL);
    rhmm_arcs arcs = arcs_of(p);
    rhmm_block block = {.n_steps = LENGTH, .log_scores = p->scores};
    rhmm_chain *chain;
    CHECK_OK(rhmm_chain_from_arcs(n, p->start, &arcs, p->end, &chain));

    double total = NAN, *counts = by_arc(p, &arcs, wanted.transition_counts);
    rhmm_smoothing want = {.gamma = doubles(LENGTH * n),
                           .transition_counts = filled(arcs.count, 0)};
    CHECK_OK(rhmm_smooth(chain, &block, &want, &total, NULL));
    CHECK_CLOSE(total, wanted.log_likelihoods[0], 1e-11);
    CHECK_ALL_CLOSE(LENGTH * n, want.gamma, wanted.gamma, 1e-9);
    CHECK_ALL_CLOSE(arcs.count, want.transition_counts, counts, 1e-9);

    want = (rhmm_smoothing){.xi = doubles((LENGTH - 1) * arcs.count)};
    CHECK_OK(rhmm_smooth(chain, &block, &want, &total, NULL));
    for (int64_t t = 0; t < LENGTH - 1; t++)
        CHECK_ALL_CLOSE(arcs.count, want.xi + t * arcs.count,
                        by_arc(p, &arcs, wanted.xi + t * n * n), 1e-9);

    CHECK_OK(rhmm_viterbi(chain, &block, 0, &total, path, NULL));
    check_paths_are_best(p, &wanted, path);
    rhmm_chain_free(chain);

    rhmm_graph graph = graph_of(p), with_silent = with_silent_states(&graph);
    compare_network(p, &wanted, counts, &graph);
    compare_network(p, &wanted, counts, &with_silent);
}

static void arcs_give_the_answers_of_their_matrix(void) {
    const int64_t states[] = {1, 2, 3, 5, 8, 9, 17, 40, 67}, length = LENGTH;
    for (int at = 0; at < COUNT(states); at++)
        for (shape shape = DENSE; shape < N_SHAPES; shape++)
            for (double spread = 3; spread < 3000; spread *= 25) {
                describe("%d states, shape %d, spread %g", (int)states[at], (int)shape, spread);
                problem p = random_problem(states[at], shape, spread, 1, &length);
                compare(&p);
                release_arrays();
            }
}

/* Two paths, one in each state. State 0 is the better, but is 3 behind over the last step. */
static void a_beam_drops_the_path_that_is_behind_at_the_end(void) {
    const int64_t states[] = {0, 1};
    const double zeros[] = {0, 0}, scores[] = {0, -5, -3, 0};
    rhmm_graph graph = {2, zeros, zeros, {2, states, states, zeros}, states, NULL};
    rhmm_network_input input = {2, 2, scores, 2.9, NULL, NULL};
    rhmm_network *network;
    double total;
    CHECK_OK(rhmm_network_new(&graph, RHMM_FOR_BEAMS, &network, NULL));
    CHECK_OK(rhmm_network_smooth(network, &input, NULL, &total, NULL));
    CHECK_CLOSE(total, -5, 1e-12);
    rhmm_network_free(network);

    graph.groups = (const int64_t[]){7, 7};
    CHECK_OK(rhmm_network_new(&graph, RHMM_FOR_BEAMS, &network, NULL));
    CHECK_OK(rhmm_network_smooth(network, &input, NULL, &total, NULL));
    CHECK_CLOSE(total, plain_log_add(-3, -5), 1e-12);

    input.n_columns = 1;
    CHECK(rhmm_network_smooth(network, &input, NULL, &total, NULL) == RHMM_BAD_INDEX);
    rhmm_network_counts some = {.arc_counts = filled(2, 0)};
    CHECK(rhmm_network_smooth(network, &input, &some, &total, NULL) == RHMM_BAD_ARGUMENT);
    CHECK(rhmm_network_smooth(network, NULL, NULL, &total, NULL) == RHMM_BAD_ARGUMENT);
    rhmm_network_free(network);
}

/* Two chains of one length, each with its own column. The end of either leads to both starts. */
static void a_path_along_chains_takes_the_better_one_each_time(void) {
    enum { CHAIN = 27, N = 2 * CHAIN, N_ARCS = N + 2, N_STEPS = 9 * CHAIN };
    int64_t *sources = integers(N_ARCS), *targets = integers(N_ARCS), *columns = integers(N);
    double *log_start = filled(N, -INFINITY), *scores = uniforms(2 * N_STEPS, -1, 0);
    for (int64_t j = 0; j < N; j++)
        sources[j] = j, targets[j] = (j + 1) % N, columns[j] = j / CHAIN;
    for (int64_t k = 0; k < 2; k++) {
        sources[N + k] = (k + 1) * CHAIN - 1, targets[N + k] = k * CHAIN;
        log_start[k * CHAIN] = 0;
    }
    rhmm_arcs arcs = {N_ARCS, sources, targets, filled(N_ARCS, 0)};
    rhmm_graph graph = {N, log_start, filled(N, 0), arcs, columns, NULL};
    rhmm_network_input input = {N_STEPS, 2, scores, INFINITY, NULL, NULL};
    rhmm_network_path path = {.states = integers(N_STEPS)};
    rhmm_network *network;
    double total, wanted = 0;
    CHECK_OK(rhmm_network_new(&graph, RHMM_FOR_PATHS, &network, NULL));
    CHECK_OK(rhmm_network_viterbi(network, &input, &path, &total, NULL));
    rhmm_network_free(network);
    for (int64_t first = 0; first < N_STEPS; first += CHAIN) {
        double sums[2] = {0, 0};
        for (int64_t k = 0; k < 2 * CHAIN; k++) sums[k % 2] += scores[2 * first + k];
        int better = sums[1] > sums[0];
        wanted += sums[better];
        for (int64_t k = 0; k < CHAIN; k++) CHECK(path.states[first + k] == better * CHAIN + k);
    }
    CHECK_CLOSE(total, wanted, 1e-12);
}

static void first_steps_are_the_shortest_walks_from_the_start(void) {
    const int64_t sources[] = {0, 0, 1, 2}, targets[] = {1, 3, 2, 0};
    const double start[] = {0, -INFINITY, -INFINITY, -INFINITY}, weights[] = {0, -INFINITY, 0, 0};
    int64_t columns[] = {0, 0, 0, 0}, steps[4];
    rhmm_graph graph = {4, start, start, {4, sources, targets, weights}, columns, NULL};
    CHECK_OK(rhmm_first_steps(&graph, steps));
    CHECK(steps[0] == 0 && steps[1] == 1 && steps[2] == 2 && steps[3] == -1);
    columns[1] = RHMM_SILENT;
    CHECK_OK(rhmm_first_steps(&graph, steps));
    CHECK(steps[0] == 0 && steps[1] == 1 && steps[2] == 1 && steps[3] == -1);
    CHECK(rhmm_first_steps(&graph, NULL) == RHMM_BAD_ARGUMENT);
}

static void a_cycle_of_silent_states_is_refused(void) {
    const int64_t sources[] = {2, 2, 3}, targets[] = {1, 3, 2}, columns[] = {0, -1, -1, -1};
    double *zeros = filled(4, 0);
    rhmm_graph graph = {4, zeros, zeros, {3, sources, targets, zeros}, columns, NULL};
    rhmm_network *network;
    rhmm_report report;
    CHECK(rhmm_network_new(&graph, RHMM_FOR_SUMS, &network, &report) == RHMM_SILENT_CYCLE);
    CHECK(!network && report.step >= 2);
    graph.columns = (const int64_t[]){-1, -1, -1, -1};
    CHECK(rhmm_network_new(&graph, RHMM_FOR_SUMS, &network, NULL) == RHMM_BAD_ARGUMENT);
}

static rhmm_status refusal_of(const int64_t *sources, const int64_t *targets, double weight) {
    rhmm_chain *chain;
    rhmm_arcs arcs = {2, sources, targets, filled(2, weight)};
    rhmm_status status = rhmm_chain_from_arcs(2, filled(2, 0), &arcs, NULL, &chain);
    CHECK(chain == NULL);
    return status;
}

static void bad_arcs_are_refused(void) {
    const int64_t rising[] = {0, 1}, falling[] = {1, 0}, same[] = {1, 1}, outside[] = {0, 2};
    CHECK(refusal_of(falling, rising, 0) == RHMM_BAD_ARGUMENT);
    CHECK(refusal_of(same, same, 0) == RHMM_BAD_ARGUMENT);
    CHECK(refusal_of(NULL, same, 0) == RHMM_BAD_ARGUMENT);
    CHECK(refusal_of(rising, outside, 0) == RHMM_BAD_INDEX);
    CHECK(refusal_of(rising, rising, NAN) == RHMM_BAD_SCORE);
}

void run_tests(void) {
    RUN(arcs_give_the_answers_of_their_matrix);
    RUN(a_beam_drops_the_path_that_is_behind_at_the_end);
    RUN(a_path_along_chains_takes_the_better_one_each_time);
    RUN(first_steps_are_the_shortest_walks_from_the_start);
    RUN(a_cycle_of_silent_states_is_refused);
    RUN(bad_arcs_are_refused);
}
