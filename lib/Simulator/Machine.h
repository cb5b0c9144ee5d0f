// The state of a simulated GPU: the device, a launch, its resident clusters, blocks and warps.

#pragma once

#include "History.h"

#include "llvm/ADT/SmallPtrSet.h"

#include <bit>
#include <cstring>

namespace tcc {
struct Counters;
} // namespace tcc

namespace tcc::sim {

/// Thrown by a detector. It never leaves the library.
struct Fault {
  std::string message;
};

namespace fault {
constexpr const char *OutOfBounds = "out-of-bounds access", *Misaligned = "misaligned access",
                     *Unwritten = "read of unwritten memory",
                     *Overwritten = "read of an overwritten input",
                     *SharedRace = "shared-memory race", *GlobalRace = "global-memory race",
                     *Divergent = "divergence", *Deadlock = "deadlock",
                     *BrokenBounds = "variable out of bounds", *Overflow = "index overflow",
                     *Protocol = "misuse of an instruction";
} // namespace fault

struct Device {
  const Plan &plan;
  const SizeValues &sizes;
  std::vector<GlobalMemory> memories;
  Time now = 1;
  /// Every access before this time is ordered before all that follow: a launch or a grid barrier.
  Time fence = 1;
  /// Whether an earlier kernel has made sure that the work ahead of the call is over.
  bool followsCaller = false;

  /// `expr` uses only the plan's symbols.
  int64_t evaluate(const Expr &expr) const;
};

/// A meeting of a fixed number of arrivals, which can be held again and again.
struct Barrier {
  int64_t arrivals = 0;
  uint64_t phase = 0;
  /// What has been released so far, and what had been when the last phase ended.
  Clock gathered, released;
  /// Where the first arrival of this phase was.
  const Instruction *site = nullptr;

  void endPhase() {
    arrivals = 0;
    ++phase;
    released = gathered;
  }
};

struct MBarrier : Barrier {
  int64_t count = 0, awaitedBytes = 0;
  /// Its entry in a clock.
  unsigned engine = 0;
  /// The warp that initialised it, and the phase of the cluster's barrier that made that known.
  int maker = 0;
  std::optional<uint64_t> announced;
};

struct Launch {
  Device &device;
  const kir::Kernel &kernel;
  Program program;
  int64_t grid;
  Barrier gridBarrier;

  int getWarpsPerBlock() const { return (kernel.threads + WarpSize - 1) / WarpSize; }
};

struct Cluster;
class BlockCache;

struct ThreadBlock {
  Cluster *cluster;
  int64_t index = 0;
  llvm::MutableArrayRef<Warp> warps;
  /// Of a thread in each warp together: those taken by `setmaxnreg`, less those given up.
  int64_t registersOwed = 0;
  int liveWarps = 0;
  std::vector<SharedMemory> shared;
  Barrier barrier;
  /// By array and element.
  std::map<std::pair<unsigned, int64_t>, MBarrier> mbarriers;
  /// By entry in a clock: the last access from elsewhere, which must come before the block ends.
  std::map<unsigned, Stamp> visitors;
};

struct Cluster {
  std::vector<ThreadBlock> blocks;
  std::vector<Warp> warps;
  /// The number in the grid of its first warp.
  uint32_t firstWarp = 0;
  Time start = 0;
  Barrier barrier;
  unsigned engines = 0;
};

/// Elements of a shared array that an asynchronous instruction has yet to finish with.
struct PendingRun {
  const Place *place;
  int64_t offset;
  int count;
  /// The number of commits that came before it.
  uint32_t group;
  Stamp start;
};

struct PendingAccumulator {
  const std::byte *begin, *end;
  uint32_t group;
};

/// What a warp has started and not waited for.
struct Asynchrony {
  std::vector<PendingRun> copies, operands;
  std::array<uint32_t, WarpSize> copyCommits{};
  std::vector<PendingAccumulator> accumulators;
  uint32_t mmaCommits = 0;
  bool hasFenced = false;
  /// Its clock at its last ProxyFence, and whether it has used a swizzled array itself since.
  Clock fenced;
  bool hasTouchedTiles = false;
  /// The accumulators that other instructions have touched since the last fence.
  llvm::SmallPtrSet<const kir::Array *, 2> unfenced;
};

/// Calls `visit` with the number of each lane in `mask`.
template <typename Visit>
void forEachLane(Mask mask, Visit visit) {
  for (; mask; mask &= mask - 1)
    visit(std::countr_zero(mask));
}

template <typename Predicate>
Mask lanesWhere(Predicate holds) {
  Mask mask = 0;
  for (int lane = 0; lane < WarpSize; ++lane)
    mask |= Mask(holds(lane) != 0) << lane;
  return mask;
}

struct Warp {
  enum State : uint8_t { Running, Blocked, Ended };

