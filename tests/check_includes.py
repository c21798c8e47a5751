"""Checks that includes run only downward, and that each library stays in its folder."""

import re
import sys
from pathlib import Path

LAYERS = ["support", "ir", "parser", "passes", "codegen", "driver", "tune", "cmd"]
LIBRARIES = {"llvm-c": "codegen", "isl": "ir"}


def faults(path):
    folder = path.parts[0]
    for number, line in enumerate(path.read_text().splitlines(), 1):
        include = re.match(r'\s*#\s*include\s*["<]([\w.-]+)/', line)
        if not include:
            continue
        source = include[1]
        is_above = source in LAYERS and LAYERS.index(source) > LAYERS.index(folder)
        if is_above or source in ("..", "tests") or LIBRARIES.get(source, folder) != folder:
            yield f"{path}:{number}: error: {folder}/ may not include from {source}/"


paths = sorted(path for layer in LAYERS for path in Path(layer).rglob("*.[chly]"))
sys.exit("\n".join(fault for path in paths for fault in faults(path)) or None)
