"""What every learner's constructor checks of its options, as its signature declares them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from onlinekrl import checks


def checked(build: Callable[..., None]) -> Callable[..., None]:
    """The constructor `build`, refusing an option that it lacks, and anything but a bool where the default is one."""
    parameters, flags = inspect.signature(build).parameters, _flags(build)
    known, is_open = list(parameters)[1:], any(item.kind is item.VAR_KEYWORD for item in parameters.values())

    @functools.wraps(build)
    def construct(self: Any, /, *arguments: Any, **named: Any) -> None:
        for name, value in named.items():
            if name in flags:
                named[name] = checks.flag(name, value)
            elif name not in known and not is_open:
                raise TypeError(f"{type(self).__name__} has no option {name!r}: its options are {', '.join(known)}")
        build(self, *arguments, **named)

    return construct


def as_saved(kind: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Saved options, as the constructor takes them. An older file may hold any value for a flag, meant by its truth."""
    return options | {name: bool(options[name]) for name in _flags(kind) & options.keys()}


def _flags(build: Callable[..., Any]) -> set[str]:
    return {name for name, item in inspect.signature(build).parameters.items() if isinstance(item.default, bool)}
