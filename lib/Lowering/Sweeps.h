// Orders the work of a group into sweeps over its rows.

#pragma once

#include "tcc/Group/Group.h"

namespace tcc {

/// What one loop over `columns` elements of a row does.
struct Sweep {
  Expr columns;
  /// The folds over Column, and those over Row.
  SmallVector<TermRef> reduces, acrossRows;
  SmallVector<Store, 2> stores;

  /// The terms that it needs for each element.
  SmallVector<TermRef> getElements() const;
};

/// Each fold goes in the first sweep that can have it. The stores of elements, and the folds across
/// rows, all go last, so that nothing is written before it is read.
SmallVector<Sweep, 2> orderSweeps(const Group &group);

/// The stores that are made once a row.
SmallVector<Store, 2> storesPerRow(const Group &group);

} // namespace tcc
