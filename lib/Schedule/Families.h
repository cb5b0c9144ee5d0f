// The choosers of the memory-bound families, and what they share.

#pragma once

#include "tcc/Schedule/Lanes.h"
#include "tcc/Schedule/Schedule.h"

namespace tcc {

/// The block size of both halves of a cooperative kernel.
constexpr int CooperativeThreads = 256;

/// Appends the kernels that `group` becomes.
void scheduleGroup(Group group, ScheduleContext &context, std::vector<ScheduledGroup> &scheduled);

ScheduledGroup schedulePointwise(Group group, ScheduleContext &context);
/// Nothing unless the group's accesses disagree on the fast axis.
std::optional<ScheduledGroup> scheduleTranspose(const Group &group, ScheduleContext &context);

/// Whether most of a reduction's memory runs across its rows.
bool isColumnReduction(const Group &group);
/// The parts that it takes to fill the GPU; 1 if the rows alone do.
Expr chooseRowParts(const Group &group, ScheduleContext &context);
Expr chooseColumnParts(const Group &group, ScheduleContext &context);
ScheduledGroup scheduleRows(Group group, ScheduleContext &context, bool cooperative);
ScheduledGroup scheduleColumns(Group group, ScheduleContext &context, bool cooperative);

/// Those accesses that touch each element once, and so go to device memory; all, if none does.
SmallVector<Access> withoutBroadcasts(ArrayRef<Access> accesses);
/// The elements per vector that make the accesses along `axis` 16 bytes wide, or 1 if none runs
/// along it.
int widestVector(ArrayRef<Access> accesses, Axis axis, const FusedProgram &program);
/// Whether the accesses that run along `axis` are aligned vectors of `width`.
bool areAligned(ArrayRef<Access> accesses, Axis axis, int width, FusedProgram &program);
/// The widest such vector, up to `width`. Each width that it tries may cost the JIT a class.
int alignedVector(ArrayRef<Access> accesses, Axis axis, int width, FusedProgram &program);
/// The first offset whose vectors a shift of each row's start would align.
std::optional<Expr> findAnchor(ArrayRef<Access> accesses, const Expr &columns,
                               const FusedProgram &program);
/// The registers that one vector of each of the loads takes; at least 1.
int registersPerSlot(ArrayRef<Access> accesses, const Lanes &lanes, FusedProgram &program);
/// `extent` rounded up to a power of two in [least, most], which keeps the classes few; `unknown`
/// if nothing is known of it.
int64_t classOf(const Expr &extent, int64_t least, int64_t most, int64_t unknown, Sizes &sizes);
/// The largest power of two that is at most `value`, and at least 1.
int floorPowerOfTwo(int64_t value);
/// Writes a pointwise group in new axes. `position` is its old column in those.
void restate(Group &group, const Expr &batch, const Expr &rows, const Expr &columns,
             const Expr &position, TermPool &terms);
BlockReduce chooseBlockReduce(Choices &choices);
/// "1 vector of 8 elements", "4 elements".
std::string describeVectors(int count, int width);

/// Adds the matmul, and after it the group that adds up its parts if the depth is split.
void scheduleMatmul(Group group, ScheduleContext &context, std::vector<ScheduledGroup> &scheduled);

/// Adds the attention, and after it the groups that combine its parts if the keys are split.
void scheduleAttention(Group group, ScheduleContext &context,
                       std::vector<ScheduledGroup> &scheduled);

} // namespace tcc
