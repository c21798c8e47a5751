"""Fills a folder with small inputs for the fuzzer: modules, ONNX models and tensor files."""

import json
import os
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

root, folder = Path(__file__).parents[2], Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)

for number, path in enumerate(sorted((root / "testdata").rglob("*"))):
    if path.suffix in (".ir", ".test"):
        for part, text in enumerate(re.split(rb"(?m)^#--- .*\n", path.read_bytes())):
            (folder / f"{number}-{part}.ir").write_bytes(re.sub(rb"(?m)^ *#.*\n", b"", text))

# The ONNX tests make their models as they run. They need irc on the path.
for path in sorted((root / "testdata" / "onnx").glob("*.test")):
    settings = {"PYTHONPATH": str(path.parent / "inputs"), "KEEP_MODELS": str(folder.resolve())}
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-B", path]
        subprocess.run(command, cwd=scratch, env=os.environ | settings, check=True)

data = struct.pack("<6f", *range(6))
header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }\n"
npy = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data
(folder / "x.npy").write_bytes(npy)
with zipfile.ZipFile(folder / "x.npz", "w") as archive:
    archive.writestr("x.npy", npy)
    archive.writestr("y.npy", npy, zipfile.ZIP_DEFLATED)
table = json.dumps({"x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}).encode()
(folder / "x.safetensors").write_bytes(struct.pack("<Q", len(table)) + table + data)
