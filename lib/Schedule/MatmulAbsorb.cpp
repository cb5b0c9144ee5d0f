// Moves a norm into the thin matmuls that read it.

#include "Reindexer.h"

#include "tcc/Schedule/Lanes.h"
#include "tcc/Schedule/MatmulProblem.h"

#include "llvm/ADT/SetVector.h"

namespace tcc {
namespace {

/// `matmul` with the one store of `rows` computed in place of its loads, if that pays.
std::optional<Group> absorb(const Group &rows, const Group &matmul, FusedProgram &program) {
  // The repeated work grows with the rows, and hides behind the loads of the right operand.
  constexpr int64_t MostRows = 16;
  const Store &store = rows.stores.front();
  Group group = orientMatmul(matmul, program);
  auto isSimple = [&](TermRef reduce) {
    return !hasKey(reduce->reducer) && reduce->expr == group.depth;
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

/// Whether `rows` could be moved into all the other `users` of what it stores, and was.
bool absorbEverywhere(const Group &rows, ArrayRef<Group *> users, FusedProgram &program) {
  const unsigned buffer = rows.stores[0].buffer;
  std::vector<std::pair<Group *, Group>> changes;
  for (Group *user : users) {
    if (user == &rows)
      continue;
    auto writes = [&](const Store &store) { return store.buffer == buffer; };
    std::optional<Group> merged;
    if (user->kind == Group::Matmul && llvm::none_of(user->stores, writes))
      merged = absorb(rows, *user, program);
    if (!merged)
      return false;
    changes.emplace_back(user, std::move(*merged));
  }
  for (auto &[group, merged] : changes)
    *group = std::move(merged);
  return !changes.empty();
}

} // namespace

void absorbRowKernels(FusedProgram &program) {
  // Reading an input later than planned would be wrong if a result overwrites it.
  if (llvm::any_of(program.buffers, [](const Buffer &buffer) { return buffer.aliasOf; }))
    return;
  // Groups are tried in order, so one that moves brings no new reader to those still to be tried.
  std::vector<llvm::SmallSetVector<Group *, 2>> users(program.buffers.size());
  for (Group &group : program.groups)
    for (const Access &access : accessesAlong(group, 0))
      users[access.buffer].insert(&group);
  for (Group &rows : program.groups) {
    const unsigned buffer = rows.stores.front().buffer;
    if (rows.kind == Group::Reduction && rows.stores.size() == 1 && rows.parts == 1 &&
        program.buffers[buffer].role == Buffer::Workspace &&
        absorbEverywhere(rows, users[buffer].getArrayRef(), program))
      rows.stores.clear();
  }
  llvm::erase_if(program.groups, [](const Group &group) { return group.stores.empty(); });
}

} // namespace tcc
