"""Configures lit. CMake writes the paths into lit.site.cfg.py, which then loads this file."""

import atexit
import glob
import importlib.util
import os
import shutil
import subprocess
import tempfile

import lit.formats

config.name = "tcc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".tx", ".test", ".py"]
config.excludes = ["Inputs", "lit.cfg.py", "lit.site.cfg.py"]
config.test_source_root = os.path.join(config.source_dir, "test")
config.test_exec_root = os.path.join(config.build_dir, "test")

# LLVM's folder goes last: only FileCheck, not and split-file are wanted from it.
config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.build_dir, "bin"), os.environ["PATH"], config.llvm_tools_dir]
)
config.environment["PYTHONDONTWRITEBYTECODE"] = "1"
# Some tests run out of memory on purpose.
for options in ("ASAN_OPTIONS", "TSAN_OPTIONS"):
    config.environment[options] = "allocator_may_return_null=1"
# The projects that tests build need no other build tool than this one does.
config.environment["CMAKE_GENERATOR"] = config.cmake_generator
config.environment.update(
    (name, value)
    for name, value in os.environ.items()
    if name == "HOME" or name.startswith(("CUDA_", "TCC_"))
)
config.environment["TCC_CACHE_DIR"] = cache = tempfile.mkdtemp(prefix="tcc-test-cache-")
atexit.register(shutil.rmtree, cache, ignore_errors=True)

config.substitutions += [
    ("%python", config.python),
    ("%cmake", config.cmake),
    ("%cxx", config.cxx),
    ("%cc", config.cc),
    ("%build", config.build_dir),
    ("%root", config.source_dir),
    ("%examples", os.path.join(config.source_dir, "examples")),
    ("%acceptance", os.path.join(config.test_source_root, "acceptance")),
]


def finds_nvrtc():
    """Only a missing library turns the tests off. Any other fault must show in them."""
    tcc = shutil.which("tcc", path=os.path.join(config.build_dir, "bin"))
    if tcc is None:
        return False
    done = subprocess.run(
        [tcc, "-", "--emit-ptx"],
        input="def f(x: f32[4]):\n    return x + 1\n",
        text=True,
        capture_output=True,
        env=config.environment,
        check=False,
    )
    return done.returncode == 0 or "libnvrtc" not in done.stderr


def finds_hopper():
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    return shutil.which(query[0]) and subprocess.run(
        query, text=True, capture_output=True, check=False
    ).stdout.startswith("9.0")


features = {
    "hopper": finds_hopper(),
    "nvcc": shutil.which("nvcc") is not None,
    "nvrtc": finds_nvrtc(),
    "older-nvrtc": os.path.isdir(os.path.join(config.build_dir, "older-nvrtc")),
    "gpu": os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg"),
    "cuda-headers": os.path.exists(os.path.join(config.build_dir, "lib/mock/libcuda.so.1")),
    "pkg-config": shutil.which("pkg-config") is not None,
    "python": bool(glob.glob(os.path.join(config.build_dir, "python/tcc/_core*.so"))),
    "sanitizer": "-fsanitize" in config.cxx_flags,
    "torch": importlib.util.find_spec("torch") is not None,
}
config.available_features.update(name for name, present in features.items() if present)
