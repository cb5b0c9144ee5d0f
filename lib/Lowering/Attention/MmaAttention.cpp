// Attention on `mma.sync`. A block takes a tile of rows, and each warp keeps the queries of 16 of
// them in registers. Keys and values go round rings in shared memory, as a matmul's operands do, so
// they may have any layout and any prologue.

#include "AttentionBuilder.h"

namespace tcc::attention {

using namespace kir;
using namespace matmul;

namespace {

class MmaAttention {
public:
  explicit MmaAttention(AttentionBuilder &a)
      : a(a), b(a.b), s(a.s), keys(a.generator, s.keys, s.tileKeys, s.tileDepth, s.stages),
        values(a.generator, s.values, s.tileColumns, s.tileKeys, s.stages) {}

  void build() {
    const Generator::Scope scope(a.generator);
    at = a.locate(b.block());
    lane = b.letIndex("lane", floorMod(b.thread(), WarpSize));
    const Expr firstRow = b.letIndex("first_row", floorDiv(b.thread(), WarpSize) * WarpRows);
    const Value hasRows =
        allOf({less(firstRow, s.tileRows), less(at.tile[Axis::Row] + firstRow, a.group.rows)});

    CopyPipeline pipeline(b, "step", s.stages, [&](const Expr &step, const Expr &stage) {
      return startLoading(step, stage);
    });
    const ArrayPtr queries = a.loadQueries(at, firstRow, lane);
    QueryRows rows(a, at, firstRow, lane);
    labelProducts(a.generator, "Attend to each tile of keys while later ones load.");
    pipeline.run(at.last - at.first, [&](const Expr &step, const Expr &stage) {
      b.when(hasRows, [&] { attend(step, stage, queries, rows); });
    });
    b.when(hasRows, [&] { rows.finish(); });
  }

private:
  std::vector<CopyPipeline::Slice> startLoading(const Expr &step, const Expr &stage) {
    // After the last step, move past the keys, where loads touch no memory.
    const Expr tiles = ceilDiv(a.group.keys, s.tileKeys), wanted = at.keyTileAt(step);
    const DType type = indexTypeOf(b);
    const Value chosen = kir::apply(Op::Select, {allOf(lessOrEqual(at.first, wanted)),
                                                 integer(wanted, type), integer(tiles, type)});
    const Point first =
        at.tile.moved(Axis::Key, b.letIndex("ahead", chosen, 0, tiles) * s.tileKeys);
    return {{&keys, keys.startLoading(first, stage)}, {&values, values.startLoading(first, stage)}};
  }

  /// Adds `left` times a slice of `right` to all of `sums`.
  void multiply(const ArrayPtr &sums, const ArrayPtr &left, const Ring &right, const Expr &stage) {
    unrolled(b, "k", left->shape[0], "j", sums->shape[0] / 8, [&](const Expr &k, const Expr &j) {
      const ArrayPtr part =
          right.readFragments(stage, j * 16, 1, floorMod(k * 16, right.depth), lane);
      b.unrolled("half", 2, [&](const Expr &half) {
        b.call(Intrinsic::Mma, {{sums, {j * 8 + half * 4}}, {left, {k, 0}}, {part, {0, half * 4}}});
      });
    });
  }

  void attend(const Expr &step, const Expr &stage, const ArrayPtr &queries, QueryRows &rows) {
    const Expr keyTile = b.letIndex("key_tile", at.keyTileAt(step));
    Fragment fragment = rows.startScores(keyTile);
    const ArrayPtr scores = b.registers("scores", DType::F32, {s.tileKeys / 2}, zeroOf(DType::F32));
    multiply(scores, queries, keys, stage);
    rows.advance(scores, fragment, keyTile, [] {});
    multiply(rows.results, rows.weights, values, stage);
  }

  AttentionBuilder &a;
  Builder &b;
  const AttentionSchedule &s;
  const Ring keys, values;
  QueryTile at;
  Expr lane;
};

} // namespace

void buildMmaLoop(AttentionBuilder &a) { MmaAttention(a).build(); }

} // namespace tcc::attention
