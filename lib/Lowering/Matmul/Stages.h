// Operands in shared memory, as the tensor cores read them: swizzled rows of 128 bytes.

#pragma once

#include "Patch.h"

namespace tcc::matmul {

constexpr int Warpgroup = 4 * WarpSize;

/// The depth of one tensor-core instruction.
inline int64_t stepDepth(DType type) { return 32 / byteSize(type); }

/// A ring of slices, each `extent` rows or columns by the schedule's depth. A slice that is wider
/// than a row lies in *panels*, one after the other.
class Stages {
public:
  Stages(MatmulBuilder &m, const MatmulOperand &operand, int64_t extent);

  kir::Address at(const Expr &stage, const Expr &outer, const Expr &depth) const;
  int64_t getSliceBytes() const { return array->getBytes() / array->shape.front(); }

  /// One thread has TMA bring the slice of `source` that starts at `point` to `at(stage, outer,
  /// 0)`. Each of `blocks` blocks, whose ranks lie `stride` apart, loads its part of the rows for
  /// all.
  void loadWithTma(const MatmulOperand &source, const Point &point, const Expr &stage,
                   const Expr &outer, const kir::Address &barrier, int64_t blocks = 1,
                   const Expr &rank = 0, int64_t stride = 1) const;

  /// The whole block starts to load a slice. What needs no arithmetic is copied asynchronously; any
  /// other operand comes to registers, and `finishLoading` then runs its prologue.
  std::optional<OperandPatch> startLoading(const Tile &tile, const Expr &stage,
                                           const Expr &depth) const;
  void finishLoading(const std::optional<OperandPatch> &patch, const Expr &stage) const;

  /// A warp reads 16 rows or columns from `first` on, one instruction deep, as four matrices in the
  /// order that Mma wants them.
  void readFragment(const kir::Address &into, const Expr &stage, const Expr &first,
                    const Expr &depth, const Expr &lane) const;
  /// `count` of those, side by side.
  kir::ArrayPtr readFragments(const Expr &stage, const Expr &first, int64_t count,
                              const Expr &depth, const Expr &lane) const;

  kir::ArrayPtr array;
  /// Whether a row runs along the outer axis rather than the depth. Only 16-bit elements can be
  /// read so.
  bool transposed;

private:
  MatmulBuilder &m;
  const MatmulOperand &operand;
};

} // namespace tcc::matmul
