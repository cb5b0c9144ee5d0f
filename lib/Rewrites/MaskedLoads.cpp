// An attention that is not one kernel has two matmuls over the whole cache. With one query, each
// key and each value serves one score, so it need not be read if the mask hides that.

#include "tcc/Group/Lanes.h"
#include "tcc/Rewrites/Rewrites.h"

#include <cmath>

namespace tcc {

/// The mask, if all that the group stores is `where(mask, ..., -inf)`.
static TermRef findMask(const Group &matmul) {
  const TermRef value = beforeRounding(matmul.stores.front().value);
  return matmul.stores.size() == 1 && value->is(Op::Select) && !needsFold(value->operands[0]) &&
                 value->operands[2]->isConstant(-INFINITY)
             ? value->operands[0]
             : nullptr;
}

/// `load` where `test` holds, and else 0.
static TermRef loadWhere(TermRef test, TermRef load, TermPool &terms) {
  const TermRef index = terms.apply(Op::Select, {test, terms.position(0), terms.position(-1)});
  Term guarded = *load;
  guarded.conditions = {lessOrEqual(0, terms.lookup(index, 1)->expr)};
  return terms.apply(
      Op::Select, {terms.test(guarded.conditions[0]), terms.get(guarded), terms.zero(load->type)});
}

void skipMaskedLoads(Group &matmul, TermPool &terms) {
  const SmallVector<TermRef> folds = matmul.getTerms(Term::Fold);
  if (folds.size() != 1)
    return;
  const TermRef product = folds[0];
  const TermRef weights = product->maskedSide ? product->operands[*product->maskedSide] : nullptr;
  const TermRef test =
      !weights
          ? findMask(matmul)
          : terms.apply(Op::Ne, {terms.cast(weights, product->type), terms.zero(product->type)});
  // The test must be the same for all who use an element, and for a vector of them.
  auto suits = [&](TermRef load) {
    return isPlainLoad(load) && load != weights && (test->axes & ~load->axes) == 0 &&
           llvm::any_of(ArrayRef<Axis>{Axis::Row, Axis::Column, Axis::Depth}, [&](Axis axis) {
             return !test->variesWith(axis) && runsAlong(load->expr, axis);
           });
  };
  if (test && (test->axes & ~setOf(Axis::Batch)) != 0)
    replaceOperands(
        matmul, [&](TermRef old, Axis) { return suits(old) ? loadWhere(test, old, terms) : old; },
        terms);
}

} // namespace tcc
