// Makes the kernels and the other steps of a plan.

#include "tcc/Lowering/Lower.h"

#include "Families.h"

namespace tcc {

using kir::Intrinsic;

static Expr countBlocks(const ScheduledGroup &scheduled) {
  return std::visit([&](const auto &s) { return countBlocks(scheduled.group, s); },
                    scheduled.schedule);
}

static void lowerBlock(const ScheduledGroup &scheduled, const Expr &block, kir::Builder &builder,
                       FusedProgram &program) {
  Generator generator(program, scheduled.group, builder);
  std::visit([&](const auto &s) { lowerBlock(scheduled.group, s, block, generator); },
             scheduled.schedule);
  describe(scheduled, builder.getKernel().description);
}

static kir::Builder startKernel(ArrayRef<ScheduledGroup> groups, const Expr &grid,
                                FusedProgram &program) {
  kir::Builder builder(program.name, grid,
                       std::visit([](const auto &s) { return s.threads; }, groups[0].schedule));
  builder.getKernel().wideIndices = llvm::any_of(
      groups, [&](const ScheduledGroup &s) { return needsWideIndices(s.group, program.sizes); });
  return builder;
}

/// Whether the statement touches global memory, or lets a thread end.
static bool needsPriorKernel(const kir::Stmt &outer) {
  bool needs = false;
  kir::walk(outer, [&](const kir::Stmt &stmt) {
    const auto *call = std::get_if<kir::Call>(&stmt.node);
    needs |= std::holds_alternative<kir::Return>(stmt.node) ||
             (call && call->intrinsic == Intrinsic::TensorLoad);
    kir::walkOperands(stmt, nullptr, [&](const kir::Address &address) {
      needs |= address.array->space == kir::Array::Global;
    });
  });
  return needs;
}

/// Waits as late as it can, so that barriers are set up while the prior kernel still runs.
static void awaitPriorKernel(kir::Kernel &kernel, Intrinsic wait) {
  auto first = llvm::find_if(kernel.body, needsPriorKernel);
  // Keep the phase together with its label and its variables.
  while (first != kernel.body.begin() && !std::holds_alternative<kir::Call>(first[-1].node))
    --first;
  kernel.body.insert(first, {kir::Call{wait}});
}

/// Each of the groups has a run of the blocks.
static kir::Kernel lowerKernel(ArrayRef<ScheduledGroup> groups, ScheduledProgram &program) {
  Expr grid;
  for (const ScheduledGroup &scheduled : groups)
    grid += countBlocks(scheduled);
  kir::Builder b = startKernel(groups, grid, program.fused);
  Expr first;
  for (const ScheduledGroup &scheduled : groups) {
    const Expr count = countBlocks(scheduled);
    if (groups.size() == 1)
      lowerBlock(scheduled, b.block(), b, program.fused);
    else
      b.when({lessOrEqual(first, b.block()), less(b.block(), first + count)}, [&] {
        lowerBlock(scheduled, letBelow(b, "own_block", b.block() - first, count), b, program.fused);
      });
    first += count;
  }
  kir::Kernel kernel = b.finish();
  kernel.dependentLaunch = groups[0].dependentLaunch;
  // A loop that loads early waits by itself.
  if (const auto *matmul = std::get_if<MatmulSchedule>(&groups[0].schedule);
      kernel.dependentLaunch && !(matmul && matmul->preloads))
    awaitPriorKernel(kernel,
                     groups[0].awaitsCaller ? Intrinsic::AwaitCaller : Intrinsic::AwaitPriorKernel);
  return kernel;
}

/// Two groups with a grid barrier between them. All blocks must be resident at once, so each stands
/// in for several of those that the schedules ask for.
static kir::Kernel lowerCooperative(ArrayRef<ScheduledGroup> halves, ScheduledProgram &program) {
  const unsigned counter = program.fused.addWorkspace("arrivals", DType::I32, {1});
  constexpr int BlocksPerMultiprocessor = 4;
  Expr grid =
      minOf(countBlocks(halves[0]), program.target.multiprocessors * BlocksPerMultiprocessor);
  kir::Builder builder = startKernel(halves, grid, program.fused);
  builder.getKernel().cooperative = true;
  builder.getKernel().minBlocks = BlocksPerMultiprocessor;
  for (const ScheduledGroup &half : halves) {
    if (half.continuesKernel)
      builder.call(Intrinsic::GridBarrier,
                   kir::Address{builder.buffer(counter, program.fused.buffers[counter]), {0}});
    builder.loop("task", builder.block(), countBlocks(half), maxOf(grid, 1), [&](const Expr &task) {
      lowerBlock(half, task, builder, program.fused);
      builder.call(Intrinsic::BlockBarrier);
    });
  }
  return builder.finish();
}

Plan lower(ScheduledProgram program) {
  FusedProgram &fused = program.fused;
  Plan plan{fused.name, fused.source, program.target};
  for (ArrayRef<ScheduledGroup> rest = program.groups; !rest.empty();) {
    for (const Store &store : rest[0].group.stores)
      if (store.accumulates && !store.changes)
        plan.steps.emplace_back(ZeroFill{store.buffer});
    const ArrayRef<ScheduledGroup> together = rest.take_while([&](const ScheduledGroup &group) {
      return &group == rest.data() || group.continuesKernel || group.sharesLaunch;
    });
    const auto *matmul = std::get_if<MatmulSchedule>(&rest[0].schedule);
    if (matmul && matmul->library) {
      plan.steps.emplace_back(*matmul->library);
    } else if (!rest[0].group.jobs.empty()) {
      for (kir::Kernel &kernel :
           lowerJobs(rest[0].group, fused, [&] { return lowerKernel(rest[0], program); }))
        plan.steps.emplace_back(std::move(kernel));
    } else {
      // The workspace that a kernel adds for itself must start as zeros.
      const unsigned known = fused.buffers.size();
      kir::Kernel kernel = together.back().continuesKernel ? lowerCooperative(together, program)
                                                           : lowerKernel(together, program);
      for (unsigned buffer = known; buffer < fused.buffers.size(); ++buffer)
        plan.steps.emplace_back(ZeroFill{buffer});
      plan.steps.emplace_back(std::move(kernel));
    }
    rest = rest.drop_front(together.size());
  }

  plan.buffers = std::move(fused.buffers);
  plan.symbols = std::move(fused.sizes.symbols);
  plan.guards = std::move(fused.sizes.guards);
  plan.constants = std::move(fused.sizes.constants);
  layOutWorkspace(plan);
  return plan;
}

} // namespace tcc
