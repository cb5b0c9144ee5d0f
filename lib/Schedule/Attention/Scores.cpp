// Takes the masks and the scale off a score, so that most tiles need neither.

#include "Scores.h"

#include "tcc/Group/Rewriter.h"
#include "tcc/Rewrites/Rewrites.h"

#include "llvm/ADT/SmallPtrSet.h"

#include <cmath>

namespace tcc {
namespace {

/// Leaves of `scores` what they are where all the clauses hold that `take` takes. A clause is any
/// test that alone makes each score `hidden` where it fails, wherever it stands: under a sum, a
/// factor or a sigmoid.
void unmask(SmallVectorImpl<TermRef> &scores, double hidden, TermPool &terms,
            function_ref<bool(Clause)> take) {
  constexpr size_t MostTests = 32;
  for (llvm::SmallPtrSet<TermRef, 8> tried; tried.size() < MostTests;) {
    const SmallVector<TermRef> tests = findTests(scores[0]);
    const auto *test = llvm::find_if(tests, [&](TermRef t) { return tried.insert(t).second; });
    if (test == tests.end())
      break;
    for (bool truth : {false, true}) {
      auto isHidden = [&](TermRef score) {
        return assume(score, *test, truth, terms, hidden == 0)->isConstant(hidden);
      };
      if (!llvm::all_of(scores, isHidden) || !take({*test, truth}))
        continue;
      for (TermRef &score : scores)
        score = assume(score, *test, !truth, terms, hidden == 0);
      break;
    }
  }
}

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
  const SmallVector<TermRef> all = collect(function.values, isFold);
  for (TermRef cast : all) {
    if (cast->kind != Term::Cast || cast->type != DType::F32 ||
        cast->operands[0]->type != DType::I64)
      continue;
    const TermRef integer = cast->operands[0];
    const bool isAbs = integer->is(Op::Abs);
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
                                    terms.test(equal(floorMod(*index, 2), 1)), terms);
  }
  for (TermRef &value : function.values)
    value = rewrite(value, terms, [&](TermRef term) {
      return isFold(term) || term->kind == Term::Lookup ? term : replacements.lookup(term);
    });
}

} // namespace

ScoreFunction analyzeScores(const Group &chain, int tileRows, ScheduleContext &context,
                            std::vector<Group> &scans) {
  FusedProgram &program = context.program;
  TermPool &terms = *program.terms;
  const SmallVector<TermRef> sums = chain.getContractions(Axis::Key);
  const bool isSoftmax = sums[0]->reducer == Reducer::SumExp;
  ScoreFunction function{isSoftmax ? -INFINITY : 0};
  for (TermRef sum : sums)
    function.values.push_back(terms.cast(beforeRounding(sum->operands[0]), DType::F32));
  const TermRef written = function.values[0];

  std::optional<MaskIntervals> all;
  auto narrow = [&](const std::optional<MaskIntervals> &one) {
    if (one)
      all = all ? intersect(*all, *one, terms) : *one;
    return one.has_value();
  };
  TermRef passes = nullptr;
  unmask(function.values, function.hidden, terms, [&](Clause clause) {
    if (narrow(findIntervals(clause, chain, tileRows, program)))
      return true;
    // With no softmax there is no scale to get at, so only masks that skip tiles are of use.
    if (!isSoftmax && !isShared(clause.term, chain, terms))
      return false;
    passes =
        both(passes, clause.negated ? terms.apply(Op::Not, {clause.term}) : clause.term, terms);
    return true;
  });

  const bool mayRound = llvm::all_of(
      chain.getContractions(), [](TermRef product) { return product->mayRoundTo == DType::BF16; });
  for (TermRef &value : function.values)
    value = cheapenScore(value, mayRound, terms);
  TermRef &score = function.values[0];
  if (auto factor = constantFactorOf(score); isSoftmax && factor > 0 && score->op == Op::Mul) {
    function.scale = *factor;
    score = score->operands[0];
  }
  findDistances(function, chain.getVariable(Axis::Key), program);

  SmallVector<TermRef, 2> masked = function.values;
  for (TermRef &value : masked)
    value = passes ? terms.apply(Op::Select, {passes, value, terms.f32(function.hidden)}) : value;
  const bool isScanned =
      narrow(scanMask(function, written, passes, chain, tileRows, context, scans));
  (isScanned ? function.masked : function.values) = masked;
  function.mask = all.value_or(MaskIntervals{nullptr, {0, chain.keys}, {0, chain.keys}});
  return function;
}

SmallVector<TermRef> findPerKey(const ScoreFunction &function) {
  auto isPerKey = [](TermRef term) {
    return term->variesWith(Axis::Key) && !term->variesWith(Axis::Row) && !needsFold(term) &&
           term->kind != Term::Lookup && !loadsAlong(term, setOf(Axis::Key)).empty();
  };
  SmallVector<TermRef> roots(function.values.begin(), function.values.end());
  llvm::append_range(roots, function.masked);
  SmallVector<TermRef> found = collect(roots, [&](TermRef term) {
    return isPerKey(term) || (term->kind != Term::Apply && term->kind != Term::Cast);
  });
  llvm::erase_if(found, std::not_fn(isPerKey));
  return found;
}

} // namespace tcc
