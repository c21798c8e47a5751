"""The algorithms of the .ir files beside this one, in Halide. Its indices run innermost first."""

from collections.abc import Callable
from dataclasses import dataclass

import halide as hl

x, y, c = hl.Var("x"), hl.Var("y"), hl.Var("c")
GAUSSIAN = (0.2707, 0.2167, 0.1113, 0.0366)


def stage(name: str, value: hl.Expr) -> hl.Func:
    function = hl.Func(name)
    function[x, y] = value
    return function


def brightness(image: hl.Func) -> hl.Func:
    red, green, blue = (image[x, y, colour] for colour in range(3))
    return stage("gray", hl.f32(0.299) * red + hl.f32(0.587) * green + hl.f32(0.114) * blue)


def gaussian(tap: Callable[[int], hl.Expr]) -> hl.Expr:
    total = hl.f32(GAUSSIAN[0]) * tap(0)
    for distance in range(1, len(GAUSSIAN)):
        total += hl.f32(GAUSSIAN[distance]) * (tap(-distance) + tap(distance))
    return total


def blur(image: hl.ImageParam) -> hl.Func:
    edged, third = hl.BoundaryConditions.repeat_edge(image), hl.f32(1 / 3)
    across = stage("across", (edged[x - 1, y] + edged[x, y] + edged[x + 1, y]) * third)
    return stage("result", (across[x, y - 1] + across[x, y] + across[x, y + 1]) * third)


def unsharp(image: hl.ImageParam) -> hl.Func:
    gray = brightness(hl.BoundaryConditions.repeat_edge(image))
    down = stage("down", gaussian(lambda distance: gray[x, y + distance]))
    across = stage("across", gaussian(lambda distance: down[x + distance, y]))
    sharp = stage("sharp", 2 * gray[x, y] - across[x, y])
    ratio = stage("ratio", sharp[x, y] / gray[x, y])
    result = hl.Func("result")
    result[x, y, c] = ratio[x, y] * image[x, y, c]
    return result


def harris(image: hl.ImageParam) -> hl.Func:
    # Halide may round a producer up to whole tiles, past the edge of the input.
    gray = brightness(hl.BoundaryConditions.repeat_edge(image))

    def sobel(name: str, step: Callable[[int], hl.Expr]) -> hl.Func:
        return stage(name, (step(0) + 2 * step(1) + step(2)) * hl.f32(1 / 12))

    def window(name: str, first: hl.Func, second: hl.Func) -> hl.Func:
        product = stage(f"d{name}", first[x, y] * second[x, y])
        terms = [product[x + across, y + down] for down in range(3) for across in range(3)]
        return stage(f"s{name}", sum(terms[1:], terms[0]))

    dx = sobel("dx", lambda row: gray[x + 2, y + row] - gray[x, y + row])
    dy = sobel("dy", lambda column: gray[x + column, y + 2] - gray[x + column, y])
    sxx, syy, sxy = window("xx", dx, dx), window("yy", dy, dy), window("xy", dx, dy)
    determinant = stage("determinant", sxx[x, y] * syy[x, y] - sxy[x, y] * sxy[x, y])
    trace = stage("trace", sxx[x, y] + syy[x, y])
    return stage("result", determinant[x, y] - hl.f32(0.04) * trace[x, y] * trace[x, y])


@dataclass
class Pipeline:
    define: Callable[[hl.ImageParam], hl.Func]
    input_colours: tuple[int, ...]
    output_colours: tuple[int, ...]
    border: int = 0  # The output lacks this many pixels on each side.


PIPELINES = {
    "blur": Pipeline(blur, (), ()),
    "unsharp": Pipeline(unsharp, (3,), (3,)),
    "harris": Pipeline(harris, (3,), (), border=2),
}
