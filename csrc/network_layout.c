/* Laying a network's arcs out in the slots and sums that network.h describes. */
#include "network.h"

/* A state with more arcs into it than this is a hub. */
#define MAX_LANE_ARCS 16
/* A gather costs about as much as so many other slots. */
#define GATHER_COST 3

typedef struct {
    rhmm_network *network;
    int width;
    int64_t n_sums, n_sources, capacity; /* the capacity is in slots */
} layout;

/* The arcs into one lane of a tile that have no slot yet. */
typedef struct {
    int count;
    incoming_arc arcs[MAX_LANE_ARCS];
} lane_arcs;

/* One slot, before it is added to a sum. */
typedef struct {
    slot_kind kind;
    int32_t source; /* of lane 0, unless it is a gather */
    incoming_arc arcs[MAX_WIDTH];
} slot;

static slot empty_slot(slot_kind kind, int64_t source) {
    slot empty = {.kind = kind, .source = (int32_t)source};
    for (int lane = 0; lane < MAX_WIDTH; lane++)
        empty.arcs[lane] = (incoming_arc){NO_ARC, -INFINITY, 0};
    return empty;
}

/* Make room for so many more slots. */
static bool reserve(layout *l, int64_t n_slots) {
    rhmm_network *network = l->network;
    if (network->n_slots + n_slots <= l->capacity) return true;
    l->capacity = 2 * (network->n_slots + n_slots);
    if (!can_allocate(l->capacity, l->width)) return false;
    size_t cells = (size_t)(l->capacity * l->width);
    int32_t *sources = realloc(network->sources, cells * sizeof *sources);
    if (sources) network->sources = sources;
    int64_t *slot_arcs = realloc(network->slot_arcs, cells * sizeof *slot_arcs);
    if (slot_arcs) network->slot_arcs = slot_arcs;
    double *log_weights = realloc(network->log_weights, cells * sizeof *log_weights);
    if (log_weights) network->log_weights = log_weights;
    return sources && slot_arcs && log_weights;
}

static tile_sum *begin_sum(layout *l, int64_t scratch) {
    tile_sum *sum = l->network->sums + l->n_sums++;
    *sum = (tile_sum){.first_slot = l->network->n_slots,
                      .first_source = l->n_sources,
                      .scratch_tile = (int32_t)(l->network->n_tiles + scratch)};
    return sum;
}

/* Add a slot to the latest sum, after those of earlier kinds. */
static void add_slot(layout *l, const slot *s) {
    rhmm_network *network = l->network;
    int64_t at = network->n_slots++ * l->width;
    network->sums[l->n_sums - 1].n_slots[s->kind]++;
    if (s->kind != SLOT_GATHER) network->sources[l->n_sources++] = s->source;
    for (int lane = 0; lane < l->width; lane++) {
        if (s->kind == SLOT_GATHER) network->sources[l->n_sources++] = s->arcs[lane].source;
        network->slot_arcs[at + lane] = s->arcs[lane].number;
        network->log_weights[at + lane] = s->arcs[lane].log_weight;
    }
}

/* ---- Hubs ---------------------------------------------------------------------------------- */

/* How many arcs, from the first on, have distinct sources within one band. */
static int64_t count_in_band(const incoming_arc *arcs, int64_t count, int width) {
    int64_t k = 1;
    while (k < count && arcs[k].source > arcs[k - 1].source &&
           arcs[k].source < arcs->source + width)
        k++;
    return k;
}

static void add_hub(layout *l, int lane, const incoming_arc *arcs, int64_t count) {
    begin_sum(l, lane)->is_hub = true;
    for (slot_kind kind = SLOT_BAND; kind <= SLOT_GATHER; kind++) {
        slot gather = empty_slot(SLOT_GATHER, 0);
        int n_gathered = 0;
        for (int64_t at = 0, run; at < count; at += run) {
            run = count_in_band(arcs + at, count - at, l->width);
            bool is_band = run * GATHER_COST >= l->width;
            if (is_band && kind == SLOT_BAND) {
                slot band = empty_slot(SLOT_BAND, arcs[at].source);
                for (int64_t k = at; k < at + run; k++)
                    band.arcs[arcs[k].source - band.source] = arcs[k];
                add_slot(l, &band);
            }
            for (int64_t k = at; !is_band && kind == SLOT_GATHER && k < at + run; k++) {
                gather.arcs[n_gathered++] = arcs[k];
                if (n_gathered < l->width) continue;
                add_slot(l, &gather);
                gather = empty_slot(SLOT_GATHER, 0), n_gathered = 0;
            }
        }
        if (n_gathered) add_slot(l, &gather);
    }
}

