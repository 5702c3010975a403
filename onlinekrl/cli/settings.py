"""Options given as `NAME=VALUE`, where a learner's value may be `module:name`, an object in the user's own code."""

import argparse
import ast
import os
import pkgutil
import re
import sys
from collections.abc import Iterable
from typing import Any

_WORDS = {"true": True, "false": False, "none": None}


class _AnyCase(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_WORDS[node.id.lower()]) if node.id.lower() in _WORDS else node


def literal(text: str) -> Any:
    """A Python literal, with true, false and none in any letter case, or else the text itself."""
    try:
        return ast.literal_eval(_AnyCase().visit(ast.parse(text.strip(), mode="eval")))
    except (ValueError, SyntaxError):
        return text


def setting(text: str) -> tuple[str, Any]:
    """`NAME=VALUE`, where the value is a Python literal or a bare word."""
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, literal(value)


def add_settings(parser: argparse.ArgumentParser, flag: str, what: str) -> None:
    """A repeatable `NAME=VALUE` option."""
    parser.add_argument(
        flag, type=setting, action="append", default=[], metavar="NAME=VALUE", help=f"{what}; may repeat"
    )


def search_current_folder() -> None:
    """Let the user's modules be imported from the current folder, after the installed ones."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def imported(value: Any) -> Any:
    """The object that `module:name` names. Any other value stands for itself."""
    if not (isinstance(value, str) and re.fullmatch(r"[\w.]+:[\w.]+", value)):
        return value
    search_current_folder()
    try:
        return pkgutil.resolve_name(value)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot import {value}: {error}") from error


def learner_options(settings: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The options given with `--set`."""
    return {name: imported(value) for name, value in settings}
