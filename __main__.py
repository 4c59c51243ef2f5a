"""`python -m ongrain` is the command `ongrain`, for where no script was installed."""

import sys

from ongrain.tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