/* ---- The arcs of a tile's lanes ------------------------------------------------------------ */

static incoming_arc remove_arc(lane_arcs *lane, int k) {
    incoming_arc arc = lane->arcs[k];
    lane->arcs[k] = lane->arcs[--lane->count];
    return arc;
}

/* Count the arcs that fit a band or a broadcast and, given a slot, move them into it. */
static int match(int width, lane_arcs *lanes, slot_kind kind, int32_t source, slot *into) {
    int count = 0;
    for (int lane = 0; lane < width; lane++)
        for (int k = 0; k < lanes[lane].count; k++) {
            if (lanes[lane].arcs[k].source != source + (kind == SLOT_BAND ? lane : 0)) continue;
            if (into) into->arcs[lane] = remove_arc(lanes + lane, k);
            count++;
            break;
        }
    return count;
}

/* Greedily fill bands and broadcasts that take at least so many arcs each. Returns how many. */
static int take_regular_slots(int width, lane_arcs *lanes, int min_arcs, slot *slots) {
    int n_slots = 0;
    for (int lane = 0; lane + min_arcs <= width; lane++)
        for (int k = lanes[lane].count - 1; k >= 0; k--) {
            if (k >= lanes[lane].count) continue;
            int32_t source = lanes[lane].arcs[k].source;
            int in_band = match(width, lanes, SLOT_BAND, source - lane, NULL);
            int in_broadcast =
                in_band == width ? 0 : match(width, lanes, SLOT_BROADCAST, source, NULL);
            if (max_int(in_band, in_broadcast) < min_arcs) continue;
            slot *s = slots + n_slots++;
            *s = in_band >= in_broadcast ? empty_slot(SLOT_BAND, source - lane)
                                         : empty_slot(SLOT_BROADCAST, source);
            match(width, lanes, s->kind, s->source, s);
        }
    return n_slots;
}

static void add_lane_arcs(layout *l, lane_arcs *lanes) {
    slot slots[MAX_WIDTH * MAX_LANE_ARCS];
    int n_slots = take_regular_slots(l->width, lanes, l->width / GATHER_COST + 1, slots);
    int64_t n_left = 0, n_gathers = 0;
    for (int lane = 0; lane < l->width; lane++) {
        n_left += lanes[lane].count;
        n_gathers = max_int(n_gathers, lanes[lane].count);
    }
    if (n_left < GATHER_COST * n_gathers) {
        n_slots += take_regular_slots(l->width, lanes, 1, slots + n_slots);
        n_gathers = 0;
    }
    while (n_gathers--) {
        slot *s = slots + n_slots++;
        *s = empty_slot(SLOT_GATHER, 0);
        for (int lane = 0; lane < l->width; lane++)
            if (lanes[lane].count) s->arcs[lane] = remove_arc(lanes + lane, lanes[lane].count - 1);
    }
    for (slot_kind kind = SLOT_BAND; kind < N_SLOT_KINDS; kind++)
        for (int k = 0; k < n_slots; k++)
            if (slots[k].kind == kind) add_slot(l, slots + k);
}

/* ---- Closures ------------------------------------------------------------------------------ */

/* By origin and lane. The origins are the lanes of the tile before, and then the tile's own. */
typedef double closure[2 * MAX_WIDTH][MAX_WIDTH];

/* The lowest source of the arcs that a tile leaves to its closure, or INT32_MAX if it needs none.
 */
