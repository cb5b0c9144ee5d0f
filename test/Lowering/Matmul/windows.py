# RUN: %python %s sim
"""Convolutions and their gradients on `wgmma`, whose windows TMA loads or warps gather."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "Inputs"))
from forced import check_all, each


def convolution(x, w, settings):
    """With the channels last, in both passes."""
    rank = len(x) - 2
    forward = f"""def h(x, w):
    return moveaxis(conv{rank}d(moveaxis(x, -1, 1), moveaxis(w, -1, 1), {settings}), 1, -1)
def f(x: T[{", ".join(map(str, x))}], w: T[{", ".join(map(str, w))}]):
"""
    return [forward + "    return h(x, w)", forward + "    return vjp(h, x, w)[1](h(x, w))"]


SQUARE = convolution((2, 9, 9, 64), (64, 3, 3, 64), "padding=1")
GATHERED = [
    *convolution((2, 12, 12, 40), (72, 3, 3, 40), "stride=2, padding=1"),
    *convolution((2, 8, 8, 4), (40, 3, 3, 4), "padding=1"),
]
OTHERS = [
    *convolution((2, 12, 11, 64), (128, 3, 3, 64), "stride=2, padding=1"),
    *convolution((1, 11, 13, 64), (64, 2, 4, 64), "padding='same'"),
    *convolution((2, 9, 10, 64), (64, 3, 2, 64), "stride=(1, 2)"),
    *convolution((2, 9, 10, 64), (64, 3, 3, 64), "padding=(3, 0), dilation=2"),
    *convolution((2, 7, 7, 128), (128, 3, 1, 64), "padding=(1, 0), groups=2"),
    *convolution((2, 13, 13, 72), (64, 1, 1, 72), "stride=3, padding=1"),
    *convolution((3, 50, 64), (64, 3, 64), "padding=2"),
    *convolution((1, 5, 4, 6, 64), (64, 3, 1, 3, 64), "padding=(1, 0, 1), stride=(1, 1, 2)"),
]


def cases():
    ring = "loop=wgmma repack=1 stages=2"
    wide = f"{ring} split_depth=2 in_registers=1 cluster=2 cluster_columns=2 tile_columns=192"
    yield from each([*SQUARE, *GATHERED], [""], "bf16", wide, f"{ring} tile_rows=192 cluster=1")
    yield from each(SQUARE, [""], "f16", f"{ring} tile_rows=128 cluster=4 cluster_columns=2")
    yield from each(OTHERS, [""], "bf16", ring)


check_all(cases())
