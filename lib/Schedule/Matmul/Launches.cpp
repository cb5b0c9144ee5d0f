// Thin matmuls of one left operand, such as a token's queries, keys and values, are each too short
// to be worth a launch. Neighbours among them become one kernel, in which each has its own blocks.
// And they load their weights before the kernel ahead of them ends, where that is safe.

#include "Preparation.h"

#include "tcc/Group/Lanes.h"

namespace tcc {

static const MatmulSchedule *asThin(const ScheduledGroup &scheduled) {
  const auto *s = std::get_if<MatmulSchedule>(&scheduled.schedule);
  return s && s->loop >= MatmulSchedule::Thin ? s : nullptr;
}

/// Whether `other` touches memory that `writer` stores to. Any number may report to the status.
static bool disturbs(const Group &writer, const Group &other, ArrayRef<Buffer> buffers) {
  auto memoryOf = [&](unsigned buffer) { return buffers[buffer].aliasOf.value_or(buffer); };
  const SmallVector<Access> accesses = accessesAlong(other, 0);
  return llvm::any_of(writer.stores, [&](const Store &store) {
    return buffers[store.buffer].role != Buffer::Status &&
           llvm::any_of(accesses, [&](const Access &access) {
             return memoryOf(access.buffer) == memoryOf(store.buffer);
           });
  });
}

static bool canShare(const ScheduledGroup &a, const ScheduledGroup &b, ArrayRef<Buffer> buffers) {
  const MatmulSchedule *first = asThin(a), *second = asThin(b);
  return first && second && first->threads == second->threads &&
         a.dependentLaunch == b.dependentLaunch && first->preloads == second->preloads &&
         first->problem.operands[0].value == second->problem.operands[0].value &&
         !disturbs(a.group, b.group, buffers) && !disturbs(b.group, a.group, buffers);
}

void shareThinLaunches(ScheduledProgram &program) {
  // Their shared memory adds up.
  constexpr size_t MostGroups = 4;
  ArrayRef<ScheduledGroup> kernel;
  for (ScheduledGroup &next : program.groups) {
    next.sharesLaunch = !kernel.empty() && kernel.size() < MostGroups &&
                        llvm::all_of(kernel, [&](const ScheduledGroup &member) {
                          return canShare(member, next, program.fused.buffers);
                        });
    kernel = {next.sharesLaunch ? kernel.data() : &next, &next + 1};
  }
}

// An input that the plan never writes can still be the result of the kernel before the call.
void allowPreloads(ScheduledProgram &program) {
  ScheduledGroup *first = nullptr;
  bool isLater = false, preloads = false;
  for (ScheduledGroup &next : program.groups) {
    isLater |= first && !next.sharesLaunch;
    auto *matmul = std::get_if<MatmulSchedule>(&next.schedule);
    const Group &group = next.group;
    if (matmul)
      preloads |= matmul->preloads &= isLater && next.dependentLaunch;
    // A launch with nothing to do is skipped.
    const Expr results = group.batch * group.rows * group.columns;
    if (!first && !next.sharesLaunch && !next.continuesKernel && group.jobs.empty() &&
        !(matmul && matmul->library) &&
        (results.getRange().min > 0 || program.fused.sizes.upperBound(-results) < 0))
      first = &next;
  }
  if (preloads)
    first->awaitsCaller = true;
}

} // namespace tcc
