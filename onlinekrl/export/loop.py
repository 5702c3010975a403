"""The C of a frozen `TrueOnlineDHP`. Its functions mirror those of `learners.dhp.law`, and have their names.

The memory's banks are kept where the tables read them, at the end of the terms.
"""

import math
import warnings

import numpy as np

from onlinekrl.learners.dhp import loads
from onlinekrl.learners.dhp.features import FADE
from onlinekrl.learners.dhp.law import EASE
from onlinekrl.learners.dhp.learner import TrueOnlineDHP
from onlinekrl.learners.dhp.state import DHP, FUNCTION, LOOPS, NOBODY
from onlinekrl.learners.dhp.tables import ACTION, ERROR, LOAD, SHIFT, columns, first, has_past
from onlinekrl.native.memory import Array

CODE = """
/* One sample as the tables see it. Its terms are [1 | shift | load | error | action | past]. */
typedef struct {
    double terms[NAME_WIDTH], error[NAME_N_INPUTS], fade, closeness;
    int point;
} NAME_place;

typedef struct {
    double action[NAME_ACTION_SIZE]; /* The one in force. */
    char begun, known, running;      /* Whether there has been a call, an action that was applied, and a reading. */
    NAME_place place;
    double reading[NAME_N_INPUTS], offset[NAME_ACTION_SIZE];
    double averages[NAME_N_INPUTS][NAME_N_RATES], losses[NAME_N_INPUTS][NAME_N_RATES]; /* Of the load. */
} NAME_state;

static inline double NAME_entry(const double *row, const NAME_place *p, int width) {
    double sum = 0.0;
    for (int k = 0; k < width; k++) sum += NAME_READ(row[k]) * p->terms[k];
    return sum;
}

static inline double NAME_within(double value, double low, double high) { return fmin(fmax(value, low), high); }

static inline double NAME_squared(double value) {
    const double held = fmin(fabs(value), NAME_largest);
    return held * held;
}

/* Choose the operating point, and set the terms that the reading and the set point give. */
static inline void NAME_situate(NAME_place *p, const double *obs, const double *setpoint) {
    double aim[NAME_N_INPUTS], least = 0.0;
    for (int i = 0; i < NAME_N_INPUTS; i++) aim[i] = NAME_within(setpoint[i], NAME_obs_low[i], NAME_obs_high[i]);
    for (int point = 0; point < NAME_N_POINTS; point++) {
        double distance2 = 0.0;
        for (int i = 0; i < NAME_N_INPUTS; i++)
            distance2 += NAME_metric[i] * NAME_squared(NAME_wrap(i, aim[i] - NAME_anchor[point][i]));
        if (!point || distance2 < least) { p->point = point; least = distance2; }
    }
    p->terms[0] = 1.0;
    for (int i = 0; i < NAME_N_INPUTS; i++) {
        const double radius = NAME_radius[i];
        p->error[i] = NAME_wrap(i, obs[i] - aim[i]);
        p->terms[NAME_SHIFT + i] = NAME_wrap(i, aim[i] - NAME_anchor[p->point][i]);
        p->terms[NAME_ERROR + i] = radius > 0.0 ? radius * sin(p->error[i] / radius) : p->error[i];
    }
}

/* With all the terms set: how far the loop is from where it will rest, for the kernels and for the load. */
static inline void NAME_gauge(NAME_place *p) {
    double widths2 = 0.0, reaches2 = 0.0;
    for (int i = 0; i < NAME_N_INPUTS; i++) {
        const double away = NAME_wrap(i, p->error[i] - NAME_entry(NAME_rest[p->point][i], p, NAME_WIDTH));
        widths2 += NAME_squared(away * NAME_inverse_width[i]);
        reaches2 += NAME_squared(away * NAME_reach[i]);
    }
    p->fade = NAME_fade > 0.0 ? widths2 / (widths2 + NAME_fade) : 1.0;
    p->closeness = 1.0 / NAME_squared(1.0 + reaches2);
}

/* Pass one sample through a bank of filters. A stage is its pole p, and sqrt(1 - p * p). */
static inline void NAME_feed(const double (*stages)[2], int count, double *bank, double value) {
    for (int k = 0; k < count; k++) {
        const double pole = NAME_READ(stages[k][0]), gain = NAME_READ(stages[k][1]), held = bank[k];
        bank[k] = pole * held + gain * value;
        if (fabs(bank[k]) < NAME_tiny) bank[k] = 0.0;
        value = gain * held - pole * value;
    }
}

/* The past of a plant that has always been at rest under the action u. */
static inline void NAME_forget(NAME_place *p, const double *u) {
    for (int k = NAME_PAST; k < NAME_PAST_ACTIONS; k++) p->terms[k] = 0.0;
    for (int j = 0; j < NAME_ACTION_SIZE; j++) {
        p->terms[NAME_ACTION + j] = u[j];
        for (int k = 0; k < NAME_ACTION_STAGES; k++)
            p->terms[NAME_PAST_ACTIONS + j * NAME_ACTION_STAGES + k] =
                u[j] * NAME_action_stages[k][1] / (1.0 - NAME_action_stages[k][0]);
    }
}

/* The integral action: average what the model left unexplained, at several rates, and blend the averages. */
static inline double NAME_observe_load(double *averages, double *losses, double residual, double weight) {
    double least = 0.0, total = 0.0, mass = 0.0;
    for (int k = 0; k < NAME_N_RATES; k++) {
        const double error = residual - averages[k];
        losses[k] += weight * (NAME_squared(error) + NAME_tiny - NAME_fading * losses[k]);
        averages[k] += weight * NAME_rates[k] * error;
        if (!k || losses[k] < least) least = losses[k];
    }
    for (int k = 0; k < NAME_N_RATES; k++) {
        double share = (least + NAME_tiny) / (losses[k] + NAME_tiny);
        share *= share;
        share *= share;
        share *= share * NAME_priors[k];
        total += share * averages[k];
        mass += share;
    }
    return total / mass;
}

/* Take the step to obs into the load and the memory. After a wild reading, the memory starts again. */
static inline void NAME_remember(NAME_state *s, const double *obs) {
    NAME_place *p = &s->place;
    double change[NAME_N_INPUTS], residual[NAME_N_INPUTS];
    NAME_copy(s->action, p->terms + NAME_ACTION);
    for (int i = 0; i < NAME_N_INPUTS; i++) {
        change[i] = NAME_wrap(i, obs[i] - s->reading[i]);
        residual[i] = change[i] - NAME_entry(NAME_change[p->point][i], p, NAME_WIDTH);
        if (fabs(change[i]) > NAME_jump[i]) { NAME_forget(p, s->action); return; }
    }
    for (int i = 0; i < NAME_N_INPUTS; i++) {
        if (NAME_TRACKING)
            p->terms[NAME_LOAD + i] = NAME_observe_load(s->averages[i], s->losses[i], residual[i], p->closeness);
        NAME_feed(NAME_change_stages, NAME_CHANGE_STAGES, p->terms + NAME_PAST + i * NAME_CHANGE_STAGES, change[i]);
    }
    for (int j = 0; j < NAME_ACTION_SIZE; j++)
        NAME_feed(NAME_action_stages, NAME_ACTION_STAGES, p->terms + NAME_PAST_ACTIONS + j * NAME_ACTION_STAGES,
                  s->action[j]);
}

/* The terms of a plant at rest at obs, under the load that was last known. */
static inline void NAME_at_rest(NAME_place *p, const double *obs, const double *setpoint) {
    NAME_situate(p, obs, setpoint);
    for (int i = 0; i < NAME_N_INPUTS; i++) p->terms[NAME_LOAD + i] = NAME_load[i];
    for (int k = NAME_ACTION; k < NAME_WIDTH; k++)
        p->terms[k] = NAME_entry(NAME_lift[p->point][k - NAME_ACTION], p, NAME_ACTION);
}

/* Start the memory at rest: under the action in force, which shows the load, or else the one that would hold obs. */
static inline void NAME_settle(NAME_state *s, const double *obs, const double *setpoint) {
    NAME_place *p = &s->place;
    double u[NAME_ACTION_SIZE], load[NAME_N_INPUTS];
    const int shows_load = s->known && NAME_TRACKING;
    NAME_at_rest(p, obs, setpoint);
    for (int j = 0; j < NAME_ACTION_SIZE; j++) {
        u[j] = s->known ? s->action[j] : NAME_clip(j, p->terms[NAME_ACTION + j]);
        s->offset[j] = 0.0;
    }
    if (!s->known) NAME_copy(NAME_last, s->action);
    NAME_forget(p, u);
    NAME_gauge(p);
    for (int i = 0; i < NAME_N_INPUTS; i++)
        load[i] = shows_load ? -p->closeness * NAME_entry(NAME_change[p->point][i], p, NAME_WIDTH) : NAME_load[i];
    for (int i = 0; i < NAME_N_INPUTS; i++) {
        p->terms[NAME_LOAD + i] = load[i];
        for (int k = 0; k < NAME_N_RATES; k++) {
            s->averages[i][k] = shows_load ? load[i] : NAME_averages[i][k];
            s->losses[i][k] = NAME_losses[i][k];
        }
    }
}

/* The actor: an affine part, and kernels that fade out where the loop comes to rest. */
static inline void NAME_propose(NAME_place *p, double *u) {
    NAME_gauge(p);
    NAME_outputs(p->error, u);
    for (int j = 0; j < NAME_ACTION_SIZE; j++)
        u[j] = NAME_entry(NAME_policy[p->point][j], p, NAME_WIDTH) + p->fade * u[j];
}

/* Bring the action within its range, and change it as little as keeps the readings within their limits. */
static inline void NAME_govern(NAME_place *p, double *u) {
    for (int rounds_left = 4 * NAME_ACTION_SIZE - 3;; rounds_left--) {
        int worst = -1;
        double most = 0.0;
        for (int j = 0; j < NAME_ACTION_SIZE; j++) u[j] = p->terms[NAME_ACTION + j] = NAME_clip(j, u[j]);
        for (int guard = 0; rounds_left && guard < NAME_N_GUARDS; guard++) {
            const double excess = NAME_entry(NAME_guards[p->point][guard], p, NAME_WIDTH);
            if (excess > most) { worst = guard; most = excess; }
        }
        if (worst < 0) return;
        for (int j = 0; j < NAME_ACTION_SIZE; j++) u[j] -= most * NAME_pushes[p->point][worst][j];
    }
}

static inline void NAME_advance(NAME_state *s, const double *obs, const double *setpoint) {
    double u[NAME_ACTION_SIZE];
    if (!setpoint) setpoint = NAME_setpoint;
    if (s->running) NAME_remember(s, obs);
    else NAME_settle(s, obs, setpoint);
    for (int i = 0; i < NAME_N_INPUTS; i++) s->reading[i] = obs[i];
    NAME_situate(&s->place, obs, setpoint);
    NAME_propose(&s->place, u);
    for (int j = 0; j < NAME_ACTION_SIZE; j++) { /* Ease over from the action that was in force at the start. */
        if (!s->running && s->known) s->offset[j] = s->action[j] - NAME_clip(j, u[j]);
        u[j] = NAME_clip(j, u[j]) + s->offset[j];
        s->offset[j] = fabs(s->offset[j]) > NAME_tiny ? NAME_ease * s->offset[j] : 0.0;
    }
    NAME_govern(&s->place, u);
    for (int j = 0; j < NAME_ACTION_SIZE; j++) {
        const double last = s->action[j];
        s->action[j] = NAME_clip(j, NAME_within(u[j], last - NAME_max_change[j], last + NAME_max_change[j]));
    }
}

/* The action for a plant that has been at rest at obs, toward any set point. */
static inline void NAME_track(const double *obs, const double *setpoint, double *action) {
    NAME_place place;
    if (!(NAME_accepts(obs) && NAME_accepts(setpoint))) { NAME_copy(NAME_fallback, action); return; }
    NAME_at_rest(&place, obs, setpoint);
    NAME_propose(&place, action);
    NAME_govern(&place, action);
}

static inline void NAME_act(const double *obs, double *action) { NAME_track(obs, NAME_setpoint, action); }
"""


