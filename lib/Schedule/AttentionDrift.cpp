// Proves that an attention's results would be the same with any other number in place of the
// maximum. Lowering that number by `d` multiplies both sums by `exp(d)`, and the proof follows the
// change through the epilogue until it cancels, as it does in a softmax and in a logsumexp.

#include "tcc/Schedule/Attention.h"

#include <cmath>

namespace tcc {
namespace {

/// A value that becomes `value * exp(power * d)` or `value + shift * d`, but not both.
struct Drift {
  int power = 0, shift = 0;
  bool operator==(const Drift &other) const = default;
};
/// Nothing for a value that changes in any other way.
using KnownDrift = std::optional<Drift>;

KnownDrift driftOfProduct(Drift a, Drift b, int sign) {
  if (a.shift != 0 || b.shift != 0)
    return std::nullopt;
  return Drift{.power = a.power + sign * b.power};
}

KnownDrift driftOfSum(Drift a, Drift b, int sign) {
  if (a.power != b.power)
    return std::nullopt;
  return Drift{a.power, a.shift + sign * b.shift};
}

bool isMaximum(TermRef term) { return term->kind == Term::Reduce && term->reducer == Reducer::Max; }

/// Whether it asks if the maximum is infinite, which nothing stands in for.
bool testsMaximum(TermRef term) {
  if (term->kind != Term::Apply || !isMaximum(term->operands[0]))
    return false;
  const TermRef other = term->operands.back();
  return term->op == Op::IsInf ||
         (term->op == Op::Eq && other->kind == Term::Constant && std::isinf(other->value.real));
}

KnownDrift driftOf(TermRef term, ArrayRef<Drift> operands) {
  if (isFold(term))
    return isMaximum(term) ? Drift{.shift = -1} : Drift{.power = 1};
  if (testsMaximum(term) || llvm::all_of(operands, [](Drift drift) { return drift == Drift(); }))
    return Drift();
  if (term->kind != Term::Apply)
    return std::nullopt;
  switch (term->op) {
  case Op::Mul:
  case Op::Div:
    return driftOfProduct(operands[0], operands[1], term->op == Op::Mul ? 1 : -1);
  case Op::Add:
  case Op::Sub:
    return driftOfSum(operands[0], operands[1], term->op == Op::Add ? 1 : -1);
  case Op::Fma: {
    const KnownDrift product = driftOfProduct(operands[0], operands[1], 1);
    return product ? driftOfSum(*product, operands[2], 1) : std::nullopt;
  }
  case Op::Log:
    return operands[0].shift == 0 ? KnownDrift({.shift = operands[0].power}) : std::nullopt;
  case Op::Exp:
    return operands[0].power == 0 ? KnownDrift({.power = operands[0].shift}) : std::nullopt;
  case Op::Select: {
    // With an infinite maximum nothing drifts, and zero times anything is zero.
    const TermRef chosen = term->operands[1];
    const bool isZero = chosen->kind == Term::Constant && chosen->value.real == 0;
    return testsMaximum(term->operands[0]) || (isZero && operands[2].shift == 0)
               ? KnownDrift(operands[2])
               : std::nullopt;
  }
  default:
    return std::nullopt;
  }
}

} // namespace

bool needsTrueMaximum(const Group &group) {
  llvm::DenseMap<TermRef, Drift> drifts;
  for (TermRef term : collect(group.getStoredValues(), isFold)) {
    SmallVector<Drift, 3> operands;
    for (TermRef operand : term->operands)
      operands.push_back(drifts.lookup(operand));
    const KnownDrift drift = driftOf(term, operands);
    if (!drift)
      return true;
    drifts[term] = *drift;
  }
  return llvm::any_of(group.stores,
                      [&](const Store &store) { return drifts[store.value] != Drift(); });
}

} // namespace tcc
