// Compiles a graph for the GPU of a context, and loads its kernels there.

#pragma once

#include "Executable.h"
#include "cuda/Context.h"

namespace tcc::rt {

/// The definition's options, with the target to compile for when `gpu` is to run the kernels.
CompileOptions getOptionsFor(const Definition &definition, const Target &gpu);

struct LoadedPlan {
  Plan plan;
  KernelCode code;
  /// The plan's, in order.
  std::vector<LoadedKernel> kernels;
  /// Whether the GPU had no room for the plan that was asked for.
  bool hasRetreated = false;
};

/// The context, which must be current, has room for every kernel of the plan that is returned.
LoadedPlan compileAndLoad(const Call &call, const Graph &graph, CompileOptions options,
                          Context &context, CacheCounters &counters);

/// The kernels of all the plans, in order.
KernelCode emitFor(const Context &context, ArrayRef<const Plan *> plans);
/// The kernels are not yet configured.
LoadedPlan load(Plan plan, Context &context, CacheCounters &counters);
/// Readies the kernels to be launched for the call. Returns one that the GPU has no room for, if
/// any.
const kir::Kernel *configureKernels(const Call &call, const LoadedPlan &loaded, Context &context);

} // namespace tcc::rt
