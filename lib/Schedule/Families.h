// The chooser of each family of schedules, and what they all need.

#pragma once

#include "tcc/Schedule/Schedule.h"

namespace tcc {

/// The block size of both halves of a cooperative kernel.
constexpr int CooperativeThreads = 256;

/// With the shared memory that the loops on it count on.
inline bool hasWgmma(const Target &target) {
  return target.sm == 90 && target.sharedPerBlock >= Target().sharedPerBlock;
}

/// Appends the kernels that `group` becomes.
void scheduleGroup(Group group, ScheduleContext &context, std::vector<ScheduledGroup> &scheduled);

/// A reduction over small windows that overlap, as pointwise work.
std::optional<Group> writeOutWindows(const Group &reduction, ScheduleContext &context);
/// Makes a stencil read transposed copies of its weights where that pays. Returns what makes them.
SmallVector<Group, 0> turnWeights(Group &pointwise, ScheduleContext &context);
/// With its elements in the order in which most of its memory lies.
Group orderElements(Group pointwise, ScheduleContext &context);
ScheduledGroup schedulePointwise(Group group, ScheduleContext &context);
/// Nothing unless the group adds many integers to a small table.
std::optional<ScheduledGroup> scheduleHistogram(const Group &group, ScheduleContext &context);
/// Nothing unless the group's accesses disagree on the fast axis.
std::optional<ScheduledGroup> scheduleTranspose(const Group &group, ScheduleContext &context);

/// Whether most of a reduction's memory runs across its rows.
bool isColumnReduction(const Group &group, FusedProgram &program);
/// The parts that it takes to fill the GPU; 1 if the rows alone do.
Expr chooseRowParts(const Group &group, ScheduleContext &context);
Expr chooseColumnParts(const Group &group, ScheduleContext &context);
ScheduledGroup scheduleRows(Group group, ScheduleContext &context, bool cooperative);
ScheduledGroup scheduleColumns(Group group, ScheduleContext &context, bool cooperative);
ScheduledGroup scheduleOrdered(Group group, ScheduleContext &context);

/// Moves reductions into the matmuls beside them, where that pays.
void absorbReductions(ScheduleContext &context);
/// Adds the matmul, and after it the group that combines its parts if it is split.
void scheduleMatmul(Group group, ScheduleContext &context, std::vector<ScheduledGroup> &scheduled);

/// Adds the attention, and after it the groups that combine its parts if the keys are split.
void scheduleAttention(Group group, ScheduleContext &context,
                       std::vector<ScheduledGroup> &scheduled);

/// `extent` rounded up to a power of two in [least, most], which keeps the classes few; `unknown`
/// if nothing is known of it.
int64_t classOf(const Expr &extent, int64_t least, int64_t most, int64_t unknown, Sizes &sizes);
/// The largest power of two that is at most `value`, and at least 1.
int floorPowerOfTwo(int64_t value);
BlockReduce chooseBlockReduce(Choices &choices, bool addsAtomically = false);

/// Sets `ScheduledGroup::sharesLaunch`.
void shareThinLaunches(ScheduledProgram &program);
/// Has the first kernel wait for the caller's work on behalf of those that load early.
void allowPreloads(ScheduledProgram &program);

} // namespace tcc
