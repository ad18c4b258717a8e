/* The passes over a network: the likelihood, posteriors within a beam or not, and the best path.
 *
 * Row t holds alpha after t steps, and the silent states that follow before the next. The way back
 * needs each row again. Rows are kept on a stack which, when it is full, is cut down to its last
 * row. The way back works the rows after such a checkpoint out again.
 *
 * A best path is traced back by the values of the network's deciding positions alone. Where those
 * are few, the rows between checkpoints are partial: they hold only those values. */
#include "network_sums.h"

#define MAX_KEPT_CELLS ((int64_t)1 << 20) /* since the last checkpoint, or as many as before it */
#define MAX_PARTIAL_CELLS ((int64_t)1 << 22) /* likewise: more, since each saves more work */
#define NEGLIGIBLE_POSTERIOR 0x1p-350
#define STEPS_BETWEEN_PLAIN_TRIES 16

#define EACH_TILE_IN(v, positions) \
    for (int64_t v = (positions).low / WIDTH; v * WIDTH < (positions).high; v++)

/* What lies above each kept row. */
typedef struct {
    int64_t t;
    reach alive;
    bool is_partial;
} row_label;

#define LABEL_CELLS ((int64_t)((sizeof(row_label) + sizeof(vec) - 1) / sizeof(vec) * WIDTH))

typedef struct {
    job *job;
    const network_call *call;
    const rhmm_network *network;
    bool in_beam;
    wide beam; /* exp(-width) */

    wide_row row, prediction;
    reach alive;    /* the row is zero elsewhere */
    double offset;  /* the nats that the row is measured from */
    bool rounded;   /* it was measured from a huge score, which rounded the others */
    bool checked;   /* the way out is over, and steps are only being taken again */
    vec *spares[3]; /* for plain steps, or for posteriors */

    double *kept;
    int64_t n_kept, capacity, n_in_checkpoints; /* in cells */
} network_pass;

INLINE int64_t tiles_in(span positions) {
    return max_int(tiles_of(positions.high) - positions.low / WIDTH, 0);
}

INLINE void clear_tiles(wide_row row, span positions) {
    EACH_TILE_IN (v, positions) row.e[v] = v_set(-INFINITY);
}

INLINE reach everywhere(const rhmm_network *network) {
    return (reach){{(int32_t)network->n_emitting_tiles * WIDTH, (int32_t)network->n_tiles * WIDTH},
                   {0, (int32_t)network->n_emitting}};
}

/* What can follow the emitting states that are alive. */
INLINE reach following(const network_pass *pass) {
    span alive = pass->alive.emitting;
    if (!pass->in_beam || !alive.high) return everywhere(pass->network);
    reach low = pass->network->reaches[alive.low], high = pass->network->reaches[alive.high - 1];
    return (reach){{low.silent.low, high.silent.high}, {low.emitting.low, high.emitting.high}};
}

/* The caller's number for the step that leads from row t to the next. */
INLINE int64_t step_after(const network_pass *pass, int64_t t) {
    return pass->in_beam ? pass->call->input->n_steps - 1 - t : t;
}

/* ---- The way out --------------------------------------------------------------------------- */

INLINE void work_out(arithmetic kind, const network_pass *pass, span positions, bool starting,
                     wide_row out) {
    const rhmm_network network = *pass->network;
    const tile_sum *next = network.sums + network.first_sum[positions.low / WIDTH];
    wide_row row = pass->row;
    EACH_TILE_IN (v, positions)
        set_tile(kind, out, v,
                 value_of_tile(kind, &network, &next, row, starting ? v : -1, NULL, NULL));
}

/* Work out some tiles from the row, into the row or the prediction. */
static void work_out_tiles(const network_pass *pass, span positions, bool starting, wide_row out) {
    if (pass->call->path) work_out(BEST_PATHS, pass, positions, starting, out);
    else work_out(WIDE_SUMS, pass, positions, starting, out);
    keep_working(pass->job,
                 8 + tiles_in(positions) * (4 * pass->network->n_slots / pass->network->n_tiles));
}

/* The whole prediction of best paths, after the first step. A chain's slots are consecutive, so its
 * tiles need no look at their sums. */
