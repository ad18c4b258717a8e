/* Networks: check a graph, put its states in order, and run the kernel. */
#include "network.h"

static void *allocate(int64_t count, size_t size) { return calloc((size_t)count + 1, size); }

static bool emits(const rhmm_graph *graph, int64_t state) { return graph->columns[state] >= 0; }

static rhmm_status check_graph(const rhmm_graph *graph) {
    if (!graph || graph->n_states < 1 || graph->n_states > RHMM_MAX_STATES || !graph->log_start ||
        !graph->log_end || !graph->columns)
        return RHMM_BAD_ARGUMENT;
    const rhmm_arcs *arcs = &graph->arcs;
    if (arcs->count < 0 || arcs->count > INT32_MAX ||
        (arcs->count && !(arcs->sources && arcs->targets && arcs->log_weights)))
        return RHMM_BAD_ARGUMENT;
    if (rhmm_find_bad_index(arcs->count, arcs->sources, graph->n_states) >= 0 ||
        rhmm_find_bad_index(arcs->count, arcs->targets, graph->n_states) >= 0)
        return RHMM_BAD_INDEX;
    bool any_emits = false;
    for (int64_t j = 0; j < graph->n_states; j++) {
        if (graph->columns[j] < RHMM_SILENT || graph->columns[j] >= INT32_MAX)
            return RHMM_BAD_INDEX;
        if (!is_score(graph->log_start[j]) || !is_score(graph->log_end[j])) return RHMM_BAD_SCORE;
        any_emits |= emits(graph, j);
    }
    for (int64_t a = 0; a < arcs->count; a++)
        if (!is_score(arcs->log_weights[a])) return RHMM_BAD_SCORE;
    return any_emits ? RHMM_OK : RHMM_BAD_ARGUMENT;
}

/* The arcs that can be taken, by their states at one end and then by number. The arcs of state j
 * are numbers[first[j]] to numbers[first[j + 1] - 1]. first is to be freed, and NULL on failure. */
typedef struct {
    int64_t *first, *numbers;
} arc_index;

static arc_index index_arcs(const rhmm_graph *graph, const int64_t *ends) {
    int64_t n = graph->n_states, count = graph->arcs.count;
    int64_t *first = allocate(n + 2 + count, sizeof *first);
    if (!first) return (arc_index){NULL, NULL};
    /* Each state's start is held one place late, and counts up to the next state's. */
    for (int64_t a = 0; a < count; a++)
        first[ends[a] + 2] += graph->arcs.log_weights[a] > -INFINITY;
    for (int64_t j = 2; j <= n; j++) first[j] += first[j - 1];
    for (int64_t a = 0; a < count; a++)
        if (graph->arcs.log_weights[a] > -INFINITY) first[n + 2 + first[ends[a] + 1]++] = a;
    return (arc_index){first, first + n + 2};
}

/* ---- The first steps ----------------------------------------------------------------------- */

/* A breadth-first walk from the start, in which leaving a silent state takes no step. */
static rhmm_status find_first_steps(const rhmm_graph *graph, int64_t *first_steps) {
    int64_t *queue = allocate(graph->n_states, sizeof *queue), n_queued = 0;
    arc_index out_of = index_arcs(graph, graph->arcs.sources);
    rhmm_status status = queue && out_of.first ? RHMM_OK : RHMM_NO_MEMORY;
    for (int64_t j = 0; status == RHMM_OK && j < graph->n_states; j++) {
        first_steps[j] = graph->log_start[j] > -INFINITY ? 0 : -1;
        if (first_steps[j] == 0) queue[n_queued++] = j;
    }
    for (int64_t begin = 0, end = 0, step = 0; begin < n_queued; begin = end, step++)
        for (int cost = 0; cost < 2; cost++)
            for (int64_t at = begin; at < (cost ? end : (end = n_queued)); at++) {
                int64_t i = queue[at];
                if (emits(graph, i) != cost) continue;
                for (int64_t k = out_of.first[i]; k < out_of.first[i + 1]; k++) {
                    int64_t j = graph->arcs.targets[out_of.numbers[k]];
                    if (first_steps[j] < 0) first_steps[j] = step + cost, queue[n_queued++] = j;
                }
            }
    free(queue);
    free(out_of.first);
    return status;
}

