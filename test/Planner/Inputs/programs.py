"""Seeded programs made of the layers of real models, which can be spelled in several ways."""

import json
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3] / "tools" / "common"))
import tccrt

SPELLINGS = ("reshape", "transpose", "widen", "reorder", "helper", "einsum", "strides")


class Program:
    """Every layer takes and gives a value of [B, S, D]. The seed alone says what is computed."""

    def __init__(self, seed, spellings=(), layers=None):
        self.choose, self.spell = random.Random(seed), random.Random(f"{seed}{spellings}")
        self.spellings = spellings
        self.b, self.s, self.d = self.choose.choice(
            [(4, 1024, 1024), (16, 256, 512), (1, 512, 2048)]
        )
        self.inputs, self.statements, self.helpers, self.extras = [], [], [], []
        x = self.input(self.b, self.s, self.d)
        for layer in layers or self.choose.choices(LAYERS, k=3):
            x = layer(self, x)
        self.results = [x, *self.extras]

    def uses(self, spelling):
        return spelling in self.spellings and self.spell.random() < 0.5

    def input(self, *shape):
        name = f"in{len(self.inputs)}"
        strides = [1] * len(shape)
        for axis in reversed(range(len(shape) - 1)):
            strides[axis] = strides[axis + 1] * shape[axis + 1]
        if len(shape) > 1 and self.uses("strides"):
            # The same memory, described with its axes in reverse.
            self.inputs.append((name, shape[::-1], strides[::-1]))
            return f"{name}.permute({tuple(reversed(range(len(shape))))})"
        self.inputs.append((name, shape, strides))
        return name

    def let(self, formula, *operands):
        name = f"v{len(self.statements)}"
        text = formula.format(*operands)
        if self.uses("helper"):
            parameters = [f"p{i}" for i in range(len(operands))]
            body = formula.format(*parameters)
            self.helpers.append(f"def {name}_of({', '.join(parameters)}):\n    return {body}\n")
            text = f"{name}_of({', '.join(operands)})"
        needs = {word for x in operands for word in x.replace(".", " ").split() if word[0] == "v"}
        self.statements.append((name, text, needs))
        return name

    def each(self, formula, *operands):
        """Elementwise work on values of one shape."""
        if self.uses("reshape"):
            flat = (self.let("{}.reshape(-1, 64)", x) for x in operands)
            return self.let("{}.reshape({}.shape)", self.let(formula, *flat), operands[0])
        if self.uses("transpose"):
            return self.let("{}.mT", self.let(formula, *(self.let("{}.mT", x) for x in operands)))
        return self.let(formula, *operands)

    def round(self, x):
        return self.each("{}.to(bf16)", x)

    def linear(self, x, inner, outer):
        w = self.input(outer, inner)
        if self.uses("einsum"):
            return self.round(self.let('einsum("nk,bsk->bsn", {1}, {0})', x, w))
        if self.uses("widen"):
            return self.round(self.let("{}.float() @ {}.float().T", x, w))
        if self.uses("reshape"):
            rows = self.let("{}.flatten(0, 1) @ {}.T", x, w)
            return self.round(self.let(f"{{}}.reshape({self.b}, {self.s}, -1)", rows))
        return self.round(self.let("{} @ {}.T", x, w))

    def wide(self, x):
        return self.each("{}.float()", x) if self.uses("widen") else x

    def source(self):
        waiting, done, lines = list(self.statements), set(), []
        while waiting:
            ready = [statement for statement in waiting if statement[2] <= done]
            name, text, _ = chosen = self.spell.choice(ready) if self.uses("reorder") else ready[0]
            waiting.remove(chosen)
            done.add(name)
            lines.append(f"    {name} = {text}\n")
        head = f"def program({', '.join(name for name, _, _ in self.inputs)}):\n"
        return "".join([*self.helpers, head, *lines, f"    return {', '.join(self.results)}\n"])

    def emit(self, library, output, settings=()):
        function = tccrt.Function(library, self.source(), settings, arch="sm_90")
        views = [tccrt.view(0, "sim", "bf16", shape, strides) for _, shape, strides in self.inputs]
        return function.emit(tccrt.make_call(views), output).decode()

    def explain(self, library, settings=()):
        return json.loads(self.emit(library, tccrt.OUTPUT_EXPLAIN_JSON, settings))


def norm(p, x):
    x = p.wide(x)
    scale = p.let("rsqrt(mean({}, -1, keepdims=True) + 1e-6)", p.each("{0} * {0}", x))
    return p.round(p.let("{} * {} * {}", x, scale, p.input(p.d)))


def residual(p, x, y):
    return p.round(p.each("{} + {}", p.wide(x), y))


def mlp(p, x):
    hidden = p.round(p.each("gelu({})", p.linear(norm(p, x), p.d, 4 * p.d)))
    return residual(p, x, p.linear(hidden, 4 * p.d, p.d))


def gate(p, x):
    hidden = p.each("silu({}) * {}", p.linear(x, p.d, 2 * p.d), p.linear(x, p.d, 2 * p.d))
    return residual(p, x, p.linear(p.round(hidden), 2 * p.d, p.d))


def attention(p, x):
    def heads(x):
        return p.let(f"{{}}.reshape({p.b}, {p.s}, -1, 64).transpose(1, 2)", x)

    q, k, v = (heads(p.linear(x, p.d, p.d)) for _ in range(3))
    product = 'einsum("bhkd,bhqd->bhqk", {1}, {0})' if p.uses("einsum") else "{} @ {}.mT"
    scores = p.each("{} / 8", p.let(product, q, k))
    scores = p.let(f"where(arange({p.s}) <= arange({p.s})[:, None], {{}}, -inf)", scores)
    powers = p.each("exp({})", p.let("{0} - max({0}, axis=-1, keepdims=True)", scores))
    weights = p.round(p.let("{0} / sum({0}, -1, keepdims=True)", powers))
    joined = p.let("({} @ {}).transpose(1, 2).flatten(2, 3)", weights, v)
    return residual(p, x, p.linear(p.round(joined), p.d, p.d))


def blur(p, x):
    for _ in range(2):
        padded = p.let("pad({}, (0, 0, 1, 1))", p.each("tanh({})", p.wide(x)))
        x = p.round(
            p.each("{} + {} + {}", x, p.let("{}[:, 2:]", padded), p.let("{}[:, :-2]", padded))
        )
    return x


def gradient(p, x):
    """The backward pass of an activation and a linear layer with a bias."""
    saved = p.input(p.b, p.s, p.d)
    dy = p.round(p.each("{0} * sigmoid({1}) * (1 - sigmoid({1}))", x, p.wide(saved)))
    rows = p.let("{}.flatten(0, 1)", dy)
    p.extras.append(p.let("{}.T @ {}", rows, p.input(p.b * p.s, p.d)))
    p.extras.append(p.let("sum({}, axis=(0, 1))", dy))
    return p.linear(dy, p.d, p.d)


LAYERS = (norm, mlp, gate, attention, blur, gradient)
