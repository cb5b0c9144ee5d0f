// Between a chain's two products: scores of products, weights of scores, and at the end the
// epilogue.

#include "AttentionBuilder.h"

namespace tcc::attention {

using namespace kir;

QueryRows::QueryRows(AttentionBuilder &a, const QueryTile &at, const Expr &firstRow,
                     const Expr &lane)
    : a(a), generator(a.generator), b(a.b), s(a.s), at(at), firstRow(firstRow), lane(lane),
      rows(accumulatorRows(firstRow, lane)) {
  if (a.attend->reducer == Reducer::SumExp)
    softmax.emplace(a);
  for (TermRef term : a.group.getContractions(Axis::Key))
    sums.push_back(
        {term, b.registers("results", DType::F32, {s.columns / 2}, zeroOf(DType::F32)),
         b.registers("weights", s.values.value->type, {s.weightTerms * s.tileKeys / 16, 8})});
}

void QueryRows::fetch(ArrayRef<TermRef> roots, Fragment &fragment) {
  auto isKnown = [&](TermRef t) {
    return generator.isDefined(t) || llvm::is_contained(s.perKey, t);
  };
  SmallVector<TermRef> loads = collect(roots, [&](TermRef t) { return isFold(t) || isKnown(t); });
  llvm::erase_if(loads, [&](TermRef t) { return !isPlainLoad(t) || isKnown(t); });
  fragment.fetch(loads);
}

Fragment QueryRows::startScores(const Expr &keyTile) {
  SmallVector<TermRef, 2> roots = s.scores.values;
  llvm::append_range(roots, llvm::drop_begin(a.attend->operands, 2));
  Fragment fragment(generator,
                    layOutTile(generator, at.tile.moved(Axis::Key, at.firstKeyOf(keyTile)), rows,
                               accumulatorColumns(Axis::Key, 0, s.tileKeys, lane),
                               generator.program.sizes.divides(2, a.group.keys) ? 2 : 1));
  fetch(roots, fragment);
  return fragment;
}

/// Each of `terms` takes the place of one product.
void QueryRows::applyToScores(ArrayRef<TermRef> terms, ArrayRef<ArrayPtr> products,
                              Fragment &fragment, const Expr &keyTile, bool multiplies) {
  if (terms.equals(s.products[0].term) && !multiplies)
    return;
  auto visit = [&](const Element &element) {
    const Index place = {accumulatorOf(element.row, element.column)};
    for (auto [product, scores] : llvm::zip(s.products, products))
      generator.define(product.term, read({scores, place}));
    // A distance is converted once for each row, at its first key.
    for (TermRef distance : s.scores.distances) {
      const Expr &index = distance->operands[0]->expr;
      const Expr here = generator.at(index), key = generator.get(Axis::Key);
      generator.bind(Axis::Key, at.firstKeyOf(keyTile) + floorMod(lane, 4) * 2);
      const Expr first = generator.at(index);
      generator.bind(Axis::Key, key);
      auto asFloat = [](const Expr &whole) { return convert(integer(whole), DType::F32); };
      generator.define(distance, kir::apply(Op::Add, {asFloat(first), asFloat(here - first)}));
    }
    SmallVector<Value, 2> values;
    for (TermRef term : terms)
      values.push_back(terms.size() == 1 ? generator.evaluate(term)
                                         : b.let("weight", generator.evaluate(term)));
    for (auto [value, scores] : llvm::zip(values, products))
      b.assign({scores, place},
               multiplies ? kir::apply(Op::Mul, {read({scores, place}), value}) : value);
  };
  // Only what was fetched is safe to use outside the matrix.
  if (multiplies ||
      !llvm::all_of(loadsAlong(terms, setOf(Axis::Row) | setOf(Axis::Key)), isPlainLoad))
    fragment.compute({}, {}, visit);
  else
    fragment.forEach(visit);
}

/// Turns the products into scores. Only a tile that is not clear reads or computes its masks.
void QueryRows::makeScores(ArrayRef<ArrayPtr> products, Fragment &fragment, const Expr &keyTile) {
  const Expr key = at.firstKeyOf(keyTile);
  const Value clear =
      allOf({lessOrEqual(at.clearBegin, key), lessOrEqual(key + s.tileKeys, at.clearEnd)});
  b.when(
      s.scores.masked.empty() ? boolean(false) : kir::apply(Op::Not, {clear}),
      [&] {
        Fragment withMask = fragment;
        fetch(s.scores.masked, withMask);
        applyToScores(s.scores.masked, products, withMask, keyTile, /*multiplies=*/false);
      },
      [&] { applyToScores(s.scores.values, products, fragment, keyTile, /*multiplies=*/false); });

  const bool moved = at.shift != 0, ragged = moved || floorMod(a.group.keys, s.tileKeys) != 0;
  if (!ragged && !s.scores.mask.test)
    return;
  b.when(kir::apply(Op::Not, {clear}), [&] {
    fragment.forEach([&](const Element &element) {
      Value keeps =
          !ragged ? nullptr
          : moved ? allOf({lessOrEqual(0, generator.get(Axis::Key)), generator.isInside(Axis::Key)})
                  : allOf(generator.isInside(Axis::Key));
      if (s.scores.mask.test) {
        const Value passes = generator.evaluate(s.scores.mask.test);
        keeps = keeps ? kir::apply(Op::And, {keeps, passes}) : passes;
      }
      b.when(kir::apply(Op::Not, {keeps}), [&] {
        for (const ArrayPtr &scores : products.take_front(sums.size()))
          b.assign({scores, {accumulatorOf(element.row, element.column)}}, f32(s.scores.hidden));
      });
    });
  });
}

void QueryRows::advance(ArrayRef<ArrayPtr> products, Fragment &fragment, const Expr &keyTile,
                        function_ref<void()> awaitResults) {
  b.setLocation(a.attend->operands[0]->location);
  const ArrayPtr &scores = products[0];
  const bool isLazy = s.lazy && awaitResults;
  // A mask's loads can then have the registers of the last weights.
  if (isLazy && !s.scores.masked.empty())
    awaitResults();
  makeScores(products, fragment, keyTile);
  auto weigh = [&] {
    if (softmax)
      softmax->weigh(scores);
    for (TermRef factor : llvm::drop_begin(a.attend->operands, 2))
      applyToScores(factor, products, fragment, keyTile, /*multiplies=*/true);
    if (awaitResults && !isLazy)
      awaitResults();
    b.unrolled("k", s.tileKeys / 16, [&](const Expr &k) {
      for (auto [sum, exact] : llvm::zip(sums, products))
        a.roundWeights(sum.weights, k, {exact, {k * 8}});
    });
    if (softmax && awaitResults)
      softmax->rescale(sums[0].results);
  };
  if (!isLazy)
    return weigh();
  if (s.scores.masked.empty())
    awaitResults();
  softmax->weighLazily(scores, sums[0].weights, weigh);
}

/// Makes the stores of one value a row, and gives `fragment` what its `stores` need of each row.
void QueryRows::finishRows(Fragment &fragment, ArrayRef<Store> stores) {
  auto isOfRow = [](TermRef term) { return !term->variesWith(Axis::Column); };
  SmallVector<std::pair<TermRef, ArrayPtr>> needed;
  for (TermRef term :
       collect(valuesOf(stores), [&](TermRef t) { return isOfRow(t) || isFold(t); })) {
    if (!isOfRow(term) || term->sweeps == 0)
      continue;
    term = term->kind == Term::Lookup ? term->operands[0] : term;
    const ArrayPtr values = b.registers("of_row", term->type, {2});
    needed.emplace_back(term, values);
    fragment.bind(term, [values](const Element &element) { return read({values, {element.row}}); });
  }
  softmax->finish();
  b.unrolled("i", 2, [&](const Expr &i) {
    const Generator::Scope scope(generator);
    const Value spoilt = isSpoilt(sums[0], i);
    if (!spoilt)
      softmax->publish(i);
    generator.bind(Axis::Row, at.tile[Axis::Row] + rows.at(i));
    b.when(generator.isInside(Axis::Row), [&] {
      if (spoilt)
        repairSoftmax(i, spoilt);
      for (const auto &[term, values] : needed)
        b.assign({values, {i}}, generator.evaluate(term));
      b.when({equal(floorMod(lane, 4), 0), equal(at.tile[Axis::Column], 0)}, [&] {
        for (const Store &store : a.group.stores)
          if (store.columns == 1)
            generator.store(store, generator.evaluate(store.value));
      });
    });
  });
}

void QueryRows::finish() {
  matmul::labelEpilogue(generator);
  SmallVector<Store> stores;
  llvm::copy_if(a.group.stores, std::back_inserter(stores),
                [](const Store &store) { return store.columns != 1; });
  Fragment fragment(generator, layOutTile(generator, at.tile, rows,
                                          accumulatorColumns(Axis::Column, 0, s.columns, lane),
                                          s.storeVector));
  for (const Sum &sum : sums) {
    fragment.bind(sum.term, [&](const Element &e) {
      return read({sum.results, {accumulatorOf(e.row, e.column)}});
    });
    if (s.boost != 1)
      b.unrolled("e", s.columns / 2, [&](const Expr &e) {
        update(b, {sum.results, {e}}, Op::Mul, f32(1 / s.boost));
      });
    if (softmax)
      finishRows(fragment, stores);
    else
      repairSum(sum);
  }
  fragment.fetch(loadsAlong(valuesOf(stores), AnyAxis));
  if (!s.viaShared)
    return fragment.compute({}, stores);
  for (const Store &store : stores)
    storeViaShared(fragment, store);
}

/// A change of layout: from pairs of columns to vectors of 16 bytes.
void QueryRows::storeViaShared(Fragment &fragment, const Store &store) {
  constexpr int Width = 8;
  auto inShared = [&] {
    return a.finished(generator.get(Axis::Row) - at.tile[Axis::Row], generator.get(Axis::Column));
  };
  fragment.write(store.value, a.finished(0, 0).array, /*guarded=*/true,
                 [&](const Element &) { return inShared(); });
  b.call(Intrinsic::WarpBarrier);
  b.unrolled("n", WarpRows * s.columns / Width / WarpSize, [&](const Expr &n) {
    const Index vector = unflatten(n * WarpSize + lane, {WarpRows, s.columns / Width});
    const Generator::Scope scope(generator);
    generator.moveTo(
        at.tile.moved(Axis::Row, firstRow + vector[0]).moved(Axis::Column, vector[1] * Width));
    b.when({generator.isInside(Axis::Row), generator.isInside(Axis::Column)}, [&] {
      const ArrayPtr run = b.registers("run", store.value->type, {Width});
      b.copy({{run, {0}}, inShared(), Width});
      b.copy({generator.addressOf(store.buffer, store.offset), {run, {0}}, Width});
    });
  });
  b.call(Intrinsic::WarpBarrier);
}

} // namespace tcc::attention
