// Combining partial results is the same reduction again, over the parts: a partial SumExp is an
// element whose key is that part's maximum, and a partial ArgMax one that brings its own position.

#include "tcc/Schedule/Split.h"

#include "tcc/Fusion/Rewriter.h"

namespace tcc {

bool canSplit(const Group &group) {
  return group.parts == 1 && group.getColumnExtents().size() == 1 && group.needsOnePass();
}

Group split(Group &group, const Expr &parts, bool atomic, FusedProgram &program) {
  TermPool &terms = *program.terms;
  Expr row = axisVariable(Axis::Row, group.rows), kept = atomic ? Expr(1) : parts;
  SmallVector<TermRef> reduces = group.getTerms(Term::Reduce);
  Group combine{.kind = Group::Reduction, .rows = group.rows, .columns = kept};
  combine.notFused = std::exchange(group.notFused, {});
  for (const Store &store : std::exchange(group.stores, {}))
    (store.columns == 1 ? combine : group).stores.push_back(store);
  group.parts = parts;
  group.notFused.emplace_back("Its blocks each reduce a share; the next step combines them.");

  llvm::DenseMap<TermRef, TermRef> partials, combined;
  auto partialOf = [&](TermRef reduce) {
    TermRef &load = partials[reduce];
    if (!load) {
      unsigned buffer = program.addWorkspace("partial", reduce->type, {kept, group.rows});
      group.stores.push_back(
          {buffer, axisVariable(Axis::Part, kept) * group.rows + row, reduce, 1, atomic});
      load = terms.load(buffer, reduce->type, axisVariable(Axis::Column, kept) * group.rows + row);
    }
    return load;
  };
  for (TermRef reduce : reduces) {
    Term again = *reduce;
    again.expr = parts;
    again.operands = {partialOf(reduce)};
    if (TermRef key = terms.keyOf(reduce))
      again.operands.insert(again.operands.begin(), partialOf(key));
    combined[reduce] = atomic ? partialOf(reduce) : terms.get(again);
  }
  for (Store &store : combine.stores)
    store.value = rewrite(store.value, terms, [&](TermRef term) { return combined.lookup(term); });
  return combine;
}

} // namespace tcc
