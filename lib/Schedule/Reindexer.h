// Changes what the axes of a matmul or attention group stand for.

#pragma once

#include "tcc/Schedule/MatmulProblem.h"

namespace tcc {

/// Writes terms and stores in other variables.
class Reindexer {
public:
  /// What batch, row, column and depth become.
  using Axes = std::array<Expr, 4>;

  Reindexer(const Group &group, const Axes &axes, TermPool &pool) : group(group), pool(pool) {
    for (Axis axis : {Axis::Batch, Axis::Row, Axis::Column, Axis::Depth})
      if (extentOf(group, axis) != 1) {
        from.push_back(axisVariable(axis, extentOf(group, axis)));
        to.push_back(axes[static_cast<unsigned>(axis)]);
      }
  }

  void replace(TermRef term, TermRef replacement) { rewritten[term] = replacement; }

  TermRef rewrite(TermRef root) {
    for (TermRef term : collect(root, [&](TermRef term) { return rewritten.count(term) != 0; }))
      if (rewritten.count(term) == 0)
        replace(term, rewriteOne(term));
    return rewritten.lookup(root);
  }

  void rewriteStores(Group &into) {
    into.stores = group.stores;
    for (Store &store : into.stores) {
      store.value = rewrite(store.value);
      store.offset = store.offset.substitute(from, to);
      store.columns = into.columns;
    }
  }

private:
  TermRef rewriteOne(TermRef old) {
    Term term = *old;
    for (TermRef &operand : term.operands)
      operand = rewritten.lookup(operand);
    if (term.kind == Term::Lookup) {
      const TermRef lookup = pool.lookup(term.operands[0], old->expr.getAtom()->rhs + 1);
      from.push_back(old->expr);
      to.push_back(lookup->expr);
      return lookup;
    }
    term.expr = term.expr.substitute(from, to);
    for (Condition &condition : term.conditions)
      condition = condition.substitute(from, to);
    return pool.get(std::move(term));
  }

  const Group &group;
  TermPool &pool;
  SmallVector<Expr> from, to;
  llvm::DenseMap<TermRef, TermRef> rewritten;
};

inline Reindexer::Axes variablesOf(const Group &group) {
  return {axisVariable(Axis::Batch, group.batch), axisVariable(Axis::Row, group.rows),
          axisVariable(Axis::Column, group.columns), axisVariable(Axis::Depth, group.depth)};
}

} // namespace tcc