NOINLINE void predict_along_chains(const network_pass *pass) {
    const rhmm_network network = *pass->network;
    const tile_sum *next = network.sums;
    wide_row row = pass->row;
    vec *out = pass->prediction.e;
    for (int64_t v = 0; v < network.n_emitting_tiles;) {
        int64_t count = next->n_chain_tiles;
        const vec *weights = (const vec *)network.weights + next->first_slot;
        const int32_t *sources = network.sources + next->first_source;
        for (int64_t k = 0; k < count; k++)
            out[v + k] = v_add(read_slot(SLOT_BAND, row.e, sources + k), weights[k]);
        if (count) v += count, next += count;
        else out[v++] = value_of_tile(BEST_PATHS, &network, &next, row, -1, NULL, NULL).e;
    }
    keep_working(pass->job, 8 + 4 * network.n_slots);
}

static void pass_through_silent_states(network_pass *pass, bool starting) {
    clear_tiles(pass->row, pass->alive.silent);
    pass->alive.silent = following(pass).silent;
    work_out_tiles(pass, pass->alive.silent, starting, pass->row);
}

INLINE bool is_below(wide_row row, int64_t p, double m, double e) {
    double own = ((const double *)row.e)[p];
    return own < e || own == -INFINITY || (own == e && ((const double *)row.m)[p] < m);
}

/* The candidates that HERest's beam keeps at row t. In the mirror image, the prediction is beta. */
static span prune(const network_pass *pass, int64_t t, span candidates) {
    const rhmm_network *network = pass->network;
    wide_row beta = pass->prediction;
    int64_t first = candidates.low / WIDTH;
    vec top = v_set(largest_of(tiles_in(candidates) * WIDTH, beta.e + first)), best = v_set(0);
    EACH_TILE_IN (v, candidates)
        best = v_max(best, v_select(v_equal(beta.e[v], top), beta.m[v], best));
    wide least = tidy(wide_times((wide){v_set(v_largest(best)), top}, pass->beam));
    double m = v_largest(least.m), e = t ? v_largest(least.e) : -INFINITY;

    int32_t low = candidates.low, high = candidates.high;
    while (high > low && is_below(beta, high - 1, m, e)) high--;
    while (low < high && is_below(beta, low, m, e)) low++;
    if (low >= high) return (span){0, 0};
    low = (int32_t)max_int(low,
                           network->lowest_by[min_int(step_after(pass, t), network->n_states - 1)]);
    const int64_t *groups = network->groups;
    while (groups && high < candidates.high && groups[high - 1] == groups[high]) high++;
    while (groups && low < network->n_emitting && low > candidates.low &&
           groups[low - 1] == groups[low])
        low--;
    if (low >= high) return (span){0, 0};
    for (int64_t p = low / WIDTH * WIDTH; p < low; p++) ((double *)beta.e)[p] = -INFINITY;
    for (int64_t p = high; p % WIDTH; p++) ((double *)beta.e)[p] = -INFINITY;
    return (span){low, high};
}

/* Make the row from the prediction, less a base in its e, and the scores, less a shift. Returns the
 * row's largest e. Sets `unusual` for a huge score or NaN. A beam ignores those outside it. */
INLINE double weigh(arithmetic kind, const network_pass *pass, const double *scores, double base,
                    double shift, bool *unusual) {
    const slot_kind *column_kinds = pass->network->column_kinds;
    const int32_t *columns = pass->network->columns;
    wide_row row = pass->row, prediction = pass->prediction;
    span alive = pass->alive.emitting;
    bool in_beam = pass->in_beam;
    vec largest = v_set(-INFINITY);
    unsigned invalid = 0;
    EACH_TILE_IN (v, alive) {
        wide x = tile_of(prediction, v);
        vec score = read_slot(column_kinds[v], scores, columns + v * WIDTH);
        if (kind == WIDE_SUMS && in_beam)
            score = v_select(v_equal(x.e, v_set(-INFINITY)), x.e, score);
        invalid |= ~v_bits(v_less(score, v_set(ROUNDED_NATS)));
        x.e = v_sub(x.e, v_set(base));
        if (kind == BEST_PATHS) x.e = v_add(x.e, v_sub(score, v_set(shift)));
        else x = wide_times(x, wide_exp_from(score, shift));
        set_tile(kind, row, v, x);
        largest = v_max(largest, x.e);
    }
    *unusual = invalid & ALL_LANES;
    return v_largest(largest);
}

