"""Runs the project's own workloads: python -m bench --help."""

import sys

from bench.catalog import GROUPS
from bench.harness import main

sys.exit(main(GROUPS))
