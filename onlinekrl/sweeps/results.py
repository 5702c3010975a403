"""What a sweep measured: its table, a summary with confidence intervals, and a plot."""

import dataclasses
from typing import TYPE_CHECKING

from onlinekrl import checks

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

GROUP = ["env", "agent", "setting"]
MEASURES = ["score", "training_return", "centers"]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The outcome of `onlinekrl.sweep`.

    Attributes:
        table: One row for each run and point. `env`, `agent`, `setting`, each swept option and `seed` name the run.
            After `steps` of training, `score` is the mean greedy return, `training_return` the mean of the training
            episodes that ended since the last point, and `centers` the size of the dictionary.
        failures: One row for each run that failed, with its `error` and `traceback`.
        resumed: The count of runs that were read from the folder.
    """

    table: "DataFrame"
    failures: "DataFrame"
    resumed: int

    def curves(self, measure: str = "score", confidence: float = 0.95) -> "DataFrame":
        """At each point, the `mean` over `seeds`, and Student's confidence interval for it, from `low` to `high`."""
        from scipy.stats import t

        checks.choice("measure", measure, MEASURES)
        level = 0.5 + checks.number("confidence", confidence, 0.0, 1.0, strict=True) / 2.0
        groups = self.table.astype({measure: float}).groupby([*GROUP, "steps"], sort=False)[measure]
        mean, seeds = groups.mean(), groups.count()
        margin = groups.sem() * t.ppf(level, seeds - 1)
        return seeds.to_frame("seeds").assign(mean=mean, low=mean - margin, high=mean + margin).reset_index()

    def summary(self, confidence: float = 0.95) -> "DataFrame":
        """The final scores of `curves`: one row for each environment, agent and setting."""
        return self.curves("score", confidence).drop_duplicates(GROUP, keep="last", ignore_index=True)

    def plot(self, measure: str = "score", confidence: float = 0.95) -> "Figure":
        """`curves` as lines in their confidence bands, with one panel for each environment."""
        from matplotlib.figure import Figure

        from onlinekrl.plots import literal

        if self.table.empty:
            raise ValueError("no run succeeded, so there is nothing to draw: see the sweep's failures")
        panels = self.curves(measure, confidence).groupby("env", sort=False)
        styles = {pair: k for k, pair in enumerate(dict.fromkeys(map(tuple, self.table[GROUP[1:]].values)))}
        figure = Figure(figsize=(9, max(4.2, 0.22 * len(styles)) * len(panels)), layout="constrained")
        for axes, (env, panel) in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
            labels = []
            for pair, curve in panel.groupby(GROUP[1:], sort=False):
                dash, colour = ("-", "--", ":", "-.")[styles[pair] // 10 % 4], f"C{styles[pair] % 10}"
                axes.plot(curve["steps"], curve["mean"], "." + dash, color=colour)
                if len(curve) > 1:
                    axes.fill_between(curve["steps"], curve["low"], curve["high"], color=colour, alpha=0.2, lw=0)
                else:
                    axes.vlines(curve["steps"], curve["low"], curve["high"], color=colour)
                labels.append(literal(f"{', '.join(filter(None, pair))} (n={curve['seeds'].max()})"))
            what = "greedy return" if measure == "score" else measure.replace("_", " ")
            title = f"{literal(env)}: mean over seeds, with its {100 * confidence:g}% confidence band"
            axes.set(title=title, xlabel="steps", ylabel=what)
            axes.legend(list(axes.lines), labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
        return figure
