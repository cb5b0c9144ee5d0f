// The one model of time. The planner asks it about work that it counts on the graph, and
// `--explain` about work that the simulator counts in a finished kernel.

#pragma once

#include "tcc/IR/Scalar.h"
#include "tcc/IR/Target.h"

#include <array>

namespace tcc {

/// What a kernel asks of the GPU.
struct Work {
  /// To and from device memory.
  double bytes = 0;
  /// Between the L2 cache and the multiprocessors, by whole sectors.
  double cacheBytes = 0;
  /// Of single threads, in units of an f32 addition.
  double instructions = 0;
  /// On tensor cores, in units of a 16-bit operation.
  double tensorOperations = 0;
  /// The share of the multiprocessors that it keeps busy.
  double fill = 1;
  /// Passes through the L1 cache or shared memory, of up to 128 bytes each.
  double wavefronts = 0;
  /// What comes one after another however wide the GPU is: trips to memory, but for the first, and
  /// the instructions of a warp.
  double waits = 0, serialInstructions = 0;

  /// `bytes` that pass once between memory and a thread.
  static Work moving(double bytes) { return {bytes, bytes}; }
  Work operator+(const Work &other) const;
  Work operator*(double times) const;
};

struct Estimate {
  enum Bound : uint8_t {
    Memory,
    Cache,
    Instructions,
    TensorCores,
    Wavefronts,
    Waits,
    SerialInstructions,
    BoundCount,
  };
  /// Without the launch. It is proportional to the work.
  double seconds;
  Bound bound;
  /// The time that each kind of work would take alone.
  std::array<double, BoundCount> times;
};

Estimate estimate(const Work &work, const Target &target);

/// What a kernel adds to a plan's time beside its work: its launch, and a first trip to memory.
constexpr double LaunchSeconds = 1.4e-6;

/// What `op` on operands of `type` adds to `Work::instructions`.
double countInstructions(Op op, DType type, bool approximate, const Target &target);
/// The same of a cast.
double countInstructions(DType from, DType to, const Target &target);

} // namespace tcc
