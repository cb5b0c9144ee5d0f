// The weights are a product, rounded to 16 bits. A factor that moves out of that rounding changes
// the size of what is rounded, which must neither cause nor hide an overflow. Factors for each key
// meet each other before the exponential, so either their product is bounded or only one can exceed
// 1. That is enough for bf16, which has the range of f32. For f16, one of two things must hold:
//
// - Every factor has a known bound, so that nothing overflows, moved or not.
// - All factors are the same for every key. What is rounded is then at most 1, and their product is
//   the row's largest weight, whose rounding is checked as the kernel runs. If that can exceed 1,
//   what is rounded is scaled to the top of the range, so that small weights survive as written.
//   So it is for f32 weights, which nothing may flush to zero.

#include "Weights.h"

#include "tcc/Group/Rewriter.h"

#include <cfloat>
#include <cmath>

namespace tcc {
namespace {

bool shareTest(TermRef a, TermRef b) {
  const SmallVector<TermRef> others = collect(b, isContraction);
  return llvm::any_of(findTests(a), [&](TermRef test) { return llvm::is_contained(others, test); });
}

constexpr double LargestF16 = 65504;

/// A bound on the term's size wherever it is finite; infinite if none is known.
double boundOf(TermRef term, int depth = 0) {
  constexpr int Deepest = 6;
  if (term->kind == Term::Constant)
    return std::fabs(castTo(term->value, DType::F64).real);
  auto of = [&](unsigned operand) { return boundOf(term->operands[operand], depth + 1); };
  const double ofType = term->type == DType::Bool                               ? 1
                        : term->type == DType::F16 || byteSize(term->type) == 1 ? LargestF16
                                                                                : INFINITY;
  if (depth == Deepest)
    return ofType;
  if (term->is(Op::Select))
    return std::max(of(1), of(2));
  if (!isFloat(term->type))
    return ofType;
  if (term->kind == Term::Cast)
    return of(0);
  if (term->is(Op::Mul))
    return of(0) * of(1);
  if (term->is(Op::Div) && term->operands[1]->kind == Term::Constant)
    return of(0) / of(1);
  return ofType;
}

class Factorizer {
public:
  Factorizer(TermRef max, DType narrow, bool splits, TermPool &terms)
      : terms(terms), max(max), narrow(narrow), splits(splits) {}

  WeightFactors run(TermRef weights) {
    if (!add(skipRounding(takeZeroedRows(skipRounding(weights))), Op::Mul) || exponentials != 1)
      return {.perRow = terms.f32(1),
              .refusal = "its weights are not a multiple of exp(score - max(score))"};

    // A factor for each row stays beside those for each key, which it may be there to cancel.
    // Among split bf16 weights it always stays, since their sums could overflow without it.
    const bool hasPerKey = llvm::any_of(factors, [&](const Factor &factor) {
      return factor.term->variesWith(Axis::Key) ||
             (splits && narrow == DType::BF16 && !needsFold(factor.term) &&
              factor.term != terms.f32(1));
    });
    result.perRow = terms.f32(1);
    for (const Factor &factor : factors)
      combine(hasPerKey && !needsFold(factor.term) ? result.perKey : result.perRow, factor);
    keepRange(hasPerKey);
    return result;
  }

private:
  /// `op` is Mul or Div.
  struct Factor {
    Op op;
    TermRef term;
  };

  /// Skips casts between f32 and the type to which the weights are rounded anyway.
  TermRef skipRounding(TermRef term) const {
    auto converts = [&](DType from, DType to) {
      return term->kind == Term::Cast && term->operands[0]->type == from && term->type == to;
    };
    while (!splits && (converts(DType::F32, narrow) || converts(narrow, DType::F32)))
      term = term->operands[0];
    return term;
  }

  TermRef takeZeroedRows(TermRef weights) {
    if (!weights->is(Op::Select) || weights->operands[0]->variesWith(Axis::Key))
      return weights;
    for (unsigned side : {1, 2})
      if (weights->operands[side] == terms.f32(0)) {
        const TermRef test = weights->operands[0];
        result.zeroed = side == 1 ? test : terms.apply(Op::Not, {test});
        return weights->operands[3 - side];
      }
    return weights;
  }

