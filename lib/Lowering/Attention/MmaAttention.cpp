// Attention on `mma.sync`. A block takes a tile of rows, and each warp 16 or 32 of them. Keys and
// values go round rings in shared memory, as a matmul's operands do, so they may have any layout
// and any prologue. Heads that are too large for one warp's registers are shared among several.

#include "AttentionBuilder.h"

#include <deque>

namespace tcc::attention {

using namespace kir;
using namespace matmul;

namespace {

class MmaAttention {
public:
  explicit MmaAttention(AttentionBuilder &a) : a(a), b(a.b), s(a.s), held(s.warpRows / WarpRows) {
    for (const ScoreProduct &product : s.products)
      rings.emplace_back(a.generator, product.keys, s.tileKeys, s.tileDepth, s.stages);
    if (s.valuesFrom.empty())
      rings.emplace_back(a.generator, s.values, s.tileColumns, s.tileKeys, s.stages);
  }

  void build() {
    const Generator::Scope scope(a.generator);
    at = a.locate(b.block());
    for (const Ring &ring : rings)
      if (const MatmulOperand &operand = ring.operand; operand.bytes)
        a.generator.hoist(operand.value, setOf(operand.outer) | setOf(operand.inner));
    lane = b.letIndex("lane", floorMod(b.thread(), WarpSize));
    firstRow = b.letIndex("first_row", floorDiv(b.thread(), WarpSize * s.headWarps) * s.warpRows);
    share = b.letIndex("head_share", floorMod(floorDiv(b.thread(), WarpSize), s.headWarps));
    QueryTile own = at;
    own.tile = at.tile.moved(Axis::Column, share * s.columns);
    QueryTile ofQueries = at;
    ofQueries.tile = at.tile.moved(Axis::Depth, share * s.depth);
    // Warps that share a head meet at the block's barrier, so none may stay away.
    const Value hasRows = s.headWarps > 1
                              ? boolean(true)
                              : allOf({less(firstRow, s.tileRows),
                                       less(at.tile[Axis::Row] + firstRow, a.group.rows)});

    if (!s.holdQueries)
      shareQueries();
    CopyPipeline pipeline(b, "step", rings, [&](const Expr &step) { return locateKeys(step); });
    for (int row = 0; row < s.warpRows; row += WarpRows) {
      for (const ScoreProduct &product : s.products)
        if (s.holdQueries)
          held[row / WarpRows].push_back(
              a.loadQueries(product.queries, ofQueries, firstRow + row, lane));
      pieces.emplace_back(a, own, firstRow + row, lane);
    }
    labelProducts(a.generator, "Attend to each tile of keys while later ones load.");
    pipeline.run(at.last - at.first,
                 [&](const Expr &step, const Expr &stage, function_ref<void()> loadAhead) {
                   loadAhead();
                   b.when(hasRows, [&] { attend(step, stage); });
                 });
    // With no keys, nothing has yet waited for the queries, whose place the results take.
    if (!s.holdQueries)
      b.call(Intrinsic::BlockBarrier);
    b.when(hasRows, [&] {
      for (QueryRows &rows : pieces)
        rows.finish();
    });
  }

private:
  void shareQueries() {
    for (const ScoreProduct &product : s.products) {
      const Ring &ring =
          queries.emplace_back(a.generator, product.queries, s.tileRows, s.tileDepth, 1);
      std::optional<OperandFragment> fragment = ring.startLoading(at.tile, 0);
      ring.finishLoading(fragment, 0);
    }
    if (s.overwritesQueries)
      a.finished = [&](const Expr &row, const Expr &column) {
        return queries[0].at(0, row, column);
      };
  }

  Point locateKeys(const Expr &step) {
    // After the last step, move past the keys, where loads touch no memory.
    const Expr tiles = ceilDiv(a.group.keys, s.tileKeys), wanted = at.keyTileAt(step);
    const DType type = indexTypeOf(b);
    const Value chosen = kir::apply(Op::Select, {allOf(lessOrEqual(at.first, wanted)),
                                                 integer(wanted, type), integer(tiles, type)});
    return at.tile.moved(Axis::Key, b.letIndex("ahead", chosen, 0, tiles) * s.tileKeys);
  }

