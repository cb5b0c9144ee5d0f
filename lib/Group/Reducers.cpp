// The table of reducers.

#include "tcc/Group/Reducers.h"

#include "tcc/IR/Reducers.h"

#include <cfloat>
#include <numbers>

namespace tcc {

static TermRef keepIfUnbeaten(TermPool &terms, TermRef position, TermRef from, TermRef to) {
  TermRef stands = terms.apply(Op::Eq, {from, to});
  if (isFloat(from->type))
    stands = terms.apply(Op::Or, {stands, terms.apply(Op::Ne, {from, from})});
  const TermRef none = terms.constant(identityOf(Reducer::Min, position->type));
  return terms.apply(Op::Select, {stands, position, none});
}

static TermRef scaleDown(TermPool &terms, TermRef sum, TermRef from, TermRef to) {
  const bool single = from->type == DType::F32;
  // What has seen only -inf must add nothing, where -inf - -inf would give NaN.
  const TermRef floor = terms.constant(Scalar::ofReal(from->type, single ? -FLT_MAX : -DBL_MAX));
  const TermRef gap = terms.apply(Op::Sub, {from, terms.apply(Op::Max, {to, floor})});
  // The approximation is exact at 0, and its error grows only as the term itself vanishes.
  const TermRef scale =
      single ? terms.apply(Op::Exp2, {terms.apply(Op::Mul, {gap, terms.f32(std::numbers::log2e)})},
                           /*approximate=*/true)
             : terms.apply(Op::Exp, {gap});
  return sum ? terms.apply(Op::Mul, {sum, scale}) : scale;
}

const ReducerRule &ruleOf(Reducer reducer) {
  using enum Reducer;
  static const ReducerRule Rules[] = {
      {"sum", Sum},
      {"product", Prod},
      {"largest", Max},
      {"smallest", Min},
      // Of the positions that stand, the first wins.
      {"best", Min, Max, keepIfUnbeaten},
      {"best", Min, Min, keepIfUnbeaten},
      {"sum_exp", Sum, Max, scaleDown},
  };
  return Rules[static_cast<size_t>(reducer)];
}

TermRef keyOf(TermRef fold, TermPool &terms) {
  const std::optional<Reducer> key = ruleOf(fold->reducer).key;
  if (!key)
    return nullptr;
  return terms.get({.kind = Term::Fold,
                    .type = fold->operands[0]->type,
                    .operands = {fold->operands[0]},
                    .expr = fold->expr,
                    .reducer = *key,
                    .axis = fold->axis,
                    .location = fold->location});
}

} // namespace tcc
