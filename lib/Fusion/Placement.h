// Finds, for a tensor whose elements each belong to a row, the elements of a given row.

#pragma once

#include "tcc/IR/Shape.h"
#include "tcc/IR/Sizes.h"

namespace tcc {

/// A one-to-one map from (row, column) to a tensor's indices.
struct Placement {
  /// In terms of the row that was asked for and `axisVariable(Axis::Column, columns)`.
  Index index;
  Expr columns;
};

/// Inverts `rowOf`, which maps `axesOf(shape)` to [0, rows). Fails unless every row gets the same
/// number of elements in a way that can be seen. `likelyColumns` is a guess at that number.
std::optional<Placement> place(const Expr &rowOf, ArrayRef<Expr> shape, const Expr &row,
                               const Expr &rows, const Expr &likelyColumns, Sizes &sizes);

} // namespace tcc
