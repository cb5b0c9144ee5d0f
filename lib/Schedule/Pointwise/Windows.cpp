// Prepares pooling, depthwise convolutions and other stencils for a pointwise kernel.

#include "../Families.h"
#include "../Vectors.h"

#include "tcc/IR/Digits.h"
#include "tcc/Rewrites/Rewrites.h"

namespace tcc {

// A thread then has whole vectors of results, and the loads of all their taps in flight at once.
std::optional<Group> writeOutWindows(const Group &group, ScheduleContext &context) {
  constexpr size_t FewTaps = 64, MostTaps = 256, MostFolds = 4, MostLoads = 6;
  Sizes &sizes = context.program.sizes;
  const SmallVector<TermRef> folds = group.getReductions();
  auto slides = [&](TermRef fold) { return readsWindows(fold->operands[0], sizes); };
  auto isShort = [&](TermRef fold) {
    const SmallVector<TermRef> loads = loadsAlong(fold->operands[0], setOf(Axis::Column));
    // A long window that neighbouring results do not load side by side is better read as a row.
    const bool isShared =
        llvm::any_of(loads, [](TermRef t) { return runsAlong(t->expr, Axis::Row); });
    return !hasKey(fold->reducer) && fold->operands.size() == 1 && sizes.knows(fold->expr) &&
           sizes.atMost(fold->expr, int64_t(isShared ? MostTaps / folds.size() : FewTaps)) &&
           loads.size() <= MostLoads;
  };
  if (group.getOrdering() || group.reduces(Axis::Row) || folds.size() > MostFolds ||
      llvm::any_of(group.stores, [](const Store &store) { return store.columns != 1; }) ||
      llvm::none_of(folds, slides) || !llvm::all_of(folds, isShort) ||
      !context.choices.flag("write_out", true))
    return std::nullopt;
  Group written = writeOutFolds(group, context.program);
  for (Store &store : written.stores)
    store.columns = written.columns;
  return written;
}

// With the channels last, each lane would load each of its weights from a line of its own.
SmallVector<Group, 0> turnWeights(Group &pointwise, ScheduleContext &context) {
  constexpr int64_t FewestTaps = 3, ManyResults = 1 << 18, FewestUses = 16;
  FusedProgram &program = context.program;
  std::map<unsigned, SmallVector<Access>> loads;
  for (const Access &access : accessesAlong(pointwise, setOf(Axis::Column)))
    if (access.load)
      loads[access.buffer].push_back(access);
  SmallVector<Group, 0> copies;
  for (const auto &[number, taps] : loads) {
    const Buffer &buffer = program.buffers[number];
    const SmallVector<Digit> digits = findDigits(taps[0].offset);
    const Digit *lane = llvm::find_if(digits, [](const Digit &d) { return d.stride == 1; });
    const Expr count = elementCount(buffer.shape);
    // Few weights share their lines anyway, and few results hardly pay for a launch.
    auto pays = [&] {
      return program.sizes.atMost(512, count) ||
             (program.sizes.atMost(128, count) &&
              program.sizes.atMost(ManyResults, pointwise.columns));
    };
    auto isApart = [](const Access &tap) {
      return !runsAlong(tap.offset, Axis::Column) && tap.load->operands.empty();
    };
    if (taps.size() >= FewestTaps && lane != digits.end() && lane->weight * lane->extent == count &&
        llvm::all_of(taps, isApart) && pointwise.jobs.empty() && !buffer.overwritten &&
        !buffer.isPadded && buffer.spanBegin() == 0 && buffer.spanEnd() == count &&
        program.sizes.atMost(count * FewestUses, pointwise.columns * int64_t(taps.size())) &&
        context.choices.flag("repack", pays()))
      copies.push_back(transposeBuffer(pointwise, number, lane->weight, program));
  }
  return copies;
}

} // namespace tcc
