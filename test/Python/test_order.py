"""sort, argsort, topk and searchsorted."""

import itertools
import math

import pytest
import torch
from on_torch import DEVICE, assert_exact, compiled, count_kernels, left_over, random, tx
from torch.testing import assert_close

import tcc


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_ties(*shape, dtype=torch.float32):
    """Few values, among them the type's ends; for floats also both zeros and NaN of both signs."""
    if dtype.is_floating_point:
        special = [0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan, 1e-40, 1 + 2**-40, 1]
    else:
        special = (
            [0, 1] if dtype == torch.bool else [torch.iinfo(dtype).min, torch.iinfo(dtype).max]
        )
    values = torch.cat(
        [torch.tensor(special, dtype=dtype), (torch.randn(40) * 50).long().to(dtype)]
    )
    return values[torch.randint(len(values), shape)].to(DEVICE)


def stable(x, axis=-1, descending=False):
    """On the CPU, where a NaN's sign does not count."""
    return tuple(
        part.to(DEVICE) for part in x.cpu().sort(dim=axis, descending=descending, stable=True)
    )


# Within a thread, a warp and a block; and with one, two and an odd number of merges.
@pytest.mark.parametrize("length", [0, 1, 2, 3, 31, 100, 1024, 3000, 4097, 17_000])
def test_any_length(length):
    x = with_ties(2, length)
    assert_exact(tx("x", "sort(x), argsort(x)")(x), stable(x))


TYPES = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float64,
]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("descending", [False, True])
def test_any_type_along_any_axis(dtype, descending):
    x = with_ties(3, 70, 2, dtype=dtype)
    f = tx(
        "x", f"sort(x, 1, {descending}), argsort(x, 1, {descending}), *topk(x, 5, 1, {descending})"
    )
    want = stable(x, 1, descending)
    assert_exact(f(x), (*want, *(part[:, :5] for part in want)))


@pytest.mark.parametrize(
    ("dtype", "signed"), [(torch.uint32, torch.int32), (torch.uint64, torch.int64)], ids=str
)
def test_unsigned_words(dtype, signed):
    x = with_ties(90, dtype=signed).view(dtype)
    values, indices = tx("x", "sort(x), argsort(x)")(x)
    assert values.tolist() == sorted(x.tolist())
    assert indices.tolist() == sorted(range(90), key=x.tolist().__getitem__)


@pytest.mark.parametrize("threads", [2, 16, 64, 256])
def test_any_team(threads):
    x = with_ties(3, 250)
    f = tx(
        "x",
        "argsort(x), topk(x, 20)[1]",
        schedule={"threads_per_row": threads, "threads": 256, "vector": 2},
    )
    assert_exact(f(x), (stable(x)[1], stable(x, descending=True)[1][:, :20]))


@pytest.mark.parametrize(
    ("length", "k"),
    [(9, 0), (9, 1), (9, 9), (256, 8), (1000, 50), (20_001, 50), (9000, 3), (5000, 700)],
)
def test_top_k_takes_the_first_of_equals(length, k):
    x = with_ties(2, length)
    for largest in (True, False):
        want = tuple(part[:, :k] for part in stable(x, descending=largest))
        assert_exact(tx("x", f"topk(x, {k}, largest={largest})")(x), want)


