// The simplifying constructors of Expr's atoms: division, remainder, minimum and maximum.
//
// A digit of a number is kept as `x // stride % extent`, whichever way it was written, so that
// neighbouring digits can be found and joined again.

#include "ExprDetail.h"

#include <numeric>

namespace tcc {

using namespace detail;

namespace {
/// `dividend == quotient * divisor + remainder`.
struct Division {
  Expr quotient, remainder;
};

/// A dividend written as `high * factor + low` with `low` in [0, factor), over the divisor
/// `rest * factor`.
struct CommonFactor {
  Expr factor, high, low, rest;
};
} // namespace

static std::optional<Monomial> divideTerm(Monomial term, const Monomial &divisor) {
  meterSteps(2 + term.factors.size());
  if (term.coefficient == INT64_MIN || term.coefficient % divisor.coefficient != 0)
    return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const AtomRef &factor : divisor.factors) {
    auto *found = llvm::find_if(term.factors, [&](const AtomRef &f) { return *f == *factor; });
    if (found == term.factors.end())
      return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

/// The divisor's term of the highest degree.
static Monomial leadingTerm(const Expr &divisor) {
  Monomial lead{divisor.getOffset(), {}};
  for (const Monomial &term : divisor.getTerms())
    if (term.factors.size() > lead.factors.size())
      lead = term;
  return lead;
}

/// Takes out the multiples of `divisor` that stand in `dividend` term for term.
static Division divideTerms(const Expr &dividend, const Expr &divisor) {
  Division result{0, dividend};
  Monomial lead = leadingTerm(divisor);
  for (const Monomial &term : dividend.getTerms()) {
    std::optional<Monomial> part = divideTerm(term, lead);
    if (!part)
      continue;
    Expr multiple = toExpr(*part) * divisor;
    if (multiple.isValid() && containsTerms(result.remainder, multiple))
      result = {addScaled(result.quotient, toExpr(*part), 1),
                addScaled(result.remainder, multiple, -1)};
  }
  if (std::optional<int64_t> constant = divisor.getConstant()) {
    int64_t whole = divideFloor(result.remainder.getOffset(), *constant);
    result = {addScaled(result.quotient, whole, 1), addScaled(result.remainder, whole, -*constant)};
  }
  return result;
}

std::optional<Expr> exactDiv(const Expr &a, const Expr &b) {
  if (b == 0 || b == INT64_MIN || !a.isValid() || !b.isValid())
    return std::nullopt;
  if (b == -1)
    return -a;
  Division division = divideTerms(a, b);
  return division.remainder == 0 ? std::optional(division.quotient) : std::nullopt;
}

/// The floor division, if the bounds of the remainder decide it.
static std::optional<Division> settle(const Division &division, const Expr &divisor) {
  const Expr &remainder = division.remainder;
  auto shifted = [&](int64_t by) {
    return Division{addScaled(division.quotient, by, 1), addScaled(remainder, divisor, -by)};
  };
  if (remainder == 0)
    return division;
  if (std::optional<int64_t> constant = divisor.getConstant()) {
    Range range = remainder.getRange();
    int64_t low = divideFloor(range.min, *constant);
    if (range.min != INT64_MIN && range.max != INT64_MAX &&
        low == divideFloor(range.max, *constant))
      return shifted(low);
    return std::nullopt;
  }
  if (remainder == -1)
    return shifted(-1);
  for (int64_t by : {0, -1}) {
    Division candidate = shifted(by);
    if (candidate.remainder.isNonNegative() &&
        addScaled(divisor - 1, candidate.remainder, -1).isNonNegative())
      return candidate;
  }
  return std::nullopt;
}

static Expr greatestCommonFactor(const Monomial &a, Monomial b) {
  Monomial common{a.coefficient == INT64_MIN ? 1 : std::gcd(a.coefficient, b.coefficient), {}};
  for (const AtomRef &factor : a.factors) {
    if (std::optional<Monomial> rest = divideTerm(b, {1, {factor}});
        rest && factor->range.min >= 0) {
      b = *rest;
      common.factors.push_back(factor);
    }
  }
  return toExpr(common);
}

static std::optional<CommonFactor> findCommonFactor(const Expr &dividend, const Expr &divisor) {
  if (divisor.getTerms().size() + (divisor.getOffset() != 0) != 1)
    return std::nullopt;
  for (const Monomial &term : dividend.getTerms()) {
    Expr factor = greatestCommonFactor(term, leadingTerm(divisor));
    if (factor == 1)
      continue;
    if (std::optional<Division> parts = settle(divideTerms(dividend, factor), factor))
      return CommonFactor{factor, parts->quotient, parts->remainder, *exactDiv(divisor, factor)};
  }
  return std::nullopt;
}

static bool isNegativeConstant(const Expr &expr) { return expr.getConstant().value_or(0) < 0; }

Expr floorDiv(const Expr &a, const Expr &b) {
  if (!a.isValid() || !b.isValid())
    return Expr::invalid();
  if (b == 0 || b == 1)
    return a * b;
  if (isNegativeConstant(b))
    return floorDiv(-a, -b);
  Division division = divideTerms(a, b);
  if (std::optional<Division> settled = settle(division, b))
    return settled->quotient;

  const auto &[whole, rest] = division;
  if (std::optional<CommonFactor> common = findCommonFactor(rest, b))
    return whole + floorDiv(common->high, common->rest);
  Expr head = addScaled(rest, rest.getOffset(), -1);
  const Atom *atom = head.getAtom();
  if (atom && atom->kind == Atom::Div)
    if (Expr both = atom->rhs * b; both.isValid())
      return whole + floorDiv(atom->lhs + atom->rhs * rest.getOffset(), both);
  if (atom && atom->kind == Atom::Mod && rest.getOffset() == 0)
    if (std::optional<Expr> extent = exactDiv(atom->rhs, b))
      return whole + floorMod(floorDiv(atom->lhs, b), *extent);
  return whole + makeAtom(Atom::Div, "", rest, b);
}

Expr ceilDiv(const Expr &a, const Expr &b) { return floorDiv(a + b - 1, b); }

/// Replaces `k * (x % m)` by `k * x` where that is the same modulo `divisor`.
static Expr dropInnerRemainders(const Expr &dividend, const Expr &divisor) {
  Expr result = dividend;
  for (const Monomial &term : dividend.getTerms()) {
    const Atom &atom = *term.factors.back();
    if (atom.kind != Atom::Mod)
      continue;
    Expr scale = cofactor(term, term.factors.size() - 1);
    if (exactDiv(scale * atom.rhs, divisor))
      result = addScaled(addScaled(result, toExpr(term), -1), scale * atom.lhs, 1);
  }
  return result;
}

Expr floorMod(const Expr &a, const Expr &b) {
  if (!a.isValid() || !b.isValid())
    return Expr::invalid();
  if (b == 0 || b == 1)
    return 0;
  if (isNegativeConstant(b))
    return -floorMod(-a, -b);
  Division division = divideTerms(a, b);
  if (std::optional<Division> settled = settle(division, b))
    return settled->remainder;

  const Expr &rest = division.remainder;
  if (std::optional<CommonFactor> common = findCommonFactor(rest, b))
    return addScaled(common->factor * floorMod(common->high, common->rest), common->low, 1);
  if (Expr simpler = dropInnerRemainders(rest, b); simpler != rest && simpler.isValid())
    return floorMod(simpler, b);
  return makeAtom(Atom::Mod, "", rest, b);
}

/// Joins the digit `scale * (x % b)` of `expr` with the next higher one, if that is there too.
static std::optional<Expr> joinDigit(const Expr &expr, const Expr &scale, const AtomRef &digit) {
  Expr above = floorDiv(digit->lhs, digit->rhs), weight = scale * digit->rhs;
  auto replace = [&](const Expr &higher, const Expr &joined) {
    Expr both = addScaled(weight * higher, scale * Expr(digit), 1);
    return addScaled(addScaled(expr, both, -1), scale * joined, 1);
  };
  if (!above.getConstant() && (weight * above).isValid() && containsTerms(expr, weight * above))
    return replace(above, digit->lhs);
  for (const Monomial &term : expr.getTerms())
    for (const AtomRef &next : term.factors)
      if (next->kind == Atom::Mod && next->lhs == above && toExpr(term) == weight * Expr(next))
        return replace(Expr(next), floorMod(digit->lhs, digit->rhs * next->rhs));
  return std::nullopt;
}

Expr detail::joinDigits(Expr expr) {
  if (expr.getTerms().size() < 2)
    return expr;
  for (const Monomial &term : expr.getTerms())
    for (size_t i = 0; i < term.factors.size(); ++i)
      if (term.factors[i]->kind == Atom::Mod)
        if (std::optional<Expr> joined = joinDigit(expr, cofactor(term, i), term.factors[i]))
          return joinDigits(*joined);
  return expr;
}

static Expr extreme(Atom::Kind kind, const Expr &a, const Expr &b) {
  if (!a.isValid() || !b.isValid())
    return Expr::invalid();
  if ((b - a).isNonNegative())
    return kind == Atom::Min ? a : b;
  if ((a - b).isNonNegative())
    return kind == Atom::Min ? b : a;
  return compare(a, b) > 0 ? makeAtom(kind, "", a, b) : makeAtom(kind, "", b, a);
}

Expr minOf(const Expr &a, const Expr &b) { return extreme(Atom::Min, a, b); }
Expr maxOf(const Expr &a, const Expr &b) { return extreme(Atom::Max, a, b); }

} // namespace tcc
