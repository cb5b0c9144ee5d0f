// Runs a plan's kernels on the CPU as a GPU would, and stops at the first fault.

#pragma once

#include "tcc/Kernel/Plan.h"

namespace tcc {

/// `buffers[i]` is the host address of the first element of `plan.buffers[i]`, for every buffer
/// but the workspace, which the simulator provides.
llvm::Error simulate(const Plan &plan, const SizeValues &sizes, ArrayRef<void *> buffers);

} // namespace tcc
