// Each comparison is brought to the form `gap >= 0` and solved for the key. The solution's least
// and greatest values over a tile's rows are its two intervals, which `and` and `or` then combine.

#include "Scores.h"

#include "tcc/Group/Rewriter.h"
#include "tcc/IR/Digits.h"

namespace tcc {
namespace {

/// Terms share operands, so a recursion over them stays small only by staying shallow.
constexpr int DeepestMask = 8;

/// Whether the magnitude of `index` is at most `limit`; nothing if the sizes are not known.
std::optional<bool> staysWithin(const Expr &index, int64_t limit, Sizes &sizes) {
  const Expr size = maxOf(boundOf(index, true), -boundOf(index, false));
  return size.isValid() ? sizes.decide(lessOrEqual(size, limit)) : false;
}

/// Without negations and other detours, as in `tril(full(shape, 1)) == 0`.
Clause unwrap(Clause clause, TermPool &terms) {
  for (TermRef test : findTests(clause.term))
    for (bool truth : {false, true})
      if (assume(clause.term, test, truth, terms)->isConstant(1) &&
          assume(clause.term, test, !truth, terms)->isConstant(0))
        return {test, clause.negated == truth};
  return clause;
}

/// An I64 term as an index, plus multiples of values from memory.
struct LinearValue {
  Expr index;
  SmallVector<std::pair<TermRef, int>, 1> data;

  void add(const LinearValue &other, int sign) {
    index += other.index * sign;
    for (auto [term, factor] : other.data)
      data.emplace_back(term, factor * sign);
  }
};

std::optional<LinearValue> linearize(TermRef term, int depth);

std::optional<LinearValue> linearizeOperation(TermRef term, int depth) {
  const Op op = term->op;
  if (term->is(Op::Select, Op::Fma))
    return std::nullopt;
  std::optional<LinearValue> a = op == Op::Neg ? LinearValue{}
                                               : linearize(term->operands[0], depth),
                             b = linearize(term->operands.back(), depth);
  if (!a || !b)
    return std::nullopt;
  if (op == Op::Add || op == Op::Sub || op == Op::Neg) {
    a->add(*b, op == Op::Add ? 1 : -1);
    return a;
  }
  if (!a->data.empty() || !b->data.empty())
    return std::nullopt;
  if (op == Op::Mul)
    return LinearValue{a->index * b->index};
  if (op == Op::Min || op == Op::Max)
    return LinearValue{(op == Op::Min ? minOf : maxOf)(a->index, b->index)};
  if ((op == Op::FloorDiv || op == Op::Mod) && b->index.getConstant() > 0)
    return LinearValue{(op == Op::Mod ? floorMod : floorDiv)(a->index, b->index)};
  return std::nullopt;
}

std::optional<LinearValue> linearize(TermRef term, int depth) {
  if (term->kind == Term::Constant)
    return LinearValue{term->value.integer};
  if (term->kind == Term::Position && term->operands.empty())
    return LinearValue{term->expr};
  std::optional<LinearValue> value;
  if (term->kind == Term::Apply && depth < DeepestMask)
    value = linearizeOperation(term, depth + 1);
  if (value || term->variesWith(Axis::Row) || term->variesWith(Axis::Key))
    return value;
  return LinearValue{0, {{term, 1}}};
}

class MaskAnalysis {
public:
  MaskAnalysis(const Group &group, int tileRows, FusedProgram &program)
      : group(group), terms(*program.terms), sizes(program.sizes),
        key(axisVariable(Axis::Key, group.keys)), row(axisVariable(Axis::Row, group.rows)),
        lastRow(minOf(row + (tileRows - 1), group.rows - 1)) {}

  using Answer = std::optional<MaskIntervals>;

  Answer analyze(Clause clause, int depth = 0) {
    const auto [term, negated] = unwrap(clause, terms);
    if (depth > DeepestMask || term->kind != Term::Apply)
      return std::nullopt;
    if (term->op == Op::And || term->op == Op::Or)
      return combine(analyze({term->operands[0], negated}, depth + 1),
                     analyze({term->operands[1], negated}, depth + 1),
                     (term->op == Op::And) != negated);
    if (!isComparison(term->op) || term->operands[0]->type != DType::I64)
      return std::nullopt;
    const TermRef a = term->operands[0], b = term->operands[1];
    if (term->op == Op::Eq || term->op == Op::Ne) {
      const bool equal = (term->op == Op::Eq) != negated;
      return combine(compare(a, b, !equal), compare(b, a, !equal), equal);
    }
    const bool ascends = (term->op == Op::Lt || term->op == Op::Le) != negated;
    const bool strict = (term->op == Op::Lt || term->op == Op::Gt) != negated;
    return ascends ? compare(a, b, strict) : compare(b, a, strict);
  }

private:
  Answer combine(const Answer &a, const Answer &b, bool needsBoth) {
    if (!a || !b)
      return std::nullopt;
    if (needsBoth)
      return intersect(*a, *b, terms);
    auto hull = [](const KeyInterval &x, const KeyInterval &y) {
      return KeyInterval{minOf(x.begin, y.begin), maxOf(x.end, y.end)};
    };
    // Intervals with a common end leave no gap between them.
    const bool touch = a->must.begin == b->must.begin || a->must.end == b->must.end;
    return MaskIntervals{terms.apply(Op::Or, {a->test, b->test}), hull(a->may, b->may),
                         touch ? hull(a->must, b->must) : b->must};
  }

