/* Generalised linear models, against their formulas. */
#include "reference.h"

enum { ROWS = 301, STATES = 2 };

static void compare(int64_t n_outcomes) {
    double centre = 0.5, limits[] = {-1.5, 1.5}, range[] = {1e300, -1e300};
    rhmm_glm glm = {.n_rows = ROWS, .n_covariates = 1, .n_states = STATES, .n_responses = 1};
    glm.n_outcomes = n_outcomes, glm.centres = &centre, glm.covariates = uniforms(ROWS, -2, 2);
    glm.counts = uniforms(ROWS * n_outcomes, 0, 3);
    glm.coefs = uniforms(STATES * n_outcomes * 2, -1, 1);
    uint8_t is_far[ROWS] = {0};
    rhmm_glm_sums sums = {.limits = limits, .range = range, .is_far = is_far};
    sums.weights = uniforms(ROWS * STATES, 0, 1), sums.counts = filled(STATES * n_outcomes, 0);
    sums.gradient = filled(STATES * n_outcomes * 2, 0);
    sums.curvature = filled(STATES * n_outcomes * (n_outcomes - 1) * 2, 0);
    double *logs = doubles(ROWS * STATES), *wanted = filled(ROWS * STATES, 0);
    double *gradient = filled(STATES * n_outcomes * 2, 0);
    CHECK_OK(rhmm_glm_logs(&glm, 0, logs));
    CHECK_OK(rhmm_glm_sum(&glm, &sums));
    for (int64_t t = 0; t < ROWS; t++) {
        CHECK(is_far[t] == (fabs(glm.covariates[t]) > 1.5));
        const double *counts = glm.counts + t * n_outcomes;
        for (int64_t i = 0; i < STATES; i++) {
            double x = glm.covariates[t] - centre, odds[3], sum = 0, total = 0;
            for (int64_t j = 0; j < n_outcomes; j++) {
                const double *line = glm.coefs + (i * n_outcomes + j) * 2;
                sum += odds[j] = exp(line[0] + line[1] * x), total += counts[j];
            }
            for (int64_t j = 0; j < n_outcomes; j++) {
                wanted[t * STATES + i] += counts[j] * log(odds[j] / sum);
                double residual =
                    sums.weights[t * STATES + i] * (counts[j] - total * odds[j] / sum);
                gradient[(i * n_outcomes + j) * 2] += residual * !is_far[t];
                gradient[(i * n_outcomes + j) * 2 + 1] += residual * x * !is_far[t];
            }
        }
    }
    for (int64_t at = 0; at < ROWS * STATES; at++) CHECK(fabs(logs[at] - wanted[at]) < 1e-12);
    for (int64_t at = 0; at < STATES * n_outcomes * 2; at++)
        CHECK(fabs(sums.gradient[at] - gradient[at]) < 1e-10);
    glm.n_outcomes = 0;
    CHECK(rhmm_glm_logs(&glm, 0, logs) == RHMM_BAD_ARGUMENT);
    CHECK(rhmm_glm_sum(NULL, &sums) == RHMM_BAD_ARGUMENT);
}

static void logs_and_gradients_match_their_formulas(void) { compare(1), compare(2), compare(3); }

void run_tests(void) { RUN(logs_and_gradients_match_their_formulas); }
