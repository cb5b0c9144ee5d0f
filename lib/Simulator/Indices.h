// Translates integer expressions and conditions. The sizes are constants by now, so most checks of
// an index are settled here, by its range, and cost nothing at run time.

#pragma once

#include "Assembler.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringMap.h"

namespace tcc::sim {

/// A number in `IndexTranslator::terms`. Term 0 is the constant 0.
using TermId = unsigned;

/// An Integer while it is being built.
struct Sum {
  TermId uniform = 0, varying = 0;
  /// Holds in the active lanes.
  Range range{0, 0};
  /// Whether the range of any part leaves 32 bits.
  bool hasWidePart = false;
};

enum class IndexOp : uint8_t { Add, Mul, Div, Mod, Shr, And, Xor, Min, Max, Less, Equal };

/// Each operation is emitted once, at the outermost point where its operands are known. That is
/// safe because no operation can fault.
class IndexTranslator {
public:
  IndexTranslator(Assembler &assembler, const SizeValues &sizes);

  Sum translate(const Expr &expr);
  /// The mask of the lanes in which `condition` holds.
  TermId translate(const Condition &condition);

  Sum constant(int64_t value);
  Sum add(const Sum &a, const Sum &b);
  Sum multiply(const Sum &a, const Sum &b);
  /// Div, Mod, Min or Max.
  Sum apply(IndexOp op, const Sum &a, const Sum &b);
  TermId combine(IndexOp op, TermId a, TermId b);

  /// A term that other code writes, before `level`.
  TermId adopt(Operand storage, bool isVarying, unsigned level, bool isUnrolled = false);
  /// Whether a GPU has it as a constant, once loops are unrolled.
  bool isFolded(TermId term) const { return terms[term].value || terms[term].isUnrolled; }
  void bind(const Expr &variable, const Sum &value);

  uint32_t getScalar(TermId term) const { return terms[term].storage.scalar; }
  Integer getInteger(const Sum &sum) const {
    return {getScalar(sum.uniform), terms[sum.varying].storage.offset};
  }

private:
  struct Term {
    Operand storage;
    bool isVarying = false;
    unsigned level = 0;
    std::optional<int64_t> value;
    bool isUnrolled = false;
  };

  TermId constantTerm(int64_t value);
  std::optional<TermId> simplify(IndexOp op, TermId a, TermId b);
  double getCost(IndexOp op, TermId a, TermId b) const;
  TermId addUp(SmallVectorImpl<TermId> &parts);
  TermId collapse(const Sum &sum) { return combine(IndexOp::Add, sum.uniform, sum.varying); }
  Sum wrap(TermId term, Range range, bool hasWidePart) const;
  Sum translate(const Atom &atom);

  Assembler &assembler;
  const SizeValues &sizes;
  std::vector<Term> terms;
  std::map<int64_t, TermId> constants;
  llvm::DenseMap<std::tuple<unsigned, TermId, TermId>, TermId> known;
  llvm::StringMap<Sum> variables;
};

constexpr bool fitsIn32Bits(Range range) {
  return range.min >= INT32_MIN && range.max <= INT32_MAX;
}

} // namespace tcc::sim
