// Takes the masks and the scale off a score, so that most tiles need neither.

#include "MaskIntervals.h"

#include "tcc/Group/Rewriter.h"
#include "tcc/Rewrites/Rewrites.h"
#include "tcc/Schedule/Attention.h"

#include "llvm/ADT/SmallPtrSet.h"

#include <cmath>

namespace tcc {
namespace {

class ScoreParts {
public:
  ScoreParts(TermPool &terms, double hidden) : terms(terms), hidden(hidden) {}

  /// `root` where all `clauses` hold. Where one fails, it is `hidden`. A clause is any test that
  /// alone makes it so, wherever that stands: under a sum, a factor or a sigmoid.
  TermRef unmask(TermRef root, function_ref<bool(const Clause &)> isWanted) {
    constexpr size_t MostTests = 32;
    llvm::SmallPtrSet<TermRef, 8> tried;
    while (tried.size() < MostTests) {
      const SmallVector<TermRef> all = collect(root, isOpaque);
      const auto *test = llvm::find_if(all, [&](TermRef term) {
        return term->type == DType::Bool && term->kind != Term::Constant &&
               tried.insert(term).second;
      });
      if (test == all.end())
        break;
      for (bool truth : {false, true})
        if (is(assume(root, *test, truth), hidden) && isWanted({*test, truth})) {
          clauses.push_back({*test, truth});
          root = assume(root, *test, !truth);
          break;
        }
    }
    return root;
  }

  SmallVector<Clause> clauses;

private:
  static bool isOpaque(TermRef term) {
    return term->kind != Term::Apply && term->kind != Term::Cast;
  }
  static bool is(TermRef term, double value) {
    return term->kind == Term::Constant && castTo(term->value, DType::F64).real == value;
  }

  TermRef assume(TermRef root, TermRef test, bool truth) {
    llvm::DenseMap<TermRef, TermRef> known = {
        {test, terms.constant(Scalar::ofInteger(DType::Bool, truth))}};
    for (TermRef old : collect(root, isOpaque)) {
      Term term = *old;
      for (TermRef &operand : term.operands)
        operand = known.lookup(operand);
      known.try_emplace(old, isOpaque(old) ? old : simplify(std::move(term)));
    }
    return known[root];
  }

  /// A key that is masked out counts for nothing, so here `-inf + x` is -inf and `0 * x` is 0.
  TermRef simplify(Term term) {
    SmallVector<Scalar, 3> values;
    for (TermRef operand : term.operands)
      if (operand->kind == Term::Constant)
        values.push_back(operand->value);
    if (values.size() == term.operands.size())
      return terms.constant(
          castTo(term.kind == Term::Cast ? values[0] : evaluate(term.op, values), term.type));
    if (values.empty())
      return terms.get(std::move(term));
    const TermRef a = term.operands.front(), b = term.operands[1], last = term.operands.back();
    if (term.op == Op::Select && a->kind == Term::Constant)
      return a->value.integer ? b : last;
    if (term.op == Op::Fma) {
      const TermRef product =
          simplify({.kind = Term::Apply, .type = term.type, .operands = {a, b}, .op = Op::Mul});
      if (product->kind == Term::Constant || is(last, 0) || is(last, -INFINITY))
        return simplify(
            {.kind = Term::Apply, .type = term.type, .operands = {product, last}, .op = Op::Add});
    }
    if ((term.op == Op::Sub && is(a, -INFINITY)) || (term.op == Op::Div && hidden == 0 && is(a, 0)))
      return a;
    const bool isLogical = term.type == DType::Bool && (term.op == Op::And || term.op == Op::Or);
    for (auto [constant, other] : {std::pair(a, b), std::pair(b, a)}) {
      if (isLogical && constant->kind == Term::Constant)
        return is(constant, term.op == Op::Or) ? constant : other;
      if ((term.op == Op::Add && is(constant, 0)) || (term.op == Op::Mul && is(constant, 1)))
        return other;
      if ((term.op == Op::Add && is(constant, -INFINITY)) ||
          (term.op == Op::Mul && hidden == 0 && is(constant, 0)))
        return constant;
    }
    return terms.get(std::move(term));
  }

