"""`python -m unspool`."""

import sys

from unspool._cli import main

if __name__ == "__main__":
    sys.exit(main())
