// Measures how much code a node becomes once all that is not cut has been inlined into it.

#pragma once

#include "Partition.h"

namespace tcc {

class Footprint {
public:
  Footprint(const Graph &graph, const Partition &partition)
      : graph(graph), partition(partition), sizes(graph.nodes.size()) {}

  /// Measures the node with the cuts made so far, and says whether one kernel can take it.
  /// Its operands must have been measured.
  bool fits(NodeId id);

  bool isLarger(NodeId a, NodeId b) const;
  /// Whether it makes little difference that the node is counted as a load once it is cut.
  bool isSmall(NodeId id) const;
  /// Whether computing the node's elements again, given the results of its row, costs little.
  bool isCheap(NodeId id) const;
  /// The contractions in the node's own space that it is made from; none if that takes many steps.
  SmallVector<NodeId, 2> findProducts(NodeId id) const;
  /// The operations behind the node that are more than loads, views and casts.
  unsigned countArithmetic(NodeId id) const;

private:
  struct Size {
    /// An upper bound: what is shared may be counted twice.
    unsigned operations = 1;
    unsigned reshapes = 0;
  };

  Size asOperand(NodeId id) const;
  /// Visits each node under `root` once for each path of views that leads to it, while `visit`
  /// allows, and up to `limit` times. Returns the number of visits.
  unsigned walk(NodeId root, unsigned limit, function_ref<bool(NodeId)> visit) const;

  const Graph &graph;
  const Partition &partition;
  std::vector<Size> sizes;
};

} // namespace tcc
