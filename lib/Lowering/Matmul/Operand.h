// A thread's fragment of an operand: its loads, and the prologue that makes the operand of them.

#pragma once

#include "../Fragment.h"

#include "tcc/Schedule/Operands.h"

namespace tcc::matmul {

/// A thread's positions in a slice of an operand.
struct Share {
  Spread outer, inner;
};

/// This thread's part when the whole block loads a slice.
Share shareOfSlice(kir::Builder &b, const MatmulOperand &operand, int64_t extent, int64_t depth);

/// Making one starts the loads, as `fetchFor` does; the prologue runs when it is used.
class OperandFragment : public Fragment {
public:
  OperandFragment(Generator &generator, const MatmulOperand &operand, const Point &origin,
                  const Share &share, bool onlyFinal = false);

  /// The values as `type`. Past the depth they are zero.
  Registers compute(DType type) { return evaluate(operand.value, type, operand.getSource()); }
  kir::Value read(const Registers &values, const Expr &outer, const Expr &inner) const {
    return kir::read(
        values.at(operand.alongDepth ? layout.at(outer, inner) : layout.at(inner, outer)));
  }
  /// Computes the values and writes each to `place(outer, inner)`, which is in `tile`.
  void writeTo(const kir::ArrayPtr &tile, bool depthIsLast,
               function_ref<kir::Address(const Expr &, const Expr &)> place);

private:
  kir::Builder &b;
  const MatmulOperand &operand;
  const Spread slow, fast;
};

} // namespace tcc::matmul
