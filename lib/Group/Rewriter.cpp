// A Lookup is named after its operand, so one that is rebuilt is a new variable for its users.

#include "tcc/Group/Rewriter.h"

namespace tcc {

void Rewriter::replaceOperands(TermRef term, ArrayRef<TermRef> operands) {
  Term other = *term;
  other.operands.assign(operands.begin(), operands.end());
  replace(term, pool.get(std::move(other)));
}

Expr Rewriter::rewrite(const Expr &expr) const {
  const Expr moved = expr.substitute([&](const AtomRef &atom) {
    const auto axis = static_cast<size_t>(getAxis(*atom).value_or(Axis::Part));
    return axis < axes.size() ? std::optional(axes[axis]) : std::nullopt;
  });
  return moved.substitute(oldLookups, newLookups);
}

TermRef Rewriter::rebuild(TermRef old) {
  Term term = *old;
  for (TermRef &operand : term.operands)
    operand = rewritten.lookup(operand);
  if (term.kind == Term::Lookup) {
    const TermRef lookup = pool.lookup(term.operands[0], old->expr.getAtom()->rhs + 1);
    oldLookups.push_back(old->expr);
    newLookups.push_back(lookup->expr);
    return lookup;
  }
  term.expr = rewrite(term.expr);
  for (Condition &condition : term.conditions)
    condition = {rewrite(condition.lhs), condition.relation, rewrite(condition.rhs)};
  if (const auto axis = static_cast<size_t>(old->axis); isFold(old) && axis < axes.size())
    if (const Atom *along = axes[axis].getAtom())
      term.axis = getAxis(*along).value_or(old->axis);
  return pool.get(std::move(term));
}

TermRef Rewriter::rewrite(TermRef root) {
  for (TermRef term : collect(root, [&](TermRef term) { return rewritten.count(term) != 0; }))
    if (rewritten.count(term) == 0)
      replace(term, rebuild(term));
  return rewritten.lookup(root);
}

void Rewriter::rewriteStores(const Group &from, Group &into) {
  into.stores = from.stores;
  for (Store &store : into.stores) {
    store.value = rewrite(store.value);
    store.offset = rewrite(store.offset);
    store.columns = store.columns == from.columns ? into.columns : store.columns;
  }
}

void restate(Group &group, const Expr &batch, const Expr &rows, const Expr &columns,
             const Expr &position, TermPool &pool) {
  const Group flat = std::exchange(group, {batch, rows, columns});
  group.notFused = flat.notFused;
  Rewriter(pool, {0, 0, position}).rewriteStores(flat, group);
}

TermRef rewrite(TermRef root, TermPool &pool, function_ref<TermRef(TermRef)> replace) {
  Rewriter rewriter(pool);
  for (TermRef term : collect(root, [&](TermRef term) { return replace(term) != nullptr; }))
    if (TermRef replacement = replace(term))
      rewriter.replace(term, replacement);
  return rewriter.rewrite(root);
}

} // namespace tcc
