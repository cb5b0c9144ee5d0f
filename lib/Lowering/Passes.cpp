// A term knows how many reductions in a row it depends on, which is the pass that it belongs to.

#include "Passes.h"

namespace tcc {

SmallVector<TermRef> Sweep::getElements() const {
  SmallVector<TermRef> elements;
  for (TermRef fold : llvm::concat<const TermRef>(reduces, acrossRows))
    elements.append(fold->operands);
  for (const Store &store : stores)
    elements.push_back(store.value);
  return elements;
}

SmallVector<Pass, 2> orderPasses(const Group &group) {
  SmallVector<Pass, 2> passes;
  auto sweepOf = [&](size_t pass, const Expr &columns) -> Sweep & {
    passes.resize(std::max(passes.size(), pass + 1));
    for (Sweep &sweep : passes[pass].sweeps)
      if (sweep.columns == columns)
        return sweep;
    return passes[pass].sweeps.emplace_back(Sweep{columns});
  };

  size_t last = 0;
  for (TermRef reduce : group.getTerms(Term::Reduce)) {
    sweepOf(reduce->passes - 1, reduce->expr).reduces.push_back(reduce);
    last = passes.size() - 1;
  }
  for (const Store &store : group.stores)
    if (store.columns != 1)
      last = std::max<size_t>(last, store.value->passes);
  for (const Store &store : group.stores) {
    if (store.value->kind == Term::ReduceRows)
      sweepOf(last, store.columns).acrossRows.push_back(store.value);
    else if (store.columns != 1)
      sweepOf(last, store.columns).stores.push_back(store);
  }
  return passes;
}

SmallVector<Store, 2> storesPerRow(const Group &group) {
  SmallVector<Store, 2> stores;
  for (const Store &store : group.stores)
    if (store.columns == 1)
      stores.push_back(store);
  return stores;
}

} // namespace tcc