/* The nats in one unit of e. */
INLINE double nats_per_unit(const network_pass *pass) { return pass->call->path ? 1 : LN2; }

/* Whether a state comes back from further behind than its score is exact. `before` is its e, and
 * `after` is in nats from the best. */
static bool is_lost(const network_pass *pass, double before, double after, double total) {
    double limit = pass->call->path ? limit_for_paths(total)
                   : pass->rounded  ? LOST_NATS
                                    : LOST_BITS * LN2;
    return has_returned(before * nats_per_unit(pass), after, limit);
}

static bool are_scores(const network_pass *pass, const double *scores) {
    for (int64_t p = pass->alive.emitting.low; p < pass->alive.emitting.high; p++)
        if (!is_score(scores[pass->network->columns[p]]) &&
            !(pass->in_beam && ((const double *)pass->prediction.e)[p] == -INFINITY))
            return false;
    return true;
}

/* Observe a step. Once the row's best is far from zero, by drift or by an outlier, everything is
 * measured from that state instead, so that the differences keep their digits. */
static bool observe(network_pass *pass, int64_t step, bool first_step) {
    const double *scores = pass->call->input->log_scores + step * pass->call->input->n_columns;
    double base = 0, shift = 0, largest;
    bool again = false, unusual;
    for (;; again = true) {
        largest = pass->call->path ? weigh(BEST_PATHS, pass, scores, base, shift, &unusual)
                                   : weigh(WIDE_SUMS, pass, scores, base, shift, &unusual);
        if (unusual && !are_scores(pass, scores)) return refuse(pass->job, RHMM_BAD_SCORE, step);
        if (largest == -INFINITY) return refuse(pass->job, RHMM_IMPOSSIBLE, step);
        if (again || fabs(largest) <= FAR_NATS) break;
        int64_t first = pass->alive.emitting.low / WIDTH;
        int64_t winner =
            first * WIDTH + best_state(tiles_in(pass->alive.emitting) * WIDTH, pass->row.e + first);
        base = ((const double *)pass->prediction.e)[winner];
        shift = scores[pass->network->columns[winner]];
    }
    /* At the first step the prediction is the start scores, which nothing has rounded. */
    span alive = pass->alive.emitting;
    for (int64_t p = alive.low;
         (again || unusual) && !first_step && !pass->checked && p < alive.high; p++)
        if (is_lost(pass, ((const double *)pass->prediction.e)[p],
                    (((const double *)pass->row.e)[p] - largest) * nats_per_unit(pass),
                    pass->offset + base + shift))
            return refuse(pass->job, RHMM_INEXACT, step);
    pass->rounded |= fmax(base, shift) > ROUNDED_NATS;
    pass->offset += base * nats_per_unit(pass) + shift;
    return true;
}

/* From row t to the next. */
static bool advance(network_pass *pass, int64_t t) {
    span candidates = following(pass).emitting;
    if (pass->network->deciding && t > 0) predict_along_chains(pass);
    else work_out_tiles(pass, candidates, t == 0, pass->prediction);
    if (pass->in_beam) clear_tiles(pass->row, pass->alive.emitting);
    pass->alive.emitting = pass->in_beam ? prune(pass, t, candidates) : candidates;
    if (pass->job->status != RHMM_OK || !observe(pass, step_after(pass, t), t == 0)) return false;
    pass_through_silent_states(pass, false);
    return pass->job->status == RHMM_OK;
}

/* Multiply the last row by the end weights, in the prediction, and give the total. Returns the
 * position of the best product, and of equals the lowest state's. */
