// Counts what a launch asks of the hardware, by simulating a sample of its blocks and loop
// iterations. No tensor is allocated, and every load gives zero.

#pragma once

#include "tcc/Kernel/Plan.h"

namespace tcc {

/// A request is one instruction of one warp.
struct GlobalTraffic {
  double requests = 0;
  /// The 32-byte sectors that each request touches, and the distinct bytes that it wants of them.
  double sectors = 0, usefulBytes = 0;

  GlobalTraffic &operator+=(const GlobalTraffic &other);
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
  bool isSampled = false;
  /// Whether an index comes from data, for which zero stood in.
  bool dependsOnData = false;
};

constexpr int SectorBytes = 32;

GlobalTraffic total(const std::map<unsigned, GlobalTraffic> &traffic);

/// `kernel` is one of a verified plan's, and `sizes` binds all of the plan's symbols. The work done
/// is about `effort` instructions at most, whatever the sizes.
Expected<Counters> profile(const Plan &plan, const kir::Kernel &kernel, const SizeValues &sizes,
                           int64_t effort);

} // namespace tcc
