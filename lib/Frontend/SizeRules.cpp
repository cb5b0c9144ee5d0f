// Decisions about sizes, and the words for them in messages.

#include "SizeRules.h"

#include "Diagnostic.h"

#include <numeric>
#include <set>

namespace tcc::frontend {

size_t complexityOf(const Expr &expr) {
  size_t atoms = 0;
  expr.walk([&](const AtomRef &) { ++atoms; });
  return atoms;
}

static std::set<std::string> symbolsIn(ArrayRef<Expr> exprs) {
  std::set<std::string> names;
  for (const Expr &expr : exprs)
    expr.walk([&](const AtomRef &atom) {
      if (atom->kind == Atom::Symbol)
        names.insert(atom->name);
    });
  return names;
}

/// Whether the condition holds when its symbols are large, differ from each other and are multiples
/// of all its divisors. `N >= 4` and `N // 2 * 2 == N` do; `N == K` and `N == 32` do not.
static bool holdsGenerically(const Condition &condition, const SizeValues &examples) {
  int64_t unit = 1 << 13;
  for (const Expr &side : {condition.lhs, condition.rhs}) {
    auto include = [&](const Expr &bound) {
      while (unit < (int64_t(1) << 32) && (bound.getOffset() > unit || bound.getOffset() < -unit))
        unit *= 2;
    };
    if (condition.relation != Condition::Eq)
      include(side);
    side.walk([&](const AtomRef &atom) {
      if (atom->kind == Atom::Min || atom->kind == Atom::Max) {
        include(atom->lhs);
        include(atom->rhs);
      } else if (int64_t divisor = atom->rhs.getConstant().value_or(0);
                 !atom->isLeaf() && divisor > 0 && divisor < (1 << 20) &&
                 unit < (int64_t(1) << 32)) {
        unit = std::lcm(unit, divisor);
      }
    });
  }
  std::set<std::string> names = symbolsIn({condition.lhs, condition.rhs});
  // Which of two symbols is the larger is unknown, so both orders are tried.
  for (bool ascending : {true, false}) {
    SizeValues values = examples;
    int64_t rank = 0;
    for (const std::string &name : names) {
      int64_t order = ascending ? rank++ : int64_t(names.size()) - ++rank;
      values.emplace(name, unit * (7 + 16 * order * order) + unit * 6 * order);
    }
    if (condition.evaluate([&](const Atom &leaf) { return values.at(leaf.name); }) == true)
      return true;
  }
  return false;
}

/// Whether both are lower bounds on one expression, and `stronger` is no lower.
static bool supersedes(const Condition &stronger, const Condition &weaker) {
  return stronger.relation == weaker.relation && stronger.relation >= Condition::Lt &&
         stronger.rhs == weaker.rhs && stronger.lhs.getConstant() && weaker.lhs.getConstant() &&
         stronger.lhs.getOffset() > weaker.lhs.getOffset();
}

bool SizeRules::need(const Condition &condition, const Twine &reason) {
  if (std::optional<bool> proved = condition.prove())
    return *proved;
  if (condition.evaluate([&](const Atom &leaf) { return example(Expr::symbol(leaf.name)); }) ==
      false)
    return false;
  // A loop over x[i] leaves one guard, not one for each step.
  llvm::erase_if(sizes.guards,
                 [&](const Guard &guard) { return supersedes(condition, guard.condition); });
  sizes.require(condition, reason.str());
  return true;
}

bool SizeRules::assume(const Condition &condition, const Twine &reason) {
  if (std::optional<bool> proved = condition.prove())
    return *proved;
  bool isKnown = knows(condition.lhs) && knows(condition.rhs);
  if (isKnown || holdsGenerically(condition, sizes.examples))
    return need(condition, reason);
  return sizes.decide(condition).value_or(false);
}

bool SizeRules::same(const Expr &a, const Expr &b, const Twine &user) {
  if (a == b)
    return true;
  Condition equal{a, Condition::Eq, b};
  std::string reason = (printed(a) + " must equal " + printed(b) + " for " + user).str();
  auto isAnonymous = [&](const std::string &name) { return anonymous.count(name); };
  return llvm::any_of(symbolsIn({a, b}), isAnonymous) ? need(equal, reason) : assume(equal, reason);
}

int64_t SizeRules::pin(const Expr &expr, const Twine &user) {
  if (std::optional<int64_t> value = sizes.pin(expr))
    return *value;
  std::string advice = adviseDefines(expr);
  if (advice.empty())
    fail("the size " + printed(expr) + " is too large: the limit is the range of i64");
  fail(user + " needs the value of " + printed(expr) + " at compile time", advice);
}

std::string SizeRules::describe(const Expr &expr) const {
  std::optional<int64_t> value = example(expr);
  return printed(expr) + (value && !expr.getConstant() ? " = " + std::to_string(*value) : "");
}

std::string SizeRules::adviseDefines(ArrayRef<Expr> exprs) const {
  std::string flags;
  for (const std::string &name : symbolsIn(exprs))
    if (!sizes.examples.count(name))
      flags += " -D " + name + "=...";
  return flags.empty() ? "" : "give" + flags + ", or call it with real arguments";
}

} // namespace tcc::frontend
