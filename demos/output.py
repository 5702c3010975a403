"""The one argument that the demos take."""

import argparse
from pathlib import Path


def figure_folder(description: str | None) -> Path:
    """The folder named on the command line, made if need be."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default="figures", help="where to draw (default %(default)s)")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    return folder