static int64_t first_nearby(const rhmm_network *network, int64_t tile) {
    int width = network->kernels->width;
    for (int64_t p = tile * width; tile >= network->n_emitting_tiles && p < (tile + 1) * width; p++)
        if (network->first_arc[p + 1] > network->first_arc[p] &&
            network->arcs[network->first_arc[p + 1] - 1].source >= tile * width)
            return max_int(tile - 1, network->n_emitting_tiles) * width;
    return INT32_MAX;
}

/* Where a position's nearby arcs begin. They are its last. */
static int64_t first_nearby_arc(const rhmm_network *network, int64_t position, int64_t nearby) {
    int64_t at = network->first_arc[position + 1];
    while (at > network->first_arc[position] && network->arcs[at - 1].source >= nearby) at--;
    return at;
}

/* The log weight of all ways from one origin to another, which may be in the tile before. */
static double way(closure ways, int width, int origin, int64_t to) {
    return to >= width ? ways[origin][to - width] : origin == to ? 0 : -INFINITY;
}

static void find_closure(const rhmm_network *network, int64_t tile, int64_t nearby, closure ways) {
    int width = network->kernels->width;
    for (int lane = 0; lane < width; lane++) {
        int64_t position = tile * width + lane;
        for (int origin = 0; origin < 2 * width; origin++)
            ways[origin][lane] = origin == width + lane ? 0 : -INFINITY;
        for (int64_t at = first_nearby_arc(network, position, nearby);
             at < network->first_arc[position + 1]; at++)
            for (int origin = 0; origin < width + lane; origin++) {
                incoming_arc arc = network->arcs[at];
                double *sum = &ways[origin][lane];
                double more =
                    way(ways, width, origin, arc.source - (tile - 1) * width) + arc.log_weight;
                if (more == -INFINITY) continue;
                bool best_only = network->use == RHMM_FOR_PATHS || *sum == -INFINITY;
                *sum = best_only ? fmax(*sum, more) : rhmm_log_add(*sum, more, 0);
            }
    }
}

/* The tile before comes last, since it is the one to wait for. */
static void add_closure(layout *l, int64_t tile, int64_t nearby) {
    int width = l->width;
    int64_t scratch = (l->network->n_tiles + width) * width;
    closure ways;
    find_closure(l->network, tile, nearby, ways);
    tile_sum *sum = begin_sum(l, 0);
    slot same = empty_slot(SLOT_BAND, scratch);
    for (int lane = 0; lane < width; lane++) same.arcs[lane].log_weight = 0;
    add_slot(l, &same);
    for (int origin = 2 * width - 1; origin >= 0; origin--) {
        slot s = empty_slot(SLOT_BROADCAST, origin < width ? (tile - 1) * width + origin
                                                           : scratch + origin - width);
        bool any = false;
        for (int lane = (int)max_int(origin - width + 1, 0); lane < width; lane++)
            any |= (s.arcs[lane].log_weight = ways[origin][lane]) > -INFINITY;
        if (any) add_slot(l, &s);
        if (origin == width) sum->closes_run = sum->n_slots[SLOT_BROADCAST] == width - 1;
    }
}

/* Share the counts of a closure's slots among the arcs on their ways: find_closure in reverse. */
static void add_closure_counts(const rhmm_network *network, int64_t tile, int64_t nearby,
                               const double *slot_counts, double *arc_counts) {
    int width = network->kernels->width;
    const tile_sum *sum = network->sums + network->first_sum[tile + 1] - 1;
    closure ways;
    find_closure(network, tile, nearby, ways);
    for (int64_t k = 1; k <= sum->n_slots[SLOT_BROADCAST]; k++) {
        int32_t source = network->sources[sum->first_source + k];
        int origin = source % width + (source < tile * width ? 0 : width);
        double counts[MAX_WIDTH];
        memcpy(counts, slot_counts + (sum->first_slot + k) * width, (size_t)width * sizeof *counts);
        for (int lane = width - 1; lane >= 0; lane--) {
            int64_t position = tile * width + lane;
            for (int64_t at = first_nearby_arc(network, position, nearby);
                 counts[lane] > 0 && at < network->first_arc[position + 1]; at++) {
                incoming_arc arc = network->arcs[at];
                int64_t from = arc.source - (tile - 1) * width;
                double through = way(ways, width, origin, from) + arc.log_weight;
                double count = counts[lane] * exp(through - ways[origin][lane]);
                arc_counts[arc.number] += count;
                if (from >= width) counts[from - width] += count;
            }
        }
    }
}

