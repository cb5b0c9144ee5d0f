// Finds the fastest schedule of a call by timing some on the GPU, when the user has asked for that.

#pragma once

#include "cuda/Loader.h"

namespace tcc::rt {

/// The options to compile the graph with: the schedule of its entry, if it has one or is to get
/// one. The graph may gain guards and lose symbols. The call's tensors are never touched.
CompileOptions getTunedOptions(const Call &call, const NumberProgram &numbers, Graph &graph,
                               Context &context, CacheCounters &counters);

} // namespace tcc::rt
