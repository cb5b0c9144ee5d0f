// Counts a group's arithmetic and loads, and collects its source lines.

#include "Families.h"

#include <set>

namespace tcc {

static Expr countOperations(const Group &group) {
  Expr total;
  // How many tiles an attention skips is known only to its lowering.
  if (group.getKind() == Group::Chain)
    return total;
  for (TermRef term : group.getTerms()) {
    Expr count = group.batch * (isFold(term) && !isScan(term) && !isSort(term) ? term->expr : 1);
    for (Axis axis : {Axis::Row, Axis::Column, Axis::Depth})
      count *= term->variesWith(axis) ? group.getExtent(axis) : 1;
    if (term->kind == Term::Apply || isFold(term))
      total += count * (isContraction(term) || term->op == Op::Fma ? 2 : 1);
  }
  return total;
}

static Expr countValues(const Group &group, TermRef term) {
  Expr count = 1;
  for (unsigned axis = 0; axis < AxisCount; ++axis)
    count *= term->variesWith(Axis(axis)) ? group.getExtent(Axis(axis)) : 1;
  return count;
}

void describe(const ScheduledGroup &scheduled, kir::Description &description) {
  if (scheduled.continuesKernel) {
    description.summary += " After a grid barrier, the same kernel combines the shares.";
    description.notFused.clear();
  } else if (scheduled.sharesLaunch) {
    description.summary += " Further blocks take another matmul of the same rows.";
  } else {
    description.family = scheduled.family;
    description.summary = scheduled.summary;
    description.fields = scheduled.fields;
  }
  llvm::append_range(description.notFused, scheduled.group.notFused);
  description.flops += countOperations(scheduled.group);
  std::set<unsigned> lines(description.sourceLines.begin(), description.sourceLines.end());
  for (TermRef term : scheduled.group.getTerms()) {
    lines.insert(term->location.line);
    if (term->kind == Term::Load)
      description.loadedElements[term->buffer] += countValues(scheduled.group, term);
  }
  for (const Store &store : scheduled.group.stores) {
    lines.insert(store.location.line);
    if (store.combines())
      description.loadedElements[store.buffer] += countValues(scheduled.group, store.value);
  }
  description.sourceLines.assign(lines.upper_bound(0), lines.end());
}

} // namespace tcc
