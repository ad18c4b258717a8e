/* The public functions on generalised linear models. */
#include "internal.h"

/* Keeps offsets between the rows of a vector within 32 bits. */
#define MAX_SIZE (1 << 24)

static bool is_size(int64_t size, int64_t least) { return size >= least && size <= MAX_SIZE; }

static bool is_valid(const rhmm_glm *glm) {
    if (!glm || glm->n_rows < 0 || !glm->coefs || !is_size(glm->n_covariates, 0) ||
        !is_size(glm->n_states, 1) || !is_size(glm->n_responses, 1) ||
        !is_size(glm->n_outcomes, 1) || !is_size(glm->n_responses * glm->n_outcomes, 1))
        return false;
    if (glm->n_covariates && !(glm->covariates && glm->centres)) return false;
    return glm->log_link ? glm->n_outcomes == 2 && glm->counts
                         : glm->n_outcomes == 2 || !glm->offsets;
}

rhmm_status rhmm_glm_logs(const rhmm_glm *glm, int by_response, double *logs) {
    if (!is_valid(glm) || !logs) return RHMM_BAD_ARGUMENT;
    uint64_t mode = flush_denormals();
    bool done = rhmm_kernels()->glm_logs(glm, by_response != 0, logs);
    restore_float_mode(mode);
    return done ? RHMM_OK : RHMM_NO_MEMORY;
}

rhmm_status rhmm_glm_sum(const rhmm_glm *glm, const rhmm_glm_sums *sums) {
    if (!is_valid(glm) || !glm->counts || !sums || !sums->counts || !sums->gradient ||
        !sums->curvature || (glm->n_covariates && !(sums->limits && sums->range && sums->is_far)))
        return RHMM_BAD_ARGUMENT;
    uint64_t mode = flush_denormals();
    bool done = rhmm_kernels()->glm_sums(glm, sums);
    restore_float_mode(mode);
    return done ? RHMM_OK : RHMM_NO_MEMORY;
}
