"""Times single operators beside their peers: python -m bench.survey --help."""

import os
import sys

from bench.harness import main
from bench.survey.operators import FAMILIES
from bench.survey.rows import draw_groups

sys.exit(main(draw_groups(FAMILIES, int(os.environ.get("SEED", "0")))))
