"""fragments.py DTYPE ACCUMULATOR [STRIDE]: prints a kernel with every shape and layout of wmma."""

import itertools
import sys

dtype, total = sys.argv[1:3]
stride = int(sys.argv[3]) if sys.argv[3:] else 32
forms = list(itertools.product([(16, 16), (32, 8), (8, 32)], ["row", "col"], ["row", "col"]))
print(f"""@T.prim_func
def main(A: T.Buffer((32, {stride}), "{dtype}"), B: T.Buffer((32, {stride}), "{dtype}"),
         C: T.Buffer(({len(forms)}, 32, {stride}), "{total}")):
    lane = T.launch_thread("threadIdx.x", 32)""")
for i, ((m, n), left, right) in enumerate(forms):
    shape = f"{m}, {n}, 16"
    print(f"""
    a{i} = T.decl_buffer(({m}, 16), "{dtype}", scope="wmma.matrix_a")
    b{i} = T.decl_buffer((16, {n}), "{dtype}", scope="wmma.matrix_b")
    c{i} = T.decl_buffer((2, {m}, {n}), "{total}", scope="wmma.accumulator")
    T.tvm_load_matrix_sync(a{i}.data, {shape}, 0, A.access_ptr("r"), {stride}, "{left}_major")
    T.tvm_load_matrix_sync(b{i}.data, {shape}, 0, B.access_ptr("r"), {stride}, "{right}_major")
    T.tvm_fill_fragment(c{i}.data, {shape}, 0, 3)
    T.tvm_mma_sync(c{i}.data, 1, a{i}.data, 0, b{i}.data, 0, c{i}.data, 0)
    T.tvm_store_matrix_sync(c{i}.data, {shape}, 1, T.address_of(C[{i}, 0, 0]), {stride},
                            "{left}_major")""")