@pytest.mark.parametrize(
    "options", [{"device": "cpu"}, {"specialize": False}, {"schedule": {"fuse": 0}}], ids=str
)
def test_in_every_way_to_run(options):
    x = with_ties(3, 200)
    f = tx("x: f32[M, N]", "assert N <= 256", "sort(x), topk(x, 4, largest=False)[1]", **options)
    got = f(x.to(options.get("device", DEVICE)))
    assert_exact([part.to(DEVICE) for part in got], [stable(x)[0], stable(x)[1][:, :4]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_length_that_nothing_bounds(dtype):
    kind = "f32" if dtype == torch.float32 else "f64"
    f = tx(f"x: {kind}[M, N]", "sort(x), argsort(x, descending=True)", specialize=False)
    for x in (with_ties(2, 9001).to(dtype), with_ties(3, 1).to(dtype)):
        assert_exact(f(x), [stable(x)[0], stable(x, descending=True)[1]])


@pytest.mark.parametrize(
    ("program", "formula", "kernels"),
    [
        ("topk(softmax(x), 4)[0]", lambda x: x.softmax(1).topk(4).values, 1),
        ("softmax(topk(x, 4)[0])", lambda x: x.topk(4).values.softmax(1), 1),
        (
            "cumsum(softmax(sort(x, descending=True)), 1)",
            lambda x: x.sort(descending=True).values.softmax(1).cumsum(1),
            1,
        ),
        ("sum(sort(x)[:, :7], 1)", lambda x: x.sort().values[:, :7].sum(1), 1),
        ("sort(x)[:, 25]", lambda x: x.sort().values[:, 25], 2),
        ("sort(sort(x), 0)", lambda x: x.sort().values.sort(0).values, 2),
        (
            "topk(softmax(x @ x.T / 50), 2)[0]",
            lambda x: (x @ x.T / 50).softmax(1).topk(2).values,
            2,
        ),
    ],
)
def test_neighbours_fuse_where_they_keep_step(program, formula, kernels):
    x, f = random(40, 50), tx("x", program)
    assert_close(f(x), formula(x))
    assert count_kernels(f, x) == kernels


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [0, 1, 64, 101])
def test_search_agrees_with_numpy(side, length):
    rows, x = stable(with_ties(3, length))[0], with_ties(3, 40)
    want = [
        row.cpu().numpy().searchsorted(x[i].cpu().numpy(), side).tolist()
        for i, row in enumerate(rows)
    ]
    each, first = tx(
        "rows, x", f'searchsorted(rows, x, "{side}"), searchsorted(rows[0], x[0], "{side}")'
    )(rows, x)
    assert each.tolist() == want
    assert first.tolist() == want[0]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["v, i = sort(x, 0)", "v"], "argsort"),
        (["sort(x).values"], "argsort"),
        (["topk(x, 2).values"], "values, indices = topk"),
        (["topk(x, 7)"], "k is larger"),
        (["topk(x, -1)"], "negative"),
        (['searchsorted(x[0], x, "middle")'], "side"),
    ],
)
def test_a_wrong_call_is_refused(lines, message):
    with pytest.raises(tcc.CompileError, match=message):
        tx("x: f32[2, 6]", *lines)(random(2, 6))


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_backend_takes_sorts(dynamic):
    def f(x):
        edges = x[0].sort().values
        return *x.sort(0, True), *x.topk(3), torch.searchsorted(edges, x, right=True)

    function = compiled(f, reports := [], dynamic)
    for x in (random(6, 70), random(5, 1500)):
        assert_exact(function(x), f(x))
    assert not left_over(reports)


# Only the longest `f16` leaves no room for the position in a key of 32 bits.
@pytest.mark.parametrize(
    ("dtype", "length"),
    [
        *itertools.product([torch.float16, torch.uint8, torch.int16], [5, 5000]),
        (torch.float16, 8192),
        (torch.float16, 8193),
        (torch.bfloat16, 5000),
    ],
    ids=str,
)
def test_narrow_values_share_a_word_with_their_positions(dtype, length):
    x, f = with_ties(length, dtype=dtype), tx("x", "argsort(x), argsort(x, descending=True)")
    assert_exact(f(x), (stable(x)[1], stable(x, descending=True)[1]))
    assert ("i64 = sort" in f.ir("fused", x)) == (length == 8193)


def test_positions_are_sorted_as_the_small_integers_that_they_are():
    x = random(700, 16)
    f = tx("x", "experts = topk(x, 8)[1].flatten()", "argsort(experts)")
    assert_exact(f(x), stable(x.topk(8).indices.flatten())[1])
    assert f.ir("fused", x).count("i64 = sort") == 1


@pytest.mark.parametrize("method", ["set", "add"])
def test_a_write_at_sorted_positions_looks_for_no_equal_ones(method):
    x = random(5000)
    f = tx("x", f"zeros_like(x).at[argsort(x)].{method}(x)")
    assert_exact(f(x), torch.zeros_like(x).index_put((stable(x)[1],), x))
    assert count_kernels(f, x) <= count_kernels(tx("x", "argsort(x)"), x) + 2


@pytest.mark.parametrize(
    "index", ["i.flatten()", "i[:, 0]", "i.T[1]", "i[0] // 2", "i[0, :1].expand(4)"]
)
def test_other_views_of_sorted_positions_may_be_equal(index):
    x = random(30, 6)
    at = eval(index, {"i": stable(x)[1]})
    f = tx("x", "i = argsort(x)", f"zeros(6, f32).at[{index}].add(1.0)")
    assert_exact(f(x), at.bincount(minlength=6).float())