  /// `low < high`, or `low <= high`.
  Answer compare(TermRef low, TermRef high, bool strict) {
    const bool isDistance = low->is(Op::Abs);
    std::optional<LinearValue> a = linearize(isDistance ? low->operands[0] : low, 0),
                               b = linearize(high, 0);
    if (!a || !b)
      return std::nullopt;
    auto side = [&](int sign) {
      LinearValue gap{b->index - (strict ? 1 : 0), b->data};
      gap.add(*a, sign);
      return solve(gap);
    };
    return isDistance ? combine(side(-1), side(1), /*needsBoth=*/true) : side(-1);
  }

  TermRef clamp(TermRef term, const Expr &least, const Expr &most) {
    return terms.apply(Op::Min,
                       {terms.apply(Op::Max, {term, terms.position(least)}), terms.position(most)});
  }

  /// The gap as one index. Its values from memory become a variable, held to the range outside of
  /// which they alone decide the sign.
  Expr asIndex(const LinearValue &gap) {
    // Sums of this much stay within 32 bits, and of seven times that much within 64.
    constexpr int64_t LargestIndex = 1 << 27, LargestValue = int64_t(1) << 60;
    if (!staysWithin(gap.index, LargestIndex, sizes).value_or(true))
      return Expr::invalid();
    const Expr least = boundOf(gap.index, false), most = boundOf(gap.index, true);
    if (gap.data.empty() || gap.data.size() > 7)
      return gap.data.empty() ? gap.index : Expr::invalid();
    TermRef sum = terms.position(most);
    for (auto [term, sign] : gap.data)
      sum = terms.apply(sign > 0 ? Op::Add : Op::Sub,
                        {sum, clamp(term, -LargestValue, LargestValue)});
    return gap.index + terms.lookup(clamp(sum, -1, most - least), most - least + 1)->expr - most;
  }

  Answer solve(const LinearValue &value) {
    Expr gap = asIndex(value);
    if (!gap.isValid())
      return std::nullopt;
    const TermRef test = terms.test(lessOrEqual(0, gap));
    if (gap.isNonNegative())
      return MaskIntervals{test, {0, group.keys}, {0, group.keys}};

    // `gap` is `weight * part + rest`, where `part` is the key or a quotient that holds it.
    for (;;) {
      SmallVector<LinearTerm> parts = linearTerms(gap);
      llvm::erase_if(parts, [&](const LinearTerm &term) { return !term.factor.uses(key); });
      if (parts.size() != 1 || !parts[0].coefficient.getConstant() || !parts[0].factor.getAtom())
        return std::nullopt;
      const int64_t weight = *parts[0].coefficient.getConstant();
      const Atom &part = *parts[0].factor.getAtom();
      const Expr rest = gap - weight * parts[0].factor;
      // The first `part` that passes if the weight is positive, else the first that fails.
      const Expr edge = weight > 0 ? ceilDiv(-rest, weight) : floorDiv(rest, -weight) + 1;
      if (part.isLeaf())
        return bound(test, edge, weight > 0);
      if (part.kind != Atom::Div || hasVariables(part.rhs))
        return std::nullopt;
      gap = weight > 0 ? part.lhs - edge * part.rhs : edge * part.rhs - 1 - part.lhs;
    }
  }

  /// The keys from `edge` on, or those before it.
  Answer bound(TermRef test, const Expr &edge, bool from) const {
    const VariableRange tile{row, row, lastRow};
    const Expr least = boundOf(edge, false, &tile), most = boundOf(edge, true, &tile);
    if (!least.isValid() || !most.isValid())
      return std::nullopt;
    return from ? MaskIntervals{test, {least, group.keys}, {most, group.keys}}
                : MaskIntervals{test, {0, most}, {0, least}};
  }

  const Group &group;
  TermPool &terms;
  Sizes &sizes;
  const Expr key, row, lastRow;
};

} // namespace

std::optional<Expr> asSmallIndex(TermRef term, int64_t limit, Sizes &sizes) {
  const std::optional<LinearValue> value = linearize(term, 0);
  if (!value || !value->data.empty() || staysWithin(value->index, limit, sizes) != true)
    return std::nullopt;
  return value->index;
}

std::optional<MaskIntervals> findIntervals(Clause clause, const Group &chain, int tileRows,
                                           FusedProgram &program) {
  return MaskAnalysis(chain, tileRows, program).analyze(clause);
}

MaskIntervals intersect(const MaskIntervals &a, const MaskIntervals &b, TermPool &terms) {
  auto overlap = [](const KeyInterval &x, const KeyInterval &y) {
    return KeyInterval{maxOf(x.begin, y.begin), minOf(x.end, y.end)};
  };
  return {both(a.test, b.test, terms), overlap(a.may, b.may), overlap(a.must, b.must)};
}

} // namespace tcc
