// Proves that an attention's results would be the same with any other number in place of the
// maximum. Lowering that number by `d` multiplies both sums by `exp(d)`, and the proof follows the
// change through the epilogue until it cancels, as it does in a softmax and in a logsumexp.

#include "tcc/Rewrites/Rewrites.h"

#include "llvm/ADT/DenseMap.h"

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

/// A product that keeps a positive power may enlarge a sum that is too large already, and overflow.
KnownChange changeOfProduct(Change a, Change b, int sign) {
  const int power = a.power + sign * b.power;
  return a.shift == 0 && b.shift == 0 && power <= 0 ? KnownChange({power, 0}) : std::nullopt;
}

KnownChange changeOfSum(Change a, Change b, int sign) {
  return a.power == b.power ? KnownChange({a.power, a.shift + sign * b.shift}) : std::nullopt;
}

bool isMaximum(TermRef term) { return isFold(term) && term->reducer == Reducer::Max; }

/// Whether it asks if the maximum is infinite, which nothing stands in for.
bool testsMaximum(TermRef term) {
  return (term->is(Op::IsInf) || (term->is(Op::Eq) && std::isinf(term->operands[1]->value.real))) &&
         isMaximum(term->operands[0]);
}

KnownChange changeOf(TermRef term, ArrayRef<Change> operands) {
  if (isFold(term))
    return isMaximum(term) ? Change{.shift = -1} : Change{.power = 1};
  if (testsMaximum(term) ||
      llvm::all_of(operands, [](Change change) { return change == Change(); }))
    return Change();
  if (term->is(Op::Mul, Op::Div))
    return changeOfProduct(operands[0], operands[1], term->is(Op::Mul) ? 1 : -1);
  if (term->is(Op::Add, Op::Sub))
    return changeOfSum(operands[0], operands[1], term->is(Op::Add) ? 1 : -1);
  if (term->is(Op::Fma))
    if (const KnownChange product = changeOfProduct(operands[0], operands[1], 1))
      return changeOfSum(*product, operands[2], 1);
  if (term->is(Op::Log) && operands[0].shift == 0)
    return Change{.shift = operands[0].power};
  if (term->is(Op::Exp) && operands[0].power == 0)
    return Change{.power = operands[0].shift};
  // With an infinite maximum nothing changes, and zero times anything is zero.
  if (term->is(Op::Select) && (testsMaximum(term->operands[0]) ||
                               (term->operands[1]->isConstant(0) && operands[2].shift == 0)))
    return operands[2];
  return std::nullopt;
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
