"""`python -m streamridge` is the `streamridge` command."""

import sys

from streamridge.cli import main

if __name__ == "__main__":
    sys.exit(main())
