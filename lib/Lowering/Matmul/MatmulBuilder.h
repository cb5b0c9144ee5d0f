// What the matmul main loops share: the walk over the tiles, the sums, and the epilogue.

#pragma once

#include "../Accumulators.h"
#include "../TileWalk.h"
#include "Operand.h"

namespace tcc::matmul {

class MatmulBuilder : public MatmulProblem {
public:
  MatmulBuilder(const MatmulSchedule &schedule, const Expr &block, Generator &generator);

  /// In each part of the depth. The last parts may reach past it, where all is zero. A sum over the
  /// batch has a slice for each matrix.
  Expr countSlices() const {
    return sumOverBatch ? group.batch
                        : ceilDiv(group.depth, schedule.tileDepth * group.getParts(Axis::Depth));
  }
  /// As the walk's, at the start of its part of the depth.
  Point locateTile(const Expr &number, const Expr &rank = 0);
  int64_t tileExtent(const MatmulOperand &operand) const {
    return operand.outer == Axis::Row ? schedule.tileRows : schedule.tileColumns;
  }

  /// Their folds are the products.
  Accumulators makeSums(ArrayRef<int64_t> shape) {
    return {generator, group.getContractions(), shape};
  }
  /// One Mma, which adds to the four sums at that address.
  void multiplyFragments(const kir::Address &sums, const kir::Address &left,
                         const kir::Address &right);

  // BatchSum.cpp

  /// A warp's accumulator of this number.
  using Place = function_ref<kir::Address(const Expr &)>;
  /// Starts the loads that the sum over the batch needs beside a warp's 16 rows of one product.
  Fragment fetchScales(const Point &origin, const Expr &row, int64_t columns);
  /// Adds what becomes of those rows to their sums.
  void addScaled(Fragment &scales, Place sum, Place product);

  // Epilogue.cpp

  /// Product `p` at an element of a fragment, in its own type or the one that it was handed over
  /// in.
  using Sum = std::function<kir::Value(unsigned p, const Element &)>;
  /// A `sum` of a masked product at the current position, or if that is NaN the true one.
  kir::Value repair(TermRef product, kir::Value sum);
  Fragment makeResults(const Point &origin, const Spread &rows, const Spread &columns,
                       const Sum &sum);
  /// The same of sums that wait in shared memory, at `place(p, row, column)`.
  Fragment readResults(const Point &origin, const Spread &rows, const Spread &columns,
                       function_ref<kir::Address(unsigned, const Expr &, const Expr &)> place);
  /// Runs the epilogue on `rows` of the schedule's span of columns from `origin` on. This thread is
  /// one of a `team` that shares them, and `forEach` gives it the fragments of its own.
  void finish(const Point &origin, const Spread &rows, const Team &team,
              function_ref<void(function_ref<void(Fragment &)>)> forEach);
  /// The same for one fragment.
  void finish(const Point &origin, const Spread &rows, const Spread &columns, const Sum &sum,
              const Team &team = {});
  /// The same for a warp's 16 rows of tensor-core accumulators, from `row` on.
  void finishAccumulators(const Point &origin, const Expr &row, const Expr &lane,
                          function_ref<kir::Value(unsigned p, const Expr &number)> sum);

  const Group &group;
  const MatmulSchedule &schedule;
  Generator &generator;
  kir::Builder &b;
  const TileWalk walk;
  /// Its number among the group's. Only the thin loops share a kernel, where that is not the same.
  const Expr block;
};

/// A warp writes its 16 rows of accumulators, which `sum` numbers, to `place(row, column)`.
void writeAccumulators(kir::Builder &b, int64_t columns, const Expr &lane,
                       function_ref<kir::Address(const Expr &)> sum,
                       function_ref<kir::Address(const Expr &, const Expr &)> place);
void labelProducts(Generator &generator, const Twine &text);
void labelEpilogue(Generator &generator);

void buildUntiledLoop(MatmulBuilder &m);
void buildSimtLoop(MatmulBuilder &m);
void buildMmaLoop(MatmulBuilder &m);
void buildWgmmaLoop(MatmulBuilder &m);
void buildThinLoop(MatmulBuilder &m);
void buildThinMmaLoop(MatmulBuilder &m);

} // namespace tcc::matmul
