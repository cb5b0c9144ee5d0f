"""Runs tcc in a scratch folder, for the tests beside this one."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np


class ToolTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)

    def tcc(self, source, *words, status=0, **options):
        """Returns the standard output, or on failure the standard error."""
        done = subprocess.run(
            ["tcc", "-", *words], input=source.encode(), capture_output=True, check=False, **options
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return (done.stderr if status else done.stdout).decode()

    def run_on_cpu(self, source, *words, **options):
        return self.tcc(source, "--run", "--device=cpu", *words, **options)

    def result(self, source, *words):
        """The one result, as a list."""
        self.run_on_cpu(source, *words, "--out=result.npy")
        return np.load("result.npy").tolist()

    def files(self):
        return sorted(str(path) for path in Path().rglob("*") if path.is_file())
