"""The C of the policies. Each piece mirrors the compiled function named in its comment. `NAME_` becomes the prefix.

`weights` has a row for each centre and a column for each output.
"""

CHECKS = """
typedef double NAME_real;

static inline int NAME_in_range(const double *numbers, int count) {
    for (int i = 0; i < count; i++)
        if (!(fabs(numbers[i]) <= NAME_largest)) return 0;
    return 1;
}

static inline int NAME_accepts(const double *obs) { return NAME_in_range(obs, NAME_N_INPUTS); }

static inline void NAME_copy(const double *source, double *action) {
    for (int j = 0; j < NAME_ACTION_SIZE; j++) action[j] = source[j];
}
"""

# A learner's own code defines NAME_state, with at least these fields, and NAME_advance.
MEMORYLESS = """
typedef struct {
    double action[NAME_ACTION_SIZE]; /* The one in force. */
    char begun, known, running;      /* Whether there has been a call, an action that was applied, and a reading. */
} NAME_state;

static inline void NAME_advance(NAME_state *s, const double *obs, const double *setpoint) {
    (void)setpoint;
    NAME_act(obs, s->action);
}
"""

STEP = """
/* One sample. applied and action may be the same array. A state that is all zeros starts by itself. */
static inline int NAME_step(NAME_state *s, const double *obs, const double *setpoint, const double *applied,
                            double *action) {
    const int told = applied && NAME_in_range(applied, NAME_ACTION_SIZE);
    const int good = NAME_accepts(obs) && (!setpoint || NAME_accepts(setpoint)) && (!applied || told);
    if (!s->begun) NAME_copy(NAME_fallback, s->action);
    s->begun = 1;
    if (told) { NAME_copy(applied, s->action); s->known = 1; }
    if (good) { NAME_advance(s, obs, setpoint); s->running = 1; }
    NAME_copy(s->action, action);
    return good;
}

/* The first sample, or the first after a break. The state may hold anything. */
static inline int NAME_start(NAME_state *s, const double *obs, const double *setpoint, const double *applied,
                             double *action) {
    s->begun = s->known = s->running = 0;
    return NAME_step(s, obs, setpoint, applied, action);
}
"""

WRAP = """
/* A difference along input i, the short way round if it is periodic. */
static inline double NAME_wrap(int i, double value) {
    const double period = NAME_period[i];
    return period > 0.0 ? fma(rint(value * (1.0 / period)), -period, value) : value;
}
"""

# kernels.gaussian
GAUSSIAN = """
/* The kernel's value at a squared distance, in widths. */
static inline double NAME_gaussian(double distance2) { return exp(-0.5 * distance2); }
"""

# kernels.features.locate
SELECTIVE = """
/* The squared distance from x to centre c, in widths. */
static inline double NAME_distance2(const double *x, long c) {
    double sum = 0.0;
    for (int i = 0; i < NAME_N_INPUTS; i++) {
        const double step = NAME_wrap(i, x[i] - NAME_centers[c][i]) * NAME_inverse_width[i];
        sum = fma(step, step, sum);
    }
    return fmin(sum, NAME_far);
}

/* The weighted sums of the Gaussians that are within reach of the nearest one. */
static inline void NAME_outputs(const double *x, double *out) {
    double nearest = NAME_far, mass = 0.0;
    for (long c = 0; c < NAME_N_CENTERS; c++) nearest = fmin(nearest, NAME_distance2(x, c));
    const double shift = NAME_normalize > 0.0 ? nearest : 0.0;
    const double limit = fmin(nearest + NAME_reach2, shift + NAME_horizon2);
    for (int k = 0; k < NAME_N_OUTPUTS; k++) out[k] = 0.0;
    for (long c = 0; c < NAME_N_CENTERS; c++) {
        const double distance2 = NAME_distance2(x, c);
        if (distance2 > limit) continue;
        const double kernel = NAME_gaussian(distance2 - shift);
        mass += kernel;
        for (int k = 0; k < NAME_N_OUTPUTS; k++) out[k] += kernel * NAME_weights[c][k];
    }
    if (NAME_normalize > 0.0 && mass > 0.0)
        for (int k = 0; k < NAME_N_OUTPUTS; k++) out[k] /= mass;
}
"""

# kernels.expansion.embed and kernel_row, and the scores of learners.klspi.rules
EXPANSION = """
/* Each action's score. An input is held within the data's limits; a periodic one is a point on a circle. */
static inline void NAME_outputs(const double *x, double *out) {
    double point[sizeof NAME_centers[0] / sizeof(double)] = {0.0};
    int size = NAME_N_INPUTS;
    for (int i = 0; i < NAME_N_INPUTS; i++) {
        const double radius = NAME_radius[i];
        if (radius > 0.0) {
            point[i] = radius * NAME_inverse_width[i] * cos(x[i] / radius);
            point[size++] = radius * NAME_inverse_width[i] * sin(x[i] / radius);
        } else {
            point[i] = (fmin(fmax(x[i], NAME_lowest[i]), NAME_highest[i]) - NAME_origin[i]) * NAME_inverse_width[i];
        }
    }
    for (int k = 0; k < NAME_N_OUTPUTS; k++) out[k] = 0.0;
    for (long c = 0; c < NAME_N_CENTERS; c++) {
        double distance2 = 0.0;
        for (int i = 0; i < size; i++) distance2 += (NAME_centers[c][i] - point[i]) * (NAME_centers[c][i] - point[i]);
        const double r = NAME_matern > 0.0 ? sqrt(5.0 * distance2) : 0.5 * distance2;
        if (r > NAME_largest_exponent) continue;
        const double kernel = NAME_matern > 0.0 ? exp(-r) * (1.0 + r + r * r / 3.0) : NAME_gaussian(distance2);
        for (int k = 0; k < NAME_N_OUTPUTS; k++) out[k] += kernel * NAME_weights[c][k];
    }
    for (int k = 0; k < NAME_N_OUTPUTS; k++) out[k] += NAME_prior[k];
}
"""

# agent.exploration.best
BEST = """
/* The first action with the highest output. */
static inline void NAME_act(const double *obs, double *action) {
    double out[NAME_N_OUTPUTS];
    int best = 0;
    if (!NAME_accepts(obs)) { NAME_copy(NAME_fallback, action); return; }
    NAME_outputs(obs, out);
    for (int k = 1; k < NAME_N_OUTPUTS; k++)
        if (out[k] > out[best]) best = k;
    for (int j = 0; j < NAME_ACTION_SIZE; j++) action[j] = NAME_levels[best][j];
}
"""

CLIP = """
/* Action j within its limits, at the precision that they were declared in. */
static inline double NAME_clip(int j, double value) {
    const double held = fmin(fmax(value, NAME_low[j]), NAME_high[j]);
    return NAME_single > 0.0 ? (double)(float)held : held;
}
"""

# learners.actor_critic.rules.greedy
MEAN = """
/* The policy's mean: an output of -1 is the lower limit, and 1 the upper. */
static inline void NAME_act(const double *obs, double *action) {
    double out[NAME_N_OUTPUTS];
    if (!NAME_accepts(obs)) { NAME_copy(NAME_fallback, action); return; }
    NAME_outputs(obs, out);
    for (int j = 0; j < NAME_ACTION_SIZE; j++)
        action[j] = NAME_clip(j, 0.5 * ((1.0 - out[j]) * NAME_low[j] + (1.0 + out[j]) * NAME_high[j]));
}
"""
