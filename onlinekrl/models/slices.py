"""Long work in short slices, so that no step of a control loop stalls.

Work is a generator. Before each piece it yields that piece's estimated microseconds, from a formula and never from the
clock. So the slices fall in the same places in every run, and a checkpoint need only hold their count.
"""

from collections.abc import Generator
from typing import Generic, TypeVar

T = TypeVar("T")
Work = Generator[float, None, T]

SLICE = 450.0  # Estimated microseconds of one slice, unless a single piece is longer.
_PIECE = 200.0


class Job(Generic[T]):
    """Work in progress. Given `done`, it first replays that many slices."""

    result: T

    def __init__(self, work: Work[T], done: int = 0) -> None:
        self._work, self._coming, self.done = work, 0.0, 0
        for _ in range(done):
            if self.advance():
                raise ValueError("it counts more slices of work than there are")

    def advance(self) -> bool:
        """Do one slice. Returns whether the work is finished, and `result` is there."""
        spent = 0.0
        try:
            while not spent or spent + self._coming <= SLICE:
                spent += self._coming
                self._coming = next(self._work)
        except StopIteration as stop:
            self.result = stop.value
            return True
        self.done += 1
        return False


def finish(work: Work[T]) -> T:
    """Do all of the work now."""
    job = Job(work)
    while not job.advance():
        pass
    return job.result


def pieces(count: int, cost: float) -> list[tuple[slice, float]]:
    """`count` rows of `cost` microseconds each, as short runs and their costs."""
    size = max(1, int(_PIECE / cost))
    return [(slice(i, min(i + size, count)), 15.0 + cost * min(size, count - i)) for i in range(0, count, size)]
