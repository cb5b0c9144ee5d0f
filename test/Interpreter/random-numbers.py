"""Philox gives its published answers, and the distributions are what their names say.

RUN: env PYTHONPATH=%acceptance %python %s
"""

import math
import subprocess
import tempfile

import numpy as np
import txref


def run(body, device="cpu"):
    with tempfile.TemporaryDirectory() as folder:
        command = ["tcc", "-", "--run", "--device", device, "--out", f"{folder}/y.npy"]
        source = f"def f(seed: i64 = 0):\n  key = random_key(seed)\n  return {body}"
        subprocess.run(command, input=source, text=True, check=True)
        return np.load(f"{folder}/y.npy")


# Random123's known answers for Philox-4x32-10: a key, a counter, and the result.
ANSWERS = [
    ([0] * 2, [0] * 4, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([2**32 - 1] * 2, [2**32 - 1] * 4, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0xA4093822, 0x299F31D0],
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]
for key, counter, answer in ANSWERS:
    assert txref.philox(key, counter).tolist() == answer

for device in ("cpu", "sim"):
    assert run("random_bits(key, 4)", device).tolist() == ANSWERS[0][2]
    got = run("fold_in(random_key(0x299F31D0A4093822), 0x85A308D3243F6A88)", device)
    assert got.tolist() == txref.philox(ANSWERS[2][0], [*ANSWERS[2][1][:2], 0, 1])[:2].tolist()
# A counter has 64 bits.
got = run("random_bits(key, (2**20, 2**20))[2**19, 8:12]", "sim")
assert got.tolist() == txref.philox([0, 0], [2, 32, 0, 0]).tolist()

COUNT = 1 << 16


def check_distribution(sample, cumulative):
    """Kolmogorov and Smirnov's test, which a right sample fails once in a thousand keys."""
    shares = np.vectorize(cumulative)(np.sort(sample))
    assert np.abs(shares - np.arange(COUNT) / COUNT).max() < 1.95 / math.sqrt(COUNT)


for dtype in ("f32", "f64"):
    check_distribution(run(f"uniform(key, {COUNT}, -1, 3, {dtype})"), lambda x: (x + 1) / 4)
    check_distribution(run(f"normal(key, {COUNT}, {dtype})"), lambda x: math.erfc(-x / 2**0.5) / 2)
for dtype, low, high in ("bf16", 0, 1), ("f16", -5, -4), ("f32", 2**20, 2**20 + 1):
    sample = run(f"uniform(key, {COUNT}, {low}, {high}, {dtype})", "sim")
    assert low <= sample.min() < sample.max() < high

logits = f"broadcast_to(log(arange(4)), ({COUNT}, 4))"
shares = np.bincount(run(f"categorical(key, {logits})")) / COUNT
assert shares[0] == 0 and np.allclose(shares, np.arange(4) / 6, atol=0.007)
shares = np.bincount(run(f"categorical(key, full(({COUNT}, 4), -1e9))", "sim")) / COUNT
assert np.allclose(shares, 0.25, atol=0.007)
assert run(f"all(bernoulli(key, 0.3, {COUNT}) == (uniform(key, {COUNT}) < 0.3))")
assert run(f"all(bernoulli(key, 1, {COUNT}) & ~bernoulli(key, 0, {COUNT}))")
assert abs(run(f"mean(dropout(ones({COUNT}), 0.2, key))") - 1) < 0.007
