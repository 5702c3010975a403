"""Running a sweep on joblib."""

import contextlib
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

from onlinekrl import checks
from onlinekrl.extras import require
from onlinekrl.files import PathLike
from onlinekrl.sweeps.plan import plan
from onlinekrl.sweeps.results import MEASURES, Sweep
from onlinekrl.sweeps.store import Store
from onlinekrl.sweeps.trial import ONE_BLAS_THREAD, Outcome, Trial, attempt, failure

MAX_POINTS = 10_000


def sweep(
    agent: Any,
    env: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    seeds: int | Iterable[int] = 10,
    steps: int = 100_000,
    points: int = 10,
    episodes: int = 20,
    max_steps: int | None = None,
    jobs: int = -1,
    folder: PathLike | None = None,
    progress: bool = False,
) -> Sweep:
    """Train and score every combination of environment, agent, settings and seed, in parallel.

    Inside `joblib.parallel_config(backend="dask")` the runs go to a Dask cluster. A run that fails gives a warning and
    a row in `failures`, and the others go on.

    Args:
        agent: A learner's class, its name on the command line, or a function `(env, seed=, **options)` that builds one.
            To compare several, give a list of these, or a dict from names to them.
        env: A Gymnasium id, a `Plant`, a function that makes an environment, or an environment, which each run copies.
            Or a list or a dict of these.
        settings: For each of the learner's options to vary, a list of values, or a dict from names to values.
        options: The learner's options that every run shares.
        seeds: A count, or the seeds themselves. Each seeds both the agent and the environment.
        steps: The steps that each run trains for.
        points: How many times each run is scored, evenly spaced. Scoring does not affect training.
        episodes: The greedy episodes in each score.
        max_steps: Where to cut those episodes, if the environment does not.
        jobs: The count of processes; -1 is one for each core, and 1 runs everything in this process.
        folder: Where to keep each run as it finishes. Runs that are already there are not repeated.
        progress: Whether to show a bar.
    """
    import pandas as pd
    from tqdm.auto import tqdm

    steps = checks.integer("steps", steps, 1)
    points = min(checks.integer("points", points, 1, MAX_POINTS), steps)
    marks = tuple(steps * (k + 1) // points for k in range(points))
    episodes = checks.integer("episodes", episodes, 1)
    max_steps = None if max_steps is None else checks.integer("max_steps", max_steps, 1)
    if checks.integer("jobs", jobs, -1) == 0:
        raise ValueError("jobs must be a count of processes, or -1 for one on each core, not 0")
    joblib = require("joblib", "sweep")
    require("threadpoolctl", "sweep")
    names, trials = plan(
        agent, env, settings or {}, options or {}, seeds, marks=marks, episodes=episodes, max_steps=max_steps
    )

    store = None if folder is None else Store(folder, trials)
    outcomes = store.read() if store else {}
    resumed, pending = len(outcomes), {index: trial for index, trial in enumerate(trials) if index not in outcomes}
    with (
        ONE_BLAS_THREAD,
        tqdm(total=len(trials), initial=resumed, unit="run", disable=not progress) as bar,
        contextlib.closing(_run(joblib, pending, jobs)) as arriving,  # Ctrl-C stops the workers too.
    ):
        for index, outcome in arriving:
            outcomes[index] = outcome
            if store and "points" in outcome:
                store.write(index, outcome)
            bar.update()

    rows = [name | point for index, name in enumerate(names) for point in outcomes[index].get("points", ())]
    failures = [name | outcomes[index] for index, name in enumerate(names) if "error" in outcomes[index]]
    if failures:
        message = f"{len(failures)} of {len(trials)} runs failed (see .failures), the first with {failures[0]['error']}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return Sweep(
        pd.DataFrame(rows, columns=[*names[0], "steps", *MEASURES]),
        pd.DataFrame(failures, columns=[*names[0], "error", "traceback"]),
        resumed,
    )


def _run(joblib: Any, pending: dict[int, Trial], jobs: int) -> Generator[tuple[int, Outcome], None, None]:
    """Empty `pending`, yielding each outcome as it arrives.

    A worker that dies takes the pool with it. The runs that may have been under way are then tried one at a time,
    which finds the one to blame.
    """

    def together(indices: list[int]) -> Iterator[tuple[int, Outcome]]:
        calls = [joblib.delayed(attempt)(index, pending[index]) for index in indices]
        for index, outcome in joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)(calls):
            del pending[index]
            yield index, outcome

    while pending:
        try:
            yield from together(list(pending))
        except Exception:
            for index in list(pending)[: max(1, joblib.effective_n_jobs(jobs))]:
                try:
                    yield from together([index])
                except Exception as error:
                    del pending[index]
                    yield index, failure(error)
