// The terms of a chain. Two rewrites make one pass over the keys of it. The factors of the weights
// that are the same for all keys, such as the softmax's denominator, move after the contraction.
// What is left is `exp(score - max)`, whose sums can be rescaled as the maximum grows.

#include "Inliner.h"

#include "tcc/Fusion/Rewriter.h"

#include <cmath>

namespace tcc {
namespace {

/// The weights as `exp(score - max) * perKey * perRow`, but for rows that are set to zero.
class Factors {
public:
  Factors(TermPool &terms, TermRef max, DType narrow)
      : perRow(terms.f32(1)), terms(terms), max(max), narrow(narrow) {}

  /// Whether `weights` has that form.
  bool match(TermRef weights) {
    while (isRounding(weights))
      weights = weights->operands[0];
    if (weights->kind == Term::Apply && weights->op == Op::Select &&
        !weights->operands[0]->variesWith(Axis::Column)) {
      for (unsigned side : {1, 2}) {
        if (weights->operands[side] != terms.f32(0))
          continue;
        const TermRef test = weights->operands[0];
        zeroed = side == 1 ? test : terms.apply(Op::Not, {test});
        weights = weights->operands[3 - side];
        break;
      }
    }
    return add(weights, Op::Mul) && exponentials == 1;
  }

  TermRef perKey = nullptr, perRow, zeroed = nullptr;
  /// Whether the scores were lowered by something other than just their maximum.
  bool shifted = false;

private:
  /// Whether it is a cast to or from the type to which the weights are rounded anyway.
  bool isRounding(TermRef term) const {
    return term->kind == Term::Cast && (term->type == narrow || term->operands[0]->type == narrow);
  }

  void combine(TermRef &into, Op op, TermRef factor) {
    const TermRef one = terms.f32(1);
    into = op == Op::Mul && (!into || into == one) ? factor
                                                   : terms.apply(op, {into ? into : one, factor});
  }

  bool add(TermRef term, Op op) {
    if (term->type == DType::F32 && !term->variesWith(Axis::Column)) {
      combine(perRow, op, term);
      return true;
    }
    if (term->type == DType::F32 && llvm::none_of(collect(term), isFold)) {
      combine(perKey, op, term);
      return true;
    }
    if (isRounding(term))
      return add(term->operands[0], op);
    if (term->kind != Term::Apply || term->type != DType::F32 || op == Op::Div)
      return false;
    if (term->op == Op::Mul || term->op == Op::Div)
      return add(term->operands[0], Op::Mul) && add(term->operands[1], term->op);
    return term->op == Op::Exp && ++exponentials == 1 && addShift(term->operands[0]);
  }

  /// `exp(score - c)` is `exp(score - max) * exp(max - c)`, which covers `exp(log_softmax(score))`.
  bool addShift(TermRef exponent) {
    const TermRef score = max->operands[0];
    TermRef rest = exponent;
    while (rest != score && rest->kind == Term::Apply && rest->op == Op::Sub &&
           !rest->operands[1]->variesWith(Axis::Column))
      rest = rest->operands[0];
    if (rest != score || exponent == score)
      return false;
    shifted = exponent->operands[0] != score || exponent->operands[1] != max;
    if (shifted) {
      const TermRef atMax = rewrite(exponent, terms, [&](TermRef term) {
        return term == score ? max : term->variesWith(Axis::Column) ? nullptr : term;
      });
      combine(perRow, Op::Mul, terms.apply(Op::Exp, {atMax}));
    }
    return true;
  }

  TermPool &terms;
  const TermRef max;
  const DType narrow;
  int exponentials = 0;
};

} // namespace

TermRef Inliner::foldInChain(NodeId id, Chain &chain) {
  if (id == chain.product)
    return multiplyKeys(chain);
  if (id == chain.result)
    return attend(chain);
  return like(id, {.kind = Term::Reduce,
                   .operands = {pull(chain.scores, chain.members[chain.scores])},
                   .expr = chain.group.keys,
                   .reducer = graph[id].reducer});
}

TermRef Inliner::multiplyKeys(Chain &chain) {
  auto operand = [&](unsigned side) {
    Index index = chain.members[chain.product];
    index[index.size() - 1 - side] = axisVariable(Axis::Depth, chain.group.depth);
    return pull(graph[chain.product].operands[side], index);
  };
  const TermRef queries = operand(chain.querySide), keys = operand(1 - chain.querySide);
  if (queries->variesWith(Axis::Column) || keys->variesWith(Axis::Row))
    chain.refuse("the rows of its weights do not all have the same keys");
  return like(chain.product, {.kind = Term::Contract,
                              .operands = {queries, keys},
                              .mayRoundTo = graph[chain.product].mayRoundTo});
}

TermRef Inliner::attend(Chain &chain) {
  const Node &node = graph[chain.result];
  const Group &group = chain.group;
  const unsigned side = 1 - chain.weightSide;
  const TermRef values =
      pull(node.operands[side],
           chain.indexOperand(graph, side, axisVariable(Axis::Column, group.columns),
                              axisVariable(Axis::Depth, group.keys)));
  const NodeId weights = node.operands[chain.weightSide];
  const TermRef max = foldInChain(chain.statistics[0], chain);
  Factors factors(terms, max, values->type);
  if (!factors.match(pull(weights, chain.members[weights])))
    chain.refuse("its weights are not a multiple of exp(score - max(score))");

  Term sum{.kind = Term::Attend, .operands = {max->operands[0], values}, .expr = group.keys};
  if (factors.perKey)
    sum.operands.push_back(factors.perKey);
  // As written, an infinite maximum is subtracted from itself. Less anything else, a row of nothing
  // but -inf has weights of 0, and `perRow` says whether it is so. A sum over no keys is 0.
  const TermRef ifInfinite =
      factors.shifted ? terms.apply(Op::Mul, {factors.perRow, terms.f32(0)}) : terms.f32(NAN);
  TermRef scale =
      terms.apply(Op::Select, {terms.apply(Op::IsInf, {max}), ifInfinite, factors.perRow});
  if (const Condition isEmpty{group.keys, Condition::Eq, 0};
      program.sizes.decide(isEmpty).value_or(true))
    scale = terms.apply(Op::Select, {terms.test(isEmpty), terms.f32(0), scale});
  const TermRef scaled = terms.apply(Op::Mul, {like(chain.result, std::move(sum)), scale});
  return factors.zeroed ? terms.apply(Op::Select, {factors.zeroed, terms.f32(0), scaled}) : scaled;
}

} // namespace tcc
