// Sends each group to its family, splitting the reductions that would leave the GPU idle.

#include "Families.h"

#include "tcc/Rewrites/Rewrites.h"
#include "tcc/Rewrites/Split.h"

#include "llvm/Support/MathExtras.h"
#include "llvm/Support/SaveAndRestore.h"

namespace tcc {

int64_t classOf(const Expr &extent, int64_t least, int64_t most, int64_t unknown, Sizes &sizes) {
  if (!sizes.knows(extent))
    return unknown;
  const llvm::SaveAndRestore estimating(sizes.isEstimating, true);
  if (sizes.atMost(extent, least))
    return least;
  return sizes.atMost(extent, most / 2) ? *sizes.sizeClass(extent) : most;
}

int floorPowerOfTwo(int64_t value) { return 1 << llvm::Log2_64(std::max<int64_t>(value, 1)); }

BlockReduce chooseBlockReduce(Choices &choices, bool addsAtomically) {
  return choices.enumerator("block_reduce", BlockReduce::Shuffle,
                            {"shuffle", "tree", addsAtomically ? "atomic" : ""});
}

/// `decide` appends one group with the choices that it makes itself, and any that it hands on.
static void decideGroup(ScheduleContext &context, std::vector<ScheduledGroup> &scheduled,
                        function_ref<void()> decide) {
  Choices &choices = context.choices;
  const size_t first = scheduled.size();
  ScheduledGroup *own = nullptr;
  Decisions decisions = choices.forGroup([&] {
    decide();
    for (ScheduledGroup &group : llvm::drop_begin(scheduled, first))
      if (group.decisions.empty())
        own = &group;
    if (own)
      own->dependentLaunch = choices.number("dependent_launch", own->dependentLaunch, 0,
                                            context.target.hasDependentLaunch()) != 0;
  });
  if (own && !own->fields.empty())
    decisions.fields = std::exchange(own->fields, {}) + " " + decisions.fields;
  ScheduledGroup &holder = own ? *own : scheduled[first];
  holder.fields =
      "group=" + decisions.group + " " + decisions.fields + (own ? "" : " ") + holder.fields;
  holder.decisions.push_back(std::move(decisions));
}

static bool canAddAtomically(const Group &group) {
  return llvm::all_of(group.getReductions(), [](TermRef reduce) {
    return reduce->reducer == Reducer::Sum && byteSize(reduce->type) >= 4;
  });
}

static void scheduleReduction(Group group, ScheduleContext &context,
                              std::vector<ScheduledGroup> &scheduled) {
  Choices &choices = context.choices;
  auto scheduleAlone = [&](Group part, bool cooperative) {
    auto family = isColumnReduction(part, context.program) ? scheduleColumns : scheduleRows;
    scheduled.push_back(family(std::move(part), context, cooperative));
  };
  if (group.getOrdering())
    return scheduled.push_back(scheduleOrdered(std::move(group), context));
  if (group.parts != 1 || group.getColumnExtents().size() != 1 || !group.needsOneSweep() ||
      !group.reduces(Axis::Column))
    return scheduleAlone(std::move(group), false);

  // The group's own length may be that of another space that was merged into it.
  group.columns = group.getColumnExtents().front();
  Expr parts = (isColumnReduction(group, context.program) ? chooseColumnParts
                                                          : chooseRowParts)(group, context);
  if (choices.isOverridden("split") || parts.getConstant())
    parts = choices.number("split", parts.getConstant().value_or(1), 1, 1 << 16);
  if (parts == 1)
    return scheduleAlone(std::move(group), false);

  StringRef how = choices.oneOf("combine", "two_pass", {"two_pass", "cooperative", "atomic"});
  if (how == "atomic" && !canAddAtomically(group))
    choices.refuse("combine", "only sums can be added atomically");
  Group combine = splitAxis(group, Axis::Column, parts, context.program, how == "atomic")[0];
  bool cooperative = how == "cooperative";
  scheduleAlone(std::move(group), cooperative);
  scheduled.back().summary += " Each result is shared among " + printed(parts) + " blocks.";
  decideGroup(context, scheduled, [&] { scheduleAlone(std::move(combine), cooperative); });
  scheduled.back().continuesKernel = cooperative;
}

static void scheduleByKind(Group group, ScheduleContext &context,
                           std::vector<ScheduledGroup> &scheduled) {
  if (group.getKind() == Group::Reduction)
    group = writeOutWindows(group, context).value_or(group);
  const Group::Kind kind = group.getKind();
  if (kind == Group::Reduction || (kind == Group::Pointwise && group.rows != 1))
    return scheduleReduction(std::move(group), context, scheduled);
  if (kind == Group::Matmul)
    return scheduleMatmul(std::move(group), context, scheduled);
  if (kind == Group::Chain)
    return scheduleAttention(std::move(group), context, scheduled);
  if (std::optional<ScheduledGroup> histogram = scheduleHistogram(group, context))
    return scheduled.push_back(std::move(*histogram));
  group = orderElements(std::move(group), context);
  for (Group &copy : turnWeights(group, context))
    scheduleGroup(std::move(copy), context, scheduled);
  std::optional<ScheduledGroup> transpose = scheduleTranspose(group, context);
  scheduled.push_back(transpose ? std::move(*transpose)
                                : schedulePointwise(std::move(group), context));
}

void scheduleGroup(Group group, ScheduleContext &context, std::vector<ScheduledGroup> &scheduled) {
  decideGroup(context, scheduled, [&] { scheduleByKind(std::move(group), context, scheduled); });
}

Expected<ScheduledProgram> schedule(FusedProgram program, const Target &target, bool tf32,
                                    MatmulProvider matmul, const Overrides &overrides) {
  ScheduledProgram result{std::move(program), target, {}, printOverrides(overrides, true)};
  Choices choices(overrides);
  ScheduleContext context{result.fused, target, choices, tf32, matmul};
  absorbReductions(context);
  const bool sharesLaunches = choices.flag("share_launches", choices.flag("fuse", true));
  if (sharesLaunches)
    gatherJobs(result.fused);
  for (Group &group : std::exchange(result.fused.groups, {})) {
    const bool outdatesCopies = llvm::any_of(group.stores, [](auto &s) { return s.changes; });
    scheduleGroup(std::move(group), context, result.groups);
    if (outdatesCopies)
      context.copies.clear();
  }
  if (sharesLaunches)
    shareThinLaunches(result);
  allowPreloads(result);
  choices.refuseOtherGroups();
  SmallVector<const Group *> groups;
  for (const ScheduledGroup &group : result.groups)
    groups.push_back(&group.group);
  if (llvm::Error error = choices.takeError())
    return error;
  if (llvm::Error error = verify(result.fused, groups))
    return error;
  return result;
}

raw_ostream &operator<<(raw_ostream &os, const ScheduledProgram &program) {
  os << "target sm_" << program.target.sm << '\n';
  if (!program.fields.empty())
    os << "schedule group=all " << program.fields << '\n';
  os << program.fused;
  for (const ScheduledGroup &scheduled : program.groups) {
    os << "\nschedule " << scheduled.family << ' ' << scheduled.fields << "\n# "
       << scheduled.summary << (scheduled.sharesLaunch ? " It shares the launch above.\n" : "\n");
    print(os, scheduled.group, program.fused);
  }
  return os;
}

} // namespace tcc