rhmm_status rhmm_first_steps(const rhmm_graph *graph, int64_t *first_steps) {
    rhmm_status status = first_steps ? check_graph(graph) : RHMM_BAD_ARGUMENT;
    return status == RHMM_OK ? find_first_steps(graph, first_steps) : status;
}

/* ---- Positions ----------------------------------------------------------------------------- */

enum { UNPLACED = -1, BEING_PLACED = -2 };

/* Place a silent state after the silent states that lead to it, depth first. stack has room for two
 * numbers per state. Returns a state on a cycle, or -1. */
static int64_t place_silent(rhmm_network *network, const rhmm_graph *graph, arc_index into,
                            int64_t state, int32_t *positions, int32_t *next, int64_t *stack) {
    int64_t *top = stack;
    top[0] = state, top[1] = into.first[state], positions[state] = BEING_PLACED;
    for (;;) {
        if (top[1] == into.first[top[0] + 1]) {
            network->states[positions[top[0]] = (*next)++] = (int32_t)top[0];
            if (top == stack) return -1;
            top -= 2;
            continue;
        }
        int64_t source = graph->arcs.sources[into.numbers[top[1]++]];
        if (positions[source] == BEING_PLACED) return source;
        if (positions[source] != UNPLACED) continue;
        top += 2;
        top[0] = source, top[1] = into.first[source], positions[source] = BEING_PLACED;
    }
}

/* As far as the arcs allow, states keep their order, or in a mirror image the reverse. */
static rhmm_status place_states(rhmm_network *network, const rhmm_graph *graph, int32_t *positions,
                                int64_t *on_cycle) {
    int64_t n = graph->n_states, width = network->kernels->width;
    bool mirrored = network->use == RHMM_FOR_BEAMS;
    for (int64_t p = 0; p < network->n_tiles * width; p++) network->states[p] = -1;
    int32_t next = 0;
    for (int64_t k = 0; k < n; k++) {
        int64_t j = mirrored ? n - 1 - k : k;
        positions[j] = emits(graph, j) ? next++ : UNPLACED;
        if (emits(graph, j)) network->states[positions[j]] = (int32_t)j;
    }
    if (next == n) return RHMM_OK;
    next = (int32_t)(network->n_emitting_tiles * width);
    int64_t *stack = allocate(2 * n, sizeof *stack);
    arc_index into = index_arcs(graph, graph->arcs.targets);
    rhmm_status status = stack && into.first ? RHMM_OK : RHMM_NO_MEMORY;
    for (int64_t k = 0; status == RHMM_OK && k < n; k++) {
        int64_t j = mirrored ? n - 1 - k : k;
        if (positions[j] != UNPLACED) continue;
        *on_cycle = place_silent(network, graph, into, j, positions, &next, stack);
        if (*on_cycle >= 0) status = RHMM_SILENT_CYCLE;
    }
    free(stack);
    free(into.first);
    return status;
}

static bool list_arcs(rhmm_network *network, const rhmm_graph *graph, const int32_t *positions) {
    const rhmm_arcs *arcs = &graph->arcs;
    int64_t n_positions = network->n_tiles * network->kernels->width;
    int64_t *first = network->first_arc = allocate(n_positions + 2, sizeof *first);
    network->arcs = allocate(arcs->count, sizeof *network->arcs);
    arc_index out_of = index_arcs(graph, arcs->sources);
    bool allocated = first && network->arcs && out_of.first;
    for (int64_t k = 0; allocated && k < out_of.first[graph->n_states]; k++)
        first[positions[arcs->targets[out_of.numbers[k]]] + 2]++;
    for (int64_t p = 2; allocated && p <= n_positions; p++) first[p] += first[p - 1];
    for (int32_t p = 0; allocated && p < n_positions; p++) {
        int32_t i = network->states[p];
        if (i < 0) continue;
        for (int64_t k = out_of.first[i]; k < out_of.first[i + 1]; k++) {
            int64_t a = out_of.numbers[k];
            network->arcs[first[positions[arcs->targets[a]] + 1]++] =
                (incoming_arc){a, arcs->log_weights[a], p};
        }
    }
    free(out_of.first);
    return allocated;
}

