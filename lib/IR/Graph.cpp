// The axes of a reduction.

#include "tcc/IR/Graph.h"

namespace tcc {

Shape selectAxes(ArrayRef<Expr> values, const Node &reduce, bool reduced) {
  Shape selected;
  for (unsigned axis = 0; axis < values.size(); ++axis)
    if (llvm::is_contained(reduce.axes, axis) == reduced)
      selected.push_back(values[axis]);
  return selected;
}

bool isStrided(ArrayRef<Expr> operandShape, const Node &reduce) {
  return elementCount(operandShape.drop_front(reduce.axes.back() + 1)) != 1;
}

Index joinAxes(ArrayRef<Expr> kept, ArrayRef<Expr> reduced, const Node &reduce) {
  Index index;
  while (!kept.empty() || !reduced.empty()) {
    ArrayRef<Expr> &from = llvm::is_contained(reduce.axes, index.size()) ? reduced : kept;
    index.push_back(from.front());
    from = from.drop_front();
  }
  return index;
}

} // namespace tcc
