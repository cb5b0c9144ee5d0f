// What the attention loops share: a tile of rows with the keys that it needs, and the online
// softmax of a warp. Both tensor-core instructions leave a warp's 16 rows in the same registers,
// and take their left operand from the same, so the loops differ only in how they load and
// multiply.

#pragma once

#include "../Matmul/Pipeline.h"

#include "tcc/Schedule/Attention.h"

namespace tcc::attention {

constexpr int WarpRows = 16;

struct QueryTile {
  matmul::Tile tile;
  /// The tiles of keys to visit: [first, last), which may be empty.
  Expr first, last;
  /// The keys that no row of the tile masks.
  Expr clearBegin, clearEnd;

  /// Backwards, since a bias mostly favours the latest keys, and so the maxima settle early.
  Expr keyTileAt(const Expr &step) const { return last - 1 - step; }
};

class AttentionBuilder {
public:
  AttentionBuilder(const Group &group, const AttentionSchedule &schedule, Generator &generator);

  Expr countTiles() const { return group.batch * s.countRowTiles(group); }
  /// The tile with this number. Needs a Generator::Scope.
  QueryTile locate(const Expr &number);
  /// A warp's queries from row `first` of the tile on, as [step][fragment], by way of no memory.
  kir::ArrayPtr loadQueries(const QueryTile &at, const Expr &first, const Expr &lane);

  const Group &group;
  const AttentionSchedule &s;
  Generator &generator;
  kir::Builder &b;
  matmul::MatmulBuilder scoring, mixing;
  const TermRef attend;
  /// The rows of each warp's results, if they are staged.
  kir::ArrayPtr turning;
};

/// The state of a warp's rows: their maxima, sums and results so far.
class OnlineSoftmax {
public:
  OnlineSoftmax(AttentionBuilder &a, const QueryTile &at, const Expr &firstRow, const Expr &lane);

  /// Starts the loads of any bias or mask for a tile of keys.
  matmul::PatchLoads startLoads(const Expr &keyTile);
  /// Takes in the first tile's products, and leaves its weights.
  void begin(const kir::ArrayPtr &scores, const matmul::PatchLoads &loads, const Expr &keyTile);
  /// The same for any tile. It calls `awaitResults` before it touches `results` or `weights`.
  void advance(const kir::ArrayPtr &scores, const matmul::PatchLoads &loads, const Expr &keyTile,
               function_ref<void()> awaitResults);
  /// Runs the epilogue.
  void finish();

  /// Accumulators, and a left operand as [step][fragment].
  kir::ArrayPtr results, weights;

private:
  using Visit = function_ref<void(const Expr &i, const Expr &j, const kir::Address &)>;
  /// Visits the accumulator of each of the thread's two rows and of its columns.
  void forEachIn(const kir::ArrayPtr &accumulators, Visit visit);
  void applyToScores(TermRef term, const kir::ArrayPtr &scores, const matmul::PatchLoads &loads,
                     bool multiplies);
  void applyMask(const kir::ArrayPtr &scores, const matmul::PatchLoads &loads, const Expr &keyTile);
  void score(const kir::ArrayPtr &scores, const matmul::PatchLoads &loads, const Expr &keyTile);
  kir::ArrayPtr raiseMaxima(const kir::ArrayPtr &scores);
  void weigh(const kir::ArrayPtr &scores, const matmul::PatchLoads &loads);
  void pack(const kir::ArrayPtr &scores);
  void rescale();
  kir::ArrayPtr weighAsBefore(const kir::ArrayPtr &scores);
  SmallVector<std::pair<TermRef, kir::ArrayPtr>> finishRows();
  void storeTurned();

  AttentionBuilder &a;
  kir::Builder &b;
  const AttentionSchedule &s;
  const QueryTile at;
  const Expr firstRow, lane;
  const matmul::Spread rows;
  const kir::Value slope;
  kir::ArrayPtr peak, total, decay, lastOffset;
};

void buildWgmmaLoop(AttentionBuilder &a);
void buildMmaLoop(AttentionBuilder &a);

} // namespace tcc::attention
