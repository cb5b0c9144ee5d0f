// Prints host code that runs a plan, so that a program built with nvcc needs no tcc.

#pragma once

#include "tcc/Kernel/Plan.h"

namespace tcc {

/// The plan's kernels, then the `extern "C"` functions NAME_launch and NAME_workspace_bytes.
Expected<std::string> emitLauncher(const Plan &plan);

/// The declarations of those functions, for C and C++. They need no CUDA header.
std::string emitLauncherHeader(const Plan &plan);

} // namespace tcc
