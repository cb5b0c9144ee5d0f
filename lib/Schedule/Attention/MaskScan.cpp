// A finite mask hides a key only if no score can outweigh it. Where the score is a monotonic
// function of the product, a bound on all products gives each score a least and a greatest value.
// A key whose greatest lies far below another's least has a weight of exactly 0. So a row that is
// masked throughout keeps all its keys, and so does every row if the products may be huge or NaN.

#include "Scores.h"

#include "tcc/Group/Rewriter.h"
#include "tcc/Rewrites/Rewrites.h"

#include <cfloat>

namespace tcc {
namespace {

/// Up to here a row has few tiles to skip, and a pass over the queries and keys costs a quarter of
/// the attention's time.
constexpr int64_t FewKeys = 512;

/// A score with its masks taken off, and the test that they change nothing. That may be null.
struct Unmasked {
  TermRef score, isClear;
};

/// An addend that is computed from positions alone, or loaded for each head, is taken for a bias.
bool mayBeMask(TermRef addend, const Group &chain, TermPool &terms) {
  auto isOfKeys = [](TermRef term) { return term->variesWith(Axis::Key); };
  return llvm::any_of(findTests(addend), isOfKeys) ||
         (!loadsAlong(addend, setOf(Axis::Key)).empty() &&
          countNeighbours(addend, chain, terms) != 1);
}

/// Nothing unless `term` is a monotonic function of the product.
std::optional<Unmasked> takeMasksOff(TermRef term, const Group &chain, TermPool &terms) {
  if (isFold(term))
    return Unmasked{term, nullptr};
  if (term->is(Op::Fma))
    term = terms.apply(Op::Add, {terms.apply(Op::Mul, {term->operands[0], term->operands[1]}),
                                 term->operands.back()});
  const ArrayRef<TermRef> operands = term->operands;
  const size_t path = llvm::find_if(operands, needsFold) - operands.begin();
  const bool isMonotonic =
      term->kind == Term::Cast || (term->is(Op::Div) && path == 0) ||
      term->is(Op::Add, Op::Sub, Op::Mul, Op::Neg, Op::Min, Op::Max, Op::Tanh, Op::Select);
  if (!isMonotonic || !isFloat(term->type) || llvm::count_if(operands, needsFold) != 1)
    return std::nullopt;
  const std::optional<Unmasked> inner = takeMasksOff(operands[path], chain, terms);
  if (!inner)
    return std::nullopt;

  auto unless = [&](TermRef test) {
    return Unmasked{inner->score, both(inner->isClear, test, terms)};
  };
  if (term->is(Op::Select) && operands[0]->variesWith(Axis::Key))
    return unless(path == 1 ? operands[0] : terms.apply(Op::Not, {operands[0]}));
  if ((term->is(Op::Add) || (term->is(Op::Sub) && path == 0)) &&
      mayBeMask(operands[1 - path], chain, terms))
    return unless(terms.apply(Op::Eq, {operands[1 - path], terms.zero(term->type)}));
  Term bare = *term;
  bare.operands[path] = inner->score;
  return Unmasked{terms.get(std::move(bare)), inner->isClear};
}

class Scanner {
public:
  Scanner(const Group &chain, std::vector<Group> &groups, FusedProgram &program)
      : chain(chain), product(chain.getContractions().front()), groups(groups), program(program),
        terms(*program.terms) {}

  TermRef withProduct(TermRef score, TermRef value) {
    return rewrite(score, terms, [&](TermRef term) { return term == product ? value : nullptr; });
  }

  /// No product is larger than that of the largest queries and keys, element by element.
  TermRef measureProducts() {
    // The shorter of the two repeats its last row, if it has one.
    Expr length = maxOf(chain.rows, chain.keys);
    if (!program.sizes.atMost(1, chain.rows * chain.keys))
      length = minOf(length, chain.rows * chain.keys);
    const Expr count = chain.batch * length;
    const Index at = unflatten(axisVariable(Axis::Column, count), {chain.batch, length});
    Rewriter rewriter(terms, {at[0], minOf(at[1], chain.rows - 1), 0,
                              axisVariable(Axis::Row, chain.depth), minOf(at[1], chain.keys - 1)});
    SmallVector<TermRef> largest;
    for (TermRef operand : product->operands)
      largest.push_back(
          fold(Reducer::Max,
               terms.apply(Op::Abs, {terms.cast(rewriter.rewrite(operand), DType::F32)}), count));
    largest =
        store("largest", largest, chain.depth, count, axisVariable(Axis::Column, chain.depth));
    // A little more, for the rounding of this sum and of the product.
    return terms.apply(
        Op::Mul, {fold(Reducer::Sum, terms.apply(Op::Mul, largest), chain.depth), terms.f32(1.02)});
  }

