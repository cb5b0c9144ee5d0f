// Compiles a graph for the GPU of a context, and falls back to a slower schedule if it has no room.

#include "cuda/Loader.h"

#include "DiskCache.h"
#include "Failure.h"
#include "cuda/Steps.h"

namespace tcc::rt {

/// Changes the options so that they no longer give `kernel`. False if nothing is left to give up.
static bool retreatFrom(const kir::Kernel &kernel, CompileOptions &options) {
  Target &target = options.target;
  if (kernel.cooperative)
    return options.schedule.try_emplace("combine", "two_pass").second;
  if (kernel.cluster > 1 && target.maxCluster >= kernel.cluster) {
    target.maxCluster = kernel.cluster / 2;
    return true;
  }
  if (int64_t shared = kernel.getDynamicSharedBytes(); shared && target.sharedPerBlock >= shared) {
    target.sharedPerBlock = int(shared - 1);
    return true;
  }
  return false;
}

CompileOptions getOptionsFor(const Definition &definition, const Target &gpu) {
  CompileOptions options = definition.options;
  options.target = gpu;
  if (options.matmul == MatmulProvider::Auto && !Cublas::isInstalled())
    options.matmul = MatmulProvider::Tcc;
  if (!definition.arch || definition.arch->sm == gpu.sm)
    return options;
  if (definition.arch->sm > gpu.sm)
    throw Failure(TCC_ERROR_OPTION, "kernels for sm_" + Twine(definition.arch->sm) +
                                        " cannot run on " + gpu.name + ", which is sm_" +
                                        Twine(gpu.sm));
  // An older target's instructions and its limits on a block, at this GPU's size and speed. Those
  // of sm_90a exist nowhere else; for later GPUs tcc uses the rest of sm_90's.
  Target &target = options.target;
  target.name = definition.arch->name;
  target.sm = definition.arch->sm == 90 ? gpu.sm : definition.arch->sm;
  for (auto limit : {&Target::sharedPerBlock, &Target::maxCluster})
    target.*limit = std::min(target.*limit, (*definition.arch).*limit);
  return options;
}

KernelCode emitFor(const Context &context, ArrayRef<const Plan *> plans) {
  KernelCode code;
  const std::string arch = "sm_" + std::to_string(context.target.sm);
  for (const Plan *plan : plans)
    for (auto [kernel, name] : llvm::zip(plan->getKernels(), getKernelNames(*plan))) {
      code.keys.push_back(makeCacheKey({fingerprint(*plan, *kernel)}));
      const auto [entry, isNew] = code.sources.try_emplace(code.keys.back());
      if (!isNew)
        continue;
      entry->second = emitAlone(*plan, *kernel, name);
      if (plan->target.sm != context.target.sm)
        entry->second.arch = arch;
    }
  return code;
}

LoadedPlan load(Plan plan, Context &context, CacheCounters &counters) {
  LoadedPlan loaded = {std::move(plan)};
  loaded.code = emitFor(context, &loaded.plan);
  loaded.kernels = context.load(loaded.code, counters);
  return loaded;
}

const kir::Kernel *configureKernels(const Call &call, const LoadedPlan &loaded, Context &context) {
  const Plan &plan = loaded.plan;
  Binder binder(call.definition, plan.buffers, plan.symbols, plan.guards);
  Frame frame;
  binder.requireSizes(call, frame);
  SizeValues sizes = binder.getSymbolValues(frame);

  const kir::Kernel *tooLarge = nullptr;
  for (auto [kernel, code] : llvm::zip(plan.getKernels(), loaded.kernels)) {
    int64_t needed = kernel->cooperative ? evaluate(kernel->grid, sizes).value_or(1) : 1;
    if (LaunchStep::configure(*kernel, code.handle, context.target) < needed)
      tooLarge = kernel;
  }
  return tooLarge;
}

LoadedPlan compileAndLoad(const Call &call, const Graph &graph, CompileOptions options,
                          Context &context, CacheCounters &counters) {
  // A GPU that is partitioned or shared may have less room than its attributes say.
  for (bool hasRetreated = false;; hasRetreated = true) {
    LoadedPlan loaded = load(unwrap(compile(graph, options)), context, counters);
    loaded.hasRetreated = hasRetreated;
    const kir::Kernel *tooLarge = configureKernels(call, loaded, context);
    if (!tooLarge)
      return loaded;
    if (!retreatFrom(*tooLarge, options))
      throw Failure(TCC_ERROR_DEVICE, context.target.name + " has no room for the kernel " +
                                          tooLarge->name + " (" + tooLarge->description.fields +
                                          ")");
  }
}

} // namespace tcc::rt
