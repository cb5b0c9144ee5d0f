// The distance between every two points is a reduction over two or three coordinates, with far more
// results than inputs. Written out as elementwise work, it needs no kernel and no memory of its
// own.

#include "Rewrite.h"

#include "tcc/IR/Reducers.h"
#include "tcc/Transforms/Passes.h"

namespace tcc {

static bool isBroadcast(const Node &view) {
  return llvm::any_of(axesOf(view.shape), [&](const Expr &axis) {
    return axis != 0 && llvm::none_of(view.map, [&](const Expr &at) { return at.uses(axis); });
  });
}

/// Whether the node is a few elementwise steps from nothing but broadcasts.
static bool isPairwise(const Graph &graph, NodeId root) {
  constexpr int MostVisits = 32;
  SmallVector<NodeId> work{root};
  for (int visits = 0; !work.empty(); ++visits) {
    const Node &node = graph[work.pop_back_val()];
    if (node.shape.empty() || (node.kind == Node::View && isBroadcast(node)))
      continue;
    if ((node.kind != Node::Elementwise && node.kind != Node::Cast) || visits == MostVisits)
      return false;
    work.append(node.operands);
  }
  return true;
}

void unrollPairwiseReductions(Graph &graph) {
  constexpr int64_t MostTerms = 4;
  rewriteGraph(graph, [&](Node node, NodeId) {
    if (node.kind != Node::Reduce || hasKey(node.reducer) || node.type == DType::Bool ||
        node.axes.size() != 1 || !isPairwise(graph, node.operands[0]))
      return graph.add(std::move(node));
    const Expr extent = graph[node.operands[0]].shape[node.axes[0]];
    if (!graph.sizes.atMost(extent, MostTerms) || !graph.sizes.atMost(1, extent))
      return graph.add(std::move(node));

    auto term = [&](int64_t i) {
      return graph.add(
          makeView(graph, node.operands[0], node.shape, joinAxes(axesOf(node.shape), {i}, node)));
    };
    NodeId total = term(0);
    for (int64_t i = 1, count = *graph.sizes.pin(extent); i < count; ++i)
      total = graph.add(makeElementwise(foldingOp(node.reducer), node, {total, term(i)}));
    return total;
  });
}

} // namespace tcc
