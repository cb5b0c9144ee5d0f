// Runs one kernel.

#pragma once

#include "Machine.h"

namespace tcc::sim {

/// `buffers` is as for `simulate`.
void runKernel(Device &device, const kir::Kernel &kernel, ArrayRef<void *> buffers);

} // namespace tcc::sim
