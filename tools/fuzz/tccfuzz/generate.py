"""Grows a random program from a seed, by trying operations until one suits its operands."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from random import Random

from tccrt import DTYPES, NO_SPECIALIZE

from .attention import HEAD_SIZES, KEY_COUNTS, QUERY_COUNTS
from .formulas import Chain, Doubles, Formula, Gathers
from .operations import OPERATIONS
from .program import (
    DENSE,
    LAYOUTS,
    TILED,
    Apply,
    Input,
    Program,
    Step,
    as_variable,
    evaluate_step,
)
from .statements import Statements
from .values import ULP, Unsuitable, Value, count, require

SYMBOLS = "MNKPQRSUVW"
SMALL_SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 12, 16, 16, 24]
LARGE_SIZES = [31, 32, 32, 33, 40, 64, 64, 72, 127, 128, 128, 129, 256, 520, 1023, 1024, 1025]
HUGE_SIZES = [2048, 4096, 4097, 12288, 33000, 50257, 65536]
COMMON_TYPES = ["f32"] * 8 + ["bf16"] * 5 + ["f16"] * 2 + ["i32"] * 2 + list(DTYPES)
ARCHES = [None] * 5 + ["sm_75", "sm_80", "sm_80", "sm_89"]


class Generator:
    def __init__(self, seed: int, large: bool) -> None:
        self.random = random = Random(seed)
        #: The most elements in a value. It is mostly low, to keep the simulator quick.
        self.budget = random.choices(
            [1 << 11, 1 << 14, 1 << 17], [0, 0, 1] if large else [60, 36, 4]
        )[0]
        self.dtype = random.choice(COMMON_TYPES)
        self.unbound = random.random() < 0.3
        self.layouts = ["offset"] if self.unbound else list(LAYOUTS)
        # A program that favours a few operations combines them in more ways than one with all.
        self.weights = [op.weight * random.choice([0.02, 0.02, 1, 4]) for op in OPERATIONS.values()]
        self.sizes: dict[str, int] = {}
        self.steps: list[Step] = []
        self.values: list[Value] = []

    def new_extent(self, room: int) -> str:
        """A symbol or a literal of at most `room`."""
        random, pool = self.random, self.random.choice([SMALL_SIZES, LARGE_SIZES, LARGE_SIZES])
        if room > 1 << 14 and random.random() < 0.5:
            pool = HUGE_SIZES
        fitting = [n for n in pool if n <= room] or [n for n in SMALL_SIZES if n <= room] or [1]
        size = 0 if random.random() < 0.015 else random.choice(fitting)
        known = [name for name, value in self.sizes.items() if value <= room]
        if known and random.random() < 0.2:
            return random.choice(known)
        if random.random() < 0.15 or len(self.sizes) == len(SYMBOLS):
            return str(size)
        name = SYMBOLS[len(self.sizes)]
        self.sizes[name] = size
        return name

    def new_shape(self) -> list[str]:
        shape, room = [], self.budget
        for _ in range(self.random.choice([0, 1, 1, 1] + [2] * 12 + [3] * 6 + [4] * 2)):
            shape.append(self.new_extent(room))
            room //= max(1, self.sizes[shape[-1]] if shape[-1] in self.sizes else int(shape[-1]))
        return self.random.sample(shape, len(shape))

    def partner_shape(self, kind: str, x: Value, previous: Value) -> list[str]:
        random, shape = self.random, [extent.text for extent in x.shape]
        if kind == "previous":
            return [extent.text for extent in previous.shape]
        if kind == "targets":
            differing = [a.text for a, b in zip(x.shape, previous.shape) if a != b]
            return random.choice([shape, differing or shape[-1:], differing or shape[:1]])
        if kind == "broadcast":
            if random.random() < 0.4:
                return shape
            return [t if random.random() < 0.7 else "1" for t in shape[random.randint(0, x.rank) :]]
        require(shape)
        if kind in ("matrix", "weight"):
            other = self.new_extent(self.budget // max(count(x.shape[:-1]), x.shape[-1].size, 1))
            pair = [shape[-1], other] if kind == "matrix" else [other, shape[-1]]
            return random.choice([pair, pair, shape[:-2] + pair, shape[:-2] + pair, shape[-1:]])
        if kind == "indices" and random.random() < 0.5:
            return [self.new_extent(8)]
        if random.random() < 0.6:
            shape[random.randrange(x.rank)] = self.new_extent(40)
        return shape

    def add(self, step: Step) -> int:
        value = evaluate_step(step, self.values, self.sizes)
        require(count(value.shape) <= 2 * self.budget)
        self.steps.append(step)
        self.values.append(as_variable(value, len(self.values)))
        return len(self.steps) - 1

    def add_input(self, shape: list[str], dtype: str) -> int:
        has_nan = dtype in ULP and self.random.random() < 0.03
        return self.add(Input(dtype, tuple(shape), self.pick_layout(0.2), has_nan))

    def pick_layout(self, odd_share: float) -> str:
        return self.random.choice(self.layouts) if self.random.random() < odd_share else DENSE

    def pick_value(self) -> int:
        """Mostly a recent one. None is taken whose error bound is too wide to show a fault."""
        position = max(0, len(self.values) - 1 - int(self.random.expovariate(0.9)))
        require(self.values[position].slack <= 0.01 * self.values[position].bound)
        return position

    def pick_partner(self, kind: str, operands: list[int]) -> int:
        if kind == "twin":
            return self.add(self.steps[operands[-1]])
        if kind == "fine":  # With every bit of the significand in use, so that products round.
            x = self.values[operands[0]]
            draw = f"np.random.default_rng({len(self.steps)}).uniform(-4, 4, shape)"
            shape = tuple(self.partner_shape("broadcast", x, x))
            return self.add(Input("f64" if x.dtype == "f64" else "f32", shape, draw=draw))
        if self.random.random() < (0.2 if kind == "targets" else 0.6):
            return self.random.choice([self.pick_value(), self.random.randrange(len(self.values))])
        x, previous = self.values[operands[0]], self.values[operands[-1]]
        dtype = x.dtype if self.random.random() < 0.8 else self.random.choice(COMMON_TYPES)
        if kind in ("indices", "targets"):
            dtype = self.random.choice(
                ["i64", "i64", "i32", "i32", "i8", "u8", "i16", "u32", "u64"]
            )
        return self.add_input(self.partner_shape(kind, x, previous), dtype)

    def try_operation(self, name: str) -> int | None:
        length, sizes = len(self.steps), dict(self.sizes)
        try:
            operands = [self.pick_value()]
            # A row of unknown length is padded to be sorted, which is slow to simulate.
            most = {"order": 16, "search": 16, "scatter": 64}.get(name) if self.unbound else None
            require(not most or count(self.values[operands[0]].shape) <= most)
            for kind in OPERATIONS[name].partners:
                operands.append(self.pick_partner(kind, operands))
            return self.add(Apply(name, tuple(operands), self.random.getrandbits(32)))
        except Unsuitable:
            del self.steps[length:], self.values[length:]
            self.sizes = sizes
            return None

    def add_attention(self) -> int:
        """On inputs of the shapes and types that one kernel takes, which chance seldom gives."""
        random = self.random
        self.budget, self.dtype = 1 << 17, random.choice(["f16", "f16", "bf16"])
        while True:
            self.steps, self.values = [], []
            self.sizes = {"M": random.choice(QUERY_COUNTS), "N": random.choice(KEY_COUNTS)}
            batch = random.choice([[], ["2"], ["2", "3"], ["3", "2"]])
            shared = [random.choice([extent, extent, "1"]) for extent in batch]
            depth = str(random.choice(HEAD_SIZES))
            width = random.choice([depth, depth, str(random.choice(HEAD_SIZES))])
            shapes = [[*batch, "M", depth], [*shared, "N", depth], [*shared, "N", width]]
            with contextlib.suppress(Unsuitable):
                add_cache = random.choice([self.add_input] * 3 + [self.add_quantised])
                q = self.add_input(shapes[0], self.dtype)
                k, v = (add_cache(shape, self.dtype) for shape in shapes[1:])
                name = random.choice(["attention", "attention", "chain"])
                return self.add(Apply(name, (q, k, v), random.getrandbits(32)))

    def add_quantised(self, shape: list[str], dtype: str) -> int:
        """Bytes, with a scale along some of their axes."""
        stored = self.add_input(shape, self.random.choice(["i8", "f8e4m3"]))
        kept = [self.random.random() < (0.15 if extent == "N" else 0.7) for extent in shape]
        scale = self.add_input(
            [extent if keeps else "1" for extent, keeps in zip(shape, kept)], dtype
        )
        return self.add(Apply("dequantise", (stored, scale), 0))

    def add_folded_product(self) -> list[int]:
        """A matmul, and a reduction of its rows, its columns, or runs of them."""
        random = self.random
        self.budget, self.dtype = 1 << 17, random.choice(["f16", "bf16", "bf16", "f32", "i8"])
        self.sizes = {"M": random.choice(QUERY_COUNTS), "N": random.choice(KEY_COUNTS[:-2])}
        batch, depth = random.choice([[], [], ["2"]]), str(random.choice([8, 8, 9, 16, 72]))
        operands = tuple(
            self.add_input(s, self.dtype) for s in ([*batch, "M", depth], [depth, "N"])
        )
        made = []
        with contextlib.suppress(Unsuitable):
            made.append(self.add(Apply("matmul", operands, random.getrandbits(32))))
        names = random.sample(
            ["binary", "function", "runs", "runs", "reshape", "permute", "subscript"], 2
        )
        for name in [*names, random.choice(["total", "extreme", "softmax", "normalise", "moment"])]:
            if (position := self.try_operation(name)) is not None:
                made.append(position)
        return made

    def add_operation(self) -> int:
        while True:
            name = self.random.choices(list(OPERATIONS), self.weights)[0]
            for _ in range(6):
                if (position := self.try_operation(name)) is not None:
                    return position


def add_calls(program: Program, random: Random) -> Program:
    """At nearby sizes, where a guard that is missing lets the wrong kernel through."""
    for _ in range(4):
        name, size = random.choice(list(program.sizes.items()))
        changes = {
            name: random.choice([size + 1, size + 8, max(size - 1, 0), size // 2, 2 * size, 1])
        }
        longer = replace(program, later_sizes=(*program.later_sizes, changes))
        with contextlib.suppress(Unsuitable):
            program = longer.calls()[0]
    return program


def generate_formula(seed: int, random: Random) -> Program:
    kinds: list[type[Formula | Statements]] = [Chain, Doubles, Gathers, Statements]
    formula = random.choices(kinds, [6, 1, 1, 2])[0](random)
    results = formula.draw()
    return Program(
        seed,
        formula.sizes,
        tuple(formula.steps),
        tuple(results),
        settings=(NO_SPECIALIZE,) * (random.random() < 0.2) + TILED * (seed % 2),
        arch=random.choice(ARCHES),
        also_unfused=True,
    )


def generate_call(seed: int, large: bool, attention: bool) -> Program:
    generator = Generator(seed, large)
    random = generator.random
    if not large and not attention and random.random() < 0.4:
        return generate_formula(seed, random)
    if attention:
        made, more = [generator.add_attention()], random.choice([0, 0, 1, 3])
    elif not large and random.random() < 0.15:
        made = generator.add_folded_product()
        more = random.choice([0, 0, 1, 3]) + (not made)
    else:
        generator.add_input(generator.new_shape(), generator.dtype)
        made, more = [], random.choice([1, 2, 3, 3, 4, 5, 6, 8, 12])
    made += [generator.add_operation() for _ in range(more)]
    used = {i for step in generator.steps if isinstance(step, Apply) for i in step.operands}
    results = [i for i in reversed(made) if i not in used][:3]
    results += random.choices(made, k=random.random() < 0.25)
    program = Program(
        seed,
        generator.sizes,
        tuple(generator.steps),
        tuple(results),
        settings=(NO_SPECIALIZE,) * generator.unbound + TILED * (seed % 2),
        arch=random.choice(ARCHES),
        result_layout=generator.pick_layout(0.1).replace("repeated", DENSE),
        in_place=random.random() < 0.15,
        also_unfused=random.random() < 0.1,
    )
    return add_calls(program, random) if program.sizes and random.random() < 0.15 else program


def generate(seed: int, large: bool, attention: bool) -> Program:
    program = generate_call(seed, large, attention)
    # In a helper a scalar's default is a constant, which the oracle of a formula does not expect.
    suits = program.writes or not (program.is_formula or large or attention)
    is_sized = NO_SPECIALIZE not in program.settings
    return replace(program, also_in_list=seed % 7 == 0 and suits and is_sized)