static int64_t finish(network_pass *pass) {
    const rhmm_network *network = pass->network;
    int64_t n = network->n_tiles * WIDTH, winner = -1;
    const double *log_end = network->log_weights + n, *own = (const double *)pass->row.e;
    double unit = nats_per_unit(pass), best = -INFINITY, base = 0, shift = 0;
    for (int round = 0; round < 2; round++) { /* the second is measured from the first's winner */
        best = -INFINITY;
        for (int64_t p = 0; p < n; p++) {
            double score = (own[p] - base) * unit + (log_end[p] - shift);
            if (score > best ||
                (score == best && best > -INFINITY && network->states[p] < network->states[winner]))
                best = score, winner = p;
        }
        if (winner < 0)
            return refuse(pass->job, RHMM_IMPOSSIBLE,
                          pass->in_beam ? 0 : pass->call->input->n_steps),
                   -1;
        base = own[winner], shift = log_end[winner];
    }
    for (int64_t p = 0; p < n; p++)
        if (is_lost(pass, own[p], (own[p] - base) * unit + (log_end[p] - shift),
                    pass->offset + base + shift))
            return refuse(pass->job, RHMM_INEXACT,
                          step_after(pass, pass->call->input->n_steps - 1)),
                   -1;
    *pass->job->totals = pass->offset + base * unit + shift;
    if (pass->call->path) return winner;
    EACH_TILE (v, n) {
        wide x = {pass->row.m[v], v_sub(pass->row.e[v], v_set(base))};
        set_tile(WIDE_SUMS, pass->prediction, v,
                 wide_times(x, wide_exp_from(v_load(log_end + v * WIDTH), shift)));
    }
    double top = largest_of(n, pass->prediction.e);
    EACH_TILE (v, n) pass->prediction.m[v] = plain_term(tile_of(pass->prediction, v), v_set(top));
    *pass->job->totals += top * LN2 + log(sum_of(n, pass->prediction.m));
    return winner;
}

/* ---- Keeping rows -------------------------------------------------------------------------- */

INLINE int64_t cells_of(const network_pass *pass, row_label label) {
    if (label.is_partial) return pass->network->n_deciding + LABEL_CELLS;
    int64_t n_tiles = tiles_in(label.alive.emitting) + tiles_in(label.alive.silent);
    return n_tiles * (pass->call->path ? 1 : 2) * WIDTH + LABEL_CELLS;
}

/* Copy the tiles that are alive to the stack or from it: their e, and for sums their m. */
INLINE void copy_row(const network_pass *pass, bool to_stack, double *cells) {
    vec *planes[] = {pass->row.e, pass->row.m};
    span spans[] = {pass->alive.emitting, pass->alive.silent};
    for (int plane = 0; plane < (pass->call->path ? 1 : 2); plane++)
        for (int k = 0; k < 2; k++)
            EACH_TILE_IN (v, spans[k]) {
                if (to_stack) v_store(cells, planes[plane][v]);
                else planes[plane][v] = v_load(cells);
                cells += WIDTH;
            }
}

static bool keep_row(network_pass *pass, int64_t t, bool is_checkpoint) {
    const rhmm_network *network = pass->network;
    row_label label = {t, pass->alive, network->deciding && !is_checkpoint};
    int64_t needed = pass->n_kept + cells_of(pass, label);
    if (needed > pass->capacity) {
        /* The first size is all that most calls need, and the allocator can use it again. */
        row_label usual = {t, everywhere(network), network->deciding != NULL};
        double whole = (double)pass->call->input->n_steps * (double)cells_of(pass, usual);
        int64_t capacity = needed + max_int(needed, (int64_t)fmin(whole, 2.0 * MAX_KEPT_CELLS));
        double *grown = can_allocate(capacity, 1)
                            ? realloc(pass->kept, (size_t)capacity * sizeof *grown)
                            : NULL;
        if (!grown) return refuse(pass->job, RHMM_NO_MEMORY, t);
        pass->kept = grown, pass->capacity = capacity;
    }
    double *cells = pass->kept + pass->n_kept;
    if (!label.is_partial) copy_row(pass, true, cells);
    else
        for (int64_t k = 0; k < network->n_deciding; k++)
            cells[k] = ((const double *)pass->row.e)[network->deciding[k]];
    memcpy(pass->kept + needed - LABEL_CELLS, &label, sizeof label);
    pass->n_kept = needed;
    return true;
}

INLINE row_label top_label(const network_pass *pass) {
    row_label label;
    memcpy(&label, pass->kept + pass->n_kept - LABEL_CELLS, sizeof label);
    return label;
}

/* Take the top row off the stack. It stays in place until another is kept. A partial row is spread
 * over a row of zeros: any finite value will do for the source of a state's only arc. */
