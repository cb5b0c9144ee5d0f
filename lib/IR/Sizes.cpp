// Answers questions about sizes from proofs, guards and examples, in that order.

#include "tcc/IR/Sizes.h"

#include "ExprDetail.h"

#include "llvm/Support/MathExtras.h"

#include <numeric>

namespace tcc {

static auto valuesIn(const SizeValues &values) {
  return [&values](const Atom &leaf) -> std::optional<int64_t> {
    auto found = leaf.kind == Atom::Symbol ? values.find(leaf.name) : values.end();
    return found == values.end() ? std::nullopt : std::optional(found->second);
  };
}

std::optional<int64_t> evaluate(const Expr &expr, const SizeValues &values) {
  return expr.evaluate(valuesIn(values));
}

/// For `a < b` or `a <= b`, the expression that it says is >= 0.
static std::optional<Expr> slackOf(const Condition &condition) {
  if (condition.relation != Condition::Lt && condition.relation != Condition::Le)
    return std::nullopt;
  return condition.rhs - condition.lhs - (condition.relation == Condition::Lt ? 1 : 0);
}

static bool shareTerm(const Expr &a, const Expr &b) {
  detail::meterSteps(2 + a.getTerms().size() * b.getTerms().size());
  auto isSame = [](const AtomRef &x, const AtomRef &y) { return *x == *y; };
  for (const Monomial &x : a.getTerms())
    for (const Monomial &y : b.getTerms())
      if (std::equal(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                     isSame))
        return true;
  return false;
}

/// Whether one can say anything of the other. Most guards are passed over by this cheap test.
static bool areRelated(const Condition &a, const Condition &b) {
  return shareTerm(a.lhs, b.lhs) || shareTerm(a.lhs, b.rhs) || shareTerm(a.rhs, b.lhs) ||
         shareTerm(a.rhs, b.rhs);
}

static bool implies(const Condition &known, const Condition &wanted) {
  if (!areRelated(known, wanted))
    return known == wanted;
  if (known == wanted ||
      (known.relation == Condition::Eq && wanted == Condition{known.rhs, Condition::Eq, known.lhs}))
    return true;
  std::optional<Expr> has = slackOf(known), needs = slackOf(wanted);
  return has && needs && (*needs - *has).getRange().min >= 0;
}

/// As `M * N <= 100` does `2 * M * N <= 500`.
static bool impliesInProportion(const Condition &known, const Condition &wanted) {
  auto isUpperBound = [](const Condition &condition) {
    return condition.relation == Condition::Le && condition.rhs.getConstant() > 0;
  };
  return isUpperBound(known) && isUpperBound(wanted) &&
         (known.lhs * wanted.rhs - wanted.lhs * known.rhs).isNonNegative();
}

bool Sizes::knows(const Expr &expr) const { return evaluate(expr, examples).has_value(); }

void Sizes::require(const Condition &condition, StringRef reason) {
  if (condition.prove() == true)
    return;
  for (const Guard &guard : guards)
    if (!guard.isAdvice && implies(guard.condition, condition) &&
        (reason.empty() || !guard.reason.empty()))
      return;
  llvm::erase_if(guards, [&](const Guard &guard) {
    return guard.reason.empty() && implies(condition, guard.condition);
  });
  guards.push_back({condition, reason.str()});
}

static bool isIndivisible(const Condition &condition) {
  const Atom *atom = condition.lhs.getAtom();
  return condition.relation == Condition::Ne && condition.rhs == 0 && atom &&
         atom->kind == Atom::Mod;
}

void Sizes::record(const Condition &answer, bool isReliedOn) {
  if (!servesOthers)
    return require(answer);
  const std::optional<Expr> slack = slackOf(answer);
  const bool isLowerBound = slack && answer.lhs.getConstant();
  if (isReliedOn && !isEstimating)
    require(isLowerBound && answer.rhs.getOffset() - slack->getOffset() > 1 ? less(0, answer.rhs)
                                                                            : answer);
  else if ((slack ? answer.rhs.getConstant().has_value() : isIndivisible(answer)) &&
           llvm::none_of(guards, [&](const Guard &guard) { return guard.condition == answer; }))
    guards.push_back({answer, "", /*isAdvice=*/true});
}

Range findRange(const Expr &leaf, ArrayRef<Condition> known) {
  Range range = {0, MaxElements};
  for (const Condition &fact : known)
    if (std::optional<Expr> slack = slackOf(fact)) {
      if (std::optional<int64_t> least = (leaf - *slack).getConstant())
        range.min = std::max(range.min, std::min(*least, MaxElements));
      if (std::optional<int64_t> most = (leaf + *slack).getConstant())
        range.max = std::min(range.max, std::max<int64_t>(*most, 0));
    }
  return range;
}

/// What guards on a symbol alone say: it is a factor times a number in a range.
static std::pair<int64_t, Range> findMultiples(const Expr &symbol, ArrayRef<Condition> known) {
  int64_t factor = 1;
  for (const Condition &fact : known)
    if (const Atom *atom = (fact.rhs == 0 ? fact.lhs : fact.rhs).getAtom();
        atom && atom->kind == Atom::Mod && atom->lhs == symbol && fact.relation == Condition::Eq &&
        (fact.lhs == 0 || fact.rhs == 0))
      if (const int64_t divisor = atom->rhs.getConstant().value_or(1);
          divisor <= MaxElements / factor)
        factor = std::lcm(factor, divisor);
  const Range range = findRange(symbol, known);
  return {factor, {(range.min + factor - 1) / factor, range.max / factor}};
}

bool Sizes::follows(const Condition &condition, bool heedsAdvice) const {
  SmallVector<Condition> known;
  for (const Guard &guard : guards)
    if (heedsAdvice || !guard.isAdvice)
      known.push_back(guard.condition);
  if (llvm::any_of(known, [&](const Condition &fact) { return implies(fact, condition); }))
    return true;
  // Slices leave many programs with such guards alone, which do not repay the work below.
  auto isNotEmpty = [](const Condition &fact) {
    return fact.relation == Condition::Le && fact.lhs == 1;
  };
  if (!servesOthers && llvm::all_of(known, isNotEmpty))
    return false;

  // Each symbol is written in terms of its factor and its bounds, which Expr then knows about.
  SmallVector<Expr> leaves, shifted, bounded;
  for (const Symbol &symbol : symbols) {
    const Expr leaf = Expr::symbol(symbol.name);
    const auto [factor, range] = findMultiples(leaf, known);
    if (factor == 1 && range.min == 0 && range.max == MaxElements)
      continue;
    leaves.push_back(leaf);
    shifted.push_back((leaf + range.min) * factor);
    bounded.push_back(Expr::variable(symbol.name, range.min, range.max) * factor);
  }
  if (leaves.empty())
    return false;
  const Condition wanted = condition.substitute(leaves, shifted);
  return wanted.prove() == true || condition.substitute(leaves, bounded).prove() == true ||
         llvm::any_of(known, [&](const Condition &fact) {
           const Condition given = fact.substitute(leaves, shifted);
           return implies(given, wanted) || impliesInProportion(given, wanted);
         });
}

void Sizes::dropImpliedGuards() {
  for (size_t i = guards.size(); i-- > 0;) {
    Guard guard = std::move(guards[i]);
    const auto next = guards.erase(guards.begin() + ptrdiff_t(i));
    if (!guard.reason.empty() || !follows(guard.condition, guard.isAdvice))
      guards.insert(next, std::move(guard));
  }
}

std::optional<bool> Sizes::decide(const Condition &condition, bool reliesOnFalse) {
  if (std::optional<bool> proved = condition.prove())
    return proved;
  if (std::optional<bool> answer = condition.evaluate(valuesIn(examples))) {
    record(*answer ? condition : condition.negate(), *answer || reliesOnFalse);
    return answer;
  }
  for (bool answer : {true, false})
    if (follows(answer ? condition : condition.negate()))
      return answer;
  return std::nullopt;
}

std::optional<bool> Sizes::decide(const Condition &condition) {
  return decide(condition, /*reliesOnFalse=*/true);
}

std::optional<int64_t> Sizes::pin(const Expr &expr) {
  std::optional<int64_t> value = evaluate(expr, examples);
  if (value)
    require({expr, Condition::Eq, *value});
  return value;
}

bool Sizes::equal(const Expr &a, const Expr &b) {
  return a == b || decide({a, Condition::Eq, b}, /*reliesOnFalse=*/false).value_or(false);
}

bool Sizes::atMost(const Expr &a, const Expr &b) {
  return decide({a, Condition::Le, b}, /*reliesOnFalse=*/false).value_or(false);
}

bool Sizes::divides(int64_t divisor, const Expr &expr) {
  Expr remainder = floorMod(expr, divisor);
  // That of `2 * N` is `2 * (N % 4)`, of which the guard needs no factor.
  if (ArrayRef<Monomial> terms = remainder.getTerms(); terms.size() == 1 && !remainder.getOffset())
    remainder = Expr::sum({{1, terms[0].factors}}, 0);
  return equal(remainder, 0);
}

std::optional<int64_t> Sizes::sizeClass(const Expr &expr) {
  std::optional<int64_t> value = evaluate(expr, examples);
  if (!value || *value > INT64_MAX / 2)
    return std::nullopt;
  auto bound = static_cast<int64_t>(llvm::PowerOf2Ceil(std::max<int64_t>(*value, 1)));
  record({expr, Condition::Le, bound}, /*isReliedOn=*/true);
  if (bound > 1)
    record({bound / 2, Condition::Lt, expr}, /*isReliedOn=*/false);
  return bound;
}

int64_t Sizes::upperBound(const Expr &expr) const {
  int64_t bound = expr.getRange().max;
  for (const Guard &guard : guards) {
    const Condition &known = guard.condition;
    std::optional<Expr> slack =
        known.relation == Condition::Eq ? known.rhs - known.lhs : slackOf(known);
    if (slack && !guard.isAdvice)
      bound = std::min(bound, (expr + *slack).getRange().max);
  }
  return bound;
}

} // namespace tcc
