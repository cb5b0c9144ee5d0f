// Value numbering: adds a node to the graph only if no equal one is there.

#pragma once

#include "tcc/IR/Graph.h"

#include <unordered_map>

namespace tcc {

class ValueTable {
public:
  explicit ValueTable(Graph &graph) : graph(graph) {}

  /// `b + a` is found as `a + b`, and the order that was written first stays.
  NodeId intern(Node node);

private:
  Graph &graph;
  std::unordered_multimap<size_t, NodeId> nodesByHash;
};

} // namespace tcc
