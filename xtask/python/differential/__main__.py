"""Lets the folder be run as a script."""

import sys
from pathlib import Path

# Python puts this folder on the path, but importing it as a package needs its parent.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from differential.command_line import main

if __name__ == "__main__":
    sys.exit(main())
