// Operands whose rows are windows of a tensor, in the form that TMA's mode `im2col` reads.

#pragma once

#include "tcc/Schedule/Operands.h"

namespace tcc {

/// Of a plain or padded operand. The view's alignment and the range of its extents are not checked.
std::optional<StridedView> findSlidingView(const MatmulOperand &operand, const Group &group,
                                           FusedProgram &program);

} // namespace tcc
