// Follows data from a kernel's parameters to its indices, and those to the bounds of its loops.

#include "StandIns.h"

#include "Handlers.h"
#include "Machine.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringMap.h"

namespace tcc::sim {

IndicesFromData findIndicesFromData(const kir::Kernel &kernel) {
  using Sources = llvm::SetVector<const kir::LetIndex *>;
  IndicesFromData found;
  Sources bounds;
  llvm::SmallPtrSet<const kir::Array *, 32> holdData;
  for (const kir::ArrayPtr &parameter : kernel.parameters)
    holdData.insert(parameter.get());
  // For each variable, the indices from data that it is made of.
  llvm::StringMap<Sources> sourcesOf;

  kir::walk(kernel.body, [&](const kir::Stmt &stmt) {
    bool usesData = false;
    kir::walkOperands(stmt, nullptr, [&](const kir::Address &address) {
      usesData |= holdData.contains(address.array.get());
    });
    auto findSources = [&] {
      Sources sources;
      kir::walkExprs(stmt, [&](const Expr &expr) {
        expr.walk([&](const AtomRef &atom) { sources.set_union(sourcesOf.lookup(atom->name)); });
      });
      return sources;
    };

    if (const auto *index = std::get_if<kir::LetIndex>(&stmt.node)) {
      Sources sources = usesData ? Sources() : findSources();
      if (usesData) {
        sources.insert(index);
        found.standIns[index] = StandIn::Scattered;
      }
      if (const Atom *variable = index->variable.getAtom())
        sourcesOf[variable->name] = std::move(sources);
    } else if (std::holds_alternative<kir::For>(stmt.node)) {
      bounds.set_union(findSources());
    } else if (const auto *let = std::get_if<kir::Let>(&stmt.node); let && usesData) {
      holdData.insert(let->array.get());
    } else if (const kir::Address *target = getTarget(stmt); target && usesData) {
      holdData.insert(target->array.get());
    }
  });

  found.bounds = bounds.takeVector();
  for (const kir::LetIndex *bound : found.bounds)
    found.standIns[bound] = StandIn::Largest;
  return found;
}

Range narrowTo(StandIn standIn, Range bounds) {
  if (standIn == StandIn::Least)
    return {bounds.min, bounds.min};
  if (standIn == StandIn::Largest)
    return {bounds.max, bounds.max};
  // A gather's index is -1 where it is out of range.
  return {std::min(std::max<int64_t>(bounds.min, 0), bounds.max), bounds.max};
}

void scatterIndex(Warp &warp, const Instruction &instruction) {
  const auto &range = instruction.get<Range>();
  const uint64_t count = std::max<uint64_t>(uint64_t(range.max) - uint64_t(range.min) + 1, 1);
  warp.generate<int64_t>(instruction.result, [&](int lane) {
    // A step of Knuth's generator, so that each element of a vector of indices gets its own.
    int64_t &origin = warp.tally.origins[lane];
    origin = int64_t(uint64_t(origin) * 6364136223846793005U + 1442695040888963407U);
    return int64_t(uint64_t(range.min) + (uint64_t(origin) >> 16) % count);
  });
}

} // namespace tcc::sim
