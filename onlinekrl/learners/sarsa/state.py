"""The state of a Sarsa learner."""

import math
from typing import NamedTuple

from onlinekrl.agent.protocol import Port
from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.features import Features, new_features
from onlinekrl.linear.table import Table
from onlinekrl.native.memory import Array, Record, record, zeros


class Observed(NamedTuple):
    """What is known of the state just observed."""

    features: Features
    estimates: Array
    scores: Array


class Sarsa(NamedTuple):
    """`info.action` was chosen in the state whose features are `pending`. The last update assumed `info.expected`."""

    port: Port
    info: Record
    dictionary: Dictionary
    table: Table
    pending: Features
    scratch: Observed


def new_sarsa(
    port: Port,
    dictionary: Dictionary,
    table: Table,
    epsilon: float,
    half_life: float,
    optimism: float,
    temperature: float = 0.0,
    use_gibbs: bool = False,
    overrides_last: bool = False,
    bonus_half_life: float = math.inf,
    loss_share: float = 0.25,
    bonus_decay: float = 0.0,
    refine: bool = False,
) -> Sarsa:
    """Exploration is `epsilon / (1 + steps / half_life)`, down to a fiftieth, which lets a changed plant be relearned.
    A Gibbs `temperature` of 0 follows it and the TD errors.
    The bonus's height is the return of the best reward seen, or `loss_share` times the size of the worst one's, faded
    by `bonus_half_life`, whichever is more. A reward's part falls by `bonus_decay` at each step that does not renew
    it. With `refine`, widths may narrow while the dictionary has room.

    An update bootstraps from the action just chosen, and is redone if another is applied. With `overrides_last`, the
    update after an override bootstraps from the overriding action, so that values do not flicker while it lasts.
    """
    info = record(
        epsilon=float(epsilon),
        half_life=float(half_life),
        optimism=float(optimism),
        temperature=float(temperature),
        use_gibbs=use_gibbs,
        overrides_last=overrides_last,
        action=0,
        expected=0,
        favoured=True,
        bonus_decay=float(bonus_decay),
        refine=refine,
        steps=0,
        best_return=0.0,
        worst_loss=0.0,
        typical_error=0.0,
        loss_share=float(loss_share),
        bonus_half_life=float(bonus_half_life),
    )
    n_actions = table.estimates.shape[1]
    work = Observed(new_features(dictionary), zeros(2, n_actions), zeros(n_actions))
    return Sarsa(port, info, dictionary, table, new_features(dictionary), work)