/* ---- The whole network --------------------------------------------------------------------- */

static bool add_tile(layout *l, int64_t tile) {
    const rhmm_network *network = l->network;
    int width = l->width;
    const int64_t *first = network->first_arc + tile * width;
    if (!reserve(l, first[width] - first[0] + 3 * width + 1)) return false;
    int64_t nearby = first_nearby(network, tile);
    lane_arcs lanes[MAX_WIDTH];
    for (int lane = 0; lane < width; lane++) {
        const incoming_arc *arcs = network->arcs + first[lane];
        int64_t count = first_nearby_arc(network, tile * width + lane, nearby) - first[lane];
        incoming_arc from_hub = {NO_ARC, 0, (int32_t)((network->n_tiles + lane) * width + lane)};
        if (count > MAX_LANE_ARCS) {
            add_hub(l, lane, arcs, count);
            arcs = &from_hub, count = 1;
        }
        lanes[lane].count = (int)count;
        for (int k = 0; k < count; k++) lanes[lane].arcs[k] = arcs[k];
    }
    begin_sum(l, width)->takes_start = true;
    add_lane_arcs(l, lanes);
    if (nearby < INT32_MAX) add_closure(l, tile, nearby);
    network->sums[l->n_sums - 1].is_last = true;
    return true;
}

/* In a chain, each state has one arc into it, from the state before. */
static void count_chain_tiles(const rhmm_network *network) {
    int32_t count = 0;
    for (int64_t tile = network->n_emitting_tiles - 1; tile >= 0; tile--) {
        tile_sum *sum = network->sums + network->first_sum[tile];
        const int32_t *n = sum->n_slots;
        bool is_chain = sum->is_last && n[SLOT_BAND] == 1 && !n[SLOT_GATHER] && !n[SLOT_BROADCAST];
        sum->n_chain_tiles = count = is_chain ? count + 1 : 0;
    }
}

bool rhmm_lay_out_sums(rhmm_network *network, const double *log_start, const double *log_end) {
    layout l = {.network = network, .width = network->kernels->width};
    int64_t n_tiles = network->n_tiles, n_positions = n_tiles * l.width;
    int64_t n_arcs = network->first_arc[n_positions];
    int64_t max_sums = 2 * n_tiles + min_int(n_positions, n_arcs / MAX_LANE_ARCS);
    network->first_sum = malloc((size_t)(n_tiles + 1) * sizeof *network->first_sum);
    network->sums = malloc((size_t)max_sums * sizeof *network->sums);
    if (!network->first_sum || !network->sums || !reserve(&l, 2 * n_tiles + n_arcs / l.width))
        return false;
    for (int64_t p = 0; p < n_positions; p++) {
        int32_t state = network->states[p];
        network->log_weights[p] = state < 0 ? -INFINITY : log_start[state];
        network->log_weights[n_positions + p] = state < 0 ? -INFINITY : log_end[state];
    }
    network->n_slots = 2 * n_tiles;
    for (int64_t tile = 0; tile < n_tiles; tile++) {
        network->first_sum[tile] = l.n_sums;
        if (!add_tile(&l, tile)) return false;
    }
    network->first_sum[n_tiles] = l.n_sums;
    if (network->use == RHMM_FOR_PATHS) count_chain_tiles(network);
    return true;
}

void rhmm_add_arc_counts(const rhmm_network *network, const double *slot_counts,
                         double *arc_counts) {
    int width = network->kernels->width;
    for (int64_t at = 2 * network->n_tiles * width; at < network->n_slots * width; at++)
        if (network->slot_arcs[at] != NO_ARC) arc_counts[network->slot_arcs[at]] += slot_counts[at];
    for (int64_t tile = network->n_emitting_tiles; tile < network->n_tiles; tile++) {
        int64_t nearby = first_nearby(network, tile);
        if (nearby < INT32_MAX) add_closure_counts(network, tile, nearby, slot_counts, arc_counts);
    }
}
