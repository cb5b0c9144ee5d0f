// Operands in shared memory, as the tensor cores read them: swizzled rows of 128 bytes.

#pragma once

#include "Operand.h"

#include "tcc/IR/Target.h"

namespace tcc::matmul {

constexpr int Warpgroup = 4 * WarpSize;

/// The depth of one tensor-core instruction.
inline int64_t stepDepth(DType type) { return 32 / byteSize(type); }

/// A ring of slices, each `extent` rows or columns by `depth`. A slice that is wider
/// than a row lies in *panels*, one after the other.
class Ring {
public:
  Ring(Generator &generator, const MatmulOperand &operand, int64_t extent, int64_t depth,
       int64_t stages);

  kir::Address at(const Expr &stage, const Expr &outer, const Expr &inner) const;
  int64_t getSliceBytes() const { return array->getBytes() / array->shape.front(); }

  /// One thread has TMA bring `count` rows or columns of `source`, from `point` on, to `at(stage,
  /// outer, 0)`. Each of `blocks` blocks, whose ranks lie `stride` apart, loads its part for all.
  void loadWithTma(const MatmulOperand &source, const Point &point, int64_t count,
                   const Expr &stage, const Expr &outer, const kir::Address &barrier,
                   int64_t blocks = 1, const Expr &rank = 0, int64_t stride = 1) const;

  /// This thread starts to copy its share of `source`, which needs no arithmetic, to the rows or
  /// columns from `first` on. `recall` may define terms for each of the share's outer runs.
  void copy(const MatmulOperand &source, const Point &origin, const Share &share, const Expr &stage,
            const Expr &first = 0, function_ref<void(const Expr &run)> recall = nullptr) const;

  /// The whole block starts to load a slice. What needs no arithmetic is copied asynchronously; any
  /// other operand comes to registers, and `finishLoading` then runs its prologue.
  std::optional<OperandFragment> startLoading(const Point &origin, const Expr &stage) const;
  void finishLoading(std::optional<OperandFragment> &fragment, const Expr &stage) const;

  /// A warp reads 16 rows or columns from `first` on, one instruction deep, as four matrices in the
  /// order that Mma wants them.
  void readFragment(const kir::Address &into, const Expr &stage, const Expr &first,
                    const Expr &inner, const Expr &lane) const;
  /// Registers for `count` of those.
  kir::ArrayPtr declareFragments(ArrayRef<int64_t> count, kir::Value fill = nullptr) const;

  const MatmulOperand &operand;
  const int64_t extent, depth;
  kir::ArrayPtr array;
  /// Whether a row runs along the outer axis rather than the depth. Only 16-bit elements can be
  /// read so.
  bool transposed;

private:
  void copyChosen(const kir::Address &into, TermRef value, int width) const;
  void lookUpPages(const MatmulOperand &source) const;
  void makeFragment(const kir::Address &into, const Expr &stage, const Expr &first,
                    const Expr &inner, const Expr &lane) const;

  Generator &generator;
  kir::Builder &b;
};

} // namespace tcc::matmul
