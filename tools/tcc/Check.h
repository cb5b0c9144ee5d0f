// Compares results with the reference's.

#pragma once

#include "tcc/IR/LLVM.h"
#include "tcc/Runtime.h"

namespace tcc::tool {

/// The error allowed in an element of `type`, as a share of its size plus the result's typical
/// size. It is 0 for integers.
double getTolerance(DType type);

/// Prints the verdict on one line and returns whether the tensors agree.
bool compare(const Tensor &got, const Tensor &expected, double tolerance, raw_ostream &os);

} // namespace tcc::tool
