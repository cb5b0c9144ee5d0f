// What the compiler needs to know of the GPUs in this machine.

#pragma once

#include "tcc/IR/Target.h"

namespace tcc::rt {

/// Throws, saying what is missing, unless there is a CUDA device `ordinal`.
void requireGpu(int ordinal);

Target describeGpu(int ordinal);

/// The first GPU, if there is one. Starting the driver takes far longer than compiling, so the
/// answer is kept in the disk cache until the machine restarts.
std::optional<Target> findPresentTarget();

} // namespace tcc::rt