  /// Adds to the `sums` of each piece its `steps` left fragments times a slice of `right`, from its
  /// column `first` on. Step `k` starts at the depth `inner(k)`.
  void multiply(ArrayRef<ArrayPtr> sums, int64_t steps, const Ring &right, const Expr &stage,
                const Expr &first, function_ref<Expr(const Expr &k)> inner,
                function_ref<Address(size_t piece, const Expr &k)> leftOf) {
    b.unrolled("k", steps, [&](const Expr &k) {
      SmallVector<Address, 2> lefts;
      for (size_t i = 0; i < sums.size(); ++i)
        lefts.push_back(leftOf(i, k));
      b.unrolled("j", sums[0]->shape[0] / 8, [&](const Expr &j) {
        const ArrayPtr part = right.declareFragments({});
        right.readFragment({part, {0}}, stage, first + j * 16, inner(k), lane);
        b.unrolled("half", 2, [&](const Expr &half) {
          for (auto [sum, left] : llvm::zip(sums, lefts))
            b.call(Intrinsic::Mma, {{sum, {j * 8 + half * 4}}, left, {part, {half * 4}}});
        });
      });
    });
  }

  /// Leaves the sum of their scores in each of the warps that share a head, with the same bits.
  void addShares(const ArrayPtr &scores) {
    const int64_t runs = scores->shape[0] / 4;
    const ArrayPtr shares = b.shared("shares", DType::F32, {runs, s.threads, 4});
    b.comment("Add up the scores of the warps that share these rows.");
    b.unrolled("j", runs, [&](const Expr &j) {
      b.copy({{shares, {j, b.thread(), 0}}, {scores, {4 * j}}, 4});
    });
    b.call(Intrinsic::BlockBarrier);
    const Expr first = floorDiv(b.thread(), WarpSize * s.headWarps) * s.headWarps;
    b.unrolled("e", 4 * runs, [&](const Expr &e) { b.assign({scores, {e}}, f32(0)); });
    unrolled(b, "j", runs, "w", s.headWarps, [&](const Expr &j, const Expr &w) {
      const ArrayPtr run = b.registers("run", DType::F32, {4});
      b.copy({{run, {0}}, {shares, {j, (first + w) * WarpSize + lane, 0}}, 4});
      b.unrolled("e", 4, [&](const Expr &e) {
        update(b, {scores, {4 * j + e}}, Op::Add, read({run, {e}}));
      });
    });
  }

  void attend(const Expr &step, const Expr &stage) {
    const Expr keyTile = b.letIndex("key_tile", at.keyTileAt(step));
    std::vector<Fragment> fragments;
    SmallVector<ArrayPtr, 2> results;
    for (QueryRows &rows : pieces) {
      fragments.push_back(rows.startScores(keyTile));
      results.push_back(rows.sums[0].results);
    }
    SmallVector<SmallVector<ArrayPtr, 2>, 2> products(pieces.size());
    for (size_t p = 0; p < s.products.size(); ++p) {
      SmallVector<ArrayPtr, 2> scores;
      for (auto &own : products)
        own.push_back(scores.emplace_back(
            b.registers("scores", DType::F32, {s.tileKeys / 2}, zeroOf(DType::F32))));
      auto inner = [&](const Expr &k) { return share * s.depth + k * 16; };
      multiply(scores, s.depth / 16, rings[p], stage, 0, inner, [&](size_t i, const Expr &k) {
        if (s.holdQueries)
          return Address{held[i][p], {k, 0}};
        const Address part{queries[p].declareFragments({}), {0}};
        queries[p].readFragment(part, 0, firstRow + int64_t(i) * WarpRows, k * 16, lane);
        return part;
      });
    }
    if (s.headWarps > 1)
      addShares(products[0][0]);
    for (size_t i = 0; i < pieces.size(); ++i)
      pieces[i].advance(products[i], fragments[i], keyTile, [] {});
    // Values that are keys too are the same ring, read across.
    Ring values = rings[s.valuesFrom.empty() ? s.products.size() : s.valuesFrom[0]];
    values.transposed |= !s.valuesFrom.empty();
    multiply(
        results, pieces[0].sums[0].weights->shape[0], values, stage, share * s.columns,
        [&](const Expr &k) { return floorMod(k * 16, s.tileKeys); },
        [&](size_t i, const Expr &k) {
          return Address{pieces[i].sums[0].weights, {k, 0}};
        });
  }

  AttentionBuilder &a;
  Builder &b;
  const AttentionSchedule &s;
  /// Of each product's keys, and of the values.
  std::vector<Ring> rings;
  /// The queries are in one, by product, or in the other, by piece and product.
  std::deque<Ring> queries;
  std::vector<SmallVector<ArrayPtr, 2>> held;
  std::deque<QueryRows> pieces;
  QueryTile at;
  /// `share` counts the warps that have the same rows.
  Expr lane, firstRow, share;
};

} // namespace

void buildMmaLoop(AttentionBuilder &a) { MmaAttention(a).build(); }

} // namespace tcc::attention
