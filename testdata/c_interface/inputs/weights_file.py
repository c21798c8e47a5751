"""weights_file.py OUT FIRST: writes the weights of weights_file.ir; `w` counts from FIRST."""

import json
import struct
import sys

first = int(sys.argv[2])
tensors = {
    "form": ("I64", [2], struct.pack("<2q", 4, 5)),
    "pair.1": ("I64", [], struct.pack("<q", 7)),
    "pair.0": ("F32", [3], struct.pack("<3f", 10, 20, 30)),
    "w": ("F32", [2, 3], struct.pack("<6f", *range(first, first + 6))),
}
header, body = {}, b""
for name, (dtype, shape, data) in tensors.items():
    offsets = [len(body), len(body) + len(data)]
    header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    body += data
text = json.dumps(header).encode()
with open(sys.argv[1], "wb") as file:
    file.write(struct.pack("<Q", len(text)) + text + body)
