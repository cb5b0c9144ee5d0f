// The softmax of a warp's 16 rows, a tile of keys at a time. A thread has two rows, and shares each
// with its three neighbours. A plain score costs an FMA, an `ex2` and an addition; and in a tile
// that moves the maxima, a comparison and a share of the rescaling too.

#include "AttentionBuilder.h"

#include <cmath>
#include <numbers>

namespace tcc::attention {

using namespace kir;
using namespace matmul;

/// The bits in which the numbers of the lanes that share a row differ.
static constexpr int LanesOfRow = 3;

static Value f32(double value) { return real(DType::F32, value); }

static Value exp2Of(Value exponent) {
  return kir::apply(Op::Exp2, {std::move(exponent)}, /*approximate=*/true);
}

/// Where a thread's row `i` and column `j` lie among its accumulators.
static Address accumulatorOf(const ArrayPtr &array, const Expr &i, const Expr &j) {
  return {array, {floorDiv(j, 2) * 4 + i * 2 + floorMod(j, 2)}};
}

/// The row of an element of a fragment.
static Expr rowOf(const Expr &e) { return floorMod(floorDiv(e, 2), 2); }

OnlineSoftmax::OnlineSoftmax(AttentionBuilder &a, const QueryTile &at, const Expr &firstRow,
                             const Expr &lane)
    : a(a), b(a.b), s(a.s), at(at), firstRow(firstRow),
      lane(lane), rows{firstRow + floorDiv(lane, 4), 2, 1, 8},
      slope(f32(s.scores.scale * std::numbers::log2e)) {
  peak = b.registers("peak", DType::F32, {2}, f32(-INFINITY));
  total = b.registers("total", DType::F32, {2}, f32(0));
  decay = b.registers("decay", DType::F32, {2});
  lastOffset = b.registers("last_offset", DType::F32, {2}, f32(NAN));
  results = b.registers("results", DType::F32, {s.columns / 2}, f32(0));
  weights = b.registers("weights", a.attend->operands[1]->type, {s.tileKeys / 16, 8});
}

void OnlineSoftmax::forEachIn(const ArrayPtr &accumulators, Visit visit) {
  unrolled(b, "j", accumulators->shape[0] / 2, "i", 2,
           [&](const Expr &j, const Expr &i) { visit(i, j, accumulatorOf(accumulators, i, j)); });
}

PatchLoads OnlineSoftmax::startLoads(const Expr &keyTile) {
  SmallVector<TermRef, 2> roots = {s.scores.value};
  llvm::append_range(roots, llvm::drop_begin(a.attend->operands, 2));
  SmallVector<TermRef> loads =
      collect(roots, [&](TermRef term) { return isFold(term) || a.generator.isDefined(term); });
  llvm::erase_if(loads, [&](TermRef t) { return !isPlainLoad(t) || a.generator.isDefined(t); });
  return {a.scoring,
          loads,
          at.tile.point().moved(Axis::Column, keyTile * s.tileKeys),
          {Axis::Row, rows},
          {Axis::Column, {floorMod(lane, 4) * 2, s.tileKeys / 8, 2, 8}}};
}

void OnlineSoftmax::applyToScores(TermRef term, const ArrayPtr &scores, const PatchLoads &loads,
                                  bool multiplies) {
  // Only plain loads know to stay inside the matrix.
  const bool guarded = !llvm::all_of(loadsAlong(term, RowsAndColumns), isPlainLoad);
  forEachIn(scores, [&](const Expr &i, const Expr &j, const Address &score) {
    const Point point = loads.pointAt(i, j);
    const Value inside = allOf(a.scoring.boundsOf(point, {Axis::Row, Axis::Column}));
    b.when(guarded || multiplies ? inside : boolean(true), [&] {
      Bindings bindings = loads.bindingsAt(i, j);
      bindings.emplace_back(a.scoring.products[0].term, read(score));
      for (TermRef distance : s.scores.distances) {
        const Expr &index = distance->operands[0]->expr;
        const Expr first = a.scoring.evaluate(index, loads.pointAt(i, 0));
        auto asFloat = [](const Expr &whole) { return convert(integer(whole), DType::F32); };
        bindings.emplace_back(
            distance, kir::apply(Op::Add, {asFloat(first),
                                           asFloat(a.scoring.evaluate(index, point) - first)}));
      }
      const Value value = a.scoring.evaluate(term, point, bindings)[0];
      b.assign(score, multiplies ? kir::apply(Op::Mul, {read(score), value}) : value);
    });
  });
}

void OnlineSoftmax::applyMask(const ArrayPtr &scores, const PatchLoads &loads,
                              const Expr &keyTile) {
  const bool ragged = floorMod(a.group.keys, s.tileKeys) != 0;
  if (!ragged && !s.scores.mask)
    return;
  const Expr key = keyTile * s.tileKeys;
  const Value clear =
      allOf({{at.clearBegin, Condition::Le, key}, {key + s.tileKeys, Condition::Le, at.clearEnd}});
  b.when(kir::apply(Op::Not, {clear}), [&] {
    forEachIn(scores, [&](const Expr &i, const Expr &j, const Address &score) {
      const Point point = loads.pointAt(i, j);
      Value keeps = ragged ? allOf(a.scoring.boundsOf(point, Axis::Column)) : nullptr;
      if (s.scores.mask) {
        const Value passes = a.scoring.evaluate(s.scores.mask, point, {})[0];
        keeps = keeps ? kir::apply(Op::And, {keeps, passes}) : passes;
      }
      b.when(kir::apply(Op::Not, {keeps}), [&] { b.assign(score, f32(-INFINITY)); });
    });
  });
}

/// Returns for each row what must be added to `score * slope` to make the exponent of its weight.
ArrayPtr OnlineSoftmax::raiseMaxima(const ArrayPtr &scores) {
  // Up to here, rounding the offset moves a weight by less than a part in 20,000.
  constexpr double LargestOffset = 1024;
  const ArrayPtr top = b.registers("top", DType::F32, {2});
  ArrayPtr offset = b.registers("offset", DType::F32, {2});
  b.unrolled("i", 2, [&](const Expr &i) {
    b.assign({top, {i}}, read({peak, {i}}));
    b.unrolled("j", s.tileKeys / 4, [&](const Expr &j) {
      update(b, {top, {i}}, Op::Max, read(accumulatorOf(scores, i, j)));
    });
    foldLanes(b, {top, {i}}, Op::Max, LanesOfRow);
  });
  b.unrolled("i", 2, [&](const Expr &i) {
    // A row that has seen only -inf must add nothing, where -inf - -inf would give NaN.
    const Value base = b.let(
        "base", kir::apply(Op::Max, {read({top, {i}}), f32(-std::numeric_limits<float>::max())}));
    const Value fall = kir::apply(Op::Sub, {read({peak, {i}}), base});
    b.assign({decay, {i}}, exp2Of(kir::apply(Op::Mul, {fall, slope})));
    b.assign({peak, {i}}, read({top, {i}}));
    b.assign({offset, {i}}, kir::apply(Op::Mul, {base, f32(-slope->constant.real)}));
    if (s.lazy)
      b.assign({lastOffset, {i}}, read({offset, {i}}));
    const Value size = kir::apply(Op::Abs, {read({offset, {i}})});
    b.when(kir::apply(Op::Gt, {size, f32(LargestOffset)}), [&] {
      b.comment("Huge scores must lose their maximum before they are scaled.");
      b.unrolled("j", s.tileKeys / 4, [&](const Expr &j) {
        const Address score = accumulatorOf(scores, i, j);
        update(b, score, Op::Sub, base);
      });
      b.assign({offset, {i}}, f32(0));
      if (s.lazy)
        b.assign({lastOffset, {i}}, f32(NAN));
    });
  });
  return offset;
}

/// Turns products into scores, in place.
void OnlineSoftmax::score(const ArrayPtr &scores, const PatchLoads &loads, const Expr &keyTile) {
  b.setLocation(a.attend->operands[0]->location);
  if (s.scores.value != a.scoring.products[0].term)
    applyToScores(s.scores.value, scores, loads, /*multiplies=*/false);
  applyMask(scores, loads, keyTile);
}

/// Moves the maxima and the sums on, and turns the scores into weights, in place.
void OnlineSoftmax::weigh(const ArrayPtr &scores, const PatchLoads &loads) {
  b.comment("Weigh each key by exp(score - the row's maximum so far).");
  const ArrayPtr offset = raiseMaxima(scores);
  b.unrolled("i", 2, [&](const Expr &i) { update(b, {total, {i}}, Op::Mul, read({decay, {i}})); });
  forEachIn(scores, [&](const Expr &i, const Expr &, const Address &score) {
    b.assign(score, exp2Of(kir::apply(Op::Fma, {read(score), slope, read({offset, {i}})})));
    update(b, {total, {i}}, Op::Add, read(score));
  });
  for (TermRef factor : llvm::drop_begin(a.attend->operands, 2))
    applyToScores(factor, scores, loads, /*multiplies=*/true);
}

void OnlineSoftmax::pack(const ArrayPtr &scores) {
  b.unrolled("k", s.tileKeys / 16, [&](const Expr &k) {
    b.copy({{weights, {k, 0}}, {scores, {k * 8}}, 8});
  });
}

void OnlineSoftmax::rescale() {
  forEachIn(results, [&](const Expr &i, const Expr &, const Address &result) {
    update(b, result, Op::Mul, read({decay, {i}}));
  });
}

/// Makes the weights for the maxima that there are, leaving the scores. Returns this thread's sums
/// of them, which are NaN where a row has no moderate maximum.
ArrayPtr OnlineSoftmax::weighAsBefore(const ArrayPtr &scores) {
  ArrayPtr sums = b.registers("sums", DType::F32, {2}, f32(0));
  b.unrolled("k", s.tileKeys / 16, [&](const Expr &k) {
    const ArrayPtr run = b.registers("run", DType::F32, {8});
    b.unrolled("e", 8, [&](const Expr &e) {
      b.assign({run, {e}}, exp2Of(kir::apply(Op::Fma, {read({scores, {k * 8 + e}}), slope,
                                                       read({lastOffset, {rowOf(e)}})})));
    });
    b.copy({{weights, {k, 0}}, {run, {0}}, 8});
    b.unrolled("e", 8, [&](const Expr &e) {
      const Value weight =
          s.sumRounded ? convert(read({weights, {k, e}}), DType::F32) : read({run, {e}});
      update(b, {sums, {rowOf(e)}}, Op::Add, weight);
    });
  });
  return sums;
}

void OnlineSoftmax::begin(const ArrayPtr &scores, const PatchLoads &loads, const Expr &keyTile) {
  score(scores, loads, keyTile);
  weigh(scores, loads);
  pack(scores);
}

void OnlineSoftmax::advance(const ArrayPtr &scores, const PatchLoads &loads, const Expr &keyTile,
                            function_ref<void()> awaitResults) {
  // Well within the range of f16.
  constexpr double LargestSum = 1024;
  score(scores, loads, keyTile);
  auto weighAnew = [&] {
    weigh(scores, loads);
    if (!s.lazy)
      awaitResults();
    pack(scores);
    rescale();
  };
  if (!s.lazy)
    return weighAnew();

  awaitResults();
  b.comment("The old maxima will do, unless a weight comes out large.");
  const ArrayPtr sums = weighAsBefore(scores);
  const Value both = kir::apply(Op::Add, {read({sums, {0}}), read({sums, {1}})});
  const Value small = kir::apply(Op::Le, {both, f32(LargestSum)});
  const Address stale{b.registers("stale", DType::Bool, {}, kir::apply(Op::Not, {small})), {}};
  b.call(Intrinsic::WarpAny, stale);
  b.when(read(stale), weighAnew, [&] {
    b.unrolled("i", 2, [&](const Expr &i) { update(b, {total, {i}}, Op::Add, read({sums, {i}})); });
  });
}

/// Makes the stores of one value a row, and returns what the other stores need of each row.
SmallVector<std::pair<TermRef, ArrayPtr>> OnlineSoftmax::finishRows() {
  auto isOfRow = [](TermRef term) { return !term->variesWith(Axis::Column); };
  SmallVector<TermRef> needed;
  for (TermRef term : collect(s.mixing.group.getStoredValues(),
                              [&](TermRef term) { return isOfRow(term) || isFold(term); }))
    if (isOfRow(term) && term->passes > 0)
      needed.push_back(term->kind == Term::Lookup ? term->operands[0] : term);
  SmallVector<std::pair<TermRef, ArrayPtr>> finished;
  for (TermRef term : needed)
    finished.emplace_back(term, b.registers("of_row", term->type, {2}));

  Generator &generator = a.generator;
  b.unrolled("i", 2, [&](const Expr &i) {
    foldLanes(b, {total, {i}}, Op::Add, LanesOfRow);
    const Expr row = at.tile.row + rows.at(i);
    b.when(allOf({{row, Condition::Lt, a.group.rows}}), [&] {
      const Generator::Scope scope(generator);
      generator.bind(Axis::Row, row);
      const Value max =
          b.let("largest", kir::apply(Op::Mul, {read({peak, {i}}), f32(s.scores.scale)}));
      for (TermRef fold : a.group.getTerms(Term::Reduce))
        generator.define(fold, fold->reducer == Reducer::Max ? max : read({total, {i}}));
      for (const auto &[term, values] : finished)
        b.assign({values, {i}}, generator.evaluate(term));
      b.when(allOf({{floorMod(lane, 4), Condition::Eq, 0}}), [&] {
        for (const Store &store : a.group.stores)
          if (store.columns == 1)
            generator.store(store, generator.evaluate(store.value));
      });
    });
  });
  return finished;
}

void OnlineSoftmax::finish() {
  a.mixing.labelEpilogue();
  const SmallVector<std::pair<TermRef, ArrayPtr>> ofRows = finishRows();
  const Spread columns{floorMod(lane, 4) * 2, s.columns / 8, 2, 8};
  auto known = [&](const Expr &i, const Expr &j) {
    Bindings bindings = {{a.attend, read(accumulatorOf(results, i, j))}};
    for (const auto &[term, values] : ofRows)
      bindings.emplace_back(term, read({values, {i}}));
    return bindings;
  };
  if (!s.stage)
    return a.mixing.finishResults(at.tile, rows, columns, known);
  a.mixing.finishResults(at.tile, rows, columns, known,
                         [&](size_t, const Expr &i, const Expr &j, const ArrayPtr &pair) {
                           b.copy({{a.turning, {rows.at(i), columns.at(j)}}, {pair, {0}}, 2});
                         });
  b.call(Intrinsic::WarpBarrier);
  storeTurned();
  b.call(Intrinsic::WarpBarrier);
}

void OnlineSoftmax::storeTurned() {
  constexpr int Width = 8;
  const Store &store = s.mixing.group.stores[0];
  const ArrayPtr memory = b.buffer(store.buffer, a.generator.program.buffers[store.buffer]);
  b.unrolled("n", WarpRows * s.columns / Width / WarpSize, [&](const Expr &n) {
    const Index vector = unflatten(n * WarpSize + lane, {WarpRows, s.columns / Width});
    const Expr row = firstRow + vector[0], column = vector[1] * Width;
    const Point point = at.tile.point().moved(Axis::Row, row).moved(Axis::Column, column);
    b.when(allOf(a.mixing.boundsOf(point, {Axis::Row, Axis::Column})), [&] {
      const ArrayPtr run = b.registers("run", memory->type, {Width});
      b.copy({{run, {0}}, {a.turning, {row, column}}, Width});
      b.copy({{memory, {a.mixing.evaluate(store.offset, point)}}, {run, {0}}, Width});
    });
  });
}

} // namespace tcc::attention
