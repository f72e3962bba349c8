"""`python -m ontrain`."""

import sys

from ontrain.cli import main

if __name__ == "__main__":
    sys.exit(main())
