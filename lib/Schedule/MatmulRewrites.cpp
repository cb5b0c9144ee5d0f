// Rewrites of a matmul group that change what its axes stand for.

#include "tcc/Schedule/MatmulProblem.h"

#include "Reindexer.h"

#include "tcc/Fusion/Digits.h"
#include "tcc/Schedule/Lanes.h"

#include "llvm/ADT/DenseSet.h"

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
  if (sizes.atMost(group.columns, ThinRows))
    return true;
  return runsAlong(group.stores.front().offset, Axis::Row);
}

/// `matmul` with the one store of `rows` computed in place of its loads, if that pays.
std::optional<Group> absorb(const Group &rows, const Group &matmul, FusedProgram &program) {
  // The repeated work grows with the rows, and hides behind the loads of the right operand.
  constexpr int64_t MostRows = 16;
  const Store &store = rows.stores.front();
  Group group = orientMatmul(matmul, program);
  auto isSimple = [&](TermRef reduce) {
    return reduce->reducer <= Reducer::Min && reduce->expr == group.depth;
  };
  if (group.batch != 1 || group.rows != rows.rows || store.columns != group.depth ||
      !llvm::all_of(rows.getTerms(Term::Reduce), isSimple) ||
      !program.sizes.atMost(group.rows, MostRows))
    return std::nullopt;

  const Reindexer::Axes axes = variablesOf(group);
  Group source = rows;
  source.columns = store.columns;
  Reindexer(source, {0, axes[1], axes[3], 0}, *program.terms).rewriteStores(source);
  const Store &moved = source.stores.front();
  Reindexer reindexer(group, axes, *program.terms);
  // The epilogue and the right operands have no place for it.
  SmallVector<TermRef> elsewhere = collect(group.getStoredValues(), isFold);
  for (TermRef product : group.getTerms(Term::Contract))
    llvm::append_range(elsewhere, collect(product->operands[1]));
  for (TermRef load : group.getTerms(Term::Load)) {
    if (load->buffer != store.buffer)
      continue;
    if (!isPlainLoad(load) || load->expr != moved.offset || llvm::is_contained(elsewhere, load))
      return std::nullopt;
    reindexer.replace(load, moved.value);
  }
  reindexer.rewriteStores(group);
  return group;
}

/// Whether the group at `index` could be moved into all that load what it stores, and was.
bool absorbEverywhere(size_t index, FusedProgram &program) {
  const Group &rows = program.groups[index];
  if (rows.kind != Group::Reduction || rows.stores.size() != 1 || rows.parts != 1 ||
      program.buffers[rows.stores[0].buffer].role != Buffer::Workspace)
    return false;
  std::vector<std::pair<Group *, Group>> changes;
  for (Group &other : program.groups) {
    auto touches = [&](const Access &access) { return access.buffer == rows.stores[0].buffer; };
    if (&other == &rows || llvm::none_of(accessesAlong(other, 0), touches))
      continue;
    std::optional<Group> merged;
    if (other.kind == Group::Matmul && llvm::none_of(other.stores, [&](const Store &store) {
          return store.buffer == rows.stores[0].buffer;
        }))
      merged = absorb(rows, other, program);
    if (!merged)
      return false;
    changes.emplace_back(&other, std::move(*merged));
  }
  for (auto &[group, merged] : changes)
    *group = std::move(merged);
  return true;
}

} // namespace

void absorbRowKernels(FusedProgram &program) {
  // Reading an input later than planned would be wrong if a result overwrites it.
  if (llvm::any_of(program.buffers, [](const Buffer &buffer) { return buffer.aliasOf; }))
    return;
  // Only a matmul's immediate producers are tried, which keeps this near linear.
  llvm::DenseSet<unsigned> operands;
  for (const Group &group : program.groups)
    if (group.kind == Group::Matmul)
      for (TermRef load : group.getTerms(Term::Load))
        operands.insert(load->buffer);
  for (size_t i = program.groups.size(); i-- > 0;)
    if (operands.contains(program.groups[i].stores.front().buffer) && absorbEverywhere(i, program))
      program.groups.erase(program.groups.begin() + i);
}

Group orientMatmul(const Group &group, FusedProgram &program) {
  if (!group.getTerms(Term::Reduce).empty())
    return group;
  const Group folded = foldBatch(group, program);
  return paysToExchange(folded, program.sizes) ? exchangeOperands(folded, *program.terms) : folded;
}

std::pair<Group, Group> splitDepth(const Group &group, int64_t parts, FusedProgram &program) {
  TermPool &pool = *program.terms;
  const Shape results = {group.batch, group.rows, group.columns};
  Group first = group, second{.kind = Group::Pointwise, .notFused = group.notFused};
  first.parts = parts;
  first.stores.clear();
  first.notFused = {"It has too few tiles to fill the GPU, so each block sums one of " +
                    std::to_string(parts) + " parts of the depth and the next kernel adds them."};
  second.columns = elementCount(results);

  const auto [batch, row, column, depth] = variablesOf(first);
  const Expr part = axisVariable(Axis::Part, parts);
  const Expr position = axisVariable(Axis::Column, second.columns);
  const Index at = unflatten(position, results);
  Reindexer combined(group, {at[0], at[1], at[2], 0}, pool);

  for (TermRef product : group.getTerms(Term::Contract)) {
    const unsigned buffer = program.addWorkspace("partial", product->type, {parts, second.columns});
    Term partial = *product;
    partial.mayRoundTo.reset();
    first.stores.push_back({buffer, part * second.columns + flatten({batch, row, column}, results),
                            pool.get(std::move(partial)), first.columns});
    TermRef sum = nullptr;
    for (int64_t i = 0; i < parts; ++i) {
      const TermRef load = pool.get({.kind = Term::Load,
                                     .type = product->type,
                                     .expr = i * second.columns + position,
                                     .buffer = buffer,
                                     .location = product->location});
      sum = sum ? pool.apply(Op::Add, {sum, load}) : load;
    }
    combined.replace(product, sum);
  }
  combined.rewriteStores(second);
  return {std::move(first), std::move(second)};
}

} // namespace tcc