/* A spare lane reads the column of the last state. */
static bool list_columns(rhmm_network *network, const rhmm_graph *graph) {
    int width = network->kernels->width;
    int64_t n_tiles = network->n_emitting_tiles;
    int32_t *columns = network->columns = allocate(n_tiles * width, sizeof *columns);
    network->column_kinds = allocate(n_tiles, sizeof *network->column_kinds);
    if (!columns || !network->column_kinds) return false;
    for (int64_t tile = 0; tile < n_tiles; tile++, columns += width) {
        bool consecutive = true, same = true;
        for (int lane = 0; lane < width; lane++) {
            int32_t state = network->states[tile * width + lane];
            columns[lane] = state < 0 ? columns[lane - 1] : (int32_t)graph->columns[state];
            consecutive &= columns[lane] - lane == *columns;
            same &= columns[lane] == *columns;
            network->n_columns = max_int(network->n_columns, columns[lane] + 1);
        }
        network->column_kinds[tile] = consecutive ? SLOT_BAND : same ? SLOT_BROADCAST : SLOT_GATHER;
    }
    return true;
}

/* ---- What a beam needs --------------------------------------------------------------------- */

static void widen(span *to, span more) {
    *to = (span){(int32_t)min_int(to->low, more.low), (int32_t)max_int(to->high, more.high)};
}

/* Hand what follows a position on to the sources of its arcs. */
static void reach_back(const rhmm_network *network, int32_t position, reach own) {
    for (int64_t at = network->first_arc[position]; at < network->first_arc[position + 1]; at++) {
        reach *source = network->reaches + network->arcs[at].source;
        widen(&source->silent, own.silent);
        widen(&source->emitting, own.emitting);
    }
}

static void find_reaches(const rhmm_network *network) {
    int width = network->kernels->width;
    int32_t n = (int32_t)network->n_emitting, n_positions = (int32_t)network->n_tiles * width;
    reach *reaches = network->reaches;
    span none = {n_positions, 0};
    for (int32_t p = 0; p < n_positions; p++) reaches[p] = (reach){none, none};
    for (int32_t p = 0; p < n; p++) reach_back(network, p, (reach){none, {p, p + 1}});
    for (int32_t p = n_positions - 1; p >= n; p--) {
        widen(&reaches[p].silent, (span){p, p + 1});
        reach_back(network, p, reaches[p]);
    }
    for (int32_t p = 1, q = n - 2; p < n; p++, q--) {
        widen(&reaches[p].silent, (span){n_positions, reaches[p - 1].silent.high});
        widen(&reaches[p].emitting, (span){n_positions, reaches[p - 1].emitting.high});
        widen(&reaches[q].silent, (span){reaches[q + 1].silent.low, 0});
        widen(&reaches[q].emitting, (span){reaches[q + 1].emitting.low, 0});
    }
}

