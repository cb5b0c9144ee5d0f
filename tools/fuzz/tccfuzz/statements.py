"""Programs that write to their parameters and locals, through views and among reads of them.

They use only what TX and NumPy spell alike, on small integers, so NumPy itself runs them.
"""

from __future__ import annotations

import re
from random import Random
from typing import Any

import numpy as np

from .program import DENSE, Input, Line, Step, is_write
from .values import NUMPY_TYPES

SIZES = [1, 2, 3, 4, 8, 8, 16, 24, 33, 64, 72, 130]
UNRELATED_SIZES = {"M": 134, "N": 142, "K": 150}
VIEWS = ["{0}.T", "{0}[1:]", "{0}[:, ::2]", "{0}[::-1]", "{0}[:, :-1]", "{0}[0]", "{0}[:, -1]"]
VIEWS += ["{0}", "{0}[None][0]", "{0}.reshape(2, -1, {0}.shape[1])[1]"]
READS = ["{0} * 2", "{0} - {1}", "{0}.copy()", "{0} - {0}.sum(axis=-1, keepdims=True)"]
READS += ["{0}.sum(axis=0)", "{0} @ {1}", "{0} @ {1}.T", "{0}[{2}]", "{0}[:, {2}]", "{0}[{2}, {3}]"]
KEYS = ["...", ":", "0", "1:", ":-1", "::2", ":, 1:", ":, -1", "0, 0", "::-1", "{2}", "{2}", "{2}"]
KEYS += [":, {2}", "{2}, {3}", "{2}[:, None], {3}", "{2}, 1:", "{2}[0]", "0, {2}"]
SOURCES = [
    "{1}",
    "{1}",
    "{1}.T",
    "{1}[0]",
    "{1}[:, :1]",
    "{1}[KEY]",
    "{1}[KEY] * 2",
    "3",
    "{0}[KEY]",
]


def execute(lines: list[str], variables: dict[str, Any]) -> None:
    # As in TX, only a matrix has a `.T`.
    text = "\n".join(lines).replace(".T", ".transpose(1, 0)")
    # NumPy may overwrite a vector before it has read it, if the target has another stride.
    exec(re.sub(r"\] = (.*)", r"] = copy(\1)", text), {"copy": np.copy}, variables)


class Statements:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.sizes = {name: random.choice(SIZES) for name in "MNK"}
        self.dtype = random.choice(["f32", "f32", "f64", "i32", "i64"])
        self.steps: list[Step] = []

    def add_input(self, dtype: str, shape: tuple[str, ...], low: str, high: str) -> int:
        draw = f"np.random.default_rng({len(self.steps)}).integers({low}, {high}, shape)"
        layout = self.random.choice([DENSE] * 6 + ["offset", "padded", "transposed", "reversed"])
        self.steps.append(Input(dtype, shape, layout, draw=draw))
        return len(self.steps) - 1

    def find_values(self, sizes: dict[str, int]) -> list[Any]:
        """Nothing if NumPy refuses the program."""
        variables, lines = {}, []
        for i, step in enumerate(self.steps):
            if isinstance(step, Input):
                data = eval(step.draw, {"np": np, "shape": [sizes[name] for name in step.shape]})
                variables[f"v{i}"] = data.astype(NUMPY_TYPES[step.dtype])
            elif isinstance(step, Line):
                lines.append(f"v{i} = {step.template.format(*(f'v{j}' for j in step.operands))}")
        try:
            execute(lines, variables)
        except (IndexError, ValueError, TypeError):
            return []
        return [np.asarray(x) for x in variables.values()]

    def is_sound(self) -> bool:
        """Whether all values are small enough to be exact, and no shapes agree only by chance."""
        values = self.find_values(self.sizes)
        is_exact = bool(values) and all(x.size and np.abs(x).max() < 256 for x in values)
        return is_exact and bool(self.find_values(UNRELATED_SIZES))

    def draw(self) -> list[int]:
        random, least = self.random, min(self.sizes["M"], self.sizes["N"])
        shapes = [("M", "N"), *random.choices(["MN", "KN", "KN", "MK", "NN", "NM"], k=2)]
        tensors = [self.add_input(self.dtype, tuple(shape), "-1", "2") for shape in shapes]
        indices = [self.add_input(t, ("K",), str(-least), str(least)) for t in ("i64", "i32")]
        wanted = len(self.steps) + random.randint(2, 9)
        while len(self.steps) < wanted or not any(map(is_write, self.steps)):
            template = random.choice(random.choice([VIEWS, READS, KEYS, KEYS]))
            if template in KEYS and template not in VIEWS:
                source = random.choice(SOURCES).replace("KEY", template)
                # The first name is bound to nothing of interest.
                template = f"0; {{0}}[{template}] {random.choice(['=', '=', '+='])} {source}"
            random.shuffle(indices)
            self.steps.append(Line(template, (*random.choices(tensors, k=2), *indices)))
            if not self.is_sound():
                self.steps.pop()
            elif not is_write(self.steps[-1]):
                tensors.append(len(self.steps) - 1)
        targets = [
            step.operands[0] for step in self.steps if isinstance(step, Line) and is_write(step)
        ]
        return random.sample(tensors, random.randint(min(targets) >= len(shapes), 3))
