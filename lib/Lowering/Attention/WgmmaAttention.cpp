// Attention on Hopper's `wgmma`: a persistent block, in which a few threads keep rings of queries,
// keys and values full with TMA, and each other warpgroup attends for 64 rows.
//
// Two things keep the tensor cores busy under the softmax. A warpgroup starts the scores of one
// tile of keys together with the results of the tile before, and works on the first while the
// second run. And the warpgroups take turns at starting their products, so that they stay out of
// step. A pair has no registers for either, and fills its gaps with the other warpgroup's products.

#include "PerKeyRing.h"

#include <deque>

namespace tcc::attention {

using namespace kir;
using namespace matmul;

namespace {

/// An operand's ring of slices, with its barriers.
struct Feed : BarrierPipeline {
  Feed(Generator &generator, const MatmulOperand &operand, int64_t extent, int64_t depth,
       int stages)
      : BarrierPipeline(generator.builder, stages), operand(operand),
        slices(generator, operand, extent, depth, stages) {}

  const MatmulOperand &operand;
  const Ring slices;
};

class WgmmaAttention {
public:
  explicit WgmmaAttention(AttentionBuilder &a)
      : a(a), b(a.b), s(a.s), warpgroups(s.tileRows / 64),
        keys(makeFeeds(&ScoreProduct::keys, s.tileKeys, s.stages)) {
    if (s.valuesFrom.empty())
      values.emplace_back(a.generator, s.values, s.tileColumns, s.tileKeys, s.stages);
    if (s.hasStridedQueries())
      queries = makeFeeds(&ScoreProduct::queries, s.tileRows, 1);
    if (!s.perKey.empty())
      perKey.emplace(a);
  }

  void build() {
    initializeBarriers();
    const Expr warp = letUniformWarp(b);
    b.when(
        less(warp, 4 * warpgroups), [&] { buildConsumers(warp); }, [&] { buildLoaders(); });
  }

private:
  std::deque<Feed> makeFeeds(MatmulOperand ScoreProduct::*side, int64_t extent, int stages) const {
    std::deque<Feed> feeds;
    for (const ScoreProduct &product : s.products)
      feeds.emplace_back(a.generator, product.*side, extent, s.tileDepth, stages);
    return feeds;
  }

  void initializeBarriers() {
    b.when(equal(b.thread(), 0), [&] {
      for (Feed &ring : llvm::concat<Feed>(queries, keys, values))
        ring.initialize(ring.operand.name, 1, 4 * warpgroups);
      if (perKey)
        perKey->initialize("per_key", WarpSize, 4 * warpgroups);
      if (!s.turns)
        return;
      turn = b.shared("turn", DType::I64, {warpgroups});
      b.unrolled("i", warpgroups, [&](const Expr &i) {
        b.call(Intrinsic::BarrierInit, {{turn, {i}}}, {integer(4)});
      });
    });
    b.call(Intrinsic::BlockBarrier);
  }

  /// The loaders give up all but a few registers, where an equal share would be under the limit.
  int64_t loaderRegisters() const { return warpgroups == 2 ? 24 : 32; }
  int64_t consumerRegisters() const { return (512 - loaderRegisters()) / warpgroups / 8 * 8; }

  /// Every station walks the same tiles. `round` counts this block's tiles of rows, and
  /// `start` its earlier tiles of keys, as far as stages and their phases can tell.
  void
  forEachTile(function_ref<void(const QueryTile &, const Expr &round, const Expr &start)> body) {
    const int64_t period = 2 * s.stages;
    const Address steps{b.registers("steps", DType::I32, {}, integer(0)), {}};
    a.walk.forEach(b, [&](const Expr &round, const Expr &number) {
      const Generator::Scope scope(a.generator);
      const QueryTile at = a.locate(number);
      const Expr start = b.letIndex("start", read(steps), 0, period - 1);
      b.assign(steps, integer(floorMod(start + maxOf(at.last - at.first, 0), period)));
      body(at, round, start);
    });
  }

  void fill(const Feed &ring, const Expr &step, const Point &point) {
    const BarrierPipeline::Turn next = ring.letTurn("stage", step);
    ring.expect(next, ring.slices.getSliceBytes());
    ring.slices.loadWithTma(ring.operand, point, ring.slices.extent, next.stage, 0,
                            ring.full(next));
  }

