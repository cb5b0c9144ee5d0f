// A store in place is safe when the thread that makes it is the only one to read that element from
// then on. Every schedule gives one thread the same position in each sweep over the data, and has
// it load before it stores.

#include "InPlace.h"

namespace tcc {

bool isSafeInPlace(const Group &group, const Store &store, TermRef load) {
  // A load of one fixed element is made by every thread, unless one thread does all.
  const bool isOneThread =
      group.getKind() == Group::Pointwise && group.rows == 1 && group.columns == 1;
  if (load->expr != store.offset || (load->axes == 0 && !isOneThread) || store.accumulates ||
      (store.columns == 1 && group.getKind() != Group::Pointwise &&
       group.getKind() != Group::Matmul))
    return false;
  // Indices into an axis of one element leave no trace in the offset, and bring many threads there.
  auto isInOffset = [&](TermRef lookup) { return load->expr.uses(lookup->expr); };
  if (store.isPut() && !store.value->conditions.empty() &&
      llvm::none_of(load->operands, isInOffset))
    return false;
  return llvm::none_of(group.getTerms(), [&](TermRef term) {
    return isContraction(term) && llvm::is_contained(collect(term), load);
  });
}

SmallVector<unsigned> findClobberingResults(const FusedProgram &program) {
  SmallVector<unsigned> clobbering;
  std::vector<std::pair<const Group *, const Store *>> inPlace;
  for (const Group &group : program.groups) {
    for (const Store &store : group.stores)
      if (program.buffers[store.buffer].aliasOf)
        inPlace.emplace_back(&group, &store);
    if (inPlace.empty())
      continue;
    for (TermRef load : group.getTerms(Term::Load)) {
      for (auto [writer, store] : inPlace) {
        const Buffer &result = program.buffers[store->buffer];
        if (result.aliasOf != load->buffer || llvm::is_contained(clobbering, store->buffer))
          continue;
        if (writer != &group || byteSize(result.type) != byteSize(load->type) ||
            !isSafeInPlace(group, *store, load))
          clobbering.push_back(store->buffer);
      }
    }
  }
  return clobbering;
}

void appendCopy(FusedProgram &program, unsigned copy, unsigned result) {
  const Buffer &to = program.buffers[result];
  Expr count = elementCount(to.shape), position = axisVariable(Axis::Column, count);
  TermRef value = program.terms->load(copy, to.type, position);
  program.groups.push_back(
      {.columns = count,
       .stores = {{result, to.offsetOf(unflatten(position, to.shape)), value, count}}});
}

} // namespace tcc
