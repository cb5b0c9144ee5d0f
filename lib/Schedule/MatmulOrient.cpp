// Chooses what the rows and the columns of a matmul group stand for.

#include "tcc/Schedule/MatmulProblem.h"

#include "Reindexer.h"

#include "tcc/Fusion/Digits.h"
#include "tcc/Schedule/Lanes.h"

namespace tcc {

namespace {

/// Whether the offset is made of whole axes, so that finding an element takes no division.
bool isLinear(const Expr &offset) {
  return llvm::all_of(linearTerms(offset), [](const LinearTerm &term) {
    return term.factor == 1 || (term.factor.getAtom() && term.factor.getAtom()->isLeaf());
  });
}

Group foldBatch(const Group &group, FusedProgram &program) {
  for (TermRef product : group.getTerms(Term::Contract))
    if (group.batch == 1 || product->operands[1]->variesWith(Axis::Batch))
      return group;
  Group folded = group;
  folded.batch = 1;
  folded.rows = group.batch * group.rows;
  Reindexer::Axes axes = variablesOf(folded);
  axes[0] = floorDiv(axes[1], group.rows);
  axes[1] = floorMod(axes[1], group.rows);
  Reindexer(group, axes, *program.terms).rewriteStores(folded);

  // Where each matrix fills tiles anyway, a left operand is better left with simple strides.
  for (TermRef product : folded.getTerms(Term::Contract))
    for (TermRef load : loadsAlong(product->operands[0], setOf(Axis::Row)))
      if (!isLinear(load->expr) && !program.sizes.atMost(group.rows, ThinRows))
        return group;
  return folded;
}

/// C^T = B^T A^T.
Group exchangeOperands(const Group &group, TermPool &pool) {
  Group exchanged = group;
  std::swap(exchanged.rows, exchanged.columns);
  Reindexer::Axes axes = variablesOf(exchanged);
  std::swap(axes[1], axes[2]);
  Reindexer reindexer(group, axes, pool);
  for (TermRef product : group.getTerms(Term::Contract)) {
    Term term = *product;
    term.operands = {reindexer.rewrite(term.operands[1]), reindexer.rewrite(term.operands[0])};
    reindexer.replace(product, pool.get(std::move(term)));
  }
  reindexer.rewriteStores(exchanged);
  return exchanged;
}

bool paysToExchange(const Group &group, Sizes &sizes) {
  if (sizes.atMost(group.rows, ThinRows))
    return group.columns == 1 && group.rows != 1;
  // Where the results are a large share of the bytes, they had better be stored along their rows.
  if (sizes.atMost(group.columns, ThinRows) &&
      (sizes.atMost(group.columns, 16) || !sizes.atMost(group.depth, 64)))
    return true;
  return runsAlong(group.stores.front().offset, Axis::Row);
}

} // namespace

Group orientMatmul(const Group &group, FusedProgram &program) {
  if (group.has(Term::Reduce))
    return group;
  const Group folded = foldBatch(group, program);
  return paysToExchange(folded, program.sizes) ? exchangeOperands(folded, *program.terms) : folded;
}

} // namespace tcc
