// Schedules reductions down the columns of a matrix, so that a warp still reads whole lines.

#include "Families.h"
#include "Vectors.h"

namespace tcc {

static constexpr int Threads = 256;

bool isColumnReduction(const Group &group) {
  int lead = 0;
  for (const Access &access : withoutBroadcasts(accessesAlong(group, RowsAndColumns)))
    lead += runsAlong(access.offset, Axis::Column) ? -1 : runsAlong(access.offset, Axis::Row);
  return lead > 0 && !group.has(Term::ReduceRows);
}

static int preferredVector(const Group &group, FusedProgram &program) {
  // Each lane of a vector has its own accumulators, in registers and then in shared memory.
  constexpr int AccumulatorWords = 32;
  int words = 1;
  for (TermRef reduce : group.getTerms(Term::Reduce))
    words += (byteSize(reduce->type) + 3) / 4 + (reduce->reducer >= Reducer::ArgMax ? 2 : 0);
  SmallVector<Access> accesses = accessesAlong(group, RowsAndColumns);
  int vector = std::min(widestVector(accesses, Axis::Row, program),
                        floorPowerOfTwo(AccumulatorWords / words));
  return program.sizes.knows(group.rows) ? alignedVector(accesses, Axis::Row, vector, program)
                                         : vector;
}

static int preferredLanes(const Group &group, int vector, ScheduleContext &context) {
  Sizes &sizes = context.program.sizes;
  // A quarter of a warp still covers a 128-byte line, and leaves 32 partial sums to a long column.
  if (!sizes.knows(group.rows) || !sizes.knows(group.columns))
    return WarpSize / 4;
  int lanes = 1;
  while (lanes < WarpSize / 4 && !sizes.atMost(group.rows, int64_t(lanes) * vector))
    lanes *= 2;
  if (lanes < WarpSize / 4 || sizes.atMost(group.rows, int64_t(WarpSize) * vector / 2))
    return lanes;
  // Short columns leave nothing to share out: every thread takes its own.
  if (sizes.atMost(group.columns, 16))
    return Threads;
  // Narrower tiles make more blocks, which may spare a split.
  int64_t wideTiles = int64_t(context.target.multiprocessors) * WarpSize * vector;
  return sizes.atMost(group.columns, 2048) && sizes.atMost(group.rows, wideTiles) ? lanes
                                                                                  : WarpSize;
}

Expr chooseColumnParts(const Group &group, ScheduleContext &context) {
  Sizes &sizes = context.program.sizes;
  int vector = preferredVector(group, context.program);
  int lanes = preferredLanes(group, vector, context);
  // Four blocks on each multiprocessor, and for each thread enough steps to pay for its partial.
  constexpr int64_t BlocksPerMultiprocessor = 4, ShortestShare = 16;
  int64_t blocks = context.target.multiprocessors * BlocksPerMultiprocessor;
  int64_t share = Threads / lanes * ShortestShare;
  Expr tiles = maxOf(ceilDiv(group.rows, lanes * vector), 1);
  if (sizes.atMost(group.columns, 4 * share) || sizes.atMost(blocks / 2 + 1, tiles))
    return 1;
  return maxOf(minOf(floorDiv(blocks, tiles), ceilDiv(group.columns, share)), 2);
}

ScheduledGroup scheduleColumns(Group group, ScheduleContext &context, bool cooperative) {
  FusedProgram &program = context.program;
  Choices &choices = context.choices;
  ColumnSchedule schedule{};
  schedule.vector = choices.powerOfTwo("vector", preferredVector(group, program), 1, 16);
  schedule.threads =
      cooperative ? CooperativeThreads : choices.powerOfTwo("threads", Threads, WarpSize, 1024);
  schedule.lanes = choices.powerOfTwo("lanes", preferredLanes(group, schedule.vector, context), 1,
                                      schedule.threads);
  int perSlot =
      registersPerSlot(accessesAlong(group, RowsAndColumns), {Axis::Row, schedule.vector}, program);
  schedule.unroll = choices.number(
      "unroll", std::min(floorPowerOfTwo((group.parts == 1 ? 16 : 32) / perSlot), 8), 1, 16);
  schedule.blockReduce = chooseBlockReduce(choices);
  std::string summary = "Each block takes " + std::to_string(schedule.lanes * schedule.vector) +
                        " neighbouring results, and shares the terms of each among " +
                        std::to_string(schedule.threads / schedule.lanes) + " threads.";
  return {std::move(group), schedule, "column", summary};
}

} // namespace tcc