  bool add(TermRef term, Op op) {
    if (term->type != DType::F32)
      return false;
    const bool multiplies = op == Op::Mul && term->is(Op::Mul, Op::Div);
    if (!needsFold(term) || (!term->variesWith(Axis::Key) && !multiplies)) {
      factors.push_back({op, term});
      return true;
    }
    if (const TermRef unrounded = skipRounding(term); unrounded != term) {
      roundsEarly = true;
      return add(unrounded, op);
    }
    // A dropout. A weight that is NaN makes its row's sum NaN, whether it is dropped or not. But
    // the softmax's own mask is there to drop the NaN of a row that sees no key.
    for (unsigned zero : {1, 2})
      if (op == Op::Mul && term->is(Op::Select) && term->operands[zero]->isConstant(0) &&
          !needsFold(term->operands[0]) &&
          !shareTest(term->operands[0], term->operands[3 - zero])) {
        const TermRef test = term->operands[0],
                      keeps = zero == 2 ? test : terms.apply(Op::Not, {test});
        return add(terms.cast(keeps, DType::F32), op) && add(term->operands[3 - zero], op);
      }
    if (multiplies)
      return add(term->operands[0], Op::Mul) && add(term->operands[1], term->op);
    return op == Op::Mul && term->is(Op::Exp) && ++exponentials == 1 && addShift(term->operands[0]);
  }

  /// `exp(score - c)` is `exp(score - max) * exp(max - c)`, which covers `exp(log_softmax(score))`.
  bool addShift(TermRef exponent) {
    const TermRef score = max->operands[0];
    TermRef rest = exponent;
    while (rest != score && rest->is(Op::Sub) && !rest->operands[1]->variesWith(Axis::Key))
      rest = rest->operands[0];
    if (rest != score || exponent == score)
      return false;
    result.shifted = exponent->operands[0] != score || exponent->operands[1] != max;
    if (result.shifted) {
      const TermRef atMax = rewrite(exponent, terms, [&](TermRef term) {
        return term == score ? max : term->variesWith(Axis::Key) ? nullptr : term;
      });
      factors.push_back({Op::Mul, terms.apply(Op::Exp, {atMax})});
    }
    return true;
  }

  void combine(TermRef &into, const Factor &factor) {
    const TermRef one = terms.f32(1);
    into = factor.op == Op::Mul && (!into || into == one)
               ? factor.term
               : terms.apply(factor.op, {into ? into : one, factor.term});
  }

  /// Whether it is the softmax's own sum, which is at least 1, or more than that.
  static bool isTotal(TermRef term) {
    if (term->kind != Term::Apply)
      return isFold(term) && term->reducer == Reducer::SumExp;
    const ArrayRef<TermRef> operands = term->operands;
    auto isPositive = [](TermRef x) { return x->op == Op::Exp || x->value.real > 0; };
    if (term->op == Op::Select)
      return std::isnan(operands[1]->value.real) && isTotal(operands[2]);
    return (term->op == Op::Max || (term->op == Op::Add && llvm::any_of(operands, isPositive))) &&
           llvm::any_of(operands, isTotal);
  }

  void scaleToTop() {
    result.perKey = terms.f32(0x1p15);
    result.perRow = terms.apply(Op::Mul, {result.perRow, terms.f32(0x1p-15)});
  }

  void keepRange(bool hasPerKey) {
    // What a rounding on the way flushes to zero must stay about as small.
    constexpr double LargestAfterRounding = 16;
    double bound = 1;
    int large = 0;
    bool onlyNormalizes = true;
    for (const Factor &factor : factors) {
      if ((factor.op == Op::Div && isTotal(factor.term)) || factor.term == terms.f32(1))
        continue;
      onlyNormalizes = false;
      if (const double own = boundOf(terms.apply(factor.op, {terms.f32(1), factor.term}));
          !(own <= 1)) {
        bound *= own;
        ++large;
      }
    }
    if (narrow != DType::F16) {
      if (hasPerKey && large > 1 && !(bound <= FLT_MAX))
        result.refusal = "the factors of its weights could overflow when they meet";
    } else if ((hasPerKey || roundsEarly) &&
               (splits || !(bound <= (roundsEarly ? LargestAfterRounding : LargestF16)))) {
      result.refusal = "a factor of its weights could take them out of the range of f16";
    } else if (splits) {
      scaleToTop();
    } else if (!hasPerKey && !onlyNormalizes) {
      const TermRef rounded = terms.cast(terms.cast(result.perRow, narrow), DType::F32);
      const TermRef isLost = terms.apply(Op::Or, {terms.apply(Op::IsInf, {rounded}),
                                                  terms.apply(Op::Eq, {rounded, terms.f32(0)})});
      result.perRow = terms.apply(Op::Select, {isLost, rounded, result.perRow});
      if (large != 0)
        scaleToTop();
    }
  }

  TermPool &terms;
  const TermRef max;
  const DType narrow;
  const bool splits;
  WeightFactors result{};
  SmallVector<Factor> factors;
  int exponentials = 0;
  /// Whether a part of the product was rounded before the rest was applied.
  bool roundsEarly = false;
};

} // namespace

WeightFactors factorWeights(TermRef weights, TermRef max, DType narrow, TermPool &terms) {
  return Factorizer(max, narrow, weights->type != narrow, terms).run(weights);
}

} // namespace tcc
