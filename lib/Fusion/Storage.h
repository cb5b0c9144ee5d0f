// Decides which values are stored, and which are computed again by each kernel that needs them.

#pragma once

#include "Partition.h"

namespace tcc {

/// What the planner works on.
struct Planning {
  const Graph &graph;
  Partition &partition;
  Sizes &sizes;
  const Target &target;
  const FusionOptions &options;
};

/// Stores the nodes that later kernels cannot compute, and those that the cost model
/// says they had better not. Spreads the levels out, to make room for the kernels that this adds.
void planStorage(const Planning &planning);

/// Marks in `given` the nodes that must be stored too for every kernel to be small enough, and says
/// whether there are any.
bool limitSizes(const Graph &graph, const Partition &partition, std::vector<NodePlan> &given);

} // namespace tcc
