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
      : a(a), b(a.b), s(a.s), keys(a.scoring, s.scoring.getOperand(Axis::Column), s.tileKeys),
        values(a.mixing, s.mixing.getOperand(Axis::Column), s.mixing.schedule.tileColumns) {}

  void build() {
    const Generator::Scope scope(a.generator);
    at = a.locate(b.block());
    lane = b.letIndex("lane", floorMod(b.thread(), WarpSize));
    const Expr firstRow = b.letIndex("first_row", floorDiv(b.thread(), WarpSize) * WarpRows);
    const Value hasRows = allOf({{firstRow, Condition::Lt, s.tileRows},
                                 {at.tile.row + firstRow, Condition::Lt, a.group.rows}});

    CopyPipeline pipeline(b, "step", s.stages, [&](const Expr &step, const Expr &stage) {
      return startLoading(step, stage);
    });
    const ArrayPtr queries = a.loadQueries(at, firstRow, lane);
    OnlineSoftmax softmax(a, at, firstRow, lane);
    a.scoring.labelProducts("Attend to each tile of keys while later ones load.");
    pipeline.run(at.last - at.first, [&](const Expr &step, const Expr &stage) {
      b.when(hasRows, [&] { attend(step, stage, queries, softmax); });
    });
    b.when(hasRows, [&] { softmax.finish(); });
  }

private:
  std::vector<CopyPipeline::Slice> startLoading(const Expr &step, const Expr &stage) {
    // After the last step, move past the keys, where loads touch no memory.
    const Expr tiles = ceilDiv(a.group.keys, s.tileKeys), wanted = at.keyTileAt(step);
    const DType type = indexTypeOf(b);
    const Value chosen = kir::apply(Op::Select, {allOf({{at.first, Condition::Le, wanted}}),
                                                 integer(wanted, type), integer(tiles, type)});
    const Expr key = b.letIndex("ahead", chosen, 0, tiles) * s.tileKeys;
    return {{&keys, keys.startLoading({at.tile.batch, 0, key}, stage, 0)},
            {&values, values.startLoading({at.tile.batch, 0, 0}, stage, key)}};
  }

  /// Adds `left` times a slice of `right` to all of `sums`.
  void multiply(const ArrayPtr &sums, const ArrayPtr &left, const Stages &right,
                const Expr &stage) {
    unrolled(b, "k", left->shape[0], "j", sums->shape[0] / 8, [&](const Expr &k, const Expr &j) {
      const ArrayPtr part = right.readFragments(stage, j * 16, 1, k * 16, lane);
      b.unrolled("half", 2, [&](const Expr &half) {
        b.call(Intrinsic::Mma, {{sums, {j * 8 + half * 4}}, {left, {k, 0}}, {part, {0, half * 4}}});
      });
    });
  }

  void attend(const Expr &step, const Expr &stage, const ArrayPtr &queries,
              OnlineSoftmax &softmax) {
    const Expr keyTile = b.letIndex("key_tile", at.keyTileAt(step));
    const PatchLoads loads = softmax.startLoads(keyTile);
    const ArrayPtr scores = b.registers("scores", DType::F32, {s.tileKeys / 2}, zeroOf(DType::F32));
    multiply(scores, queries, keys, stage);
    softmax.advance(scores, loads, keyTile, [] {});
    multiply(softmax.results, softmax.weights, values, stage);
  }

  AttentionBuilder &a;
  Builder &b;
  const AttentionSchedule &s;
  const Stages keys, values;
  QueryTile at;
  Expr lane;
};

} // namespace

void buildMmaLoop(AttentionBuilder &a) { MmaAttention(a).build(); }

} // namespace tcc::attention