  /// Stores each row's intervals, and then each tile's. A key counts where `passes` holds, or if
  /// there is a `bound` on the products, where `written` may have a weight.
  MaskIntervals scan(TermRef passes, TermRef isClear, TermRef written, TermRef bound,
                     int tileRows) {
    const TermRef mask = bound ? withProduct(written, terms.f32(0)) : passes;
    const Expr sharers = countNeighbours(mask, chain, terms);
    const Shape rows = {floorDiv(chain.batch, sharers),
                        mask->variesWith(Axis::Row) ? chain.rows : 1};
    const Index at = unflatten(axisVariable(Axis::Row, elementCount(rows)), rows);
    const Index axes = {at[0] * sharers, at[1], 0, 0, axisVariable(Axis::Column, chain.keys)};
    SmallVector<TermRef> ends =
        findEnds(bound ? mayWeigh(written, bound, axes) : Rewriter(terms, axes).rewrite(passes),
                 Rewriter(terms, axes).rewrite(isClear));

    const Shape tiles = {rows[0], ceilDiv(rows[1], tileRows)};
    if (rows[1] != 1) {
      const Index tile = unflatten(axisVariable(Axis::Row, elementCount(tiles)), tiles);
      const Expr row =
          minOf(tile[1] * tileRows + axisVariable(Axis::Column, tileRows), rows[1] - 1);
      ends = store("row_keys", ends, elementCount(rows), chain.keys, flatten({tile[0], row}, rows));
      constexpr Reducer Joins[] = {Reducer::Min, Reducer::Max, Reducer::Max, Reducer::Min};
      for (auto [end, reducer] : llvm::zip(ends, Joins))
        end = fold(reducer, end, tileRows);
    }
    const Index own = {floorDiv(chain.getVariable(Axis::Batch), sharers),
                       rows[1] == 1 ? 0 : floorDiv(chain.getVariable(Axis::Row), tileRows)};
    Index found;
    for (TermRef end : store("tile_keys", ends, elementCount(tiles),
                             rows[1] == 1 ? chain.keys : tileRows, flatten(own, tiles)))
      found.push_back(terms.lookup(terms.cast(end, DType::I64), chain.keys + 1)->expr);
    return {nullptr, {found[0], found[1]}, {found[2], found[3]}};
  }

private:
  TermRef fold(Reducer reducer, TermRef element, const Expr &count) {
    return terms.get({.kind = Term::Fold,
                      .type = element->type,
                      .operands = {element},
                      .expr = count,
                      .reducer = reducer});
  }

  /// Adds a reduction that stores `values` for each of its `rows`, and loads those of row `wanted`.
  SmallVector<TermRef> store(StringRef name, ArrayRef<TermRef> values, const Expr &rows,
                             const Expr &columns, const Expr &wanted) {
    const DType type = values[0]->type;
    const unsigned buffer = program.addWorkspace(name, type, {int64_t(values.size()), rows});
    Group &group = groups.emplace_back(Group{.rows = rows, .columns = columns});
    group.notFused = {"It helps to find the tiles that an attention's mask hides."};
    SmallVector<TermRef> loads;
    for (TermRef value : values) {
      const Expr first = rows * int64_t(loads.size());
      group.stores.push_back({buffer, first + group.getVariable(Axis::Row), value, 1});
      loads.push_back(terms.load(buffer, type, first + wanted));
    }
    return loads;
  }

  TermRef mayWeigh(TermRef score, TermRef bound, const Index &axes) {
    // exp(-104) is 0 in f32.
    constexpr double Gap = 128;
    SmallVector<TermRef, 2> extremes;
    for (TermRef extreme : {bound, terms.apply(Op::Neg, {bound})}) {
      Rewriter rewriter(terms, axes);
      rewriter.replace(product, extreme);
      extremes.push_back(rewriter.rewrite(score));
    }
    const TermRef peak = fold(Reducer::Max, terms.apply(Op::Min, extremes), chain.keys);
    // Finite, so that -inf lies below it even in a row that has nothing else.
    const TermRef floor =
        terms.apply(Op::Max, {terms.apply(Op::Sub, {peak, terms.f32(Gap)}), terms.f32(-FLT_MAX)});
    return terms.apply(Op::Not, {terms.apply(Op::Lt, {terms.apply(Op::Max, extremes), floor})});
  }

