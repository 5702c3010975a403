"""The affine parts of the critic, the actor and the model, as tables that all multiply the same terms:

    terms = [1 | shift | load | error | action | past]

A plant that is not linear has tables for each of several operating points. The set point chooses the one whose anchor
is nearest, and `shift` is how far it is from that anchor. `past` is the memory's banks.
"""

from typing import NamedTuple

import numpy as np

from onlinekrl.models.memory import Layout
from onlinekrl.native.compiler import inline
from onlinekrl.native.memory import Array, Record, record, zeros

SHIFT, LOAD, ERROR, ACTION = range(4)
GUARDS = 16  # Predictions that are watched for each limit on a reading.


class Tables(NamedTuple):
    """One operating point's tables, or with a first axis, all of them. There are n readings and m actions."""

    anchor: Array  # (n,): the readings at the operating point.
    action: Array  # (m, terms)
    change: Array  # (n, terms): of the readings in the next step, without the load.
    rest: Array  # (n, terms): the error at which the loop comes to rest; 0 without a set point.
    hold: Array  # (m, terms): what the cost measures the action from.
    lift: Array  # The action and the past of a plant at rest, from the terms before them.
    guards: Array  # (guards, terms): by how much a limit would be crossed some steps from now, or a swing passed.
    pushes: Array  # (guards, m): the cheapest change of the action that raises that by 1.
    costate: Array  # (2 n + m, terms): see `regulator.Plant.directions`.
    curvature: Array  # (2 n + m, 2 n + m): of the cost-to-go, likewise.
    hessian: Array  # (n + m, n + m): of the cost, with any extra cost of acting.


class Law(NamedTuple):
    """`info.points` of the tables are in use, with `info.guards` guards over `info.width` terms. With none, all are 0.

    `info.tracking` is whether there is a set point, and `info.revised` whether the tables are newer than the last step.
    """

    info: Record
    tables: Tables
    metric: Array  # The weight of each reading in the distance to an anchor.
    reach: Array  # For each reading, 1 over the distance from rest within which the tables hold; 0 on a linear plant.
    jump: Array  # A reading that changes by more in a step is wild.
    low: Array  # The limits on the readings.
    high: Array


def new_law(layout: Layout, points: int, metric: Array, low: Array, high: Array, tracking: bool) -> Law:
    """Room for the tables of `points` operating points."""
    n, m = layout.n_inputs, layout.n_actuators
    size, q, guards = 1 + 2 * n + layout.size, 2 * n + m, GUARDS * int(np.isfinite([low, high]).sum()) + 2 * m
    head = first(ACTION, n)
    rows = [(n,), (m, size), (n, size), (n, size), (m, size), (size - head, head), (guards, size), (guards, m)]
    tables = Tables(*(zeros(points, *shape) for shape in (*rows, (q, size), (q, q), (n + m, n + m))))
    info = record(points=0, guards=0, width=head + m, tracking=tracking, revised=False)
    return Law(info, tables, metric.copy(), zeros(n), np.full(n, np.inf), low, high)


@inline
def first(part: int, n: int) -> int:
    """Where `SHIFT`, `LOAD`, `ERROR` or `ACTION` begins in the terms. The past follows the action."""
    return 1 + part * n


def columns(part: int, n: int, count: int | None = None) -> slice:
    """The n terms, or `count`, from where a part begins."""
    return slice(first(part, n), first(part, n) + (n if count is None else count))


def install(law: Law, points: list[Tables], has_past: bool) -> None:
    """Put tables to use. Without a past they may be cut short."""
    for target, sources in zip(law.tables, zip(*points, strict=True), strict=True):
        stacked = np.array(sources)
        target[...] = 0.0
        target[tuple(map(slice, stacked.shape))] = stacked
    (_, m, size), n = law.tables.action.shape, len(law.metric)
    law.info["points"], law.info["revised"] = len(points), True
    law.info["guards"] = np.flatnonzero(law.tables.pushes.any((0, 2))).max(initial=-1) + 1
    law.info["width"] = size if has_past else first(ACTION, n) + m


def has_past(law: Law) -> bool:
    """Whether the tables use the past."""
    return bool(law.info["width"] > first(ACTION, len(law.metric)) + law.tables.action.shape[1])
