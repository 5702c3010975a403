"""The `onlinekrl` command. Each subcommand is a module with `configure(parser)` and `run(args)`.

`run` returns a report, which is printed as lines or as JSON. Progress goes to standard error.
"""

import argparse
import contextlib
import json
import math
import re
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Any, NoReturn

from onlinekrl.cli import evaluate, export, fit, info, sweep, train
from onlinekrl.errors import location

COMMANDS: dict[str, Any] = {
    "train": train,
    "fit": fit,
    "evaluate": evaluate,
    "sweep": sweep,
    "export": export,
    "info": info,
}
INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"onlinekrl: error: {message} (see '{self.prog} --help')\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(metadata.version("onlinekrl"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="onlinekrl", description="Learn controllers online with kernel methods.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        summary, _, details = module.__doc__.partition("\n")
        layout = argparse.RawDescriptionHelpFormatter
        command = commands.add_parser(name, help=summary, description=summary, epilog=details, formatter_class=layout)
        command._negative_number_matcher = re.compile(r"-\.?\d")  # So that -1,0,1 and -1e-3 are values, not flags.
        module.configure(command)
        command.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser


def _plain(value: Any) -> Any:
    """`value` with only what strict JSON has; a number that is not finite becomes None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={_text(item)}" for key, item in value.items())
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "".join(f"\n  {_text(item)}" for item in value)
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = _parser().parse_args(argv)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # An environment that prints must not spoil the report.
            report = _plain(COMMANDS[args.command].run(args))
    except KeyboardInterrupt:
        print("onlinekrl: interrupted", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        expected = isinstance(error, ValueError | TypeError | OSError | ImportError | FloatingPointError)
        message = str(error) if expected else f"{type(error).__name__}: {error}"
        print("onlinekrl: error:", " ".join(message.split()) + location(error), file=sys.stderr)
        return 1
    lines = (f"{key.replace('_', ' ')}: {_text(value)}" for key, value in report.items())
    print(json.dumps(report) if args.json else "\n".join(lines))
    if report.get("interrupted"):
        return INTERRUPTED
    return 1 if report.get("failed") else 0
