// A thread's loads of a patch, and the prologue that makes an operand of them.

#pragma once

#include "MatmulBuilder.h"

namespace tcc::matmul {

/// The plain loads of some terms over a patch, all issued before anything waits for one. Outside
/// the matrix they give zero.
class PatchLoads {
public:
  struct Side {
    Axis axis;
    Spread spread;
  };
  /// If the roots are an `operand`, its loads are made as it says.
  PatchLoads(MatmulBuilder &m, ArrayRef<TermRef> roots, Point origin, Side slow, Side fast,
             const MatmulOperand *operand = nullptr);

  Point pointAt(const Expr &i, const Expr &j) const;
  Bindings bindingsAt(const Expr &i, const Expr &j) const;
  /// The registers of a load, if they cover the whole patch, as [slow][fast].
  kir::ArrayPtr findWhole(TermRef wanted) const;

  Side slow, fast;

private:
  Point origin;
  struct Loaded {
    TermRef load;
    kir::ArrayPtr values;
    /// The neighbours along the fast side that share each value.
    int64_t sharers;
  };
  SmallVector<Loaded> loaded;
};

/// A thread's patch of an operand. Making one starts the loads; the prologue runs when it is used.
class OperandPatch {
public:
  OperandPatch(MatmulBuilder &m, const MatmulOperand &operand, const Tile &tile, const Expr &depth,
               const Share &share);

  /// The values as `type`. Past the depth they are zero.
  kir::ArrayPtr compute(DType type) const;
  kir::Address at(const kir::ArrayPtr &values, const Expr &outer, const Expr &depth) const;
  /// Computes the values and writes each to `place(outer, depth)`, which is in `tile`.
  void writeTo(const kir::ArrayPtr &tile, bool depthIsLast,
               function_ref<kir::Address(const Expr &, const Expr &)> place) const;

private:
  MatmulBuilder &m;
  const MatmulOperand &operand;
  PatchLoads loads;
};

} // namespace tcc::matmul
