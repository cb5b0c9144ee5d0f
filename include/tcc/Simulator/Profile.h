// Counts what a launch asks of the hardware, by simulating a sample of its blocks and loop
// iterations. No tensor is allocated, and every load gives zero; an index that is
// made of data gets a stand-in.

#pragma once

#include "tcc/Kernel/Plan.h"

namespace tcc {

/// A request is one instruction of one warp.
struct GlobalTraffic {
  double requests = 0;
  /// The 32-byte sectors that each request touches, and the distinct bytes that it wants of them.
  double sectors = 0, usefulBytes = 0;
  /// The sectors that the block's L1 cache does not hold.
  double missedSectors = 0;
  /// Those of them that the block loaded itself, so long ago that they have left the L2 cache too.
  double evictedSectors = 0;
  /// How often the blocks, in their order, go back further than the L2 cache holds.
  int64_t rewinds = 0;
  bool bypassesL1 = false;

  GlobalTraffic &operator+=(const GlobalTraffic &other);
  GlobalTraffic operator*(double times) const;
};

struct SharedTraffic {
  double requests = 0;
  /// Passes through the 32 banks, and the fewest that requests of these widths could take.
  double wavefronts = 0, idealWavefronts = 0;

  double getConflicts() const { return wavefronts - idealWavefronts; }
};

/// Totals over a launch. They are exact for small launches, and scaled from a sample otherwise.
struct Counters {
  /// For each buffer of the plan that the kernel accesses.
  std::map<unsigned, GlobalTraffic> loads, stores;
  SharedTraffic sharedLoads, sharedStores;
  /// Of the worst shared request: its wavefronts over the fewest possible.
  double bankConflictWays = 1;
  /// Instructions, counted once a warp.
  double barriers = 0, shuffles = 0, atomics = 0, fmas = 0, tensorInstructions = 0;
  /// Atomics, counted for each thread.
  double atomicAdds = 0;
  /// The 128-byte lines that each global request touches, but for those of TMA.
  double lines = 0;
  /// In the units of `Work`, with what fills a tile's padding or a warp's idle lanes.
  double instructions = 0, tensorOperations = 0;
  /// Of each block's slowest warp: the times that it waits for memory, and its instructions.
  double waits = 0, serialInstructions = 0;
  /// The share of the instructions that the longest block runs.
  double longestShare = 0;
  bool isSampled = false;
  /// Whether an index comes from data, and whether the trips of a loop do.
  bool dependsOnData = false, loopsOnData = false;
};

/// How much of what a kernel goes through stays in the L2 cache. Its halves serve different
/// multiprocessors, and each keeps a copy of what those read.
inline double getCachedBytes(const Target &target) { return double(target.l2Bytes) / 2; }

GlobalTraffic total(const std::map<unsigned, GlobalTraffic> &traffic);

/// `kernel` is one of a verified plan's, and `sizes` binds all of the plan's symbols. The work done
/// is about `effort` instructions at most, whatever the sizes.
Expected<Counters> profile(const Plan &plan, const kir::Kernel &kernel, const SizeValues &sizes,
                           int64_t effort);

} // namespace tcc
