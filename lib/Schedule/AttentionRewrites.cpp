// Rewrites of an attention group for few queries, whose cost is that of reading keys and values.

#include "Reindexer.h"

#include "tcc/Fusion/Digits.h"
#include "tcc/Schedule/Attention.h"

namespace tcc {

SmallVector<TermRef> keysAndValuesOf(const Group &group) {
  return {group.getTerms(Term::Contract).front()->operands[1],
          group.getTerms(Term::Attend).front()->operands[1]};
}

Group shareKeys(const Group &group, FusedProgram &program) {
  const Expr batch = axisVariable(Axis::Batch, group.batch);
  SmallVector<Expr> candidates = {group.batch};
  for (TermRef term : collect(keysAndValuesOf(group)))
    term->expr.walk([&](const AtomRef &atom) {
      if (atom->kind == Atom::Div && atom->lhs.uses(batch) && !hasVariables(atom->rhs) &&
          !llvm::is_contained(candidates, atom->rhs))
        candidates.push_back(atom->rhs);
    });

  for (const Expr &neighbours : candidates) {
    const std::optional<Expr> fewer = exactDiv(group.batch, neighbours);
    if (neighbours == 1 || !fewer)
      continue;
    Group shared = group;
    shared.batch = *fewer;
    shared.rows = group.rows * neighbours;
    const auto [matrix, row, column, depth] = variablesOf(shared);
    const Expr first = matrix * neighbours;
    Reindexer reindexer(
        group, {first + floorDiv(row, group.rows), floorMod(row, group.rows), column, depth},
        *program.terms);
    // Here a variable counts the neighbours. Its bounds are plain where those of a quotient by an
    // unknown number of rows are not, so it drops out of an index that does not depend on it.
    Reindexer probe(group, {first + axisVariable(Axis::Row, neighbours), 0, column, depth},
                    *program.terms);
    bool isShared = true;
    for (TermRef operand : keysAndValuesOf(group)) {
      const TermRef once = probe.rewrite(operand);
      isShared &= !once->variesWith(Axis::Row);
      reindexer.replace(operand, once);
    }
    if (!isShared)
      continue;
    reindexer.rewriteStores(shared);
    for (auto [store, old] : llvm::zip(shared.stores, group.stores))
      store.columns = old.columns;
    return shared;
  }
  return group;
}

// As in any split, combining is the same reduction again: a part's sum is one more element, whose
// score is that part's maximum.
SmallVector<Group, 2> splitKeys(Group &group, int64_t parts, FusedProgram &program) {
  TermPool &pool = *program.terms;
  const Group whole = group;
  group.batch *= parts;
  group.stores.clear();
  group.notFused = {"It has too few queries to fill the GPU, so each block takes one of " +
                    std::to_string(parts) +
                    " shares of the keys and the next kernel combines them."};
  const Reindexer::Axes axes = variablesOf(group);
  const Expr matrix = floorDiv(axes[0], parts);
  Reindexer inPart(whole, {matrix, axes[1], axes[2], axes[3]}, pool);

  auto shapeOf = [&](bool perRow) {
    return Shape{parts, whole.batch, whole.rows, perRow ? Expr(1) : whole.columns};
  };
  auto offsetOf = [&](TermRef fold, Index index) {
    if (fold->kind == Term::Reduce)
      index.back() = 0;
    return flatten(index, shapeOf(fold->kind == Term::Reduce));
  };
  SmallVector<TermRef> folds = whole.getTerms(Term::Reduce);
  const TermRef max =
      *llvm::find_if(folds, [](TermRef fold) { return fold->reducer == Reducer::Max; });
  folds.push_back(whole.getTerms(Term::Attend).front());
  llvm::DenseMap<TermRef, unsigned> buffers;
  for (TermRef fold : folds) {
    const Shape shape = shapeOf(fold->kind == Term::Reduce);
    buffers[fold] = program.addWorkspace("partial", DType::F32, shape);
    group.stores.push_back({buffers[fold],
                            offsetOf(fold, {floorMod(axes[0], parts), matrix, axes[1], axes[2]}),
                            inPart.rewrite(fold), shape.back()});
  }

  SmallVector<Group, 2> combining;
  for (bool perRow : {false, true}) {
    Group source = whole;
    llvm::erase_if(source.stores, [&](const Store &s) { return (s.columns == 1) != perRow; });
    if (source.stores.empty())
      continue;
    const Shape shape = shapeOf(perRow);
    const ArrayRef<Expr> results = ArrayRef<Expr>(shape).drop_front();
    Group combine{.kind = Group::Reduction, .rows = elementCount(results)};
    const Index at = unflatten(axisVariable(Axis::Row, combine.rows), results);
    auto partialOf = [&](TermRef fold) {
      return pool.load(buffers[fold], DType::F32,
                       offsetOf(fold, {axisVariable(Axis::Column, parts), at[0], at[1], at[2]}));
    };
    Reindexer reindexer(source, {at[0], at[1], at[2], 0}, pool);
    for (TermRef fold : folds) {
      Term again{.kind = Term::Reduce,
                 .type = DType::F32,
                 .operands = {partialOf(max)},
                 .expr = parts,
                 .reducer = fold == max ? Reducer::Max : Reducer::SumExp,
                 .location = fold->location};
      if (fold != max)
        again.operands.push_back(partialOf(fold));
      reindexer.replace(fold, pool.get(std::move(again)));
    }
    reindexer.rewriteStores(combine);
    combine.columns = parts;
    combining.push_back(std::move(combine));
  }
  combining.front().notFused = whole.notFused;
  return combining;
}

} // namespace tcc
