// Takes the masks and the scale off a score, so that most tiles need neither.

#include "MaskIntervals.h"

#include "tcc/Group/Rewriter.h"
#include "tcc/Schedule/Attention.h"

#include "llvm/ADT/SmallPtrSet.h"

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
      term.approximate |= mayRound && needsFold(old);
    return terms.get(std::move(term));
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
  function.value = parts.cheapen(parts.unmask(scores, isWanted), mayRound);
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