INLINE const double *pop_row(network_pass *pass) {
    row_label label = top_label(pass);
    pass->n_kept -= cells_of(pass, label);
    double *cells = pass->kept + pass->n_kept, *row = (double *)pass->spares[0];
    if (!label.is_partial) return cells;
    for (int64_t k = 0; k < pass->network->n_deciding; k++)
        row[pass->network->deciding[k]] = cells[k];
    return row;
}

static void restore_top_row(network_pass *pass) {
    clear_tiles(pass->row, pass->alive.emitting);
    clear_tiles(pass->row, pass->alive.silent);
    pass->alive = top_label(pass).alive;
    copy_row(pass, false, pass->kept + pass->n_kept - cells_of(pass, top_label(pass)));
}

/* Make sure that row t is on top of the stack. */
static bool bring_back(network_pass *pass, int64_t t) {
    int64_t checkpoint = top_label(pass).t;
    if (checkpoint < t) restore_top_row(pass);
    for (int64_t k = checkpoint; k < t; k++)
        if (!advance(pass, k) || !keep_row(pass, k + 1, false)) return false;
    return keep_working(pass->job, 16 + 16 * tiles_in(pass->alive.emitting));
}

/* Returns the position of the best end, or -1. */
static int64_t go_out(network_pass *pass, bool keeping) {
    int64_t n_steps = pass->call->input->n_steps, next_try = 1;
    int64_t max_cells = pass->network->deciding ? MAX_PARTIAL_CELLS : MAX_KEPT_CELLS;
    pass_through_silent_states(pass, true);
    for (int64_t t = 0; t < n_steps; t++) {
        if (keeping) {
            bool full =
                pass->n_kept - pass->n_in_checkpoints > max_int(max_cells, pass->n_in_checkpoints);
            if (full) pass->n_kept = pass->n_in_checkpoints;
            if (!keep_row(pass, t, full || t == 0)) return -1;
            if (full || t == 0) pass->n_in_checkpoints = pass->n_kept;
        } else if (t == next_try && pass->network->plain_weights) {
            t = KERNEL(plain_network_steps)(pass->job, pass->call, t, pass->row.m, pass->row.e,
                                            pass->spares[0], pass->spares[1], pass->spares[2]);
            pass_through_silent_states(pass, false);
            next_try = t + STEPS_BETWEEN_PLAIN_TRIES;
            if (t == n_steps) break;
        }
        if (!advance(pass, t)) return -1;
    }
    return finish(pass);
}

/* ---- The way back -------------------------------------------------------------------------- */

/* Share out the posteriors of some tiles, highest first, and leave those at zero. */
static void share_out_tiles(const network_pass *pass, span positions, bool starting, double factor,
                            vec *from, vec *posteriors) {
    const rhmm_network network = *pass->network;
    for (int64_t v = tiles_of(positions.high) - 1; v >= positions.low / WIDTH; v--) {
        vec own = v_mul(from[v], v_set(factor));
        from[v] = v_set(0);
        if (v_bits(v_less(v_set(NEGLIGIBLE_POSTERIOR), own)))
            share_out_tile(&network, v, pass->row, starting, own, posteriors,
                           (vec *)pass->call->slot_counts);
    }
}

/* Add a step's posteriors to their columns. Returns their total: 1, but for rounding. */
static double add_by_column(const network_pass *pass, int64_t step, const vec *posteriors) {
    const rhmm_network *network = pass->network;
    double *gamma = pass->call->column_gamma + step * pass->call->input->n_columns;
    span alive = pass->alive.emitting;
    double total = sum_of(tiles_in(alive) * WIDTH, posteriors + alive.low / WIDTH);
    EACH_TILE_IN (v, alive)
        if (v_bits(v_less(v_set(0), posteriors[v])))
            add_to_slot(network->column_kinds[v], gamma, network->columns + v * WIDTH,
                        v_mul(posteriors[v], v_set(1 / total)));
    return total;
}

