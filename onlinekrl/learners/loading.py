"""Building a learner again from its checkpoint."""

from typing import Any

from onlinekrl.agent import checkpoint
from onlinekrl.agent.base import Learner
from onlinekrl.agent.options import as_saved
from onlinekrl.files import PathLike
from onlinekrl.learners import migrations
from onlinekrl.models import model


def load(path: PathLike, **functions: Any) -> Any:
    """The learner or model saved at `path`. Functions that it was built with are passed again, by the same names."""
    snapshot = checkpoint.read(path)
    is_model = snapshot.learner == model.KernelModel.__name__
    if snapshot.learner not in Learner.kinds and not is_model:
        raise checkpoint.CheckpointError(f"{path} holds a {snapshot.learner!r:.40}, which this release does not have")
    if missing := [name for name in snapshot.functions if functions.get(name) is None]:
        raise TypeError(f"{path} was saved with your own {' and '.join(missing)}: pass it again, as {missing[0]}=")
    functions = {name: function for name, function in functions.items() if function is not None}
    saved_whole = {name for name, value in snapshot.options.items() if isinstance(value, dict)}  # As a cost can be.
    if extra := functions.keys() - set(snapshot.functions) - saved_whole:
        raise TypeError(f"{path} was saved with no function named {min(extra)}: load takes only those that it had")
    try:
        if is_model:
            return model.rebuild(snapshot.options, snapshot.arrays)
        kind = Learner.kinds[snapshot.learner]
        learner = kind(**as_saved(kind, snapshot.options) | functions)
        learner._restore(migrations.upgrade(snapshot.arrays, snapshot.version, type(learner), learner._arrays()))
    except (TypeError, ValueError) as error:
        cause = "is damaged, or does not fit the functions passed" if functions else "is damaged"
        raise checkpoint.CheckpointError(f"{path} {cause}: {error}") from error
    return learner
