// Terms are uniqued and axes are canonical, so two groups read the same elements exactly when they
// share a Load, and merging them is joining their stores.

#include "Siblings.h"

#include "Policy.h"
#include "Writes.h"

#include "llvm/ADT/DenseMap.h"

namespace tcc {

bool fitsOneKernel(const Group &group) {
  // With the stores, this stays under the 512 pointers that 4 KiB of parameters hold.
  constexpr size_t MaxLoads = 320, MaxStores = 32;
  return group.stores.size() <= MaxStores && group.getTerms().size() <= 2 * MaxOperations &&
         group.getTerms(Term::Load).size() <= MaxLoads &&
         llvm::count_if(group.getReductions(), std::not_fn(isScan)) <= MaxReductions;
}

namespace {
class Merger {
public:
  Merger(std::vector<LeveledGroup> &groups, ArrayRef<Buffer> buffers, Restate restate);
  void run();

private:
  unsigned sourceOf(TermRef load) const {
    const auto found = firstPartials.find(load->buffer);
    return found == firstPartials.end() ? load->buffer : found->second;
  }
  bool shareLoad(const Group &a, const Group &b) const;
  bool absorb(size_t host, size_t guest);

  std::vector<LeveledGroup> &groups;
  ArrayRef<Buffer> buffers;
  Restate restate;
  /// The last level at which each group can run, before those that load from it.
  std::vector<Level> deadlines;
  /// A kernel's partial results count as one buffer, the first, so that one launch combines them.
  llvm::DenseMap<unsigned, unsigned> firstPartials;
};
} // namespace

Merger::Merger(std::vector<LeveledGroup> &groups, ArrayRef<Buffer> buffers, Restate restate)
    : groups(groups), buffers(buffers), restate(restate), deadlines(groups.size(), INT64_MAX) {
  llvm::DenseMap<unsigned, Level> firstLoaded;
  for (const LeveledGroup &reader : groups)
    for (unsigned buffer : findNeeded(reader.group)) {
      Level &level = firstLoaded.try_emplace(buffer, reader.level).first->second;
      level = std::min(level, reader.level);
    }
  for (auto [writer, deadline] : llvm::zip(groups, deadlines))
    for (const Store &store : writer.group.stores)
      if (auto found = firstLoaded.find(store.buffer); found != firstLoaded.end())
        deadline = std::min(deadline, found->second - 1);
  for (const LeveledGroup &writer : groups) {
    auto partials = llvm::make_filter_range(writer.group.stores, [](const Store &store) {
      return (axesIn(store.offset) & setOf(Axis::Part)) != 0;
    });
    for (const Store &store : partials)
      firstPartials[store.buffer] = partials.begin()->buffer;
  }
}

bool Merger::shareLoad(const Group &a, const Group &b) const {
  // Apart, such groups would have to copy what they change in place.
  const bool changesOneElement = a.getKind() == Group::Pointwise && a.rows == 1 && a.columns == 1 &&
                                 buffers[a.stores[0].buffer].aliasOf;
  SmallVector<TermRef> others = b.getTerms(Term::Load);
  return llvm::any_of(a.getTerms(Term::Load), [&](TermRef load) {
    bool streamed = load->variesWith(Axis::Column) && (a.rows == 1 || load->variesWith(Axis::Row));
    streamed |= changesOneElement && buffers[load->buffer].role == Buffer::Input;
    return streamed && llvm::any_of(others, [&](TermRef other) {
             return other == load ||
                    (other->buffer != load->buffer && sourceOf(other) == sourceOf(load));
           });
  });
}

/// Whether two chains are plain sums over the same two products, or one of them over just one, as
/// the gradients of an attention's keys and values are.
static bool shareScores(const Group &a, const Group &b) {
  Group both = a;
  llvm::append_range(both.stores, b.stores);
  const SmallVector<TermRef> sums = both.getContractions(Axis::Key);
  return a.batch == b.batch && a.keys == b.keys && sums.size() == 2 && !both.reduces(Axis::Key) &&
         llvm::all_of(sums, [](TermRef sum) { return sum->reducer == Reducer::Sum; }) &&
         both.getContractions().size() == 2 &&
         a.getContractions().size() + b.getContractions().size() > 2;
}

bool Merger::absorb(size_t host, size_t guest) {
  Group merged = groups[host].group, added = groups[guest].group;
  Level level = std::max(groups[host].level, groups[guest].level);
  Level deadline = std::min(deadlines[host], deadlines[guest]);
  if (level > deadline || merged.stores.empty() || (merged.parts != 1 && added.parts != 1) ||
      (added.getKind() != Group::Pointwise && (merged.getOrdering() || added.getOrdering())))
    return false;
  if (added.getKind() == Group::Pointwise && merged.getKind() == Group::Reduction) {
    if (merged.rows * merged.columns != added.columns * static_cast<int64_t>(added.stores.size()))
      return false;
    Expr row = axisVariable(Axis::Row, merged.rows),
         column = axisVariable(Axis::Column, merged.columns);
    added.stores = restate(guest, row * merged.columns + column, merged.columns);
    if (!shareLoad(merged, added))
      added.stores = restate(guest, column * merged.rows + row, merged.columns);
  } else if (added.getKind() != merged.getKind() || added.rows != merged.rows ||
             added.columns != merged.columns) {
    return false;
  }
  if (!(added.getKind() == Group::Chain ? shareScores(merged, added) : shareLoad(merged, added)))
    return false;

  if (added.parts != 1)
    std::tie(merged.parts, merged.split) = std::tie(added.parts, added.split);
  llvm::append_range(merged.stores, added.stores);
  llvm::append_range(merged.notFused, added.notFused);
  if (!fitsOneKernel(merged))
    return false;
  groups[host] = {std::move(merged), level};
  deadlines[host] = deadline;
  groups[guest].group.stores.clear();
  return true;
}

void Merger::run() {
  // Looking no further back than this keeps the pass linear.
  constexpr size_t Candidates = 8;
  llvm::DenseMap<unsigned, SmallVector<size_t>> readers;
  for (Group::Kind kind : {Group::Chain, Group::Reduction, Group::Pointwise}) {
    for (size_t guest = 0; guest < groups.size(); ++guest) {
      if (groups[guest].group.stores.empty() || groups[guest].group.getKind() != kind)
        continue;
      SmallVector<TermRef> loads = groups[guest].group.getTerms(Term::Load);
      SmallVector<size_t> hosts;
      for (TermRef load : loads)
        for (size_t host : ArrayRef<size_t>(readers[sourceOf(load)]).take_back(Candidates))
          if (hosts.size() < Candidates && !llvm::is_contained(hosts, host))
            hosts.push_back(host);
      if (llvm::any_of(hosts, [&](size_t host) { return absorb(host, guest); }))
        continue;
      for (TermRef load : loads)
        if (SmallVector<size_t> &list = readers[sourceOf(load)];
            list.empty() || list.back() != guest)
          list.push_back(guest);
    }
  }
}

void mergeSiblings(std::vector<LeveledGroup> &groups, ArrayRef<Buffer> buffers, Restate restate) {
  Merger(groups, buffers, restate).run();
}

} // namespace tcc
