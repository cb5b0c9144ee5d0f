// Shares a reduction out among blocks, as column sums and full sums need.

#pragma once

#include "tcc/Fusion/Group.h"

namespace tcc {

bool canSplit(const Group &group);

/// Makes `group`, a reduction, store one partial result per row and Part, and returns the group
/// that combines them, in a fixed order, and makes the stores that needed them. With `atomic`, all
/// parts add into one element instead, and the returned group only finishes it.
Group split(Group &group, const Expr &parts, bool atomic, FusedProgram &program);

} // namespace tcc
