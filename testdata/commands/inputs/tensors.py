"""tensors.py OUT NAME=SHAPE...: writes float32 tensors of 1, 2, 3... as OUT's ending says."""

import json
import math
import struct
import sys
import zipfile


def elements(shape):
    count = math.prod(shape)
    return struct.pack(f"<{count}f", *range(1, count + 1))


def npy(shape):
    header = repr({"descr": "<f4", "fortran_order": False, "shape": shape}).encode() + b"\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + elements(shape)


def safetensors(shapes):
    header, body = {}, b""
    for name, shape in shapes.items():
        offsets = [len(body), len(body) + len(elements(shape))]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        body += elements(shape)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


path, *arguments = sys.argv[1:]
pairs = (argument.split("=") for argument in arguments)
shapes = {name: tuple(map(int, shape.split("x"))) for name, shape in pairs}
if path.endswith(".npz"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, shape in shapes.items():
            archive.writestr(f"{name}.npy", npy(shape))
else:
    with open(path, "wb") as file:
        file.write(npy(*shapes.values()) if path.endswith(".npy") else safetensors(shapes))
