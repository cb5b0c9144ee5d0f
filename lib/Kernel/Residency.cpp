// Occupancy, with the granularity at which the hardware hands out each resource.

#include "tcc/Kernel/Residency.h"

#include "llvm/Support/MathExtras.h"

namespace tcc::kir {

Residency getResidency(const Kernel &kernel, const Target &target,
                       std::optional<int64_t> registers) {
  const int64_t warps = (kernel.threads + WarpSize - 1) / WarpSize;
  Residency residency{int(target.threadsPerMultiprocessor / WarpSize / warps), "threads"};
  auto limit = [&](int64_t blocks, StringRef resource) {
    if (blocks < residency.blocks)
      residency = {int(blocks), resource};
  };
  limit(target.blocksPerMultiprocessor, "blocks");

  const int64_t reservedBytes = target.sharedPerMultiprocessor - target.sharedPerBlock;
  if (auto bytes = int64_t(llvm::alignTo(kernel.getSharedBytes() + reservedBytes, 128)))
    limit(target.sharedPerMultiprocessor / bytes, "shared memory");

  // A warp's registers come in units of 256, all from the file of one of the four schedulers.
  if (auto perWarp = int64_t(llvm::alignTo(registers.value_or(0) * WarpSize, 256)))
    limit(target.registersPerMultiprocessor / 4 / perWarp * 4 / warps, "registers");
  return residency;
}

} // namespace tcc::kir
