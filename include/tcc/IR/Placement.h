// Finds, for a tensor whose elements each belong to a row, the elements of a given row.

#pragma once

#include "tcc/IR/Graph.h"

namespace tcc {

/// The name of the variable that counts a row's elements.
constexpr const char *ColumnName = "col";

/// A one-to-one map from (row, column) to a tensor's indices.
struct Placement {
  /// In terms of the row that was asked for and the column.
  Index index;
  Expr columns;
};

/// Inverts `rowOf`, which maps `axesOf(shape)` to [0, rows). Fails unless every row gets the same
/// number of elements in a way that can be seen. `likelyColumns` is a guess at that number.
std::optional<Placement> place(const Expr &rowOf, ArrayRef<Expr> shape, const Expr &row,
                               const Expr &rows, const Expr &likelyColumns, Sizes &sizes);

/// The map that undoes `map`, if that takes each element of `from` once to make one of shape `to`.
std::optional<Index> invert(ArrayRef<Expr> map, ArrayRef<Expr> from, ArrayRef<Expr> to);

} // namespace tcc