  void buildLoaders() {
    b.comment("One thread keeps each ring full.");
    if (warpgroups > 1)
      b.call(Intrinsic::ReleaseRegisters, {}, {integer(loaderRegisters())});
    int warp = 0;
    auto inNextWarp = [&](function_ref<void()> body) {
      b.when(equal(b.thread(), warpgroups * Warpgroup + warp++ * WarpSize), body);
    };
    auto forEachKeyTile = [&](function_ref<void(const Expr &step, const Point &)> body) {
      forEachTile([&](const QueryTile &at, const Expr &, const Expr &start) {
        b.loop("n", 0, at.last - at.first, 1, [&](const Expr &n) {
          body(start + n, at.tile.moved(Axis::Key, at.firstKeyOf(at.keyTileAt(n))));
        });
      });
    };
    for (const Feed &ring : llvm::concat<Feed>(keys, values))
      inNextWarp([&] {
        forEachKeyTile([&](const Expr &step, const Point &first) { fill(ring, step, first); });
      });
    if (perKey)
      b.when(equal(floorDiv(b.thread(), WarpSize), 4 * warpgroups + warp++), [&] {
        forEachKeyTile(
            [&](const Expr &step, const Point &first) { perKey->fill(step, first[Axis::Key]); });
      });
    if (!queries.empty())
      inNextWarp([&] {
        forEachTile([&](const QueryTile &at, const Expr &round, const Expr &) {
          for (const Feed &ring : queries)
            fill(ring, round, at.tile);
        });
      });
  }

  /// Returns the stage.
  static Expr await(const Feed &ring, const Expr &step) {
    const BarrierPipeline::Turn next = ring.letTurn(ring.operand.name + "_stage", step);
    ring.awaitFull(next);
    return next.stage;
  }

  /// A warp arrives once.
  void arrive(const Address &barrier) {
    b.when(equal(lane, 0), [&] { b.call(Intrinsic::BarrierArrive, barrier); });
  }

  void release(const BarrierPipeline &ring, const Expr &step) {
    arrive(ring.free(ring.turnOf(step)));
  }

  void awaitTurn(const Expr &step) {
    // The first warpgroup's first turn needs nobody's leave.
    if (turn)
      b.call(Intrinsic::BarrierWait, {{turn, {warpgroup}}},
             {integer(floorMod(step + 1 + minOf(warpgroup, 1), 2))});
  }

  void passTurn() {
    if (turn)
      arrive({turn, {floorMod(warpgroup + 1, warpgroups)}});
  }

  SmallVector<ArrayPtr, 2> startScores(const Expr &step) {
    SmallVector<ArrayPtr, 2> scores;
    Index stages;
    for (const Feed &ring : keys) {
      scores.push_back(b.registers("scores", DType::F32, {s.tileKeys / 2}));
      stages.push_back(await(ring, step));
    }
    awaitTurn(step);
    b.call(Intrinsic::WarpgroupFence);
    for (size_t p = 0; p < keys.size(); ++p)
      b.unrolled("k", s.depth / 16, [&](const Expr &k) {
        b.call(Intrinsic::WarpgroupMma,
               {{scores[p], {0}},
                s.holdQueries ? Address{held[p], {k, 0}}
                              : queries[p].slices.at(0, warpgroup * 64, k * 16),
                keys[p].slices.at(stages[p], 0, k * 16)},
               {integer(s.tileKeys), boolean(!s.holdQueries && queries[p].slices.transposed),
                boolean(keys[p].slices.transposed), allOf(less(0, k))});
      });
    b.call(Intrinsic::WarpgroupCommit);
    return scores;
  }

  void startResults(const QueryRows &rows, const Expr &step) {
    const Expr stage =
        values.empty() ? keys[0].letTurn("value_stage", step).stage : await(values[0], step);
    SmallVector<Address> registers;
    for (const QueryRows::Sum &sum : rows.sums)
      registers.append({{sum.results, {0}}, {sum.weights, {0, 0}}});
    b.call(Intrinsic::WarpgroupFence, registers);
    for (size_t i = 0; i < rows.sums.size(); ++i)
      b.unrolled("k", rows.sums[i].weights->shape[0], [&](const Expr &k) {
        const Expr key = floorMod(k * 16, s.tileKeys);
        b.call(Intrinsic::WarpgroupMma,
               {{rows.sums[i].results, {0}},
                {rows.sums[i].weights, {k, 0}},
                values.empty() ? keys[s.valuesFrom[i]].slices.at(stage, key, 0)
                               : values[0].slices.at(stage, 0, key)},
               {integer(s.columns), boolean(false),
                boolean(values.empty() || values[0].slices.transposed), boolean(true)});
      });
    b.call(Intrinsic::WarpgroupCommit);
  }

  void awaitResults(const QueryRows &rows, const Expr &step) {
    for (const QueryRows::Sum &sum : rows.sums)
      b.call(Intrinsic::WarpgroupWait, {{sum.results, {0}}}, {integer(0)});
    for (const Feed &ring : values)
      release(ring, step);
    for (size_t p : s.valuesFrom)
      release(keys[p], step);
  }

  void awaitScores(ArrayRef<ArrayPtr> scores, int pending, const Expr &step) {
    for (size_t p = 0; p < keys.size(); ++p) {
      b.call(Intrinsic::WarpgroupWait, {{scores[p], {0}}}, {integer(pending)});
      if (!llvm::is_contained(s.valuesFrom, p))
        release(keys[p], step);
    }
  }

