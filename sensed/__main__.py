"""`python -m sensed`."""

import sys

from sensed.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
