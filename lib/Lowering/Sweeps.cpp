// A term knows how many folds in a row it depends on, which is the sweep that it belongs to.

#include "Sweeps.h"

#include <map>

namespace tcc {

SmallVector<TermRef> Sweep::getElements() const {
  SmallVector<TermRef> elements;
  for (TermRef fold : llvm::concat<const TermRef>(reduces, acrossRows))
    elements.append(fold->operands);
  for (const Store &store : stores)
    elements.push_back(store.value);
  return elements;
}

SmallVector<Sweep, 2> orderSweeps(const Group &group) {
  // Those of one number do not need each other, but have rows of different lengths.
  std::map<unsigned, SmallVector<Sweep, 1>> numbered;
  auto sweepOf = [&](unsigned number, const Expr &columns) -> Sweep & {
    for (Sweep &sweep : numbered[number])
      if (sweep.columns == columns)
        return sweep;
    return numbered[number].emplace_back(Sweep{columns});
  };

  unsigned last = 0;
  for (TermRef reduce : group.getReductions()) {
    sweepOf(reduce->sweeps - 1, reduce->expr).reduces.push_back(reduce);
    last = std::max(last, reduce->sweeps - 1);
  }
  for (const Store &store : group.stores)
    if (store.columns != 1)
      last = std::max(last, store.value->sweeps);
  for (const Store &store : group.stores) {
    if (isFold(store.value) && store.value->axis == Axis::Row)
      sweepOf(last, store.columns).acrossRows.push_back(store.value);
    else if (store.columns != 1)
      sweepOf(last, store.columns).stores.push_back(store);
  }
  SmallVector<Sweep, 2> sweeps;
  for (const auto &entry : numbered)
    sweeps.append(entry.second);
  return sweeps;
}

SmallVector<Store, 2> storesPerRow(const Group &group) {
  SmallVector<Store, 2> stores;
  for (const Store &store : group.stores)
    if (store.columns == 1)
      stores.push_back(store);
  return stores;
}

} // namespace tcc
