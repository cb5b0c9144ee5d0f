"""The C++, C, shell and CMake of the page on the host API, and the README's C++, work as shown.

UNSUPPORTED: sanitizer
DEFINE: %{check} = env PYTHONPATH=%S/Inputs CC=%cc CXX=%cxx %python %s
RUN: rm -rf %t && %cmake --install %build --prefix %t/prefix
RUN: cp %examples/rmsnorm.tx %examples/softmax.tx %t && cd %t
RUN: %{check} calls %build/lib
RUN: %{check} launcher
RUN: %if nvcc %{ %{check} project %cmake %}
"""

import os
import subprocess
import sys
from pathlib import Path

from pages import README, blocks, read

HOST_API = read("host-api.md")

# Gives each snippet the names that it uses. A row of twos has the norm 2, so each result is `w`.
PROGRAM = """
#include <tcc/Runtime.h>

constexpr int64_t rows = 3;
constexpr void *stream = nullptr;

template <typename Check>
void onItsPage(void *xData, void *wData, void *yData, Check check) {
PAGE_SNIPPETS
}

void inTheReadme(tcc::TensorView x, tcc::TensorView w, tcc::TensorView y) {
README_SNIPPET
}

int main() {
  using Bf16s = std::vector<uint16_t>;
  const Bf16s zeros(rows * 4096), twos(zeros.size(), 0x4000), threes(zeros.size(), 0x4040);
  tcc::Device device = tcc::Device::best();
  tcc::Tensor x(tcc::DType::BF16, {rows, 4096}, device), w(tcc::DType::BF16, {4096}, device),
      y(tcc::DType::BF16, {rows, 4096}, device);
  x.copyFrom(twos.data());
  w.copyFrom(threes.data());
  auto check = [&] {
    Bf16s got = zeros;
    y.copyTo(got.data());
    if (got != threes)
      std::exit(1);
    y.copyFrom(zeros.data());
  };
  y.copyFrom(zeros.data());
  onItsPage(x.data, w.data, y.data, check);
  inTheReadme(x, w, y);
  check();
}
"""


def run(*words: str) -> None:
    subprocess.run(words, check=True)


def calls(library_folder: str) -> None:
    """On the GPU if there is one, and otherwise on the CPU."""
    snippets, (_, readme) = blocks(HOST_API, "cpp"), blocks(README, "cpp")
    page = "".join(f"{snippet}check();\n" for snippet in snippets)
    page = page.replace("Device::cuda()", "Device::best()")
    source = PROGRAM.replace("PAGE_SNIPPETS", page).replace("README_SNIPPET", readme)
    Path("calls.cpp").write_text(source)
    flags = ["-std=c++17", "-Wall", "-Werror", "-Iprefix/include"]
    linking = [f"-L{library_folder}", f"-Wl,-rpath,{library_folder}", "-ltccrt"]
    run(os.environ["CXX"], "calls.cpp", *flags, *linking, "-o", "calls")
    run("./calls")


def launcher() -> None:
    """The header has the declarations that are shown, and is C."""
    (commands,), (declarations,) = blocks(HOST_API, "sh"), blocks(HOST_API, "c")
    run("sh", "-ec", commands)
    header = "".join(Path("rmsnorm.h").read_text().split())
    for declaration in declarations.split(";"):
        assert "".join(declaration.split()) in header, declaration
    assert "rmsnorm_launch(" in Path("rmsnorm.cu").read_text()
    Path("client.c").write_text(f'#include "rmsnorm.h"\n{declarations}')
    run(os.environ["CC"], "-std=c99", "-Werror", "-fsyntax-only", "client.c")


def project(cmake: str) -> None:
    """The program links, and its launchers refuse tensors that are missing."""
    (snippet,) = blocks(HOST_API, "cmake")
    # Otherwise the `#include` below would find the one that `launcher` left.
    Path("rmsnorm.h").unlink()
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(App CXX)\nadd_executable(app app.cpp)\n"
        + snippet
    )
    Path("app.cpp").write_text(
        '#include "rmsnorm.h"\n#include "softmax_f16.h"\n'
        "int main() {\n"
        "  constexpr int InvalidValue = 1;\n"
        "  return rmsnorm_launch(0, 0, 1e-5f, 0, 8, 0, 0) != InvalidValue ||\n"
        "         softmax_f16_launch(0, 0, 8, 0, 0) != InvalidValue;\n"
        "}\n"
    )
    run(cmake, "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={Path('prefix').resolve()}")
    run(cmake, "--build", "build")
    run("build/app")


{"calls": calls, "launcher": launcher, "project": project}[sys.argv[1]](*sys.argv[2:])
