// Compiles CUDA source through NVRTC and the disk cache.

#pragma once

#include "cuda/Library.h"
#include "tcc/CodeGen/EmitCuda.h"

namespace tcc::rt {

struct CacheCounters;

struct Cubin {
  std::string code;
  /// What the assembler said.
  std::string log;

  /// Of its first kernel, for each thread.
  std::optional<int> getRegisters() const;
  std::optional<int> getSpillBytes() const;
};

/// Compiles those of `sources` that the disk cache lacks, side by side, for a driver that runs CUDA
/// `newestMajor`.
std::vector<Cubin> compileCubins(ArrayRef<CudaSource> sources, CacheCounters &counters,
                                 int newestMajor = NewestCuda);

std::string compilePtx(const CudaSource &source);

} // namespace tcc::rt
