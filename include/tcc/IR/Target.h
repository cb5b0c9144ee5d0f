// The GPU that a program is compiled for.

#pragma once

#include "tcc/IR/LLVM.h"

namespace tcc {

constexpr int WarpSize = 32;
/// The widest access that one thread can make.
constexpr int VectorBytes = 16;
/// The least that the caches move.
constexpr int SectorBytes = 32;

/// The defaults describe an H100 SXM.
struct Target {
  std::string name = "H100";
  /// The compute capability, as in `sm_90`.
  int sm = 90;
  int multiprocessors = 132;
  int threadsPerMultiprocessor = 2048;
  int blocksPerMultiprocessor = 32;
  int registersPerMultiprocessor = 65536;
  int sharedPerMultiprocessor = 228 << 10;
  /// With the opt-in to dynamic shared memory.
  int sharedPerBlock = 227 << 10;
  /// The most blocks in a cluster; 1 where there are no clusters.
  int maxCluster = 16;
  int64_t l2Bytes = int64_t(50) << 20;
  /// Data-sheet peaks: bytes, and dense operations, per second.
  double bandwidth = 3.35e12;
  double f64Flops = 33.5e12, f32Flops = 66.9e12, tensorFlops16 = 989.4e12;

  bool hasDependentLaunch() const { return sm >= 90; }

  /// A typical card of `sm_NN`, or a card by name: `a100`, `rtx4090`, `h100`, ...
  static Expected<Target> lookup(StringRef name);
};

} // namespace tcc
