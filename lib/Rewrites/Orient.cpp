// Changes what the batch, the rows and the columns of a group stand for.

#include "tcc/Group/Rewriter.h"
#include "tcc/IR/Digits.h"
#include "tcc/Rewrites/Rewrites.h"

namespace tcc {

std::optional<Group> followOffset(Group pointwise, const Expr &offset, TermPool &terms) {
  const Expr column = pointwise.getVariable(Axis::Column);
  SmallVector<Digit> digits = findDigits(offset);
  llvm::erase_if(digits, [&](const Digit &digit) { return digit.variable != column; });
  // Any order is right if the digits make up the whole column.
  Expr covered = 1;
  for (size_t i = 0; i < digits.size(); ++i) {
    const Digit *next = llvm::find_if(digits, [&](const Digit &d) { return d.stride == covered; });
    if (next == digits.end())
      return std::nullopt;
    covered *= next->extent;
  }
  if (covered != pointwise.columns)
    return std::nullopt;

  Expr position = 0, stride = 1;
  while (!digits.empty()) {
    const Digit *least = digits.begin();
    for (const Digit &digit : digits)
      least =
          (least->weight - digit.weight).isNonNegative() || exactDiv(least->weight, digit.weight)
              ? &digit
              : least;
    position += floorMod(floorDiv(column, stride), least->extent) * least->stride;
    stride *= least->extent;
    digits.erase(least);
  }
  restate(pointwise, 1, 1, Expr(pointwise.columns), position, terms);
  return pointwise;
}

/// With each `neighbours` matrices of the batch as one, if those share their right operands.
static std::optional<Group> stackMatrices(const Group &group, const Expr &neighbours,
                                          TermPool &terms) {
  const std::optional<Expr> fewer = exactDiv(group.batch, neighbours);
  if (neighbours == 1 || !fewer)
    return std::nullopt;
  Group stacked = group;
  stacked.batch = *fewer;
  stacked.rows = group.rows * neighbours;
  const Expr first = stacked.getVariable(Axis::Batch) * neighbours,
             row = stacked.getVariable(Axis::Row);
  Rewriter rewriter(terms, {first + floorDiv(row, group.rows), floorMod(row, group.rows)});
  // Here a variable counts the neighbours. Its bounds are plain where those of a quotient by an
  // unknown number of rows are not, so it drops out of an index that does not depend on it.
  Rewriter probe(terms, {first + axisVariable(Axis::Row, neighbours), 0});
  for (TermRef product : group.getTerms(Term::Fold)) {
    if (!isContraction(product))
      continue;
    const TermRef once = probe.rewrite(product->operands[1]);
    if (once->variesWith(Axis::Row))
      return std::nullopt;
    rewriter.replace(product->operands[1], once);
  }
  rewriter.rewriteStores(group, stacked);
  return stacked;
}

std::optional<Group> foldBatch(const Group &matmul, TermPool &terms) {
  return stackMatrices(matmul, matmul.batch, terms);
}

Expr countNeighbours(ArrayRef<TermRef> roots, const Group &group, TermPool &terms) {
  SmallVector<Expr> candidates = {group.batch};
  for (TermRef term : collect(roots))
    term->expr.walk([&](const AtomRef &atom) {
      if (atom->kind == Atom::Div && atom->lhs.uses(group.getVariable(Axis::Batch)) &&
          !hasVariables(atom->rhs) && !llvm::is_contained(candidates, atom->rhs))
        candidates.push_back(atom->rhs);
    });
  for (const Expr &count : candidates) {
    const std::optional<Expr> fewer = exactDiv(group.batch, count);
    if (!fewer)
      continue;
    Rewriter probe(terms,
                   {axisVariable(Axis::Batch, *fewer) * count + axisVariable(Axis::Part, count)});
    if (llvm::none_of(roots,
                      [&](TermRef root) { return probe.rewrite(root)->variesWith(Axis::Part); }))
      return count;
  }
  return 1;
}

Group shareKeys(const Group &chain, TermPool &terms) {
  const TermRef shared[] = {chain.getContractions(Axis::Depth).front()->operands[1],
                            chain.getContractions(Axis::Key).front()->operands[1]};
  return stackMatrices(chain, countNeighbours(shared, chain, terms), terms).value_or(chain);
}

Group batchRuns(const Group &matmul, const Expr &length, TermPool &terms) {
  const Expr runs = *exactDiv(matmul.columns, length);
  Group batched = matmul;
  batched.batch *= runs;
  batched.columns = length;
  const Index at = batched.getVariables();
  Rewriter(terms, {floorDiv(at[0], runs), at[1], floorMod(at[0], runs) * length + at[2]})
      .rewriteStores(matmul, batched);
  return batched;
}

Group exchangeOperands(const Group &matmul, TermPool &terms) {
  Group exchanged = matmul;
  std::swap(exchanged.rows, exchanged.columns);
  Index axes = exchanged.getVariables();
  std::swap(axes[1], axes[2]);
  Rewriter rewriter(terms, axes);
  for (TermRef product : matmul.getContractions()) {
    Term other = *product;
    other.operands = {rewriter.rewrite(product->operands[1]),
                      rewriter.rewrite(product->operands[0])};
    if (other.maskedSide)
      *other.maskedSide ^= 1;
    rewriter.replace(product, terms.get(std::move(other)));
  }
  rewriter.rewriteStores(matmul, exchanged);
  return exchanged;
}

} // namespace tcc
