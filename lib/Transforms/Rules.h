// What the passes' rewrite rules share: patterns, and the walk that applies a rule.

#pragma once

#include "tcc/IR/PatternMatch.h"
#include "tcc/IR/Rewrite.h"

namespace tcc {

using namespace pattern;

/// The node that takes another's place. With none that one stays, with any changes made to it.
using Replacement = std::optional<NodeId>;

/// `rewriteGraph` for a rule that applies to only some nodes.
inline void applyRule(Graph &graph, function_ref<Replacement(Node &node, NodeId old)> rule) {
  rewriteGraph(graph, [&](Node node, NodeId old) {
    const Replacement replacement = rule(node, old);
    return replacement ? *replacement : graph.add(std::move(node));
  });
}

} // namespace tcc
