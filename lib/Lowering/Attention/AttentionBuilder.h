// What the loops of a chain share: a tile of rows with the keys that it needs, and a warp's work on
// its scores. Both tensor-core instructions leave a warp's 16 rows in the same registers, and take
// their left operand from the same, so the loops differ only in how they load and multiply.

#pragma once

#include "../Matmul/MatmulBuilder.h"
#include "../Matmul/Pipeline.h"

#include "tcc/Schedule/Attention.h"

namespace tcc::attention {

constexpr int WarpRows = 16;

inline kir::Value f32(double value) { return real(DType::F32, value); }

struct QueryTile {
  Point tile;
  /// The tiles of keys to visit: [first, last), which may be empty.
  Expr first, last;
  /// The keys that no row of the tile masks.
  Expr clearBegin, clearEnd;
  /// The tiles have so many keys, and start so many before their places.
  Expr tileKeys, shift;

  Expr firstKeyOf(const Expr &keyTile) const { return keyTile * tileKeys - shift; }

  /// Backwards, since a bias mostly favours the latest keys, and so the maxima settle early.
  Expr keyTileAt(const Expr &step) const { return last - 1 - step; }
};

class AttentionBuilder {
public:
  AttentionBuilder(const AttentionSchedule &schedule, Generator &generator);

  /// The tile with this number. Needs a Generator::Scope.
  QueryTile locate(const Expr &number);
  /// A warp's queries from row `first` of the tile on, as [step][fragment], by way of no memory.
  kir::ArrayPtr loadQueries(MatmulOperand operand, const QueryTile &at, const Expr &first,
                            const Expr &lane);
  /// Makes step `k` of `weights` of eight exact ones. What rounding leaves of those that are split
  /// goes to a second run of steps, which multiplies the same values.
  void roundWeights(const kir::ArrayPtr &weights, const Expr &k, const kir::Address &exact);

  const Group &group;
  const AttentionSchedule &s;
  Generator &generator;
  kir::Builder &b;
  const TileWalk walk;
  /// The contraction over the keys, or the first of a pair.
  const TermRef attend;
  /// Where a result waits, if they go through shared memory.
  std::function<kir::Address(const Expr &row, const Expr &column)> finished;
};

/// The maxima and sums of a warp's rows so far. A thread has two rows, and shares each with its
/// three neighbours.
class OnlineSoftmax {
public:
  explicit OnlineSoftmax(AttentionBuilder &a);

  /// Moves the maxima and the sums on, and turns the scores into weights, in place.
  void weigh(const kir::ArrayPtr &scores);
  /// Brings sums of earlier weights to the maxima that `weigh` found.
  void rescale(const kir::ArrayPtr &results);
  /// Makes `weights` for the maxima that there are, unless one comes out large: then `weighAnew`.
  void weighLazily(const kir::ArrayPtr &scores, const kir::ArrayPtr &weights,
                   function_ref<void()> weighAnew);
  /// Joins the threads' sums, after the last tile.
  void finish();
  /// Defines the group's folds over Key as those of row `i`.
  void publish(const Expr &i);
  /// The same through registers that may then be changed: the maximum, and the sum of the weights.
  std::pair<kir::Address, kir::Address> publishCopy(const Expr &i);

private:
  kir::ArrayPtr raiseMaxima(const kir::ArrayPtr &scores);

  AttentionBuilder &a;
  kir::Builder &b;
  const AttentionSchedule &s;
  const kir::Value slope;
  /// Of the scores before their scale, and of the weights.
  Accumulators maxima, totals;
  kir::ArrayPtr decay, lastOffset;
};

/// A warp's rows: their weights for a tile of keys, and their results so far.
class QueryRows {
public:
  QueryRows(AttentionBuilder &a, const QueryTile &at, const Expr &firstRow, const Expr &lane);

  /// The fragment of the scores for a tile of keys. Starts the loads of any bias or mask.
  Fragment startScores(const Expr &keyTile);
  /// Takes in a tile's products, which it overwrites, and leaves its weights. It calls
  /// `awaitResults` before it touches `results` or `weights`. With none, the tile is the first.
  void advance(ArrayRef<kir::ArrayPtr> products, Fragment &fragment, const Expr &keyTile,
               function_ref<void()> awaitResults = nullptr);
  /// Runs the epilogue.
  void finish();

  /// A contraction over the keys, its accumulators, and its left operand as [step][fragment].
  struct Sum {
    TermRef term;
    kir::ArrayPtr results, weights;
  };
  SmallVector<Sum, 2> sums;

private:
  void fetch(ArrayRef<TermRef> roots, Fragment &fragment);
  void applyToScores(ArrayRef<TermRef> terms, ArrayRef<kir::ArrayPtr> products, Fragment &fragment,
                     const Expr &keyTile, bool multiplies);
  void makeScores(ArrayRef<kir::ArrayPtr> products, Fragment &fragment, const Expr &keyTile);
  void finishRows(Fragment &fragment, ArrayRef<Store> stores);
  void storeViaShared(Fragment &fragment, const Store &store);

  // Repair.cpp, for the thread's row `i`.
  kir::Value isSpoilt(const Sum &sum, const Expr &i);
  kir::Value scoreKey(const Sum &sum);
  void addValues(const Sum &sum, const Expr &i, const kir::Value &weight, const kir::Value &decay);
  void sumAgain(const Sum &sum, const Expr &i, function_ref<void(const kir::Value &score)> take);
  void repairSoftmax(const Expr &i, const kir::Value &spoilt);
  void repairSum(const Sum &sum);

  AttentionBuilder &a;
  Generator &generator;
  kir::Builder &b;
  const AttentionSchedule &s;
  const QueryTile at;
  const Expr firstRow, lane;
  const Spread rows;
  std::optional<OnlineSoftmax> softmax;
};

void buildWgmmaLoop(AttentionBuilder &a);
void buildMmaLoop(AttentionBuilder &a);

} // namespace tcc::attention
