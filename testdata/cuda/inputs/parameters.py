"""Prints a kernel that takes the given number of buffers."""

import sys

names = [f"a{i}" for i in range(int(sys.argv[1]))]
parameters = ", ".join(f'{name}: T.Buffer((1,), "int32")' for name in names)
print(f"@T.prim_func\ndef main({parameters}):")
print('    thread = T.launch_thread("threadIdx.x", 1)')
for name in names:
    print(f"    {name}[thread] = 1")
