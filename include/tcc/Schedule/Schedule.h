// Schedules: how the work of a group is laid over blocks, threads and registers.

#pragma once

#include "tcc/Group/Group.h"
#include "tcc/IR/Target.h"
#include "tcc/Schedule/Attention.h"
#include "tcc/Schedule/Choices.h"
#include "tcc/Schedule/Matmul.h"

#include <variant>

namespace tcc {

/// Each thread takes `unroll` vectors, a block's width apart. If the group has been given rows, no
/// vector crosses from one to the next.
struct PointwiseSchedule {
  int threads, vector, unroll;
  /// If given, each row's vectors start where this offset is aligned, not at its first column.
  std::optional<Expr> peelTo;
};

/// For a pointwise group that adds integers to a small table. Each of `blocks` blocks takes many
/// `task`s, and adds to tables of its own in shared memory, which it adds to the real one at the
/// end.
struct HistogramSchedule {
  int threads, blocks;
  PointwiseSchedule task;
  /// Neighbouring threads take different `copies` of the `bins`, which lie in different banks.
  int64_t bins, copies;
  /// Whether all addends are one constant, so that counts of 32 bits will do.
  bool counts;
};

/// For a pointwise group that has been given batches and rows. The stores run along the columns;
/// the `transposed` loads run along the rows, and pass through a square tile of shared memory.
struct TransposeSchedule {
  int threads, vector, tile;
  bool pad;
  SmallVector<TermRef> transposed;
};

/// How a team of threads joins its partial results. With `Atomic` it does not: each thread adds its
/// own to memory.
enum class BlockReduce : uint8_t { Shuffle, Tree, Atomic };

/// A team of `threadsPerRow` threads in each of `cluster` blocks takes a row, in vectors along it.
struct RowSchedule {
  int threads, threadsPerRow, cluster, vector;
  /// The vectors that each thread keeps in registers for all sweeps.
  int resident;
  /// The vectors in flight per thread for the rest of the row, which every sweep reads anew; 0 if
  /// the resident ones cover it.
  int unroll;
  /// If given, each row's vectors start where this offset is aligned, not at its first column.
  std::optional<Expr> peelTo;
  /// Whether a block's rows, too short and odd for vectors, go through shared memory as one run.
  bool viaShared;
  /// If not 0, a team asks the L2 cache for the row that lies this far after its own.
  int64_t rowsAhead;
  BlockReduce blockReduce;
  int minBlocks;
  /// Whether the exponentials that one sweep adds up stay in registers for the next.
  bool keepsExponentials = false;
};

/// For reductions whose neighbours in memory belong to different rows. `lanes` threads side by side
/// each take a vector of rows, and the block's other threads share out the columns.
struct ColumnSchedule {
  int threads, lanes, vector;
  /// The vectors in flight per thread.
  int unroll;
  /// Whether those are all that the thread has, and stay in registers for every sweep.
  bool holds;
  BlockReduce blockReduce;
};

using Schedule = std::variant<PointwiseSchedule, HistogramSchedule, TransposeSchedule, RowSchedule,
                              ColumnSchedule, MatmulSchedule, AttentionSchedule>;

struct ScheduledGroup {
  Group group;
  Schedule schedule;
  /// The family's name, the schedule in plain words, and the fields that `--schedule` can set.
  std::string family, summary, fields;
  /// Whether it runs in the kernel of the group before it, after a grid barrier.
  bool continuesKernel = false;
  /// Whether it may start launching before the kernel ahead of it ends. Its blocks then go wherever
  /// there is room, which is uneven: that hurts a single wave of long-running blocks.
  bool dependentLaunch = true;
  /// What `fields` says, and what else it could have said.
  std::vector<Decisions> decisions;
  /// Whether its blocks follow those of the group before it, in one grid.
  bool sharesLaunch = false;
  /// Whether later kernels count on it to let none start before the caller's work has ended.
  bool awaitsCaller = false;
};

struct ScheduledProgram {
  /// Its groups have moved to `groups`.
  FusedProgram fused;
  Target target;
  std::vector<ScheduledGroup> groups;
  /// The overrides that were given for every group.
  std::string fields;
};

/// What the choice of a schedule may look at.
struct ScheduleContext {
  FusedProgram &program;
  const Target &target;
  Choices &choices;
  bool tf32;
  MatmulProvider matmul;
  /// The copies of operands made so far, which later matmuls can read too.
  std::vector<Group> copies;
};

/// Chooses by table, not by search. A reduction with too few rows to fill the GPU is first split
/// into a group of partial results and one that combines them.
Expected<ScheduledProgram> schedule(FusedProgram program, const Target &target, bool tf32,
                                    MatmulProvider matmul, const Overrides &overrides);

raw_ostream &operator<<(raw_ostream &os, const ScheduledProgram &program);

} // namespace tcc
