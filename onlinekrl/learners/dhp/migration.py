"""Opening the checkpoints of formats 1 to 3, whose learner kept one affine policy and no steps of the plant.

That policy becomes the tables of one operating point, under the same kernels. It stays in charge while a new model is
learned.
"""

import numpy as np

from onlinekrl.learners.dhp.design import TRUSTED, design_known
from onlinekrl.learners.dhp.regulator import Plant, Task
from onlinekrl.learners.dhp.supervisor import ENDLESS, guarded
from onlinekrl.learners.dhp.tables import ERROR, LOAD, SHIFT, Tables, columns
from onlinekrl.models.memory import Layout
from onlinekrl.models.slices import finish
from onlinekrl.native.memory import Array

Arrays = dict[str, Array]

INHERITED = 1000  # The most steps that a new model must have before its policy may replace the old.
_KEPT = ("port.", "dictionary.", "critic.", "actor", "visits", "steepest", "setpoint", "actuator.last", "pending.error")


def dhp_from_1(arrays: Arrays, fresh: Arrays) -> None:
    """The drift was a single array."""
    arrays["affine.drift.mean"] = arrays.pop("affine.drift")


def dhp_from_3(arrays: Arrays, fresh: Arrays) -> None:
    """The affine parts become tables, and the rest starts as a new learner's."""
    old = dict(arrays)
    arrays.clear()
    arrays.update({name: old[name] if name.startswith(_KEPT) else array.copy() for name, array in fresh.items()})
    n, m = len(fresh["setpoint"]), len(fresh["actuator.last"])
    layout, info = Layout(n, m, fresh["memory.periods"]), arrays["info"]
    tracking, trust = (_field(old, "affine.info", name) for name in ("tracking", "trust"))
    steps, anchor = _field(old, "port.info", "steps"), _floats(old, "affine.setpoint", n)

    arrays["law.info"]["tracking"], arrays["agenda.aim"] = tracking, anchor
    arrays["watch.info"]["changes"] = _field(old, "model.info", "changes")
    arrays["probe.curvature"] = _floats(old, "actuator.curvature", m)
    arrays["probe.info"]["typical_stake"] = _field(old, "info", "typical_stake")
    at_rest = layout.rest(_floats(old, "pending.x", n), _floats(old, "actuator.last", m))
    for prefix in ("memory.", "model.memory.") if info["learns_model"] else ("memory.",):
        arrays[f"{prefix}x"] = at_rest
        arrays[f"{prefix}state"], arrays[f"{prefix}action"] = np.split(at_rest, [layout.n_state])
    tables = _tables(old, arrays, layout, bool(tracking))
    if not steps:
        return
    for name, table in zip(Tables._fields, tables, strict=True):
        arrays[f"law.tables.{name}"][0][tuple(map(slice, table.shape))] = table
    arrays["law.info"]["points"], arrays["law.info"]["revised"] = 1, True
    arrays["law.reach"] = _field(old, "dictionary.scale.axes", "inverse_width", n) * 1.0
    arrays["brief.info"]["verdict"], info["has_policy"], info["due"] = TRUSTED, trust > 0.0, 0
    info["inherited"] = np.minimum(steps, INHERITED) * (trust > 0.0) * info["learns_model"]
    if trust == 0.0:
        arrays["standby.bias"] = tables.action[:, 0] + tables.action[:, columns(SHIFT, n)] @ (old["setpoint"] - anchor)


def _tables(old: Arrays, new: Arrays, layout: Layout, tracking: bool) -> Tables:
    """A design for the old model says how to meet a load. All else is what had been learned."""
    n, m, use_affine = layout.n_inputs, layout.n_actuators, bool(new["info"]["use_affine"].item())
    shapes = {"jacobian": (n, n + m), "policy": (m, n + 1), "costate": (n, n + 1), "feedforward": (m, n), "hold": (m,)}
    jacobian, policy, costate, feedforward, hold = (_floats(old, f"affine.{name}", *shapes[name]) for name in shapes)
    slopes, hessian = np.zeros((n, layout.size)), new["objective.hessian"].copy()
    slopes[:, :n], slopes[:, layout.n_state :] = jacobian[:, :n] - np.eye(n), jacobian[:, n:]
    hessian[n:, n:] += np.diag(_floats(old, "affine.effort", m))
    drift = _floats(old, "affine.drift.mean", n) + jacobian[:, n:] @ hold
    plant, gamma = (
        Plant(layout, new["agenda.aim"], hold, slopes, drift, False),
        min(new["info"]["gamma"].item(), ENDLESS),
    )
    limits = new["actuator.low"], new["actuator.high"], np.full(m, np.inf), new["law.low"], new["law.high"]
    task = Task(
        layout, new["objective.gradient"], hessian, gamma, tracking, use_affine, *limits, np.zeros(n), np.zeros(n)
    )
    with np.errstate(all="ignore"):
        found = finish(guarded(design_known(task, [plant], 0))).tables
    tables = found[0] if found else Tables(*(new[f"law.tables.{name}"][0].copy() for name in Tables._fields))

    shift, load, error = (columns(part, n) for part in (SHIFT, LOAD, ERROR))
    if use_affine:
        tables.action[:, load] += (tables.action[:, error] - policy[:, :n]) @ tables.rest[:, load]
        tables.action[:, 0], tables.action[:, shift], tables.action[:, error] = policy[:, n], feedforward, policy[:, :n]
        tables.costate[:n, 0], tables.costate[:n, shift], tables.costate[:n, error] = costate[:, n], 0.0, costate[:, :n]
    tables.rest[:, 0], tables.rest[:, shift], tables.rest[:, error] = _floats(old, "affine.rest", n), 0.0, 0.0
    return tables


def _floats(arrays: Arrays, name: str, *shape: int) -> Array:
    if (arrays[name].shape, arrays[name].dtype) != (shape, np.float64):
        raise ValueError(f"its array {name} has the wrong form")
    return arrays[name]


def _field(arrays: Arrays, name: str, field: str, count: int = 1) -> Array:
    if arrays[name].shape != (count,) or field not in (arrays[name].dtype.names or ()):
        raise ValueError(f"its array {name} has the wrong form")
    return arrays[name][field] if name.endswith("axes") else arrays[name][field][0]
