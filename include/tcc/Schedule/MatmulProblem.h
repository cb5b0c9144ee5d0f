// A matmul group as its main loops see it: operands, how they lie in memory, and products.

#pragma once

#include "tcc/Fusion/Group.h"
#include "tcc/IR/LibraryMatmul.h"

#include "llvm/ADT/DenseMap.h"

namespace tcc {

/// An operand as a strided tensor that the copy engine can read. Its last axis is contiguous.
struct StridedView {
  Expr origin;
  Shape shape, strides;
  /// In the group's axes.
  Index coordinates;
};

struct MatmulOperand {
  TermRef value;
  /// Row for a left operand, Column for a right one.
  Axis outer;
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
  /// Whether neighbours share an element of memory, as packed weights do.
  bool repeats = false;
  /// Whether its loads into registers go past the L1 cache, and stay ahead of a WarpBarrier.
  bool bypasses = false;

  bool isPlain() const;
  /// The plain load along the depth of which it is at most a cast, or null.
  TermRef getSource() const;
  /// Only 16-bit elements can be read across the depth.
  bool suitsWgmma() const { return strided && (alongDepth || byteSize(value->type) == 2); }
  Axis getFastAxis() const { return alongDepth ? Axis::Depth : outer; }
};

/// A contraction, and the numbers of its operands.
struct Product {
  TermRef term;
  unsigned left, right;
};

struct MatmulProblem {
  SmallVector<MatmulOperand, 3> operands;
  SmallVector<Product, 2> products;
  /// The reductions along the depth of each row that the left operands need, earliest first.
  SmallVector<TermRef> reductions;
  /// The widest of the stores' vectors.
  int storeVector = 1;
  /// The type in which sums may wait for the epilogue: narrower than theirs if TX allows it.
  DType stagedType = DType::F32;

  /// For a load and the axis along which it is read, the positions in one aligned access.
  /// That number divides the axis's extent, so a vector lies wholly inside or wholly outside.
  llvm::DenseMap<std::pair<TermRef, unsigned>, int> loadVectors;
  SmallVector<int> storeVectors;

  int getVector(TermRef load, Axis axis) const {
    return loadVectors.lookup({load, static_cast<unsigned>(axis)});
  }
};

/// The power of two of consecutive positions along `axis` that share each element of `load`, where
/// the elements themselves are consecutive: 2 for packed nibbles. Otherwise 1.
int64_t countSharers(TermRef load, Axis axis);
/// The type in which products of `type` are summed.
DType sumTypeOf(DType type);

/// No vector is wider than `mostVector` elements.
MatmulProblem analyzeMatmul(const Group &group, FusedProgram &program, int mostVector);

/// The same results from a group of a better shape. A batch that shares its right operands becomes
/// more rows; and the operands trade places if that leaves few rows, or stores along the columns.
Group orientMatmul(const Group &group, FusedProgram &program);

/// Moves each row kernel whose results only feed matmuls of few rows into those matmuls' left
/// operands. Every block then repeats its reductions, which costs less than a launch. The Reduce
/// terms of a matmul group fold the Depth.
void absorbRowKernels(FusedProgram &program);

/// The group as one call of cuBLAS, if it is one.
std::optional<LibraryMatmul> asLibraryMatmul(const Group &group, FusedProgram &program, bool tf32);

/// The most rows for which reading the right operand costs more than multiplying it.
constexpr int64_t ThinRows = 32;

} // namespace tcc
