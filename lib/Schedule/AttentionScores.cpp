// Takes the masks and the scale off a score, so that most tiles need neither.

#include "MaskIntervals.h"

#include "tcc/Fusion/Rewriter.h"
#include "tcc/Schedule/Attention.h"

#include <cmath>

namespace tcc {
namespace {

/// The constant by which the term multiplies its first operand, if it is of a moderate size.
std::optional<double> constantFactorOf(TermRef term) {
  if (term->kind != Term::Apply || term->type != DType::F32 ||
      (term->op != Op::Mul && term->op != Op::Div && term->op != Op::Fma) ||
      term->operands[1]->kind != Term::Constant)
    return std::nullopt;
  const double value = term->operands[1]->value.real, size = std::fabs(value);
  if (!(size > 0x1p-20 && size < 0x1p20))
    return std::nullopt;
  return term->op == Op::Div ? 1 / value : value;
}

/// What a term is to the score. The relative error of an addend, or of a factor of one, moves the
/// score by no more than that share of the addend.
enum class Role : uint8_t { Addend, Factor, Other };

/// Nothing unless the term is a smooth function of its operands.
std::optional<Role> roleOfOperands(TermRef term, Role own) {
  if (term->type < DType::F16 || (term->kind != Term::Apply && term->kind != Term::Cast))
    return std::nullopt;
  if (term->kind == Term::Cast || term->op == Op::Select)
    return own;
  switch (term->op) {
  case Op::Add:
  case Op::Sub:
    return own == Role::Addend ? own : Role::Other;
  case Op::Fma:
    return own == Role::Addend ? Role::Factor : Role::Other;
  case Op::Mul:
  case Op::Div:
    return std::max(own, Role::Factor);
  case Op::Tanh:
  case Op::Exp:
    return Role::Other;
  default:
    return std::nullopt;
  }
}

class ScoreParts {
public:
  explicit ScoreParts(TermPool &terms) : terms(terms) {}

  /// `term` where all `clauses` hold. Where one fails, it is -inf.
  TermRef unmask(TermRef term, int depth = 0) {
    constexpr int Deepest = 6;
    if (depth == Deepest || term->type < DType::F16 ||
        (term->kind != Term::Apply && term->kind != Term::Cast))
      return term;
    auto isMasked = [](const Scalar &value) { return value.real == -INFINITY; };
    if (auto choice = asTwoValued(term);
        choice && isMasked(choice->whenTrue) != isMasked(choice->whenFalse)) {
      const bool negated = isMasked(choice->whenTrue);
      splitConjunction({choice->condition, negated}, clauses);
      return terms.constant(negated ? choice->whenFalse : choice->whenTrue);
    }
    const bool isCast = term->kind == Term::Cast;
    for (unsigned side : {1, 2})
      if (!isCast && term->op == Op::Select && term->operands[side]->kind == Term::Constant &&
          isMasked(term->operands[side]->value)) {
        splitConjunction({term->operands[0], side == 1}, clauses);
        return unmask(term->operands[3 - side], depth + 1);
      }

    // -inf passes through sums, casts and positive factors.
    Term rest = *term;
    const bool adds = !isCast && (term->op == Op::Add || term->op == Op::Fma);
    if (isCast || term->op == Op::Add || term->op == Op::Sub || constantFactorOf(term) > 0)
      rest.operands.front() = unmask(rest.operands.front(), depth + 1);
    if (adds)
      rest.operands.back() = unmask(rest.operands.back(), depth + 1);
    if (isCast && rest.operands[0]->kind == Term::Constant)
      return terms.constant(castTo(rest.operands[0]->value, term->type));
    if (adds && rest.operands.back() == terms.f32(0))
      return term->op == Op::Add ? rest.operands[0]
                                 : terms.apply(Op::Mul, {rest.operands[0], rest.operands[1]});
    return terms.get(std::move(rest));
  }

  /// Makes one product of each run of constant factors and divisors, and gives functions of the
  /// product the GPU's quick instructions if that `mayRound` to bf16. Both move the score a little,
  /// so they stop at any operation that could make a jump of that. The quick `tanh` is also left
  /// out where its 11 bits could cancel.
  TermRef cheapen(TermRef old, bool mayRound, Role role = Role::Addend, int depth = 0) {
    constexpr int Deepest = 10;
    const std::optional<Role> below = roleOfOperands(old, role);
    if (depth == Deepest || !below)
      return old;
    Term term = *old;
    for (TermRef &operand : term.operands)
      operand = cheapen(operand, mayRound, *below, depth + 1);
    if (std::optional<double> factor = constantFactorOf(old)) {
      const TermRef inner = term.operands[0];
      if (auto more = constantFactorOf(inner); more && inner->op == Op::Mul) {
        term.operands[0] = inner->operands[0];
        *factor *= *more;
      }
      term.op = term.op == Op::Fma ? Op::Fma : Op::Mul;
      term.operands[1] = terms.f32(*factor);
    }
    if (term.op == Op::Mul)
      term.approximate = false;
    else if (term.op == Op::Div || term.op == Op::Exp ||
             (term.op == Op::Tanh && role != Role::Other))
      term.approximate |= mayRound && llvm::any_of(collect(old, isFold), isFold);
    return terms.get(std::move(term));
  }

  SmallVector<Clause> clauses;

private:
  TermPool &terms;
};

/// Finds the distances that a bias such as ALiBi turns into floats. A conversion from 64 bits costs
/// more than an exponential, and these need only one for each row and tile.
void findDistances(ScoreFunction &function, const Expr &key, FusedProgram &program) {
  // A float holds these exactly, and also those a tile further on.
  constexpr int64_t LargestDistance = 1 << 23;
  TermPool &terms = *program.terms;
  llvm::DenseMap<TermRef, TermRef> replacements;
  for (TermRef cast : collect(function.value, isFold)) {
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
  }
  function.value = rewrite(function.value, terms, [&](TermRef term) {
    return isFold(term) || term->kind == Term::Lookup ? term : replacements.lookup(term);
  });
}

} // namespace

bool storesOnlyNarrow(const Group &group) {
  return llvm::all_of(group.stores,
                      [](const Store &store) { return isNarrowFloat(store.value->type); });
}

ScoreFunction analyzeScores(const Group &group, TermRef scores, int tileRows,
                            FusedProgram &program) {
  TermPool &terms = *program.terms;
  ScoreParts parts(terms);
  const bool mayRound = group.getTerms(Term::Contract).front()->mayRoundTo == DType::BF16;
  ScoreFunction function{parts.cheapen(parts.unmask(scores), mayRound)};
  if (auto factor = constantFactorOf(function.value); factor > 0 && function.value->op == Op::Mul) {
    function.scale = *factor;
    function.value = function.value->operands[0];
  }

  findDistances(function, axisVariable(Axis::Column, group.keys), program);

  std::optional<MaskIntervals> all;
  for (const Clause &clause : parts.clauses) {
    if (std::optional<MaskIntervals> one = findIntervals(clause, group, tileRows, program)) {
      all = all ? intersect(*all, *one, terms) : *one;
      continue;
    }
    const TermRef masked = terms.f32(-INFINITY);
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
