/* A network as its kernels take it.
 *
 * A row holds a number for each position, in tiles of one vector's width: first the states that
 * emit, then the silent ones with every arc among them leading upwards, then a few scratch tiles.
 * A step works out the silent tiles in order, and then the next step's emitting tiles.
 *
 * Each tile is a short list of sums over slots, and a slot is one arc per lane. The last sum is the
 * tile's value. Those before it leave their results in scratch tiles, for two cases:
 *   - A hub, a state with many arcs into it, has them spread across the lanes and added up.
 *   - Silent states that follow each other within a tile would wait for each other. So their other
 *     arcs are summed first, and a last sum applies the closure of the nearby arcs: the weight of
 *     all ways from each position of this tile or the one before to each lane. */
#ifndef RHMM_NETWORK_H
#define RHMM_NETWORK_H

#include "internal.h"

/* What a slot's lanes read: consecutive positions, any positions, or all the same position. */
typedef enum { SLOT_BAND, SLOT_GATHER, SLOT_BROADCAST, N_SLOT_KINDS } slot_kind;

typedef struct {
    int64_t first_slot, first_source; /* a gather has a source per lane, and other slots have one */
    int32_t n_slots[N_SLOT_KINDS];    /* the slots lie in the order of their kinds */
    int32_t scratch_tile;             /* where the result goes, unless this is its tile's last */
    int32_t n_chain_tiles; /* the emitting tiles in a row, from this one, that are one band */
    bool is_hub, takes_start, is_last;
    bool closes_run; /* a closure with a slot for every lane but the last, as a run of states has */
} tile_sum;

#define MAX_SUMS_PER_TILE (MAX_WIDTH + 2)
#define NO_ARC (-1)

typedef struct {
    int64_t number; /* in the caller's list */
    double log_weight;
    int32_t source; /* a position */
} incoming_arc;

/* The positions from low to high - 1. */
typedef struct {
    int32_t low, high;
} span;

/* The positions that can follow some others, before the next emission and at it. */
typedef struct {
    span silent, emitting;
} reach;

/* A network for beams is the mirror image of the caller's: its arcs, its states and time all run
 * backwards, and start and end have changed places. */
struct rhmm_network {
    const kernel_set *kernels;
    rhmm_network_use use;
    int64_t n_states, n_columns, n_emitting;
    int64_t n_emitting_tiles, n_tiles; /* n_tiles counts the silent tiles, but not the scratch */

    int32_t *states;         /* by position; -1 in a spare lane */
    int32_t *columns;        /* by emitting position */
    slot_kind *column_kinds; /* by emitting tile: how to read its columns */
    int64_t *first_arc;      /* by position, and one more */
    incoming_arc *arcs;      /* those that can be taken, by target and then by source */

    /* Slot v holds the start scores of tile v, and slot n_tiles + v its end scores. */
    int64_t *first_sum; /* by tile, and one more */
    tile_sum *sums;
    int32_t *sources;
    int64_t n_slots;
    int64_t *slot_arcs;  /* by slot and lane: the arc's number, or NO_ARC */
    double *log_weights; /* by slot and lane */

    /* The weights as the kernel has prepared them. plain_weights is NULL if they do not suit. */
    const void *weights, *plain_weights;
    void *weight_memory;

    /* Only for paths: the positions whose values decide which arc a best path took, or NULL if they
     * are so many that whole rows are as good. */
    int32_t *deciding;
    int64_t n_deciding;

    /* Only for beams. A reach has the lows for a position and all above it, and the highs for it
     * and all below. */
    int64_t *groups;    /* by emitting position, or NULL */
    reach *reaches;     /* by position */
    int32_t *lowest_by; /* by step, below n_states: the lowest position that the start leads to */
};

static inline int64_t scratch_tiles(int width) { return width + 1; }

/* One checked call. Without smoothing or a path, it gives only the total. */
struct network_call {
    const rhmm_network *network;
    const rhmm_network_input *input;
    double *column_gamma, *slot_counts; /* slot_counts is by slot and lane, and starts at zero */
    rhmm_network_path *path;
};

/* network_layout.c. Make the sums from the arcs, after the slots for the start and end scores.
 * Returns false if out of memory. */
bool rhmm_lay_out_sums(rhmm_network *network, const double *log_start, const double *log_end);
/* Add counts by slot to those of the caller's arcs. */
void rhmm_add_arc_counts(const rhmm_network *network, const double *slot_counts,
                         double *arc_counts);

#endif