  /// Makes the weights of the `n`th tile of keys. It calls `meanwhile` when its products have
  /// started, and leaves the `pending` groups that this starts to `awaitResults`.
  void weighTile(QueryRows &rows, const QueryTile &at, const Expr &start, const Expr &n,
                 int pending, function_ref<void()> meanwhile, function_ref<void()> awaitResults) {
    const Expr step = start + n, keyTile = b.letIndex("key_tile", at.keyTileAt(n));
    Fragment fragment = rows.startScores(keyTile);
    const auto scores = startScores(step);
    meanwhile();
    passTurn();
    if (perKey)
      perKey->bind(fragment, step, at.firstKeyOf(keyTile));
    awaitScores(scores, pending, step);
    rows.advance(scores, fragment, keyTile, awaitResults);
    if (!perKey)
      return;
    b.call(Intrinsic::WarpBarrier);
    release(*perKey, step);
  }

  void fetchQueries(const QueryTile &at, const Expr &firstRow, const Expr &round) {
    if (queries.empty())
      for (const ScoreProduct &product : s.products)
        held.push_back(a.loadQueries(product.queries, at, firstRow, lane));
    for (const Feed &ring : queries) {
      await(ring, round);
      if (!s.holdQueries)
        continue;
      held.push_back(b.registers("queries", ring.operand.value->type, {s.depth / 16, 8}));
      b.unrolled("k", s.depth / 16, [&](const Expr &k) {
        ring.slices.readFragment({held.back(), {k, 0}}, 0, firstRow, k * 16, lane);
      });
      b.call(Intrinsic::ProxyFence);
      release(ring, round);
    }
    if (s.prologue)
      unrolled(b, "k", s.depth / 16, "e", 8, [&](const Expr &k, const Expr &e) {
        const Generator::Scope scope(a.generator);
        a.generator.define(s.products[0].queries.value, read({held[0], {k, e}}));
        b.assign({held[0], {k, e}}, a.generator.evaluate(s.prologue));
      });
  }

  void attendToKeys(QueryRows &rows, const QueryTile &at, const Expr &start,
                    function_ref<void()> afterScores) {
    auto nothing = [] {};
    if (!s.overlaps) {
      b.loop("n", 0, letBelow(b, "count", at.last - at.first, a.group.keys + 1), 1,
             [&](const Expr &n) {
               weighTile(rows, at, start, n, 0, nothing, nothing);
               startResults(rows, start + n);
               awaitResults(rows, start + n);
             });
      return afterScores();
    }
    b.comment("The first scores have no results to run beside.");
    weighTile(rows, at, start, 0, 0, nothing, nullptr);
    const Expr count = letBelow(b, "later", at.last - at.first - 1, a.group.keys);
    b.loop("n", 0, count, 1, [&](const Expr &n) {
      weighTile(
          rows, at, start, n + 1, 1, [&] { startResults(rows, start + n); },
          [&] { awaitResults(rows, start + n); });
    });
    afterScores();
    startResults(rows, start + count);
    awaitResults(rows, start + count);
  }

  void buildConsumers(const Expr &anyWarp) {
    labelProducts(a.generator, "Each of these warpgroups attends for 64 rows of the tile.");
    if (warpgroups > 1)
      b.call(Intrinsic::AcquireRegisters, {}, {integer(consumerRegisters())});
    const Expr warp = letBelow(b, "consumer", anyWarp, 4 * warpgroups);
    warpgroup = b.letIndex("warpgroup", floorDiv(warp, 4));
    lane = b.letIndex("lane", floorMod(b.thread(), WarpSize));
    forEachTile([&](const QueryTile &at, const Expr &round, const Expr &start) {
      fetchQueries(at, warp * WarpRows, round);
      auto releaseQueries = [&] {
        for (const Feed &ring : queries)
          if (!s.holdQueries)
            release(ring, round);
      };
      QueryRows rows(a, at, warp * WarpRows, lane);
      b.when(
          less(at.first, at.last), [&] { attendToKeys(rows, at, start, releaseQueries); },
          releaseQueries);
      rows.finish();
    });
  }

  AttentionBuilder &a;
  Builder &b;
  const AttentionSchedule &s;
  const int64_t warpgroups;
  /// One for each product.
  std::deque<Feed> keys;
  /// None if the values are keys too, or if the queries go straight to registers.
  std::deque<Feed> values, queries;
  std::optional<PerKeyRing> perKey;
  ArrayPtr turn;
  SmallVector<ArrayPtr, 2> held;
  Expr warpgroup, lane;
};

} // namespace

void buildWgmmaLoop(AttentionBuilder &a) { WgmmaAttention(a).build(); }

} // namespace tcc::attention
