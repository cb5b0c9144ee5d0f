// The main loops for few rows, where the time goes into reading the right operand once.
//
// A block owns a few columns and its threads share out the depth. Nothing is staged: every load
// goes from global memory to the registers of the thread that multiplies it, many at a time. The
// warps' partial sums then meet in shared memory, and are added in a fixed order. In a chain of
// kernels, the first weights are loaded while the kernel before is still running.

#include "../Families.h"
#include "MatmulBuilder.h"

namespace tcc::matmul {

using namespace kir;

namespace {

/// For each product, [warp][row][column].
SmallVector<ArrayPtr> makePartials(MatmulBuilder &m) {
  SmallVector<ArrayPtr> partials;
  for (const Product &product : m.products)
    partials.push_back(
        m.b.shared("partial", product.term->type,
                   {m.schedule.threads / WarpSize, m.schedule.tileRows, m.schedule.tileColumns}));
  return partials;
}

void combineAndStore(MatmulBuilder &m, const Point &tile, ArrayRef<ArrayPtr> partials) {
  Builder &b = m.b;
  const MatmulSchedule &s = m.schedule;
  b.call(Intrinsic::BlockBarrier);
  labelEpilogue(m.generator);
  b.loop("result", b.thread(), s.tileRows * s.tileColumns, s.threads, [&](const Expr &result) {
    const Index at = unflatten(result, {s.tileRows, s.tileColumns});
    Accumulators totals = m.makeSums({});
    b.unrolled("w", s.threads / WarpSize, [&](const Expr &w) {
      totals.add({}, [&](size_t p) { return read({partials[p], {w, at[0], at[1]}}); });
    });
    m.finish(tile, {Axis::Row, at[0]}, {Axis::Column, at[1]},
             [&](unsigned p, const Element &) { return read(totals.at(p, {})); });
  });
}

/// Leaves in `results`, as [row], each of the `folds` that the left operands need of the tile's
/// rows. A barrier must follow.
void reduceRows(MatmulBuilder &m, const Point &tile, ArrayRef<TermRef> folds,
                ArrayRef<ArrayPtr> results) {
  Builder &b = m.b;
  const MatmulSchedule &s = m.schedule;
  const int team = s.tileRows == 1 && s.preloads ? s.threads : WarpSize;
  b.comment(team == WarpSize ? "Reduce the rows, a warp each." : "Reduce the row.");
  const Expr member = floorMod(b.thread(), team),
             count = minOf(m.group.rows - tile[Axis::Row], s.tileRows);
  // A row of 4096 halves then waits for memory twice, unless a warp's registers hold weights.
  const int64_t width = m.operands[m.products[0].left].vector,
                runs = std::max((s.preloads && team == WarpSize ? 128 : 256) / team, 2);
  const Spread depth{Axis::Depth, member * width, runs, width, team * width};
  const int64_t step = team * depth.size();
  b.loop("row", floorDiv(b.thread(), team), count, s.threads / team, [&](const Expr &row) {
    const Generator::Scope scope(m.generator);
    for (size_t i = 0; i < folds.size(); ++i) {
      Accumulators total(m.generator, folds[i], {});
      b.loop("step", 0, ceilDiv(m.group.depth, step), 1, [&](const Expr &number) {
        Fragment fragment(m.generator,
                          layOutTile(m.generator, tile.moved(Axis::Depth, number * step),
                                     {Axis::Row, row}, depth, width));
        fragment.fetch(loadsAlong(folds[i]->operands, AnyAxis));
        total.add(fragment, [](const Element &) { return Index(); });
      });
      total.join({team, 1, member});
      total.publish({});
      b.when(equal(member, 0), [&] {
        b.assign({results[i], {row}}, m.generator.evaluate(folds[i]));
      });
    }
  });
}

/// Walks the depth. Each step loads every operand before it computes any.
void forEachStep(MatmulBuilder &m, const Point &tile, const Spread &rows, const Spread &columns,
                 const Spread &depth, function_ref<void(std::vector<OperandFragment> &)> multiply) {
  Builder &b = m.b;
  const bool preloads = m.schedule.preloads;
  const SmallVector<TermRef> folds = m.group.getReductions(Axis::Depth);
  SmallVector<ArrayPtr> reduced;
  for (TermRef fold : folds)
    reduced.push_back(b.shared("reduced", fold->type, {m.schedule.tileRows}));
  if (!folds.empty() && !preloads)
    reduceRows(m, tile, folds, reduced);
  labelProducts(m.generator, "Stream the operands through registers.");
  b.loop("slice", 0, m.countSlices(), 1, [&](const Expr &slice) {
    std::vector<OperandFragment> fragments;
    for (const MatmulOperand &operand : m.operands) {
      const bool isLeft = operand.outer == Axis::Row;
      fragments.emplace_back(m.generator, operand,
                             tile.moved(Axis::Depth, slice * m.schedule.tileDepth),
                             Share{isLeft ? rows : columns, depth}, preloads);
      for (size_t i = 0; isLeft && i < folds.size(); ++i)
        fragments.back().bind(folds[i], [&, i](const Element &) {
          return read({reduced[i], {m.generator.get(Axis::Row) - tile[Axis::Row]}});
        });
    }
    if (m.operands[m.products[0].right].bypasses)
      b.call(Intrinsic::WarpBarrier);
    if (preloads) {
      b.comment("The plan never writes those. The rest must wait for the kernel before this one.");
      b.when(equal(slice, 0), [&] {
        b.call(Intrinsic::AwaitPriorKernel);
        if (!folds.empty())
          reduceRows(m, tile, folds, reduced);
      });
      for (auto [fragment, operand] : llvm::zip(fragments, m.operands))
        fragment.fetchFor(operand.value, operand.bypasses);
    }
    // The first loads are in flight while the rows are reduced.
    if (!folds.empty())
      b.when(equal(slice, 0), [&] { b.call(Intrinsic::BlockBarrier); });
    multiply(fragments);
  });
}

} // namespace

void buildThinLoop(MatmulBuilder &m) {
  Builder &b = m.b;
  const MatmulSchedule &s = m.schedule;
  const Point tile = m.locateTile(m.block);
  const int64_t across = s.tileColumns / s.threadColumns, deep = s.threads / across;
  const Index at = unflatten(b.thread(), {deep, across});
  const int64_t run = s.tileDepth / deep / s.unroll;
  const Spread rows{Axis::Row, 0, 1, s.tileRows},
      columns{Axis::Column, at[1] * s.threadColumns, 1, s.threadColumns};
  const Spread depth{Axis::Depth, at[0] * run, s.unroll, run, deep * run};

  Accumulators sums = m.makeSums({s.tileRows, s.threadColumns});
  auto forEachSum = [&](function_ref<void(size_t, const Expr &, const Expr &)> body) {
    unrolled(b, "i", s.tileRows, "j", s.threadColumns, [&](const Expr &i, const Expr &j) {
      for (size_t p = 0; p < m.products.size(); ++p)
        body(p, i, j);
    });
  };
  forEachStep(m, tile, rows, columns, depth, [&](std::vector<OperandFragment> &fragments) {
    SmallVector<Registers> values;
    for (size_t o = 0; o < fragments.size(); ++o)
      values.push_back(fragments[o].compute(m.operands[o].value->type));
    b.unrolled("k", depth.size(), [&](const Expr &k) {
      forEachSum([&](size_t p, const Expr &i, const Expr &j) {
        auto factor = [&](unsigned o, const Expr &outer) {
          return convert(fragments[o].read(values[o], outer, k), m.products[p].term->type);
        };
        addProduct(b, sums.at(p, {i, j}), factor(m.products[p].left, i),
                   factor(m.products[p].right, j));
      });
    });
  });

  b.comment("Add up the lanes that share a column.");
  const SmallVector<ArrayPtr> partials = makePartials(m);
  sums.join({WarpSize / int(across), int(across)});
  b.when(less(floorMod(b.thread(), WarpSize), across), [&] {
    forEachSum([&](size_t p, const Expr &i, const Expr &j) {
      b.assign({partials[p], {floorDiv(b.thread(), WarpSize), i, columns.at(j)}},
               read(sums.at(p, {i, j})));
    });
  });
  combineAndStore(m, tile, partials);
}

// The columns are the instruction's 16 rows, and the few rows its 8 columns. A sum does not care in
// which order the depth comes, so a lane's 16 bytes stand for its share of two instructions.
void buildThinMmaLoop(MatmulBuilder &m) {
  Builder &b = m.b;
  const MatmulSchedule &s = m.schedule;
  const Point tile = m.locateTile(m.block);
  const DType type = m.operands[0].value->type;
  const int64_t word = 4 / byteSize(type), run = s.tileDepth / (s.threads / 8) / s.unroll;
  const Index at = unflatten(b.thread(), {s.threads / WarpSize, 8, 4});
  const Expr warp = b.letIndex("warp", at[0]), g = b.letIndex("g", at[1]),
             q = b.letIndex("q", at[2]);
  const Spread rows{Axis::Row, g, s.tileRows / 8, 1, 8},
      columns{Axis::Column, g, s.tileColumns / 8, 1, 8};
  const Spread depth{Axis::Depth, (warp * s.unroll * 4 + q) * run, s.unroll, run, 4 * run};

  const Accumulators sums = m.makeSums({columns.runs / 2, rows.runs, 4});
  forEachStep(m, tile, rows, columns, depth, [&](std::vector<OperandFragment> &fragments) {
    SmallVector<Registers> values;
    for (OperandFragment &operand : fragments)
      values.push_back(operand.compute(type));
    // Word `w` of a fragment of `words` comes from the run `outer(w)`.
    auto gather = [&](unsigned o, int64_t words, const Expr &firstRun, const Expr &k) {
      ArrayPtr fragment = b.registers(m.operands[o].name + "_part", type, {words * word});
      const bool hasWords = m.operands[o].alongDepth && fragments[o].layout.lanes.width >= word &&
                            values[o].isVector();
      unrolled(b, "w", words, "e", hasWords ? 1 : word, [&](const Expr &w, const Expr &e) {
        const Index from = unflatten(w, {2, words / 2});
        const Value first =
            fragments[o].read(values[o], firstRun + from[1], (k * 2 + from[0]) * word + e);
        b.copy({{fragment, {w * word + e}}, first->address, hasWords ? int(word) : 1});
      });
      return Address{fragment, {0}};
    };
    unrolled(b, "k", depth.size() / (2 * word), "j", columns.runs / 2,
             [&](const Expr &k, const Expr &j) {
               b.unrolled("i", rows.runs, [&](const Expr &i) {
                 for (size_t p = 0; p < m.products.size(); ++p)
                   m.multiplyFragments(sums.at(p, {j, i, 0}),
                                       gather(m.products[p].right, 4, j * 2, k),
                                       gather(m.products[p].left, 2, i, k));
               });
             });
  });

  b.comment("Add up the warps.");
  const SmallVector<ArrayPtr> partials = makePartials(m);
  unrolled(b, "j", columns.runs, "i", 2 * rows.runs, [&](const Expr &j, const Expr &i) {
    const Expr row = floorDiv(i, 2) * 8 + q * 2 + floorMod(i, 2);
    for (size_t p = 0; p < m.products.size(); ++p)
      b.assign(
          {partials[p], {warp, row, columns.at(j)}},
          read(sums.at(p, {floorDiv(j, 2), floorDiv(i, 2), floorMod(j, 2) * 2 + floorMod(i, 2)})));
  });
  combineAndStore(m, tile, partials);
}

} // namespace tcc::matmul
