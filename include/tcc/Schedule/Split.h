// The one rewrite that shares a fold out among blocks: for column sums, full sums and split-K.

#pragma once

#include "tcc/Fusion/Group.h"

namespace tcc {

/// Whether nothing that the group does per element needs the result of a fold.
bool canSplit(const Group &group);

/// Makes `group`, a reduction, store one partial result per row and Part, and returns the group
/// that combines them, in a fixed order, and makes the stores that needed them. With `atomic`, all
/// parts add into one element instead, and the returned group only finishes it.
Group split(Group &group, const Expr &parts, bool atomic, FusedProgram &program);

} // namespace tcc