def constants(agent: TrueOnlineDHP) -> tuple[dict[str, Array | float], dict[str, int]]:
    """The tables and the sizes that `CODE` names, apart from those of the kernels and the action's range."""
    core, n = agent._core, agent.n_inputs
    law, m, memory = core.law, len(core.actor), core.memory
    if not agent.has_policy and core.info["standby"] in (LOOPS, FUNCTION):
        raise ValueError(f"this agent has no policy to export yet. {agent.report().splitlines()[0]}")
    if not agent.has_policy and core.info["standby"] == NOBODY:
        warnings.warn("this agent has no policy yet, so its header gives a fixed action: see report()", stacklevel=5)
    if not np.isfinite(agent.setpoint).all():
        raise ValueError("the set point must be finite (no NaN or infinity)")
    used, past = _law(core), first(ACTION, n) + m
    stages = [len(bank) * has_past(law) for bank in (memory.change_stages, memory.action_stages)]
    sizes = {"SHIFT": first(SHIFT, n), "LOAD": first(LOAD, n), "ERROR": first(ERROR, n), "ACTION": first(ACTION, n)}
    sizes |= {"PAST": past, "PAST_ACTIONS": past + n * stages[0], "WIDTH": int(law.info["width"])}
    sizes |= {"CHANGE_STAGES": stages[0], "ACTION_STAGES": stages[1], "N_RATES": len(loads.RATES)}
    sizes |= {"N_POINTS": len(used["anchor"]), "N_GUARDS": used["guards"].shape[1]}
    tables: dict[str, Array | float] = {
        "setpoint": agent.setpoint,
        "obs_low": law.low,
        "obs_high": law.high,
        "max_change": core.actuator.max_change,
        "last": core.actuator.last,
        "metric": law.metric,
        "reach": law.reach,
        "jump": law.jump,
        "radius": memory.periods / math.tau,
        "fade": FADE * core.info["use_affine"],
        "ease": EASE,
        "tiny": loads.TINY,
        "fading": loads.FADING,
        "rates": np.array(loads.RATES),
        "priors": np.array(loads.PRIORS),
        "load": core.loads.blended,
        "averages": core.loads.averages,
        "losses": core.loads.losses,
        "change_stages": memory.change_stages[: stages[0]],
        "action_stages": memory.action_stages[: stages[1]],
    }
    return tables | used, sizes | {"TRACKING": int(law.info["tracking"])}


def _law(core: DHP) -> dict[str, Array]:
    """The part of the tables that is in use. Until there is a policy, they hold only the starting gain."""
    tables, n, width = core.law.tables, len(core.setpoint), core.law.info["width"]
    points = max(core.law.info["points"], 1)
    used = {name: getattr(tables, name)[:points, :, :width] for name in ("change", "rest", "guards")}
    used |= {"anchor": tables.anchor[:points], "lift": tables.lift[:points, : width - first(ACTION, n)]}
    used |= {"policy": tables.action[:points, :, :width].copy(), "pushes": tables.pushes[:points]}
    guards = core.law.info["guards"] * core.info["has_policy"]
    used["guards"], used["pushes"] = used["guards"][:, :guards], used["pushes"][:, :guards]
    if not core.info["has_policy"]:
        used["policy"][:] = 0.0
        used["policy"][:, :, 0], used["policy"][:, :, columns(ERROR, n)] = core.standby.bias, -core.standby.gain
    return used
