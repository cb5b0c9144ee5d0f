// Contractions as their main loops see them: operands, how they lie in memory, and products.

#pragma once

#include "tcc/Group/Group.h"

namespace tcc {

/// A row of a tile that the tensor cores read.
constexpr int SliceBytes = 128;

/// An operand as a strided tensor that the copy engine can read. Its last axis is contiguous.
struct StridedView {
  Expr origin;
  Shape shape, strides;
  /// In the group's axes.
  Index coordinates;
  /// If given, one for each axis but the first and the last. The operand's slow axis then counts
  /// the windows, and `coordinates` are a tap for each slide, and a place on the last axis.
  SmallVector<Slide, 3> slides;
};

struct MatmulOperand {
  TermRef value;
  /// The axis that it gives to the result, which is Row for a left operand, and its depth.
  Axis outer, inner;
  std::string name;
  /// Whether its neighbours in memory lie along the depth, or else along `outer`.
  bool alongDepth = true;
  /// How many of those one access moves.
  int vector = 1;
  /// If not, the operand is a load or a cast of one, whose vectors look at their address as they
  /// run, and may reach past the matrix.
  bool aligned = true;
  std::optional<StridedView> strided;
  /// Whether it only chooses among loads and constants, as a gather or a join does, and alike for a
  /// whole vector.
  bool chooses = false;
  /// Whether, for lack of a `strided` view, threads can bring it to `wgmma` by `cp.async`.
  bool gathered = false;
  /// Whether neighbours share an element of memory, as packed weights do.
  bool repeats = false;
  /// Whether its loads into registers go past the L1 cache, and stay ahead of a WarpBarrier.
  bool bypasses = false;
  /// Whether no other block reads what those bring, so that the L2 cache need not keep it.
  bool streams = false;
  /// If given, shared memory holds these instead, and a warp makes its fragments of them.
  std::shared_ptr<const MatmulOperand> bytes;

  /// Whether it needs no arithmetic, and so can be copied.
  bool isMoved() const { return chooses || (isPlain() && aligned); }
  bool isPlain() const;
  /// Whether it is a load where a test of its position holds, alike for a whole vector, and else 0.
  bool isPadded() const;
  /// The plain load along the depth of which it is at most a cast, or null.
  TermRef getSource() const;
  /// Of one that is strided or padded: its load, which may pick its matrix by an index from memory.
  TermRef getLoad() const { return value->kind == Term::Load ? value : value->operands[1]; }
  bool slides() const { return strided && !strided->slides.empty(); }
  /// Only 16-bit elements can be read across the depth.
  bool suitsWgmma() const {
    return (strided || gathered) && (alongDepth || byteSize(value->type) == 2);
  }
  /// The indices from memory that its loads use.
  SmallVector<TermRef> getLookups() const;
  Axis getFastAxis() const { return alongDepth ? inner : outer; }
  Axis getSlowAxis() const { return alongDepth ? outer : inner; }
};

/// A contraction, and the numbers of its operands.
struct Product {
  TermRef term;
  unsigned left, right;
};

struct MatmulProblem {
  SmallVector<MatmulOperand, 3> operands;
  SmallVector<Product, 2> products;
  int storeVector = 1;
  /// If given, the epilogue sees this in place of the one product: a sum over Batch of a function
  /// of it.
  TermRef sumOverBatch = nullptr;
  /// The type in which sums may wait for the epilogue: narrower than theirs if TX allows it.
  DType handOverType = DType::F32;

  /// Whether an operand with this outer axis is `gathered`.
  bool gathers(Axis outer) const {
    return llvm::any_of(operands, [&](auto &one) { return one.gathered && one.outer == outer; });
  }
};

/// The type in which products of `type` are summed.
DType sumTypeOf(DType type);

// No vector is wider than `mostVector` elements, and an aligned one lies wholly inside the matrix
// or wholly outside.

MatmulOperand analyzeOperand(TermRef value, Axis outer, Axis inner, const Group &group,
                             FusedProgram &program, int mostVector);
/// The widest aligned vector of any store.
int findStoreVector(const Group &group, FusedProgram &program, int mostVector);
MatmulProblem analyzeMatmul(const Group &group, FusedProgram &program, int mostVector);

} // namespace tcc