/* Each state hands its posterior to the states before it, by their shares of its value. */
static void smooth(network_pass *pass) {
    int64_t n = pass->network->n_tiles * WIDTH;
    vec *posteriors = pass->spares[0], *later = pass->spares[1];
    copy_tiles(n, pass->prediction.m, posteriors);
    normalise(n, 1, posteriors);
    copy_tiles(n, posteriors, (vec *)pass->call->slot_counts + pass->network->n_tiles);
    for (int64_t t = pass->call->input->n_steps;; t--) {
        share_out_tiles(pass, pass->alive.silent, t == 0, 1, posteriors, posteriors);
        if (t == 0) return;
        double total = add_by_column(pass, step_after(pass, t - 1), posteriors);
        span alive = pass->alive.emitting;
        vec *spare = later;
        later = posteriors, posteriors = spare;
        if (!bring_back(pass, t - 1)) return;
        restore_top_row(pass);
        pop_row(pass);
        share_out_tiles(pass, alive, t == 1, 1 / total, later, posteriors);
    }
}

/* The best arc into a position, or NULL if its start score is better. Ties go to the start, and
 * then to the lowest state and arc. Positions below `first` are not in the row, and are impossible.
 */
static const incoming_arc *best_arc(const rhmm_network *network, int64_t position,
                                    const double *row, int64_t first, bool starting) {
    const incoming_arc *best = NULL;
    double best_score = starting ? network->log_weights[position] : -INFINITY;
    for (int64_t at = network->first_arc[position]; at < network->first_arc[position + 1]; at++) {
        const incoming_arc *arc = network->arcs + at;
        double score = arc->source < first ? -INFINITY : row[arc->source - first] + arc->log_weight;
        if (score > best_score || (score == best_score && best &&
                                   network->states[arc->source] < network->states[best->source]))
            best = arc, best_score = score;
    }
    return best;
}

/* The arcs are found last to first, and fill the caller's array from its end. */
static void trace_back(network_pass *pass, int64_t position) {
    const rhmm_network *network = pass->network;
    rhmm_network_path *path = pass->call->path;
    int64_t t = pass->call->input->n_steps, first_silent = network->n_emitting_tiles * WIDTH;
    const double *row = (const double *)pass->row.e;
    for (path->n_arcs = 0;; path->n_arcs++) {
        if (position < first_silent) {
            path->states[--t] = network->states[position];
            if (!bring_back(pass, t)) return;
            row = pop_row(pass);
        }
        const incoming_arc *arc = best_arc(network, position, row, t ? 0 : first_silent, t == 0);
        if (!arc) break;
        if (path->n_arcs < path->capacity)
            path->arcs[path->capacity - 1 - path->n_arcs] = arc->number;
        position = arc->source;
    }
    if (t > 0) refuse(pass->job, RHMM_IMPOSSIBLE, t); /* scores near -1e308 have overflowed */
    else if (path->n_arcs && path->n_arcs <= path->capacity)
        memmove(path->arcs, path->arcs + path->capacity - path->n_arcs,
                (size_t)path->n_arcs * sizeof *path->arcs);
}

void KERNEL(network)(job *job, const network_call *call) {
    const rhmm_network *network = call->network;
    int64_t n_tiles = network->n_tiles + scratch_tiles(WIDTH);
    if (network->plain_weights)
        n_tiles = max_int(n_tiles, tiles_of(network->n_columns) + EXP_BATCH);
    row_pool pool;
    if (!open_pool(&pool, n_tiles * WIDTH, 7)) {
        job->status = RHMM_NO_MEMORY;
        return;
    }
    network_pass pass = {.job = job, .call = call, .network = network};
    pass.in_beam = network->use == RHMM_FOR_BEAMS;
    if (pass.in_beam) pass.beam = wide_exp(v_set(-call->input->beam));
    vec **rows[] = {&pass.row.m, &pass.row.e,     &pass.prediction.m, &pass.prediction.e,
                    pass.spares, pass.spares + 1, pass.spares + 2};
    for (int r = 0; r < 7; r++) *rows[r] = take_rows(&pool, 1);
    for (int64_t v = 0; v < n_tiles; v++) pass.row.e[v] = v_set(-INFINITY);

    int64_t end = go_out(&pass, call->path || call->slot_counts);
    pass.checked = true;
    if (job->status == RHMM_OK && call->path) trace_back(&pass, end);
    else if (job->status == RHMM_OK && call->slot_counts) smooth(&pass);
    free(pool.memory);
    free(pass.kept);
}
