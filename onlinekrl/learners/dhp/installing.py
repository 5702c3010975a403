"""Putting a new design, or a new fit, to use in the compiled state."""

import numpy as np

from onlinekrl.kernels.periodic import wrap_columns
from onlinekrl.learners.dhp import design, loads, trust
from onlinekrl.learners.dhp.design import Design
from onlinekrl.learners.dhp.regulator import tabled_plant
from onlinekrl.learners.dhp.state import DHP
from onlinekrl.learners.dhp.tables import ACTION, ERROR, Tables, columns, install
from onlinekrl.models import store as stores
from onlinekrl.models.memory import Layout
from onlinekrl.models.posterior import Posterior
from onlinekrl.native.memory import Array

CONTRACTION = 0.97
RECENT = 96  # Steps from which the load is estimated anew for a new model.


def put_to_use(core: DHP, layout: Layout, found: Design, sizes: Array) -> None:
    """Install a design's tables, if it has any, and bring what depends on them up to date."""
    if not found.tables:
        return
    install(core.law, found.tables, found.has_past)
    if found.fit is not None:
        core.info["curved"] = found.is_curved
    core.info["kernel_share"] = _kernel_share(core, layout, found)
    if not core.info["kernel_share"]:
        core.critic.weights[:] = core.actor[:] = 0.0
    core.watch.info["linked"], core.watch.info["span"] = False, max(2 * found.horizon, 32)
    core.law.reach[:] = np.divide(core.info["curved"], design.REACH * sizes, where=sizes > 0.0, out=0.0 * sizes)
    if found.fit is not None:
        _reseat(core, layout, found.tables, found.has_past, found.fit)


def is_quadratic(core: DHP) -> bool:
    """Whether the cost is a `QuadraticCost` that no goal ends."""
    return bool(core.scratch.cost.info["address"] == 0 and not core.info["ends_at_goal"])


def _kernel_share(core: DHP, layout: Layout, found: Design) -> float:
    """The share of their own bootstrap that the kernels may take, or 0 if they are not to be used.

    They are over the error alone, so they would mix what several operating points need. For saturation alone, they
    gain too little to be worth their errors, unless the plant is only ever brought back from whole states. If the past
    matters, the loop that they see, with the past held, must contract.
    """
    info, tables, n = core.info, found.tables[0], layout.n_inputs
    is_plain = is_quadratic(core) and info["use_affine"] and not info["curved"]
    if len(found.tables) > 1 or (is_plain and (found.has_past or core.law.info["tracking"])):
        return 0.0
    if not found.has_past:
        return 1.0
    errors, actions = columns(ERROR, n), columns(ACTION, n, layout.n_actuators)
    closed = np.eye(n) + tables.change[:, errors] + tables.change[:, actions] @ tables.action[:, errors]
    return 1.0 / max(float(np.abs(np.linalg.eigvals(closed)).max()) / CONTRACTION, 1.0)


def _reseat(core: DHP, layout: Layout, tables: list[Tables], uses_past: bool, fit: Posterior) -> None:
    """Estimate the load anew, from what new tables leave unexplained of the latest steps."""
    x, changed = latest(core, RECENT)
    anchors, n = np.array([each.anchor for each in tables]), layout.n_inputs
    point = trust.nearest(anchors, core.agenda.aim[None], core.law.metric, layout.periods)[0][0]
    plant = tabled_plant(layout, tables[point], uses_past)
    away = (x - layout.rest(plant.reading, plant.action))[:, plant.used]
    wrap_columns(away[:, :n], layout.periods)
    closeness = (1.0 + away[:, :n] ** 2 @ (core.law.reach * (core.law.metric > 0.0)) ** 2) ** -2.0
    earlier, haste = (fit.load, 1.0) if core.law.info["tracking"] else (0.0 * fit.load, loads.CALM)
    loads.reseat(core.loads, changed - plant.drift - away @ plant.jacobian.T, closeness, earlier, haste)


def latest(core: DHP, steps: int) -> tuple[Array, Array]:
    """The regressors and the changes of the latest steps recorded."""
    store, size = core.scratch.store, len(core.memory.x)
    rows = stores.read(store, np.arange(max(store.info["count"] - steps, 0), store.info["count"]))
    return rows[:, :size], rows[:, size:-1]


def watch_by(core: DHP, fit: Posterior) -> None:
    """Measure errors against this fit's noise. Rounding is far below the floor that is added."""
    axes, watch = core.dictionary.scale.axes, core.watch
    watch.precision[:] = 1.0 / (fit.noise**2 + (1e-5 * (axes["high"] - axes["low"]).clip(0.0)) ** 2 + 1e-100)
    watch.info["linked"] = False