/* The graph is the caller's, not its mirror image. */
static bool prepare_for_beams(rhmm_network *network, const rhmm_graph *graph) {
    int64_t n = graph->n_states, *first_steps = allocate(n, sizeof *first_steps);
    int32_t *lowest = network->lowest_by = allocate(n, sizeof *lowest);
    network->reaches = allocate(network->n_tiles * network->kernels->width, sizeof(reach));
    if (graph->groups) network->groups = allocate(network->n_emitting, sizeof *network->groups);
    bool allocated = first_steps && lowest && network->reaches &&
                     (network->groups || !graph->groups) &&
                     find_first_steps(graph, first_steps) == RHMM_OK;
    if (allocated) {
        find_reaches(network);
        for (int64_t t = 0; t < n; t++) lowest[t] = (int32_t)network->n_emitting;
        for (int32_t p = (int32_t)network->n_emitting - 1; p >= 0; p--) {
            int32_t state = network->states[p];
            if (first_steps[state] >= 0) lowest[first_steps[state]] = p;
            if (graph->groups) network->groups[p] = graph->groups[state];
        }
        for (int64_t t = 1; t < n; t++) lowest[t] = (int32_t)min_int(lowest[t], lowest[t - 1]);
    }
    free(first_steps);
    return allocated;
}

/* ---- What a best path needs ---------------------------------------------------------------- */

/* One value is copied by itself in the time that so many are as part of a row. */
#define SCATTERED_COPY_COST 4

/* A path in an emitting state with one arc into it took that arc, whatever the values were. */
static bool list_deciding(rhmm_network *network) {
    int64_t width = network->kernels->width, n_positions = network->n_tiles * width, count = 0;
    int32_t *deciding = allocate(n_positions, sizeof *deciding);
    if (!deciding) return false;
    for (int64_t p = 0; p < n_positions; p++) {
        const int64_t *first = network->first_arc + p;
        if (p < network->n_emitting && first[1] - first[0] < 2) continue;
        for (int64_t at = first[0]; at < first[1]; at++)
            count += !deciding[network->arcs[at].source]++;
        if (count * SCATTERED_COPY_COST > n_positions) return free(deciding), true;
    }
    for (int32_t p = 0; p < n_positions; p++)
        if (deciding[p]) deciding[network->n_deciding++] = p;
    network->deciding = deciding;
    return true;
}

/* ---- The public functions ------------------------------------------------------------------ */

static rhmm_status prepare(rhmm_network *network, const rhmm_graph *given, int64_t *on_cycle) {
    rhmm_graph graph = *given;
    if (network->use == RHMM_FOR_BEAMS) {
        graph.log_start = given->log_end, graph.log_end = given->log_start;
        graph.arcs.sources = given->arcs.targets, graph.arcs.targets = given->arcs.sources;
    }
    int64_t n = network->n_states = graph.n_states, width = network->kernels->width;
    for (int64_t j = 0; j < n; j++) network->n_emitting += emits(&graph, j);
    network->n_emitting_tiles = (network->n_emitting + width - 1) / width;
    network->n_tiles = network->n_emitting_tiles + (n - network->n_emitting + width - 1) / width;
    network->states = allocate(network->n_tiles * width, sizeof *network->states);
    int32_t *positions = allocate(n, sizeof *positions);
    rhmm_status status = network->states && positions
                             ? place_states(network, &graph, positions, on_cycle)
                             : RHMM_NO_MEMORY;
    if (status == RHMM_OK &&
        !(list_arcs(network, &graph, positions) && list_columns(network, &graph) &&
          rhmm_lay_out_sums(network, graph.log_start, graph.log_end) &&
          network->kernels->prepare_network(network) &&
          (network->use != RHMM_FOR_PATHS || list_deciding(network)) &&
          (network->use != RHMM_FOR_BEAMS || prepare_for_beams(network, given))))
        status = RHMM_NO_MEMORY;
    free(positions);
    return status;
}

rhmm_status rhmm_network_new(const rhmm_graph *graph, rhmm_network_use use, rhmm_network **network,
                             rhmm_report *report) {
    if (report) *report = (rhmm_report){-1, -1, 0};
    if (!network) return RHMM_BAD_ARGUMENT;
    *network = NULL;
    rhmm_status status = (unsigned)use <= RHMM_FOR_PATHS ? check_graph(graph) : RHMM_BAD_ARGUMENT;
    if (status != RHMM_OK) return status;
    rhmm_network *made = calloc(1, sizeof *made);
    if (!made) return RHMM_NO_MEMORY;
    made->kernels = rhmm_kernels();
    made->use = use;
    int64_t on_cycle = -1;
    status = prepare(made, graph, &on_cycle);
    if (report) report->step = on_cycle;
    if (status == RHMM_OK) *network = made;
    else rhmm_network_free(made);
    return status;
}

