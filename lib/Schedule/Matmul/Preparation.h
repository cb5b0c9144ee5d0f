// The kernels that may run before and after a matmul's own, and what their choice shares with that
// of its loop.

#pragma once

#include "../Families.h"

namespace tcc {

/// The most rows for which reading the right operand costs more than multiplying it.
constexpr int64_t ThinRows = 32;

bool fitsTensorCores(const Group &group, const ScheduleContext &context);
/// The most rows with which ordinary cores keep up with memory.
constexpr int64_t mostStreamedRows(bool tensorCores) { return tensorCores ? 4 : 8; }
/// Whether the operand that varies with `outer` is contiguous along it.
bool runsAcrossDepth(const Group &group, Axis outer);
/// Whether the epilogue does little but store the sums.
inline bool onlyMovesSums(const Group &group) {
  return collect(group.getStoredValues(), isFold).size() <= 6;
}
/// Whether the depth needs more partial sums than its parts provide.
bool isLongSum(const Group &group, Sizes &sizes);

/// The same results from a group of a better shape. A batch that shares its right operands becomes
/// more rows; and the operands trade places if that leaves few rows, or stores along the columns.
Group orientMatmul(const Group &group, FusedProgram &program);

/// The group as one call of cuBLAS, if it is one.
std::optional<LibraryMatmul> asLibraryMatmul(const Group &group, FusedProgram &program, bool tf32);

/// The same work as a reduction with a row for each result, or as pointwise work, where that pays.
std::optional<Group> restateAsSums(const Group &group, ScheduleContext &context);

/// Gives `group` operands that the tensor cores can read and sum well, where that pays, and returns
/// the groups that make any copies.
SmallVector<Group, 0> prepareOperands(Group &group, ScheduleContext &context);

/// Has `group` store densely what its tiles would scatter, and returns the groups that move it on.
SmallVector<Group, 2> prepareResults(Group &group, ScheduleContext &context);

/// 1 if it is not split.
int chooseDepthParts(const Group &group, ScheduleContext &context);

/// Of a matmul whose results are folded over Column: the length of a run, as a power of two, if one
/// warp can hold it. Otherwise 0.
int findHeldRun(const Group &group, ScheduleContext &context);

} // namespace tcc
