// Merges a matmul and a reduction that loads what the other stores. The reduction is written in the
// matmul's axes, and each such load that then has the store's very offset becomes the stored value.

#include "tcc/Group/Rewriter.h"
#include "tcc/Rewrites/Rewrites.h"

namespace tcc {

/// Fails unless every load of what `stores` write is replaced.
static bool forwardStores(ArrayRef<Store> stores, Group &reader, TermPool &terms) {
  Rewriter rewriter(terms);
  for (TermRef load : reader.getTerms(Term::Load)) {
    for (const Store &store : stores) {
      if (store.buffer != load->buffer)
        continue;
      if (!isPlainLoad(load) || load->expr != store.offset)
        return false;
      rewriter.replace(load, store.value);
      if (store.narrows)
        rewriter.replace(terms.cast(load, DType::F32), store.value->operands[0]);
    }
  }
  rewriter.rewriteStores(reader, reader);
  return true;
}

std::optional<Group> absorbPrologue(const Group &matmul, const Group &rows, TermPool &terms) {
  const Store &store = rows.stores.front();
  auto isSimple = [&](TermRef fold) {
    return !hasKey(fold->reducer) && fold->expr == matmul.depth;
  };
  // The epilogue and the right operands have no place for it.
  SmallVector<TermRef> elsewhere = collect(matmul.getStoredValues(), isFold);
  for (TermRef product : matmul.getContractions())
    llvm::append_range(elsewhere, collect(product->operands[1]));
  auto loadsIt = [&](TermRef term) {
    return term->kind == Term::Load && term->buffer == store.buffer;
  };
  if (matmul.batch != 1 || matmul.rows != rows.rows || store.columns != matmul.depth ||
      !llvm::all_of(rows.getReductions(), isSimple) || llvm::any_of(elsewhere, loadsIt))
    return std::nullopt;

  Group moved, merged = matmul;
  Rewriter(terms, {0, matmul.getVariable(Axis::Row), matmul.getVariable(Axis::Depth)})
      .rewriteStores(rows, moved);
  return forwardStores(moved.stores, merged, terms) ? std::optional(merged) : std::nullopt;
}

static std::optional<Group> absorbRuns(const Group &matmul, const Group &rows, TermPool &terms) {
  const Expr length = rows.getColumnExtents().front();
  const std::optional<Expr> runs = exactDiv(matmul.columns, length);
  if (!runs || rows.rows != matmul.batch * matmul.rows * *runs)
    return std::nullopt;
  const Index at = matmul.getVariables();
  const Expr row = flatten({at[0], at[1]}, {matmul.batch, matmul.rows});
  const Index axes = *runs == 1
                         ? Index{0, row, at[2]}
                         : Index{0, row * *runs + floorDiv(at[2], length), floorMod(at[2], length)};
  Group merged = matmul;
  Rewriter(terms, axes).rewriteStores({.columns = length, .stores = rows.stores}, merged);
  if (!forwardStores(matmul.stores, merged, terms))
    return std::nullopt;
  llvm::append_range(merged.stores, matmul.stores);
  merged.notFused = rows.notFused;
  return merged;
}

std::optional<Group> absorbEpilogue(const Group &matmul, const Group &rows, TermPool &terms) {
  if (rows.getColumnExtents().size() != 1)
    return std::nullopt;
  std::optional<Group> merged = absorbRuns(matmul, rows, terms);
  return merged ? merged : absorbRuns(exchangeOperands(matmul, terms), rows, terms);
}

} // namespace tcc
