// Proves that an attention's results would be the same with any other number in place of the
// maximum. Lowering that number by `d` multiplies both sums by `exp(d)`, and the proof follows the
// change through the epilogue until it cancels, as it does in a softmax and in a logsumexp.

#include "tcc/Rewrites/Rewrites.h"

#include <cmath>

namespace tcc {
namespace {

/// A value that becomes `value * exp(power * d)` or `value + shift * d`, but not both.
struct Change {
  int power = 0, shift = 0;
  bool operator==(const Change &other) const = default;
};
/// Nothing for a value that changes in any other way.
using KnownChange = std::optional<Change>;

KnownChange changeOfProduct(Change a, Change b, int sign) {
  if (a.shift != 0 || b.shift != 0)
    return std::nullopt;
  return Change{.power = a.power + sign * b.power};
}

KnownChange changeOfSum(Change a, Change b, int sign) {
  if (a.power != b.power)
    return std::nullopt;
  return Change{a.power, a.shift + sign * b.shift};
}

bool isMaximum(TermRef term) { return isFold(term) && term->reducer == Reducer::Max; }

/// Whether it asks if the maximum is infinite, which nothing stands in for.
bool testsMaximum(TermRef term) {
  if (term->kind != Term::Apply || !isMaximum(term->operands[0]))
    return false;
  const TermRef other = term->operands.back();
  return term->op == Op::IsInf ||
         (term->op == Op::Eq && other->kind == Term::Constant && std::isinf(other->value.real));
}

KnownChange changeOf(TermRef term, ArrayRef<Change> operands) {
  if (isFold(term))
    return isMaximum(term) ? Change{.shift = -1} : Change{.power = 1};
  if (testsMaximum(term) ||
      llvm::all_of(operands, [](Change change) { return change == Change(); }))
    return Change();
  if (term->kind != Term::Apply)
    return std::nullopt;
  switch (term->op) {
  case Op::Mul:
  case Op::Div:
    return changeOfProduct(operands[0], operands[1], term->op == Op::Mul ? 1 : -1);
  case Op::Add:
  case Op::Sub:
    return changeOfSum(operands[0], operands[1], term->op == Op::Add ? 1 : -1);
  case Op::Fma: {
    const KnownChange product = changeOfProduct(operands[0], operands[1], 1);
    return product ? changeOfSum(*product, operands[2], 1) : std::nullopt;
  }
  case Op::Log:
    return operands[0].shift == 0 ? KnownChange({.shift = operands[0].power}) : std::nullopt;
  case Op::Exp:
    return operands[0].power == 0 ? KnownChange({.power = operands[0].shift}) : std::nullopt;
  case Op::Select: {
    // With an infinite maximum nothing changes, and zero times anything is zero.
    const TermRef chosen = term->operands[1];
    const bool isZero = chosen->kind == Term::Constant && chosen->value.real == 0;
    return testsMaximum(term->operands[0]) || (isZero && operands[2].shift == 0)
               ? KnownChange(operands[2])
               : std::nullopt;
  }
  default:
    return std::nullopt;
  }
}

} // namespace

bool needsTrueMaximum(const Group &chain) {
  llvm::DenseMap<TermRef, Change> changes;
  for (TermRef term : collect(chain.getStoredValues(), isFold)) {
    SmallVector<Change, 3> operands;
    for (TermRef operand : term->operands)
      operands.push_back(changes.lookup(operand));
    const KnownChange change = changeOf(term, operands);
    if (!change)
      return true;
    changes[term] = *change;
  }
  return llvm::any_of(chain.stores,
                      [&](const Store &store) { return changes[store.value] != Change(); });
}

} // namespace tcc
