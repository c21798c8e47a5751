"""Checks that includes run only downward, and that each library stays in its folder."""

import re
import sys
from pathlib import Path

LAYERS = ["support", "ir", "parser", "passes", "codegen", "driver", "tune", "cmd"]
PASS_LAYERS = ["target", "stage", "plan", "rules"]
LIBRARIES = {"llvm-c": "codegen", "isl": "ir"}


def is_above(layers, source, folder):
    return source in layers and folder in layers and layers.index(source) > layers.index(folder)


def faults(path):
    folder = path.parts[0]
    for number, line in enumerate(path.read_text().splitlines(), 1):
        include = re.match(r'\s*#\s*include\s*["<]([\w.-]+)/(\w*)', line)
        if not include:
            continue
        source = include[1]
        if folder == source == "passes" and is_above(PASS_LAYERS, include[2], path.parts[1]):
            yield f"{path}:{number}: error: {path.parts[1]}/ may not include from {include[2]}/"
        is_foreign = source in ("..", "tests") or LIBRARIES.get(source, folder) != folder
        if is_above(LAYERS, source, folder) or is_foreign:
            yield f"{path}:{number}: error: {folder}/ may not include from {source}/"


paths = sorted(path for layer in LAYERS for path in Path(layer).rglob("*.[chly]"))
sys.exit("\n".join(fault for path in paths for fault in faults(path)) or None)