  /// The `number`th warp of whichever block it is started in.
  Warp(Launch &launch, int number);
  void start(int64_t blockIndex);
  /// Runs until the warp blocks or ends. Returns whether it got anywhere.
  bool resume();
  /// Yields to the other warps; the present instruction will be tried again.
  void stall() {
    --next;
    state = Blocked;
  }
  void jump(const Instruction &from) { next = &launch.program.code[from.target]; }

  [[noreturn]] void fail(const char *kind, int lane, const Twine &what) const;
  /// Fails unless all the warp's threads are active.
  void requireAllLanes(StringRef what) const;
  /// "block 3, thread 70, at f.tx:2"
  std::string describe(const Stamp &stamp) const;

  int64_t &scalar(uint32_t number) { return scalars[number]; }
  int64_t &scalar(Operand operand) { return scalars[operand.scalar]; }
  template <typename T>
  T *lanes(Operand operand) {
    auto *bytes = reinterpret_cast<std::byte *>(frame.data());
    return reinterpret_cast<T *>(bytes + operand.offset + scalars[operand.scalar]);
  }
  const int64_t *indexLanes(uint32_t offset) const { return &frame[offset / sizeof(int64_t)]; }
  int64_t at(Integer integer, int lane) const {
    return scalars[integer.uniform] + indexLanes(integer.varying)[lane];
  }
  /// Sets all lanes of `result`, which `value` may itself read.
  template <typename T, typename Value>
  void generate(Operand result, Value value) {
    T values[WarpSize];
    for (int lane = 0; lane < WarpSize; ++lane)
      values[lane] = value(lane);
    std::memcpy(lanes<T>(result), values, sizeof(values));
  }
  int getFirstLane() const { return std::countr_zero(mask); }

  /// An access by `lane`, here and now.
  Stamp stamp(int lane) const { return {launch.device.now, firstThread + lane, next[-1].line}; }
  /// Whether `earlier` happens before what `lane` does now.
  bool follows(const Stamp &earlier, int lane) const {
    if (earlier.time < launch.device.fence)
      return true;
    if (earlier.engine)
      return earlier.time < clock[earlier.engine];
    if (earlier.thread == firstThread + lane && !earlier.byMany)
      return earlier.time != InFlight;
    uint32_t other = earlier.thread / WarpSize - block->cluster->firstWarp;
    return other < block->cluster->warps.size() && earlier.time < clock[other];
  }
  unsigned getClockEntry() const { return firstThread / WarpSize - block->cluster->firstWarp; }
  /// Adds all that the warp has done and knows of to `into`.
  void release(Clock &into);

  Launch &launch;
  const int number;
  /// The lanes that have a thread, those that have not returned, and those that are active.
  const Mask threads;
  Mask alive = 0, mask = 0;
  State state = Ended;
  const Instruction *next = nullptr;
  std::vector<int64_t> frame, scalars;
  int64_t steps = 0;

  // For simulating only.
  ThreadBlock *block = nullptr;
  uint32_t firstThread = 0;
  Clock clock;
  /// The phase of the block or grid barrier, and of the cluster's, at which it has arrived.
  std::optional<uint64_t> waitsFor, clusterPhase;
  /// The last phase of the cluster's barrier whose end it has waited for.
  std::optional<uint64_t> clusterPhaseSeen;
  /// The lanes that may access global memory: those that need not wait for the prior kernel.
  Mask awaited = 0;
  Asynchrony pending;

  // For counting only.
  Counters *counters = nullptr;
  /// How many executions the present one stands for.
  double weight = 1;
  /// Past this many steps, loops are sampled as coarsely as they can be.
  int64_t stepLimit = 0;
  BlockCache *cache = nullptr;
  struct Tally {
    double instructions = 0, waits = 0;
    /// The bytes that it has loaded and did not have already.
    double loadedBytes = 0;
    /// Whether a load is under way, so that another adds no wait.
    bool isLoading = false;
    /// Where each lane last loaded an integer.
    std::array<int64_t, WarpSize> origins{};
  };
  /// Since its block started.
  Tally tally;
};

} // namespace tcc::sim
