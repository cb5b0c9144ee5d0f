// Answers questions about sizes from proofs, guards and examples, in that order.

#include "tcc/IR/Sizes.h"

#include "ExprDetail.h"

#include "llvm/Support/MathExtras.h"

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

bool Sizes::knows(const Expr &expr) const { return evaluate(expr, examples).has_value(); }

void Sizes::require(const Condition &condition, StringRef reason) {
  if (condition.prove() == true)
    return;
  for (const Guard &guard : guards)
    if (implies(guard.condition, condition) && (reason.empty() || !guard.reason.empty()))
      return;
  llvm::erase_if(guards, [&](const Guard &guard) {
    return guard.reason.empty() && implies(condition, guard.condition);
  });
  guards.push_back({condition, reason.str()});
}

std::optional<bool> Sizes::decide(const Condition &condition) {
  if (std::optional<bool> proved = condition.prove())
    return proved;
  if (std::optional<bool> answer = condition.evaluate(valuesIn(examples))) {
    require(*answer ? condition : condition.negate());
    return answer;
  }
  const Condition opposite = condition.negate();
  for (const Guard &guard : guards)
    for (bool answer : {true, false})
      if (implies(guard.condition, answer ? condition : opposite))
        return answer;
  return std::nullopt;
}

std::optional<int64_t> Sizes::pin(const Expr &expr) {
  std::optional<int64_t> value = evaluate(expr, examples);
  if (value)
    require({expr, Condition::Eq, *value});
  return value;
}

bool Sizes::equal(const Expr &a, const Expr &b) {
  return a == b || decide({a, Condition::Eq, b}).value_or(false);
}

bool Sizes::atMost(const Expr &a, const Expr &b) {
  return decide({a, Condition::Le, b}).value_or(false);
}

bool Sizes::divides(int64_t divisor, const Expr &expr) { return equal(floorMod(expr, divisor), 0); }

std::optional<int64_t> Sizes::sizeClass(const Expr &expr) {
  std::optional<int64_t> value = evaluate(expr, examples);
  if (!value || *value > INT64_MAX / 2)
    return std::nullopt;
  auto bound = static_cast<int64_t>(llvm::PowerOf2Ceil(std::max<int64_t>(*value, 1)));
  require({expr, Condition::Le, bound});
  if (bound > 1)
    require({bound / 2, Condition::Lt, expr});
  return bound;
}

int64_t Sizes::upperBound(const Expr &expr) const {
  int64_t bound = expr.getRange().max;
  for (const Guard &guard : guards) {
    const Condition &known = guard.condition;
    std::optional<Expr> slack =
        known.relation == Condition::Eq ? known.rhs - known.lhs : slackOf(known);
    if (slack)
      bound = std::min(bound, (expr + *slack).getRange().max);
  }
  return bound;
}

} // namespace tcc
