// What the compiler needs to know of the GPUs in this machine.

#pragma once

#include "tcc/IR/Target.h"

namespace tcc::rt {

/// Throws, saying what is missing, unless there is a CUDA device `ordinal`.
void requireGpu(int ordinal);

Target describeGpu(int ordinal);

/// The same where there is such a GPU, but it never starts the driver.
std::optional<Target> findTarget(int ordinal);

/// The first GPU as `findTarget` first saw it, or else an H100.
const Target &getDefaultTarget();

} // namespace tcc::rt
