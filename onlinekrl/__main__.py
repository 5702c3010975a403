"""`python -m onlinekrl`."""

import sys

from onlinekrl.cli import main

if __name__ == "__main__":
    sys.exit(main())
