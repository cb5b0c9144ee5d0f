// Schedules the groups that scan or sort, on the row and the column families. Their threads meet in
// a fixed pattern of positions, so their rows are neither peeled nor spread over a cluster.

#include "../Families.h"
#include "../Vectors.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

namespace tcc {

/// The threads that keep a multiprocessor's loads going.
static constexpr int64_t BusyThreads = 512;

static int64_t classOfRows(const Group &group, ScheduleContext &context) {
  return classOf(group.rows, 1, 1 << 19, 1 << 18, context.program.sizes);
}

/// Neighbouring threads take neighbouring rows.
static ScheduledGroup scheduleDownColumns(Group group, ScheduleContext &context) {
  FusedProgram &program = context.program;
  Choices &choices = context.choices;
  const SmallVector<Access> accesses = findRowAccesses(group);
  const int64_t rows = classOfRows(group, context),
                wave = context.target.multiprocessors * BusyThreads;
  int64_t states = 0;
  for (TermRef fold : group.getReductions())
    states += std::max(fold->ordering.states, 1U);
  const bool serial = group.getOrdering()->serial;
  // Many states are as good as many threads. A short column leaves nothing to share out.
  const bool alone = serial || rows * states >= 4 * wave || program.sizes.atMost(group.columns, 16);

  int vector = std::min(widestVector(accesses, Axis::Row, program), floorPowerOfTwo(16 / states));
  if (alone)
    vector = std::min(vector, floorPowerOfTwo(rows / wave));
  ColumnSchedule s{};
  s.vector = choices.powerOfTwo("vector",
                                program.sizes.knows(group.rows)
                                    ? alignedVector(accesses, Axis::Row, vector, program)
                                    : vector,
                                1, 16);
  const int64_t vectors = std::max<int64_t>(rows / s.vector, 1);
  // A quarter of a warp covers a line. Fewer make more blocks.
  const int lanes = std::clamp(floorPowerOfTwo(vectors / (context.target.multiprocessors * 3 / 4)),
                               int(std::min<int64_t>(vectors, 2)), 8);
  const int64_t team = std::min<int64_t>(std::max(floorPowerOfTwo(2 * wave / vectors), 128 / lanes),
                                         classOf(group.columns, 16, 1024, 1024, program.sizes) / 4);
  s.threads = choices.powerOfTwo("threads", alone ? 128 : std::min(team * lanes, 2 * BusyThreads),
                                 WarpSize, 1024);
  s.lanes =
      choices.powerOfTwo("lanes", alone ? s.threads : lanes, serial ? s.threads : 1, s.threads);
  const int registers = registersPerSlot(accesses, {Axis::Row, s.vector}, program);
  s.unroll = choices.number("unroll",
                            std::min(floorPowerOfTwo((alone && rows < wave ? 96 : 32) / registers),
                                     floorPowerOfTwo(64 / states)),
                            1, 32);
  const std::string summary =
      s.lanes == s.threads
          ? "A thread runs down each column."
          : llvm::formatv(
                "Each block scans {0} neighbouring columns, {1} elements of each at a time.",
                s.lanes * s.vector, s.threads / s.lanes * s.unroll)
                .str();
  return {std::move(group), s, "column", summary};
}

static int chooseVector(const Group &group, ArrayRef<Access> accesses, int preferred,
                        ScheduleContext &context) {
  Sizes &sizes = context.program.sizes;
  // From the end, a row's vectors must be whole.
  int most = 16;
  for (const Expr &extent :
       group.getOrdering()->reverse ? group.getColumnExtents() : SmallVector<Expr, 2>())
    while (!sizes.divides(most, extent))
      most /= 2;
  const int widest = widestVector(accesses, Axis::Column, context.program);
  return context.choices.powerOfTwo(
      "vector",
      std::max(preferred, sizes.knows(group.columns)
                              ? alignedVector(accesses, Axis::Column, widest, context.program)
                              : widest),
      1, most);
}

static ScheduledGroup scheduleSort(Group group, ArrayRef<TermRef> sorts, ScheduleContext &context) {
  Choices &choices = context.choices;
  int64_t length = 1, kept = 1, bytes = 4;
  for (TermRef sort : sorts) {
    length = std::max<int64_t>(
        length,
        llvm::PowerOf2Ceil(std::min(context.program.sizes.upperBound(sort->expr), LongestSorted)));
    kept = std::max<int64_t>(kept, sort->buffer);
    bytes = std::max<int64_t>(bytes, byteSize(sort->type));
  }
  RowSchedule s{.cluster = 1, .unroll = 1};
  // With 32 registers of keys, most comparisons stay within a thread. A GPU that those would leave
  // idle does better with more threads.
  const int64_t each =
      std::clamp<int64_t>(floorPowerOfTwo(classOfRows(group, context) * length /
                                          (context.target.multiprocessors * BusyThreads)),
                          4, 128 / bytes);
  s.vector = chooseVector(group, findRowAccesses(group),
                          kept < length ? int(std::min<int64_t>({kept, each, 4})) : 1, context);
  const auto vectors = int(std::max<int64_t>(length / s.vector, 1));
  s.threadsPerRow =
      choices.powerOfTwo("threads_per_row", std::clamp<int64_t>(length / each, 1, vectors),
                         std::max(vectors / 64, 1), 1024);
  s.threads = choices.powerOfTwo("threads", 128, std::max(s.threadsPerRow, WarpSize), 1024);
  s.resident = std::max(vectors / s.threadsPerRow, 1);
  const std::string summary =
      llvm::formatv("{0} threads hold each row in registers, and sort it with a bitonic network.",
                    s.threadsPerRow);
  return {std::move(group), s, "row", summary};
}

static ScheduledGroup scheduleAlongRows(Group group, ScheduleContext &context) {
  FusedProgram &program = context.program;
  Sizes &sizes = program.sizes;
  Choices &choices = context.choices;
  const SmallVector<Access> accesses = findRowAccesses(group);
  RowSchedule s{.cluster = 1};
  s.vector = chooseVector(group, accesses, 1, context);
  const int registers =
      std::max(registersPerSlot(accesses, {Axis::Column, s.vector}, program), s.vector);
  const int64_t slots = std::min(floorPowerOfTwo(16 / registers), 8),
                vectors = std::max<int64_t>(
                    classOf(group.columns, 1, 1 << 15, 2048, sizes) / s.vector, 1);

  const bool mayShare = group.getColumnExtents().size() == 1 &&
                        llvm::all_of(group.getReductions(), isScan) &&
                        sizes.knows(group.rows * group.columns);
  // One block takes a trip to memory for each step.
  const int64_t longestAlone = std::min<int64_t>(2048 * slots * s.vector, 1 << 14);
  const bool shares =
      choices.number("look_back",
                     mayShare && !sizes.atMost(group.columns, longestAlone) &&
                         sizes.atMost(group.rows, 2 * context.target.multiprocessors),
                     0, mayShare) != 0;
  s.threadsPerRow =
      choices.powerOfTwo("threads_per_row",
                         std::clamp<int64_t>(vectors / slots, std::min<int64_t>(vectors, 8),
                                             group.needsOneSweep() ? 256 : 512),
                         shares ? WarpSize : 1, 1024);
  s.threads = choices.powerOfTwo("threads", 128, std::max(s.threadsPerRow, WarpSize),
                                 shares ? s.threadsPerRow : 1024);
  // A row that is read more than once stays in registers, as far as they go.
  const int64_t needed = std::max<int64_t>(vectors / s.threadsPerRow, 1);
  s.resident = shares || group.needsOneSweep() ? 0 : int(std::min(needed, 2 * slots));
  s.unroll = choices.number("unroll", shares ? 4 * slots : std::min(needed, slots), 1, 16);
  const int64_t step = int64_t(s.threadsPerRow) * s.vector * s.unroll;
  std::string summary =
      llvm::formatv("{0} threads scan each row, {1} elements at a time.", s.threadsPerRow, step);
  if (shares) {
    group.parts = maxOf(ceilDiv(group.columns, step), 2);
    summary = llvm::formatv("Each block scans {0} elements of a row, and looks back at the totals "
                            "of the blocks before it.",
                            step);
  }
  return {std::move(group), s, "row", summary};
}

ScheduledGroup scheduleOrdered(Group group, ScheduleContext &context) {
  // Fewer columns than this leave most of the GPU idle, unless their length is shared out.
  constexpr int64_t FewRows = 64, Long = 1 << 14;
  Sizes &sizes = context.program.sizes;
  SmallVector<TermRef> sorts = group.getReductions();
  group.columns = sorts.front()->expr;
  llvm::erase_if(sorts, std::not_fn(isSort));
  if (!sorts.empty())
    return scheduleSort(std::move(group), sorts, context);
  if (group.getOrdering()->serial ||
      (isColumnReduction(group, context.program) &&
       (!sizes.atMost(group.rows, FewRows) || sizes.atMost(group.columns, Long))))
    return scheduleDownColumns(std::move(group), context);
  return scheduleAlongRows(std::move(group), context);
}

} // namespace tcc
