// Keeps plans on disk, so that a later process does not plan the same graph again.

#pragma once

#include "cuda/Loader.h"

namespace tcc::rt {

/// As `compileAndLoad`, but the plan is only fit to be run: its kernels may lack their bodies.
LoadedPlan loadThroughCache(const Call &call, const Graph &graph, const CompileOptions &options,
                            Context &context, CacheCounters &counters);

} // namespace tcc::rt
