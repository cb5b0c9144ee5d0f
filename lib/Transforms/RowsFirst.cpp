// A loss is often a total over rows that each needed a reduction of their own. Reduced row by row
// first, it joins their kernel, and its input is read once.

#include "Rewrite.h"

#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/DenseSet.h"

namespace tcc {

/// The axes of an earlier reduction that `total`'s operand is computed from, if `total` reduces
/// those and more of the same shape. The search is bounded, which keeps the pass linear.
static SmallVector<unsigned, 2> findRowAxes(const Graph &graph, const Node &total) {
  constexpr size_t MostVisits = 64;
  const Shape &shape = graph[total.operands[0]].shape;
  llvm::DenseSet<NodeId> seen;
  for (SmallVector<NodeId> work{total.operands[0]}; !work.empty() && seen.size() < MostVisits;) {
    const NodeId id = work.pop_back_val();
    const Node &node = graph[id];
    if (node.kind == Node::Reduce && graph[node.operands[0]].shape == shape && !node.axes.empty() &&
        node.axes.size() < total.axes.size() &&
        std::includes(total.axes.begin(), total.axes.end(), node.axes.begin(), node.axes.end()))
      return node.axes;
    if (node.kind != Node::Reduce && node.kind != Node::Contract && seen.insert(id).second)
      work.append(node.operands);
  }
  return {};
}

void reduceRowsFirst(Graph &graph) {
  rewriteGraph(graph, [&](Node node, NodeId) {
    if (node.kind != Node::Reduce || node.reducer >= Reducer::ArgMax)
      return graph.add(std::move(node));
    Node rows = makeNode(Node::Reduce, graph[node.operands[0]], node.operands);
    rows.axes = findRowAxes(graph, node);
    if (rows.axes.empty())
      return graph.add(std::move(node));
    rows.reducer = node.reducer;
    rows.location = node.location;
    for (unsigned axis : llvm::reverse(rows.axes)) {
      rows.shape.erase(rows.shape.begin() + axis);
      node.axes.erase(llvm::find(node.axes, axis));
      for (unsigned &later : node.axes)
        later -= later > axis;
    }
    node.operands = {graph.add(std::move(rows))};
    return graph.add(std::move(node));
  });
}

} // namespace tcc
