// The kernels that may run before and after a matmul's own, and what their choice shares with that
// of its loop.

#pragma once

#include "Families.h"

namespace tcc {

/// A row of a tile that the tensor cores read.
constexpr int SliceBytes = 128;

bool fitsTensorCores(const Group &group, const ScheduleContext &context);
/// The most rows with which ordinary cores keep up with memory.
constexpr int64_t mostStreamedRows(bool tensorCores) { return tensorCores ? 4 : 8; }
/// Whether the operand that varies with `outer` is contiguous along it.
bool runsAcrossDepth(const Group &group, Axis outer);
/// Whether the depth needs more partial sums than its parts provide.
bool isLongSum(const Group &group, Sizes &sizes);

/// The same work as a reduction with a row for each result, or as pointwise work, where that pays.
std::optional<Group> restateAsSums(const Group &group, ScheduleContext &context);

/// Makes `group` read copies of the operands that `wgmma` cannot, where that pays, and returns the
/// groups that make them.
SmallVector<Group, 0> repackOperands(Group &group, ScheduleContext &context);

/// 1 if it is not split.
int chooseDepthParts(const Group &group, ScheduleContext &context);

/// A matmul group that sums each of `parts` parts of the depth into workspace, and the
/// pointwise group that adds those in order and runs the epilogue.
std::pair<Group, Group> splitDepth(const Group &group, int64_t parts, FusedProgram &program);

/// Casts f8 operands to f16, unless their products may be summed to 14 bits.
void widenExactF8(Group &group, TermPool &terms);

} // namespace tcc
