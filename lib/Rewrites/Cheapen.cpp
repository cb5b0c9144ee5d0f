// Every score takes each instruction here, and the tensor cores wait for them. The cheaper forms
// move a score a little, so they stop at any operation that could make a jump of that.

#include "tcc/Rewrites/Rewrites.h"

#include <cmath>

namespace tcc {

std::optional<double> constantFactorOf(TermRef term) {
  if (!term->is(Op::Mul, Op::Div, Op::Fma) || term->type != DType::F32 ||
      term->operands[1]->kind != Term::Constant)
    return std::nullopt;
  const double value = term->operands[1]->value.real, size = std::fabs(value);
  if (!(size > 0x1p-20 && size < 0x1p20))
    return std::nullopt;
  return term->op == Op::Div ? 1 / value : value;
}

namespace {

/// What a term is to the score. The relative error of an addend, or of a factor of one, moves the
/// score by no more than that share of the addend.
enum class Role : uint8_t { Addend, Factor, Other };

/// Nothing unless the term is a smooth function of its operands.
std::optional<Role> roleOfOperands(TermRef term, Role own) {
  if (term->type < DType::F16)
    return std::nullopt;
  if (term->kind == Term::Cast || term->is(Op::Select, Op::Neg))
    return own;
  if (term->is(Op::Add, Op::Sub))
    return own == Role::Addend ? own : Role::Other;
  if (term->is(Op::Fma))
    return own == Role::Addend ? Role::Factor : Role::Other;
  if (term->is(Op::Mul, Op::Div))
    return std::max(own, Role::Factor);
  return term->is(Op::Tanh, Op::Exp, Op::Exp2) ? std::optional(Role::Other) : std::nullopt;
}

/// `1 + erf(x)`, to 4 parts in 100,000, in a third of the instructions.
TermRef onePlusErf(TermRef x, TermPool &terms) {
  // A minimax fit of log2(erfc(t)) up to 4.2, which goes on falling after that.
  constexpr double Fit[] = {0.025969899, -0.142521, -0.92257542, -1.6270612, 0};
  TermRef exponent = terms.f32(-0.0022173704);
  for (double coefficient : Fit)
    exponent = terms.apply(Op::Fma, {exponent, terms.apply(Op::Abs, {x}), terms.f32(coefficient)});
  const TermRef tail = terms.apply(Op::Exp2, {exponent}, /*approximate=*/true);
  return terms.apply(Op::Select, {terms.apply(Op::Lt, {x, terms.f32(0)}), tail,
                                  terms.apply(Op::Sub, {terms.f32(2), tail})});
}

using Cheapened = std::map<std::pair<TermRef, Role>, TermRef>;

TermRef cheapen(TermRef old, bool mayRound, TermPool &terms, Role role, Cheapened &known) {
  // The coarser forms are left out where their 11 to 16 bits could cancel.
  const bool mayBeCoarse = mayRound && role != Role::Other;
  if (old->op == Op::Pow && old->type == DType::F32)
    return terms.apply(Op::Pow, old->operands, mayBeCoarse);
  const std::optional<Role> below = roleOfOperands(old, role);
  if (!below)
    return old;
  Term term = *old;
  for (TermRef &operand : term.operands) {
    TermRef &cheaper = known[{operand, *below}];
    operand = cheaper = cheaper ? cheaper : cheapen(operand, mayRound, terms, *below, known);
  }
  if (std::optional<double> factor = constantFactorOf(old)) {
    const TermRef inner = term.operands[0];
    if (auto more = constantFactorOf(inner); more && inner->op == Op::Mul) {
      term.operands[0] = inner->operands[0];
      *factor *= *more;
    }
    term.op = term.op == Op::Fma ? Op::Fma : Op::Mul;
    term.operands[1] = terms.f32(*factor);
  }
  if (mayBeCoarse && term.is(Op::Add) && term.operands[0]->is(Op::Erf) &&
      term.operands[1] == terms.f32(1))
    return onePlusErf(term.operands[0]->operands[0], terms);
  if (term.op == Op::Mul)
    term.approximate = false;
  else if (term.is(Op::Div, Op::Exp) || (term.is(Op::Tanh) && mayBeCoarse))
    term.approximate |= mayRound && needsFold(old);
  return terms.get(std::move(term));
}

} // namespace

TermRef cheapenScore(TermRef score, bool mayRound, TermPool &terms) {
  Cheapened known;
  return cheapen(score, mayRound, terms, Role::Addend, known);
}

} // namespace tcc