  /// Where the keys that count begin and end, and the last run of clear ones.
  SmallVector<TermRef> findEnds(TermRef counts, TermRef isClear) {
    auto number = [&](const Expr &index) { return terms.cast(terms.position(index), DType::I32); };
    const Expr key = axisVariable(Axis::Column, chain.keys);
    auto extreme = [&](Reducer reducer, TermRef test, const Expr &value, const Expr &otherwise) {
      return fold(reducer, terms.apply(Op::Select, {test, number(value), number(otherwise)}),
                  chain.keys);
    };
    const TermRef clearEnd = extreme(Reducer::Max, isClear, key + 1, 0);
    const TermRef breaks = terms.apply(
        Op::And, {terms.apply(Op::Not, {isClear}), terms.apply(Op::Lt, {number(key), clearEnd})});
    return {extreme(Reducer::Min, counts, key, chain.keys),
            extreme(Reducer::Max, counts, key + 1, 0), extreme(Reducer::Max, breaks, key + 1, 0),
            clearEnd};
  }

  const Group &chain;
  const TermRef product;
  std::vector<Group> &groups;
  FusedProgram &program;
  TermPool &terms;
};

/// Whether the score is capped, or its mask so low, that only the ends of f32's range outweigh it.
bool absorbsProducts(TermRef score) {
  return llvm::any_of(collect(score, isFold), [](TermRef term) {
    return term->is(Op::Tanh) || (std::isfinite(term->value.real) && term->value.real < -3e38);
  });
}

} // namespace

bool isShared(TermRef mask, const Group &chain, TermPool &terms) {
  // A scan spends about as many instructions on an element as attention does on three scores.
  constexpr int64_t FewestHeads = 4;
  return mask->variesWith(Axis::Key) &&
         (!mask->variesWith(Axis::Row) ||
          countNeighbours(mask, chain, terms).getConstant().value_or(FewestHeads) >= FewestHeads);
}

std::optional<MaskIntervals> scanMask(ScoreFunction &function, TermRef written, TermRef passes,
                                      const Group &chain, int tileRows, ScheduleContext &context,
                                      std::vector<Group> &scans) {
  // Fewer scores take about as long as the scan's launches. A tile costs the same with few rows.
  constexpr int64_t FewestScores = 1 << 25, RowsOfTile = 128;
  TermPool &terms = *context.program.terms;
  Sizes &sizes = context.program.sizes;
  Scanner scanner(chain, scans, context.program);
  const TermRef whole = scanner.withProduct(written, terms.f32(0));
  const std::optional<Unmasked> unmasked = takeMasksOff(function.values[0], chain, terms);
  const bool isFinite = function.hidden != 0 && unmasked && unmasked->isClear &&
                        !(passes && needsFold(passes)) && isShared(whole, chain, terms);
  if (!isFinite && (!passes || needsFold(passes) || !isShared(passes, chain, terms)))
    return std::nullopt;

  const TermRef bare = isFinite ? unmasked->score : function.values[0];
  const bool pays =
      !loadsEachScore(bare) &&
      sizes.atMost(FewestScores, chain.batch * maxOf(chain.rows, RowsOfTile) * chain.keys) &&
      ((isFinite ? whole : passes)->variesWith(Axis::Row) || !sizes.atMost(chain.keys, FewKeys));
  if (!context.choices.flag("scan_mask", pays))
    return std::nullopt;
  if (!isFinite)
    return scanner.scan(passes, passes, written, nullptr, tileRows);
  const bool measures = context.choices.flag(
      "bound_scores", !absorbsProducts(written) && !sizes.atMost(chain.rows, FewKeys) &&
                          !sizes.atMost(chain.keys, FewKeys));
  function.values[0] = bare;
  return scanner.scan(passes, both(passes, unmasked->isClear, terms), written,
                      measures ? scanner.measureProducts() : terms.f32(0x1p126), tileRows);
}

} // namespace tcc
