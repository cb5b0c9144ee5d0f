// Prints a plan's kernels as CUDA C++ that NVRTC and nvcc compile with no include path.

#pragma once

#include "tcc/Kernel/Plan.h"

namespace tcc {

struct CudaSource {
  std::string text;
  /// The `extern "C"` name of each kernel in `text`, in order. Its parameters are
  /// `Kernel::parameters`, then `Kernel::symbols` as `int`, or `long long` with `wideIndices`, then
  /// `Kernel::tensorMaps`.
  std::vector<std::string> kernelNames;
  /// What to compile for: `sm_90`, or `sm_90a` if the kernels need it. Of several, the newest.
  std::string arch;
};

/// That the tensor leaves 32-bit indices ample room. Where a plan is guarded by this for all its
/// tensors, the emitted code says so in a word.
inline Condition isSmall(const Buffer &buffer) {
  return lessOrEqual(elementCount(buffer.shape), 1 << 29);
}

/// The lists are of one program, for different architectures, the oldest first.
CudaSource emitCuda(ArrayRef<PlanList> lists);

/// The names of the kernels of a plan that stands alone.
std::vector<std::string> getKernelNames(const Plan &plan);

/// One of those as a file of its own, so that they can be compiled side by side.
CudaSource emitAlone(const Plan &plan, const kir::Kernel &kernel, const std::string &name);

/// A text that two kernels share only if they differ in nothing but names and comments, as those
/// of a model's layers do.
std::string fingerprint(const Plan &plan, const kir::Kernel &kernel);

} // namespace tcc
