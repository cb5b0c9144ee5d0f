// Decisions about sizes, and the words for them in messages.

#include "SizeRules.h"

#include "Diagnostic.h"
#include "Limits.h"

#include "llvm/ADT/StringExtras.h"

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

static std::optional<bool> truthAt(const Condition &condition, const SizeValues &values) {
  return condition.evaluate([&](const Atom &leaf) {
    auto found = values.find(leaf.name);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  });
}

/// Whether the condition holds when its symbols are large, differ from each other and are multiples
/// of all its divisors. `N >= 4` and `N // 2 * 2 == N` do; `N == K` and `N == 32` do not.
static bool holdsGenerically(const Condition &condition, const SizeValues &examples) {
  int64_t unit = 1 << 13;
  bool isClamped = false;
  for (const Expr &side : {condition.lhs, condition.rhs}) {
    auto include = [&](const Expr &bound) {
      while (unit < (int64_t(1) << 32) && (bound.getOffset() > unit || bound.getOffset() < -unit))
        unit *= 2;
    };
    if (condition.relation != Condition::Eq)
      include(side);
    side.walk([&](const AtomRef &atom) {
      if (atom->kind == Atom::Min || atom->kind == Atom::Max) {
        isClamped = true;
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
  auto holdsAt = [&](int64_t scale, bool ascending) {
    SizeValues values = examples;
    int64_t rank = 0;
    for (const std::string &name : names) {
      int64_t order = ascending ? rank++ : int64_t(names.size()) - ++rank;
      values.emplace(name, scale ? scale * (7 + order * (6 + 16 * order)) : 2 + order);
    }
    return truthAt(condition, values) == true;
  };
  // Which of two symbols is the larger is unknown. `table[:N]` has N rows only if N is small.
  return holdsAt(unit, /*ascending=*/true) || holdsAt(unit, /*ascending=*/false) ||
         (isClamped && holdsAt(0, /*ascending=*/true));
}

/// Whether both are lower bounds on one expression, and `stronger` is the higher.
static bool supersedes(const Condition &stronger, const Condition &weaker) {
  auto haveSameTerms = [](const Expr &a, const Expr &b) {
    return a - a.getOffset() == b - b.getOffset();
  };
  if (stronger.relation != weaker.relation || stronger.relation < Condition::Lt ||
      !haveSameTerms(stronger.lhs, weaker.lhs) || !haveSameTerms(stronger.rhs, weaker.rhs))
    return false;
  Expr gap = (weaker.rhs - weaker.lhs) - (stronger.rhs - stronger.lhs);
  return gap.getConstant().value_or(0) > 0;
}

std::optional<bool> SizeRules::settle(const Condition &condition) {
  if (std::optional<bool> proved = condition.prove())
    return proved;
  // A loop can ask something new at each step. Then one guard on each symbol stands for them all.
  constexpr size_t ManyGuards = 64, MaxGuards = 1000;
  if (sizes.guards.size() >= ManyGuards)
    for (const std::string &name : symbolsIn({condition.lhs, condition.rhs}))
      if (sizes.examples.count(name))
        pin(Expr::symbol(name), "");
  std::optional<bool> truth = truthAt(condition, pinned);
  if (!truth && sizes.guards.size() >= MaxGuards)
    fail("too much depends on unknown sizes: the limit is 1,000 conditions",
         adviseDefines({condition.lhs, condition.rhs}));
  return truth;
}

std::optional<bool> SizeRules::decide(const Condition &condition) {
  std::optional<bool> truth = settle(condition);
  return truth ? truth : sizes.decide(condition);
}

bool SizeRules::answer(const Condition &condition, const Twine &user) {
  if (std::optional<bool> truth = decide(condition))
    return *truth;
  failUnknown({condition.lhs, condition.rhs}, user);
}

bool SizeRules::need(const Condition &condition, const Twine &reason) {
  if (std::optional<bool> truth = settle(condition))
    return *truth;
  if (truthAt(condition, sizes.examples) == false)
    return false;
  auto isRecorded = [&](const Guard &guard) {
    return guard.condition == condition && !guard.reason.empty();
  };
  if (llvm::any_of(sizes.guards, isRecorded))
    return true;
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
  if (std::optional<int64_t> value = evaluate(expr, pinned))
    return *value;
  std::optional<int64_t> value = sizes.pin(expr);
  if (!value)
    failUnknown(expr, user);
  if (const Atom *atom = expr.getAtom(); atom && atom->isLeaf())
    pinned[atom->name] = *value;
  return *value;
}

void SizeRules::failUnknown(ArrayRef<Expr> exprs, const Twine &user) const {
  std::string advice = adviseDefines(exprs);
  if (advice.empty())
    fail(IntegerMessage);
  fail(user + " needs the value of " + llvm::join(symbolsIn(exprs), " and ") + " at compile time",
       advice);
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
