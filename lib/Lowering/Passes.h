// Orders the work of a reduction group into passes over its rows.

#pragma once

#include "tcc/Fusion/Group.h"

namespace tcc {

/// What one loop over `columns` elements of a row does.
struct Sweep {
  Expr columns;
  SmallVector<TermRef> reduces, acrossRows;
  SmallVector<Store, 2> stores;

  /// The terms that it needs for each element.
  SmallVector<TermRef> getElements() const;
};

/// Sweeps that need only the reductions of earlier passes.
struct Pass {
  SmallVector<Sweep, 1> sweeps;
};

/// Each reduction goes in the first pass that can have it. The stores of elements, and the
/// reductions across rows, all go in the last, so that nothing is written before it is read.
SmallVector<Pass, 2> orderPasses(const Group &group);

/// The stores that are made once a row.
SmallVector<Store, 2> storesPerRow(const Group &group);

} // namespace tcc
