"""Compares irc's operators with PyTorch and NumPy.

Each case runs with literal shapes, with symbolic ones, and with only the ranks known.

    python tests/interop/operators.py build/irc [--only TEXT] [-t interp] [-O0]
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

torch.manual_seed(0)
CASES = []
STORED = {"BOOL": "bool", "F": "float", "I": "int", "U": "uint"}


def floats(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype)


def ints(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, dtype=dtype)


def case(call, expected, *inputs, is_static=False):
    """`call` names its inputs a, b, c... With `is_static` it needs literal shapes."""
    CASES.append((call, expected(*inputs), inputs, is_static))


def elementwise_cases():
    special = torch.tensor([0.0, -0.0, 1.5, -2.5, float("inf"), -float("inf"), float("nan")])
    for name, function in [
        ("atan2", torch.atan2),
        ("maximum", torch.maximum),
        ("minimum", torch.minimum),
        ("log_add_exp", torch.logaddexp),
        ("power", torch.pow),
        ("not_equal", torch.ne),
    ]:
        case(f"R.{name}(a, b)", function, special[:, None], special)
    case("R.floor_mod(a, b)", torch.remainder, floats(5, 1), floats(6))
    case("R.power(a, b)", torch.pow, ints(-3, 4, 9, 1), ints(0, 12, 7))
    case("R.power(a, b)", torch.pow, ints(-1, 2, 9, 1), torch.tensor([-3, -2, 64, 127, 128]))
    case("R.left_shift(a, b)", torch.bitwise_left_shift, ints(-9, 9, 9, 1), ints(-2, 80, 9))
    case("R.right_shift(a, b)", torch.bitwise_right_shift, ints(-9, 9, 9, 1), ints(-2, 80, 9))
    case("R.nn.relu6(a)", F.relu6, special * 5)
    case("R.clip(a, -1000, 3)", lambda a: a.clamp(max=3), ints(-128, 128, 9, dtype=torch.int8))
    for name, function in [
        ("add", torch.add),
        ("multiply", torch.mul),
        ("maximum", torch.maximum),
        ("less", torch.lt),
        ("bitwise_xor", torch.bitwise_xor),
    ]:
        case(f"R.{name}(a, b)", function, floats(4, 1) > 0, floats(5) > 0)
    case("R.where(a, b, c)", torch.where, floats(3, 1) > 0, floats(1, 4), floats())


def shape_cases():
    x = floats(2, 3, 4, 5)
    case("R.size(a)", lambda a: torch.tensor(a.numel()), x)
    case("R.nn.batch_flatten(a)", lambda a: a.flatten(1), x)
    case("R.reshape(a, (0, -1, 2))", lambda a: a.reshape(2, -1, 2), x, is_static=True)
    case("R.reshape(a, (4, 30))", lambda a: a.reshape(4, 30), x)
    case("R.squeeze(a, [1])", lambda a: a.squeeze(1), floats(2, 1, 3))
    case("R.concat((a, b), axis=None)", lambda a, b: torch.cat([a.flatten(), b]), x, floats(3))
    case("R.concat((a, b, a), 1)", lambda a, b: torch.cat([a, b, a], 1), floats(2, 3), floats(2, 0))
    case("R.split(a, [1, 9], 3)", lambda a: a.tensor_split([1, 9], 3), x)
    case("R.split(a, 2, 3)", lambda a: a.chunk(2, 3), x)
    case("R.tile(a, [2, 1, 3])", lambda a: a.tile(2, 1, 3), floats(2, 3))
    case("R.nn.pixel_shuffle(a, 2)", lambda a: F.pixel_shuffle(a, 2), floats(2, 8, 3, 2))
    for begin, end, step in itertools.product([-9, -2, 1, 9], [-9, -1, 3, 2**63 - 1], [-2, 1, 3]):
        part = slice(begin, end, step)
        call = f"R.strided_slice(a, [1], [{begin}], [{end}], [{step}])"
        case(call, lambda a, part=part: a.numpy()[:, part], floats(2, 5))
    for mode in ["reflect", "replicate", "circular"]:
        call = f"R.nn.pad(a, [0, 0, 0, 0, 1, 2, 3, 0], '{mode}')"
        case(call, lambda a, mode=mode: F.pad(a, (3, 0, 1, 2), mode), x)
    case("R.nn.pad(a, [1, -1, -1, 2])", lambda a: F.pad(a, (-1, 2, 1, -1)), floats(3, 4))


def index_cases():
    x, wild = floats(4, 5), torch.tensor([[-7, -1], [4, 12]])
    for mode in ["wrap", "clip"]:
        for axis in [1, None]:
            call = f"R.take(a, b, {axis}, '{mode}')"
            case(call, lambda a, b, m=mode, i=axis: a.numpy().take(b, i, mode=m), x, wild)
    case("R.take(a, b, 1)", lambda a, b: a[:, b], x, ints(-5, 5, 3))
    case("R.take(a, 2, 0)", lambda a: a[2], x)
    case("R.gather_elements(a, b, 1)", lambda a, b: a.gather(1, b), x, ints(0, 5, 3, 7))
    case("R.index_tensor(a, (b, c))", lambda a, b, c: a[b, c], x, ints(-4, 4, 3, 1), ints(0, 5, 2))
    case(
        "R.index_put(a, (b,), c, True)",
        lambda a, b, c: a.index_put((b,), c, True),
        *(x, ints(-4, 4, 7), floats(5)),
    )
    case(
        "R.slice_scatter(a, b, 1, 99, 2, 1)",
        lambda a, b: a.slice_scatter(b, 1, 1, 99, 2),
        *(x, floats(4, 2)),
    )


def order_cases():
    for length in [1, 2, 5, 16, 17, 70]:
        x = ints(0, 9, 3, length).float()
        x[0, length // 2] = float("nan")
        for descending in [False, True]:
            options = {"dim": 1, "descending": descending, "stable": True}
            call = f"R.argsort(a, 1, {descending}, 'int64')"
            case(call, lambda a, options=options: a.argsort(**options), x)
    case("R.topk(a, 3, 0, dtype='int64')", lambda a: a.topk(3, 0), floats(9, 2))
    case("R.median(a)", torch.median, floats(4, 5))
    case("R.median(a, 0, True)", lambda a: a.median(0, True), floats(4, 5))
    case("R.argmax(a, 1)", lambda a: a.argmax(1), torch.tensor([[1, float("nan"), 3], [2, 5, 5]]))
    for x in [ints(0, 2, 3, 4, 2), floats(5) > 0, torch.zeros(3), floats(0, 2)]:
        case("R.nonzero(a)", lambda a: a.nonzero().T, x)
    case("R.unique(a)", torch.unique, floats(0))
    for axis in [None, 0, 1]:

        def unique(a, axis=axis):
            values, first, inverse, counts = np.unique(a.numpy(), True, True, True, axis)
            return values, first, inverse.ravel(), counts

        case(f"R.unique(a, True, True, True, True, {axis})", unique, ints(0, 2, 9, 3))


def reduction_cases():
    for shape in [(3, 0), (3, 4)]:
        case("R.sum(a, 1)", lambda a: a.sum(1), floats(*shape))
        case("R.prod(a, 1, True)", lambda a: a.prod(1, True), floats(*shape))
        case("R.matmul(a, b)", torch.matmul, floats(*shape), floats(shape[1], 5))
        case("R.cumsum(a, 1)", lambda a: a.cumsum(1), floats(*shape))
        case("R.nn.softmax(a)", lambda a: a.softmax(1), floats(*shape))
    case("R.max(a, 0)", lambda a: a.any(0), floats(2, 9) > 0)
    case("R.mean(a)", torch.mean, (floats(5000) + 20).half())
    case("R.std(a, [0, 2], True)", lambda a: a.std((0, 2), False, True), floats(2, 3, 4))
    case(
        "R.collapse_sum_like(a, b)",
        lambda a, b: a.sum((0, 2))[:, None],
        floats(2, 3, 4),
        floats(3, 1),
    )
    case("R.matmul(a, b)", torch.matmul, floats(2, 1, 3, 4), floats(5, 4, 6))
    case("R.linear(a, b, c)", F.linear, floats(2, 3, 4), floats(5, 4), floats(5))
    for subscripts in ["i...j,j...->...i", "ijk,kj", "ijk,kl->"]:
        call = f"R.einsum((a, b), '{subscripts}')"
        case(call, lambda a, b, s=subscripts: torch.einsum(s, a, b), floats(2, 3, 4), floats(4, 3))
    case(
        "R.nn.group_norm(a, b, c, 2, 1, [2, 3])",
        lambda a, b, c: F.group_norm(a, 2, b, c),
        *(floats(2, 6, 3, 4), floats(6), floats(6)),
    )

    def attend(a, b, c):
        heads = [x.transpose(1, 2) for x in (a, b, c)]
        result = F.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        return result.transpose(1, 2)

    inputs = floats(2, 5, 4, 8), floats(2, 7, 2, 8), floats(2, 7, 2, 3)
    case("R.nn.attention(a, b, c, causal_mask='TopLeft')", attend, *inputs)


def window_cases():
    for rank, groups in itertools.product([1, 2, 3], [1, 2]):
        x, taps = floats(2, 4, *[5, 6, 4][:rank]), [3, 2, 2][:rank]
        forward, back = getattr(F, f"conv{rank}d"), getattr(F, f"conv_transpose{rank}d")
        case(
            f"R.nn.conv{rank}d(a, b, 2, 1, 2, {groups})",
            lambda a, b, f=forward, g=groups: f(a, b, None, 2, 1, 2, g),
            *(x, floats(6, 4 // groups, *taps)),
        )
        for stride, padding, extra, dilation in [(2, 1, 1, 1), (3, 2, 0, 1), (1, 0, 1, 2)]:
            options = (stride, padding, extra, groups, dilation)
            window = f"{stride}, {padding}, {extra}, {dilation}, {groups}"
            case(
                f"R.nn.conv{rank}d_transpose(a, b, {window})",
                lambda a, b, f=back, options=options: f(a, b, None, *options),
                *(x, floats(4, 3, *taps)),
            )

    def block(a):
        return a.unflatten(1, (-1, 2)).movedim(2, -1)

    x = floats(1, 4, 5, 7)
    case(
        "R.nn.conv2d(a, b, padding=1, data_layout='NCHW2c')",
        lambda a, b: block(F.conv2d(x, b, padding=1)),
        *(block(x), floats(6, 4, 3, 3)),
    )
    for size, stride, ceil, counts in itertools.product([2, 3], [2, 3], *[[False, True]] * 2):
        window = f"a, {size}, {stride}, 1, 1, {ceil}, {counts}"
        options = (size, stride, 1, ceil, counts)
        case(f"R.nn.avg_pool2d({window})", lambda a, o=options: F.avg_pool2d(a, *o), x)
        case(f"R.nn.max_pool2d({window})", lambda a, o=options: F.max_pool2d(a, *o[:3], 1, o[3]), x)
    for size in [(1, 1), (3, 4), (9, 7)]:
        call = f"R.nn.adaptive_avg_pool2d(a, {size})"
        case(call, lambda a, size=size: F.adaptive_avg_pool2d(a, size), x)


def image_cases():
    image, volume = floats(2, 2, 4, 5), floats(1, 2, 3, 4, 5)
    for x, size, method, mode in [
        (image, (7, 3), "cubic", "bicubic"),
        (image, (1, 9), "linear", "bilinear"),
        (volume, (5, 2, 8), "linear", "trilinear"),
    ]:
        for corners, name in [(True, "align_corners"), (False, "half_pixel")]:
            case(
                f"R.image.resize{len(size)}d(a, {size}, method='{method}', "
                f"coordinate_transformation_mode='{name}')",
                lambda a, o=(size, None, mode, corners): F.interpolate(a, *o),
                x,
            )
    case(
        "R.image.resize3d(a, (5, 2, 8), method='nearest_neighbor', "
        "coordinate_transformation_mode='asymmetric')",
        lambda a: F.interpolate(a, (5, 2, 8)),
        volume,
    )
    samplings = [(image, "NCHW", method) for method in ["nearest", "bilinear", "bicubic"]]
    for (x, layout, method), padding, corners in itertools.product(
        [*samplings, (volume, "NCDHW", "bilinear")],
        ["zeros", "border", "reflection"],
        [False, True],
    ):
        case(
            f"R.image.grid_sample(a, b, '{method}', '{layout}', '{padding}', {corners})",
            lambda a, b, o=(method, padding, corners): F.grid_sample(a, b.movedim(1, -1), *o),
            *(x, floats(len(x), x.ndim - 2, *x.shape[2:]) * 1.5),
        )
    for corners in [False, True]:
        case(
            f"R.image.affine_grid(a, (3, 4), {corners})",
            lambda a, c=corners: F.affine_grid(a, (2, 1, 3, 4), c).movedim(-1, 1),
            floats(2, 2, 3),
        )


def module_text(call, arrays, form):
    def annotation(name, array):
        shape = {
            "literal": array.shape,
            "symbolic": tuple(f"{name}{i}" for i in range(array.ndim)),
            "ranked": f"ndim={array.ndim}",
        }[form]
        return f"{name}: R.Tensor({shape}, dtype='{array.dtype}')"

    parameters = ", ".join(annotation(name, array) for name, array in arrays.items())
    return f"@R.function\ndef main({parameters}):\n    out = {call}\n    return out\n"


def read_results(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    for i in range(len(header)):
        entry = header[f"out{i}"]
        kind = entry["dtype"].rstrip("0123456789")
        begin, end = entry["data_offsets"]
        dtype = STORED[kind] + entry["dtype"][len(kind) :]
        yield np.frombuffer(data[start + begin : start + end], dtype).reshape(entry["shape"])


def check(command, folder, text, expected):
    output = folder / "out.safetensors"
    arguments = ["-", "-i", folder / "in.npz", "-o", output]
    run = subprocess.run([*command, *arguments], input=text, text=True, capture_output=True)
    assert run.returncode == 0, run.stderr
    expected = expected if isinstance(expected, tuple) else (expected,)
    for actual, wanted in zip(read_results(output), map(np.asarray, expected), strict=True):
        tolerance = 2e-3 if wanted.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("irc")
    parser.add_argument("--only", default="")
    options, flags = parser.parse_known_args()
    elementwise_cases()
    shape_cases()
    index_cases()
    order_cases()
    reduction_cases()
    window_cases()
    image_cases()
    runs = failures = 0
    with tempfile.TemporaryDirectory() as name:
        for call, expected, inputs, is_static in CASES:
            if options.only not in call:
                continue
            arrays = {n: x.contiguous().numpy() for n, x in zip("abcde", inputs, strict=False)}
            np.savez(Path(name) / "in.npz", **arrays)
            for form in ["literal"] if is_static else ["literal", "symbolic", "ranked"]:
                runs += 1
                try:
                    text = module_text(call, arrays, form)
                    check([options.irc, "run", *flags], Path(name), text, expected)
                except AssertionError as error:
                    failures += 1
                    print(f"FAIL {call} with {form} shapes: {str(error).strip()[:300]}")
    print(f"{runs - failures} passed, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
