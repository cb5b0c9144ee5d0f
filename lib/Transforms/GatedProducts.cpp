// A gated layer often keeps both weights in one matrix, and cuts the product in two. The halves of
// each result then lie in different tiles. As two products of half the weights each, they meet in
// one epilogue.

#include "tcc/IR/Rewrite.h"
#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/DenseSet.h"

namespace tcc {
namespace {

/// The operand to follow at each step from a node down to a Contract.
using Path = SmallVector<unsigned, 4>;

/// Whether the view's last axis alone gives the position along its operand's.
bool keepsLastAxisApart(const Node &view) {
  if (view.kind != Node::View || view.map.empty() || view.shape.empty() || view.shape.back() == 1)
    return false;
  const Index axes = axesOf(view.shape);
  auto usesLast = [&](const Expr &at) { return at.uses(axes.back()); };
  auto isInLast = [&](const Expr &axis) { return axis != 0 && view.map.back().uses(axis); };
  return usesLast(view.map.back()) &&
         llvm::none_of(ArrayRef<Expr>(view.map).drop_back(), usesLast) &&
         llvm::none_of(ArrayRef<Expr>(axes).drop_back(), isInLast);
}

/// Through a few nodes that keep the last axis, and that nothing else uses.
bool findPath(const Graph &graph, ArrayRef<unsigned> uses, NodeId id, Path &path) {
  constexpr size_t LongestPath = 6;
  const Node &node = graph[id];
  if (node.kind == Node::Contract)
    return true;
  const bool keepsColumns = node.keepsIndex() || (keepsLastAxisApart(node) &&
                                                  node.map.back() == axesOf(node.shape).back());
  for (unsigned i = 0; keepsColumns && path.size() < LongestPath && i < node.operands.size(); ++i) {
    const Node &operand = graph[node.operands[i]];
    path.push_back(i);
    if (uses[node.operands[i]] == 1 && !operand.shape.empty() &&
        operand.shape.back() == node.shape.back() && findPath(graph, uses, node.operands[i], path))
      return true;
    path.pop_back();
  }
  return false;
}

/// The two halves of a value that has no other use, where elementwise work combines them.
llvm::DenseSet<std::pair<NodeId, NodeId>> findMeetings(const Graph &graph,
                                                       ArrayRef<unsigned> uses) {
  constexpr size_t MostHalves = 8;
  llvm::DenseSet<std::pair<NodeId, NodeId>> meetings;
  std::vector<SmallVector<NodeId, 2>> halves(graph.nodes.size());
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node &node = graph[id];
    if (keepsLastAxisApart(node) && uses[node.operands[0]] == 2 &&
        node.shape.back() * 2 == graph[node.operands[0]].shape.back())
      halves[id] = {id};
    for (NodeId operand : node.keepsIndex() ? ArrayRef<NodeId>(node.operands) : ArrayRef<NodeId>())
      for (NodeId half : halves[operand]) {
        for (NodeId other : halves[id])
          if (other != half && graph[other].operands == graph[half].operands)
            meetings.insert(std::minmax(half, other));
        if (halves[id].size() < MostHalves && !llvm::is_contained(halves[id], half))
          halves[id].push_back(half);
      }
  }
  return meetings;
}

/// The columns of `id` that `half` takes of its operand.
NodeId takeColumns(Graph &graph, NodeId id, const Node &half) {
  Shape shape = graph[id].shape;
  if (shape.empty())
    return id;
  shape.back() = half.shape.back();
  Index map = axesOf(shape), position(half.shape.size());
  position.back() = map.back();
  map.back() = atIndex(half.map.back(), position);
  return graph.add(makeView(graph, id, std::move(shape), std::move(map)));
}

/// The same, computed from those columns of the weights.
NodeId computeColumns(Graph &graph, NodeId id, ArrayRef<unsigned> path, const Node &half) {
  Node node = graph[id];
  node.shape.back() = half.shape.back();
  if (node.kind == Node::View)
    node.map.back() = axesOf(node.shape).back();
  for (unsigned i = node.kind == Node::Contract ? 1 : 0; i < node.operands.size(); ++i)
    node.operands[i] = !path.empty() && i == path.front()
                           ? computeColumns(graph, node.operands[i], path.drop_front(), half)
                           : takeColumns(graph, node.operands[i], half);
  return graph.add(std::move(node));
}

} // namespace

void splitGatedProducts(Graph &graph) {
  const std::vector<unsigned> uses = countUses(graph);
  llvm::DenseMap<NodeId, Path> paths;
  for (auto [first, second] : findMeetings(graph, uses))
    if (Path path; findPath(graph, uses, graph[first].operands[0], path))
      for (NodeId half : {first, second})
        paths[half] = path;
  if (paths.empty())
    return;

  rewriteGraph(graph, [&](Node node, NodeId old) {
    if (const auto path = paths.find(old); path != paths.end()) {
      node.operands[0] = computeColumns(graph, node.operands[0], path->second, node);
      node.map.back() = axesOf(node.shape).back();
    }
    return graph.add(std::move(node));
  });
}

} // namespace tcc