void rhmm_network_free(rhmm_network *network) {
    if (!network) return;
    void *arrays[] = {network->states,    network->columns,     network->column_kinds,
                      network->first_arc, network->arcs,        network->first_sum,
                      network->sums,      network->sources,     network->slot_arcs,
                      network->groups,    network->log_weights, network->weight_memory,
                      network->reaches,   network->lowest_by,   network->deciding};
    for (size_t k = 0; k < sizeof arrays / sizeof *arrays; k++) free(arrays[k]);
    free(network);
}

static rhmm_status run(const network_call *call, bool arguments_valid, double *total,
                       rhmm_report *report) {
    const rhmm_network_input *input = call->input;
    job job = {.totals = total, .report = {-1, -1, 0}};
    if (!arguments_valid || !total || !input || input->n_steps < 1 || !input->log_scores ||
        (call->network->use == RHMM_FOR_BEAMS && !(input->beam >= 0))) {
        job.status = RHMM_BAD_ARGUMENT;
    } else if (input->n_columns < call->network->n_columns) {
        job.status = RHMM_BAD_INDEX;
    } else {
        rhmm_block block = {.interrupted = input->interrupted, .context = input->context};
        job.block = &block;
        job.caller_float_mode = flush_denormals();
        call->network->kernels->network(&job, call);
        restore_float_mode(job.caller_float_mode);
    }
    if (report) *report = job.report;
    return job.status;
}

static void add_counts(const rhmm_network *network, const double *slot_counts,
                       const rhmm_network_counts *counts) {
    bool mirrored = network->use == RHMM_FOR_BEAMS;
    double *starts = mirrored ? counts->end_counts : counts->start_counts;
    double *ends = mirrored ? counts->start_counts : counts->end_counts;
    int64_t n_positions = network->n_tiles * network->kernels->width;
    for (int64_t p = 0; p < n_positions; p++) {
        if (network->states[p] < 0) continue;
        starts[network->states[p]] += slot_counts[p];
        ends[network->states[p]] += slot_counts[n_positions + p];
    }
    rhmm_add_arc_counts(network, slot_counts, counts->arc_counts);
}

rhmm_status rhmm_network_smooth(const rhmm_network *network, const rhmm_network_input *input,
                                const rhmm_network_counts *counts, double *log_likelihood,
                                rhmm_report *report) {
    network_call call = {.network = network, .input = input};
    bool valid = network && network->use != RHMM_FOR_PATHS &&
                 (!counts || (counts->column_gamma && counts->arc_counts && counts->start_counts &&
                              counts->end_counts));
    if (!valid || !counts) return run(&call, valid, log_likelihood, report);
    void *memory =
        allocate(network->n_slots * network->kernels->width + CACHE_LINE / 8, sizeof(double));
    if (!memory) return RHMM_NO_MEMORY;
    call.column_gamma = counts->column_gamma;
    call.slot_counts = aligned(memory);
    rhmm_status status = run(&call, true, log_likelihood, report);
    if (status == RHMM_OK) add_counts(network, call.slot_counts, counts);
    free(memory);
    return status;
}

rhmm_status rhmm_network_viterbi(const rhmm_network *network, const rhmm_network_input *input,
                                 rhmm_network_path *path, double *log_probability,
                                 rhmm_report *report) {
    network_call call = {.network = network, .input = input, .path = path};
    bool valid = network && network->use == RHMM_FOR_PATHS && path && path->states &&
                 path->capacity >= 0 && (path->arcs || !path->capacity);
    return run(&call, valid, log_probability, report);
}
