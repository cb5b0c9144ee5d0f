// Index arithmetic: its instructions, its ranges and its translation. Inactive lanes hold anything,
// so every operation wraps, and a divisor that is not positive gives zero.

#include "Indices.h"

#include "Machine.h"

#include "llvm/Support/MathExtras.h"

namespace tcc::sim {
namespace {

constexpr bool givesMask(IndexOp op) { return op >= IndexOp::Less; }

inline int64_t compute(IndexOp op, int64_t a, int64_t b) {
  // clang-format off
  switch (op) {
  case IndexOp::Add:   return int64_t(uint64_t(a) + uint64_t(b));
  case IndexOp::Mul:   return int64_t(uint64_t(a) * uint64_t(b));
  case IndexOp::Div:   return b <= 0 ? 0 : a / b - (a % b < 0);
  case IndexOp::Mod:   return b <= 0 ? 0 : a % b + (a % b < 0 ? b : 0);
  case IndexOp::Shr:   return a >> b;
  case IndexOp::And:   return a & b;
  case IndexOp::Xor:   return a ^ b;
  case IndexOp::Min:   return std::min(a, b);
  case IndexOp::Max:   return std::max(a, b);
  case IndexOp::Less:  return a < b ? AllLanes : 0;
  case IndexOp::Equal: return a == b ? AllLanes : 0;
  }
  // clang-format on
  llvm_unreachable("unknown operation");
}

template <IndexOp Op, bool AVaries, bool BVaries>
void runIndexOp(Warp &warp, const Instruction &instruction) {
  const int64_t x = warp.scalar(instruction.a), y = warp.scalar(instruction.b);
  const int64_t *a = warp.indexLanes(instruction.a.offset);
  const int64_t *b = warp.indexLanes(instruction.b.offset);
  auto at = [&](int lane) { return compute(Op, AVaries ? a[lane] : x, BVaries ? b[lane] : y); };
  if constexpr (!AVaries && !BVaries)
    warp.scalar(instruction.result) = at(0);
  else if constexpr (givesMask(Op))
    warp.scalar(instruction.result) = lanesWhere(at);
  else
    warp.generate<int64_t>(instruction.result, at);
}

template <int Op = 0>
Handler handlerOf(IndexOp op, bool aVaries, bool bVaries) {
  constexpr auto This = IndexOp(Op);
  if constexpr (This != IndexOp::Equal)
    if (op != This)
      return handlerOf<Op + 1>(op, aVaries, bVaries);
  if (aVaries)
    return bVaries ? runIndexOp<This, true, true> : runIndexOp<This, true, false>;
  return bVaries ? runIndexOp<This, false, true> : runIndexOp<This, false, false>;
}

constexpr Range Unbounded{INT64_MIN, INT64_MAX};

Range rangeOfSum(Range a, Range b) {
  Range sum;
  bool overflows =
      llvm::AddOverflow(a.min, b.min, sum.min) || llvm::AddOverflow(a.max, b.max, sum.max);
  return overflows ? Unbounded : sum;
}

/// For an operation that is monotonic in each operand.
Range rangeFromCorners(IndexOp op, Range a, Range b) {
  Range range{INT64_MAX, INT64_MIN};
  for (int64_t x : {a.min, a.max}) {
    for (int64_t y : {b.min, b.max}) {
      if (int64_t product = 0; op == IndexOp::Mul && llvm::MulOverflow(x, y, product))
        return Unbounded;
      int64_t corner = compute(op, x, y);
      range = {std::min(range.min, corner), std::max(range.max, corner)};
    }
  }
  return range;
}

Range rangeOf(IndexOp op, Range a, Range b) {
  if (op == IndexOp::Mod)
    return {0, std::min(std::max<int64_t>(b.max, 1) - 1, a.min >= 0 ? a.max : INT64_MAX)};
  if (op == IndexOp::Div && b.min <= 0)
    return {std::min<int64_t>(a.min, 0), std::max<int64_t>(a.max, 0)};
  return rangeFromCorners(op, a, b);
}

} // namespace

IndexTranslator::IndexTranslator(Assembler &assembler, const SizeValues &sizes)
    : assembler(assembler), sizes(sizes), terms{Term{.value = 0}}, constants{{0, 0}} {}

TermId IndexTranslator::constantTerm(int64_t value) {
  auto [entry, isNew] = constants.try_emplace(value, terms.size());
  if (isNew)
    terms.push_back({.storage = {.scalar = assembler.allocateScalar(value)}, .value = value});
  return entry->second;
}

TermId IndexTranslator::adopt(Operand storage, bool isVarying, unsigned level, bool isUnrolled) {
  terms.push_back({storage, isVarying, level, std::nullopt, isUnrolled});
  return terms.size() - 1;
}

std::optional<TermId> IndexTranslator::simplify(IndexOp op, TermId a, TermId b) {
  std::optional<int64_t> x = terms[a].value, y = terms[b].value;
  if (x && y)
    return constantTerm(compute(op, *x, *y));
  if (op == IndexOp::Add && (a == 0 || b == 0))
    return a + b;
  if (op == IndexOp::Mul && (a == 0 || b == 0))
    return 0;
  if (op == IndexOp::Mul && (x == 1 || y == 1))
    return x == 1 ? b : a;
  if (!y || *y <= 0 || !llvm::isPowerOf2_64(*y))
    return std::nullopt;
  if (op == IndexOp::Div)
    return *y == 1 ? a : combine(IndexOp::Shr, a, constantTerm(llvm::Log2_64(*y)));
  if (op == IndexOp::Mod)
    return combine(IndexOp::And, a, constantTerm(*y - 1));
  return std::nullopt;
}

/// In a GPU's instructions. It has none that divides, and adds a constant as part of an access.
double IndexTranslator::getCost(IndexOp op, TermId a, TermId b) const {
  if (op == IndexOp::Add ? isFolded(a) || isFolded(b) : isFolded(a) && isFolded(b))
    return 0;
  if (op == IndexOp::Div || op == IndexOp::Mod)
    return isFolded(b) ? 3 : 20;
  return 1;
}

TermId IndexTranslator::combine(IndexOp op, TermId a, TermId b) {
  if (std::optional<TermId> simpler = simplify(op, a, b))
    return *simpler;
  auto [entry, isNew] = known.try_emplace({unsigned(op), a, b}, terms.size());
  if (!isNew)
    return entry->second;

  const Term x = terms[a], y = terms[b];
  bool isVarying = (x.isVarying || y.isVarying) && !givesMask(op);
  Operand result = isVarying ? Operand{.offset = assembler.allocateLanes(registerBytes(DType::I64))}
                             : Operand{.scalar = assembler.allocateScalar()};
  unsigned level = std::max(x.level, y.level);
  assembler.hoist(level, {handlerOf(op, x.isVarying, y.isVarying), result, x.storage, y.storage},
                  getCost(op, a, b));
  return adopt(result, isVarying, level, isFolded(a) && isFolded(b));
}

Sum IndexTranslator::wrap(TermId term, Range range, bool hasWidePart) const {
  bool isVarying = terms[term].isVarying;
  return {isVarying ? 0 : term, isVarying ? term : 0, range, hasWidePart || !fitsIn32Bits(range)};
}

Sum IndexTranslator::constant(int64_t value) {
  return wrap(constantTerm(value), {value, value}, false);
}

Sum IndexTranslator::add(const Sum &a, const Sum &b) {
  Range range = rangeOfSum(a.range, b.range);
  return {combine(IndexOp::Add, a.uniform, b.uniform), combine(IndexOp::Add, a.varying, b.varying),
          range, a.hasWidePart || b.hasWidePart || !fitsIn32Bits(range)};
}

Sum IndexTranslator::multiply(const Sum &a, const Sum &b) {
  if (a.varying && b.varying)
    return apply(IndexOp::Mul, a, b);
  if (b.varying)
    return multiply(b, a);
  Range range = rangeOf(IndexOp::Mul, a.range, b.range);
  return {combine(IndexOp::Mul, a.uniform, b.uniform), combine(IndexOp::Mul, a.varying, b.uniform),
          range, a.hasWidePart || b.hasWidePart || !fitsIn32Bits(range)};
}

Sum IndexTranslator::apply(IndexOp op, const Sum &a, const Sum &b) {
  TermId x = collapse(a), y = collapse(b);
  return wrap(combine(op, x, y), rangeOf(op, a.range, b.range), a.hasWidePart || b.hasWidePart);
}

void IndexTranslator::bind(const Expr &variable, const Sum &value) {
  if (const Atom *atom = variable.getAtom())
    variables[atom->name] = {value.uniform, value.varying, value.range, !fitsIn32Bits(value.range)};
}

Sum IndexTranslator::translate(const Atom &atom) {
  if (atom.kind == Atom::Variable)
    return variables.lookup(atom.name);
  if (atom.kind == Atom::Symbol)
    return constant(sizes.at(atom.name));
  constexpr IndexOp Ops[] = {IndexOp::Div, IndexOp::Mod, IndexOp::Min, IndexOp::Max};
  Sum lhs = translate(atom.lhs);
  return apply(Ops[atom.kind - Atom::Div], lhs, translate(atom.rhs));
}

/// Adds the outermost parts first, so that inner loops add only what changes in them.
TermId IndexTranslator::addUp(SmallVectorImpl<TermId> &parts) {
  llvm::sort(parts, [&](TermId a, TermId b) {
    return std::pair(terms[a].level, a) < std::pair(terms[b].level, b);
  });
  TermId sum = 0;
  for (TermId part : parts)
    sum = combine(IndexOp::Add, sum, part);
  return sum;
}

Sum IndexTranslator::translate(const Expr &expr) {
  Sum sum = constant(expr.getOffset());
  SmallVector<TermId> uniform{sum.uniform}, varying;
  for (const Monomial &term : expr.getTerms()) {
    Sum product = constant(term.coefficient);
    for (const AtomRef &factor : term.factors)
      product = multiply(product, translate(*factor));
    uniform.push_back(product.uniform);
    varying.push_back(product.varying);
    sum.range = rangeOfSum(sum.range, product.range);
    sum.hasWidePart |= product.hasWidePart || !fitsIn32Bits(sum.range);
  }
  sum.uniform = addUp(uniform);
  sum.varying = addUp(varying);
  return sum;
}

TermId IndexTranslator::translate(const Condition &condition) {
  Sum lhs = translate(condition.lhs), rhs = translate(condition.rhs);
  if (condition.relation == Condition::Le)
    rhs = add(rhs, constant(1));
  // With the lanes on one side and the scalars on the other, only the comparison is by lane.
  auto subtract = [&](TermId a, TermId b) {
    return combine(IndexOp::Add, a, combine(IndexOp::Mul, b, constantTerm(-1)));
  };
  TermId lanes = subtract(lhs.varying, rhs.varying), bound = subtract(rhs.uniform, lhs.uniform);
  if (condition.relation >= Condition::Lt)
    return combine(IndexOp::Less, lanes, bound);
  TermId equal = combine(IndexOp::Equal, lanes, bound);
  return condition.relation == Condition::Eq ? equal
                                             : combine(IndexOp::Xor, equal, constantTerm(AllLanes));
}

} // namespace tcc::sim