  TermPool &terms;
  const double hidden;
};

/// `base ** distance` for a whole distance, by one exponential.
TermRef raise(TermRef base, TermRef distance, TermRef isOdd, TermPool &terms) {
  // Short of infinite, so that any base to the power of 0 is 1.
  TermRef rate = terms.apply(Op::Log2, {terms.apply(Op::Abs, {base})});
  rate = terms.apply(Op::Min, {terms.apply(Op::Max, {rate, terms.f32(-1e30)}), terms.f32(1e30)});
  const TermRef flips = terms.apply(Op::And, {isOdd, terms.apply(Op::Lt, {base, terms.f32(0)})});
  return terms.apply(Op::Mul, {terms.apply(Op::Exp2, {terms.apply(Op::Mul, {distance, rate})},
                                           /*approximate=*/true),
                               terms.apply(Op::Select, {flips, terms.f32(-1), terms.f32(1)})});
}

/// Finds the distances that a bias or a decay turns into floats. A conversion from 64 bits costs
/// more than an exponential, and these need only one for each row and tile.
void findDistances(ScoreFunction &function, const Expr &key, FusedProgram &program) {
  // A float holds these exactly, and also those a tile further on.
  constexpr int64_t LargestDistance = 1 << 23;
  TermPool &terms = *program.terms;
  llvm::DenseMap<TermRef, TermRef> replacements;
  const SmallVector<TermRef> all = collect(function.value, isFold);
  for (TermRef cast : all) {
    if (cast->kind != Term::Cast || cast->type != DType::F32 ||
        cast->operands[0]->type != DType::I64)
      continue;
    const TermRef integer = cast->operands[0];
    const bool isAbs = integer->kind == Term::Apply && integer->op == Op::Abs;
    const std::optional<Expr> index =
        asSmallIndex(isAbs ? integer->operands[0] : integer, LargestDistance, program.sizes);
    if (!index || !index->uses(key) || ((*index - key).uses(key) && (*index + key).uses(key)))
      continue;
    const TermRef distance = terms.cast(terms.position(*index), DType::F32);
    function.distances.push_back(distance);
    replacements[cast] = isAbs ? terms.apply(Op::Abs, {distance}) : distance;
    for (TermRef power : all)
      if (power->op == Op::Pow && power->approximate && power->operands[1] == cast &&
          !power->operands[0]->variesWith(Axis::Key))
        replacements[power] = raise(power->operands[0], replacements.lookup(cast),
                                    terms.test({floorMod(*index, 2), Condition::Eq, 1}), terms);
  }
  function.value = rewrite(function.value, terms, [&](TermRef term) {
    return isFold(term) || term->kind == Term::Lookup ? term : replacements.lookup(term);
  });
}

} // namespace

ScoreFunction analyzeScores(const Group &group, int tileRows, FusedProgram &program) {
  TermPool &terms = *program.terms;
  const TermRef sum = group.getContractions(Axis::Key).front();
  const bool isSoftmax = sum->reducer == Reducer::SumExp;
  ScoreFunction function{isSoftmax ? -INFINITY : 0};
  ScoreParts parts(terms, function.hidden);
  const bool mayRound = group.getContractions().front()->mayRoundTo == DType::BF16;
  const TermRef scores = terms.cast(beforeRounding(sum->operands[0]), DType::F32);
  // With no softmax there is no scale to get at, so only masks that skip tiles are of use.
  auto isWanted = [&](const Clause &clause) {
    return isSoftmax || findIntervals(clause, group, tileRows, program);
  };
  function.value = cheapenScore(parts.unmask(scores, isWanted), mayRound, terms);
  if (auto factor = constantFactorOf(function.value);
      isSoftmax && factor > 0 && function.value->op == Op::Mul) {
    function.scale = *factor;
    function.value = function.value->operands[0];
  }
  findDistances(function, group.getVariable(Axis::Key), program);

  std::optional<MaskIntervals> all;
  for (const Clause &clause : parts.clauses) {
    if (std::optional<MaskIntervals> one = findIntervals(clause, group, tileRows, program)) {
      all = all ? intersect(*all, *one, terms) : *one;
      continue;
    }
    const TermRef masked = terms.f32(function.hidden);
    function.value = terms.apply(Op::Select, {clause.term, clause.negated ? masked : function.value,
                                              clause.negated ? function.value : masked});
  }
  auto amongKeys = [&](const KeyInterval &interval) {
    auto clamp = [&](const Expr &key) { return terms.position(minOf(maxOf(key, 0), group.keys)); };
    return KeyRange{clamp(interval.begin), clamp(interval.end)};
  };
  const KeyInterval everyKey{0, group.keys};
  function.mask = all ? all->test : nullptr;
  function.reach = amongKeys(all ? all->may : everyKey);
  function.clear = amongKeys(all ? all->must : everyKey);
  return function;
}

} // namespace tcc
