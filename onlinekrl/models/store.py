"""The rows that a model learns from, in bounded memory.

A row is `[regressors | change | step number]`. Rows are only ever appended, so a refit reads the first so many of them
while more arrive. They lie in pages of consecutive steps, and a page is dropped by moving its number, not its rows.
"""

from typing import NamedTuple

import numpy as np

from onlinekrl.models.memory import Layout, Memory
from onlinekrl.native import memory as native
from onlinekrl.native.compiler import inline
from onlinekrl.native.memory import Array, Record, zeros

PAGE = 32
FIRST_FIT = 8  # Rows.


class Store(NamedTuple):
    """Row i is `pages[order[i // PAGE], i % PAGE]`."""

    pages: Array
    order: Array
    info: Record  # `count` rows are held of `seen` in all. There is work to do once `seen` reaches `due`.


def new_store(layout: Layout, rows: int) -> Store:
    """An empty store with room for `rows`."""
    pages = zeros(-(-rows // PAGE), PAGE, layout.size + layout.n_inputs + 1)
    return Store(pages, np.arange(len(pages)), native.record(count=0, seen=0, due=FIRST_FIT))


@inline
def record(store: Store, memory: Memory) -> bool:
    """Keep the regressors and the change just measured, if there is room. Returns whether the model has work to do."""
    info, size = store.info, len(memory.x)
    if info.count < len(store.order) * PAGE:
        row = store.pages[store.order[info.count // PAGE], info.count % PAGE]
        for k in range(size):
            row[k] = memory.x[k]
        for i in range(len(memory.change)):
            row[size + i] = memory.change[i]
        row[len(row) - 1] = info.seen
        info.count += 1
    info.seen += 1
    return info.seen >= info.due


def read(store: Store, rows: Array) -> Array:
    """A copy of the rows with these numbers."""
    return store.pages[store.order[rows // PAGE], rows % PAGE]


def append(store: Store, rows: Array) -> None:
    """Add whole rows, for which there must be room."""
    places = store.info["count"] + np.arange(len(rows))
    store.pages[store.order[places // PAGE], places % PAGE] = rows
    store.info["count"] += len(rows)


def drop_pages(store: Store, dropped: Array) -> None:
    """Free the full pages at these places in the order."""
    store.order[:] = np.concatenate([np.delete(store.order, dropped), store.order[dropped]])
    store.info["count"] -= PAGE * len(dropped)


def keep_newest(store: Store, count: int) -> None:
    """Drop all rows but the newest `count`."""
    held = int(store.info["count"])
    rows = read(store, np.arange(max(held - count, 0), held))
    store.info["count"] = 0
    append(store, rows)


def check(store: Store) -> None:
    """Refuse a loaded store that would send compiled code outside its pages."""
    pages = len(store.order)
    if not (0 <= store.info["count"] <= pages * PAGE and np.array_equal(np.sort(store.order), np.arange(pages))):
        raise ValueError("its store of rows is inconsistent")
