"""A file as people save it gives the clean file's graph, or a message that names the cause.

RUN: %python %s
"""

import subprocess

CLEAN = '''\
def f(x: f32[N]):
    """Doubles x."""
    y = (x +  # a café
        x) \\
        * 1
    return gelu(y, approximate="tanh")
'''
SHORT = "def f(x: f32[N]): return x * 2\n"


def run(data):
    done = subprocess.run(["tcc", "-", "--emit-ir=graph"], input=data, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def graph(data):
    status, out, said = run(data)
    assert status == 0, (data, said)
    return out


SAME = [
    CLEAN.replace("\n", "\r\n").encode(),
    CLEAN.replace("\n", "\r").encode(),
    CLEAN.replace("    ", "\t").encode(),
    CLEAN.replace("\n", " \t\n").encode(),
    CLEAN.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    CLEAN.replace("y =", "y\N{ZERO WIDTH SPACE} =").encode(),
    "".join("      " + line for line in CLEAN.splitlines(keepends=True)).encode(),
    CLEAN.rstrip().encode(),
    CLEAN.encode() + b"\x1a",
    CLEAN.encode("utf-8-sig"),
    CLEAN.encode("latin-1"),
    CLEAN.replace("\n", "\r\n").encode("utf-16"),
    b"\xfe\xff" + CLEAN.encode("utf-16-be"),
]
expected = graph(CLEAN.encode())
assert "exp" in expected
for data in SAME:
    assert graph(data) == expected, data

module = "import tcc\nfrom torch import (\n    Tensor)\n@tcc.jit\n"
assert graph((module + SHORT).encode()) == graph(("\n" * 4 + SHORT).encode())
assert graph(SHORT.replace("return", "import math; return").encode()) == graph(SHORT.encode())
assert "größe: f32[長さ]" in graph(SHORT.replace("x", "größe").replace("N", "長さ").encode())

REFUSED = [
    (b"", "no function"),
    (CLEAN.encode("utf-32"), "UTF-32"),
    (b"\0\0\xfe\xff" + CLEAN.encode("utf-32-be"), "UTF-32"),
    (CLEAN.encode("utf-16-le"), "UTF-16 with no byte order mark"),
    (CLEAN.encode("utf-16")[:-1], "cut short"),
    (b"\x93NUMPY\x01\x00v\x00{'descr'", "binary file"),
    (SHORT.replace("x", "é").encode("latin-1"), "not valid UTF-8"),
    (CLEAN.replace('"tanh"', "\u201ctanh\u201d").encode(), "smart quote"),
    (SHORT.replace("*", "\N{MULTIPLICATION SIGN}").encode(), "write '*'"),
    (SHORT.replace("(", "\N{FULLWIDTH LEFT PARENTHESIS}").encode(), "write '('"),
    (b"\x1b[35m" + SHORT.encode(), "colour code"),
]
for data, cause in REFUSED:
    status, out, said = run(data)
    assert status == 1 and not out and cause in said and "\x1b" not in said, (data, said)
