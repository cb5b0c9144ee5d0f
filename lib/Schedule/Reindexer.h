// Changes what the axes of a group stand for.

#pragma once

#include "tcc/Fusion/Group.h"
#include "tcc/Fusion/Rewriter.h"

namespace tcc {

class Reindexer : public Rewriter {
public:
  /// What batch, row, column and depth become.
  using Axes = std::array<Expr, 4>;

  Reindexer(const Group &group, const Axes &axes, TermPool &pool) : Rewriter(pool), group(group) {
    for (Axis axis : {Axis::Batch, Axis::Row, Axis::Column, Axis::Depth})
      if (group.getExtent(axis) != 1)
        substitute(group.getVariable(axis), axes[static_cast<unsigned>(axis)]);
  }

  /// Gives `into` the group's stores, each over all of its own columns.
  void rewriteStores(Group &into) {
    into.stores = group.stores;
    for (Store &store : into.stores) {
      store.value = rewrite(store.value);
      store.offset = rewrite(store.offset);
      store.columns = into.columns;
    }
  }

private:
  const Group &group;
};

inline Reindexer::Axes variablesOf(const Group &group) {
  return {group.getVariable(Axis::Batch), group.getVariable(Axis::Row),
          group.getVariable(Axis::Column), group.getVariable(Axis::Depth)};
}

/// Writes a pointwise group in new axes. `position` is its old column in those.
inline void restate(Group &group, const Expr &batch, const Expr &rows, const Expr &columns,
                    const Expr &position, TermPool &terms) {
  Reindexer reindexer(group, {0, 0, position, 0}, terms);
  group.batch = batch;
  group.rows = rows;
  group.columns = columns;
  reindexer.rewriteStores(group);
}

} // namespace tcc
