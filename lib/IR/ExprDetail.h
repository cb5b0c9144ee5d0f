// What the files that implement Expr share.

#pragma once

#include "tcc/IR/Expr.h"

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

constexpr int64_t divideFloor(int64_t a, int64_t b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
constexpr int64_t moduloFloor(int64_t a, int64_t b) {
  return b == 0 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

} // namespace tcc::detail
