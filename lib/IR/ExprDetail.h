// What the files that implement Expr share.

#pragma once

#include "tcc/IR/Expr.h"
#include "tcc/IR/ExprMeter.h"

namespace tcc::detail {

/// The atom as it is, with no simplification.
Expr makeAtom(Atom::Kind kind, StringRef name, Expr lhs, Expr rhs);
Range computeRange(const Atom &atom);

Expr toExpr(const Monomial &term);
/// `term` without its factor number `position`.
Expr cofactor(const Monomial &term, size_t position);
/// Whether every term of `part` stands in `whole` with the same coefficient.
bool containsTerms(const Expr &whole, const Expr &part);
/// `a + scale * b`, without joining quotients and remainders.
Expr addScaled(const Expr &a, const Expr &b, int64_t scale);
/// Joins digits that together spell a larger part of one number: `i // 4 * 4 + i % 4` is `i`.
Expr joinDigits(Expr expr);

inline thread_local size_t unreportedSteps = 0;
void reportSteps();
/// Counts work for the thread's ExprMeter, which may throw.
inline void meterSteps(size_t steps) {
  if ((unreportedSteps += steps) >= ExprMeter::StepsPerTick)
    reportSteps();
}
/// How many meters this thread has started. Each starts with nothing memoised.
inline thread_local size_t meterEpoch = 0;

constexpr int64_t divideFloor(int64_t a, int64_t b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
constexpr int64_t moduloFloor(int64_t a, int64_t b) {
  return b == 0 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

} // namespace tcc::detail
