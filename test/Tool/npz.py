# RUN: env PYTHONPATH=%S/Inputs %python %s
"""Reading .npz files."""

import io
import unittest
import zipfile
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
from harness import ToolTest

X, W = np.float32([1, 2]), np.float32([3, 4])
PRODUCT = "def f(x: T[N], w: T[N], k: f32 = 1):\n  return x * w * k\n"
IDENTITY = "def f(x):\n  return x\n"
SAVERS = (np.savez, np.savez_compressed)


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def archive(member, method=zipfile.ZIP_STORED, name="x.npy", **lies):
    """`lies` go into the directory."""
    with zipfile.ZipFile("m.npz", "w", method) as file:
        file.writestr(name, member)
        for field, value in lies.items():
            setattr(file.getinfo(name), field, value)


class Npz(ToolTest):
    def refusal(self, word="m.npz"):
        return self.run_on_cpu(IDENTITY, f"--in={word}", status=1)

    def test_arguments_by_name_and_by_key(self):
        for save in SAVERS:
            save("m.npz", -W, x=X, w=W, k=2, unread=np.array([{}]), **{"é/0:w": W * 2})
            self.assertEqual(self.result(PRODUCT, "--in=m.npz"), [6, 16])
            self.assertEqual(self.result(PRODUCT, "--in=m.npz", "--in=w=m.npz:arr_0"), [-6, -16])
            words = ("--in=x=m.npz", "--in=w=m.npz:é/0:w")
            self.assertEqual(self.result(PRODUCT, *words), [6, 16])

    def test_a_member_is_any_npy(self):
        noise = np.random.default_rng(0).standard_normal((300, 200))
        for save in SAVERS:
            for array in (
                noise,
                noise.astype(">f4").T,
                np.zeros(10**6, "u1"),
                np.zeros((3, 0)),
                X.astype(ml_dtypes.bfloat16),
            ):
                save("m.npz", x=array)
                self.assertEqual(self.result(IDENTITY, "--in=m.npz"), array.tolist())

    def test_zip64(self):
        for save in SAVERS:
            with mock.patch("zipfile.ZIP64_LIMIT", 0):
                save("m.npz", x=X, w=W)
            # As in a large archive, the old last record says neither where nor how long.
            whole = Path("m.npz").read_bytes()
            Path("m.npz").write_bytes(whole[:-10] + b"\xff" * 8 + whole[-2:])
            self.assertEqual(self.result(PRODUCT, "--in=m.npz"), [3, 8])

    def test_an_archive_that_was_streamed_and_added_to(self):
        with open("m.npz", "wb") as file:
            pipe = mock.Mock(["write", "flush", "read"], write=file.write)
            np.savez_compressed(pipe, x=W, w=W)
        with zipfile.ZipFile("m.npz", "a") as file, self.assertWarns(UserWarning):
            file.comment = b"a comment"
            file.writestr("x.npy", as_npy(X))
        self.assertEqual(self.result(PRODUCT, "--in=m.npz"), [3, 8])

    def test_no_damage_changes_the_values(self):
        for save in SAVERS:
            save("m.npz", x=np.arange(50))
            whole = Path("m.npz").read_bytes()
            end = whole.index(b"PK\1\2")
            for at in range(end - 40, end - 5, 7):
                Path("m.npz").write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
                self.assertIn("it is damaged", self.refusal())
            for length in (10, end, len(whole) - 1):
                Path("m.npz").write_bytes(whole[:length])
                self.assertIn("it is truncated", self.refusal())

    def test_bad_members(self):
        member = as_npy(X)
        for words, lies, message in (
            ([member], {"CRC": 0}, "checksum is wrong"),
            ([member.replace(b"(2,)", b"(1,)")], {}, "longer than its shape"),
            ([member[:-1]], {}, "truncated"),
            ([member], {"flag_bits": 1}, "encrypted"),
            ([member], {"compress_type": zipfile.ZIP_LZMA}, "other than deflate"),
            ([member], {"header_offset": 1}, "does not match"),
            ([member, zipfile.ZIP_DEFLATED], {"file_size": 2**40}, "size is impossible"),
            ([member, zipfile.ZIP_DEFLATED], {"compress_size": 20}, "ends too soon"),
            ([as_npy(np.array([{}]))], {}, "pickled Python objects"),
            ([b"", zipfile.ZIP_STORED, "model/data.pkl"], {}, "torch.save"),
        ):
            archive(*words, **lies)
            self.assertIn(message, self.refusal())

    def test_errors_name_the_keys_and_the_format(self):
        np.savez("m.npz", *[X] * 7)
        self.assertIn("no tensor 'x'; it has arr_0, arr_1", self.refusal("x=m.npz"))
        self.assertIn("arr_4 and 2 more; write --in NAME=m.npz:KEY", self.refusal())
        np.savez("m.npz")
        self.assertIn("it has none", self.refusal())
        Path("m.npz").write_bytes(as_npy(X))
        self.assertIn("it is a .npy file", self.refusal())


unittest.main()
