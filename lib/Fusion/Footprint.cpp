// Sums of the operands' sizes are a cheap upper bound; only when that passes the limit is the node
// counted exactly, so the whole graph is measured in linear time.

#include "Footprint.h"

#include "Policy.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/SetVector.h"

namespace tcc {

Footprint::Size Footprint::asOperand(NodeId id) const {
  return partition.nodes[id].cut.empty() ? sizes[id] : Size();
}

unsigned Footprint::walk(NodeId root, unsigned limit, function_ref<bool(NodeId)> visit) const {
  // A node, and a number that stands for the index at which it is needed.
  using Use = std::pair<NodeId, unsigned>;
  llvm::DenseSet<Use> seen;
  unsigned paths = 0;
  for (SmallVector<Use> pending = {{root, 0}}; !pending.empty() && seen.size() <= limit;) {
    auto [id, path] = pending.pop_back_val();
    const Node &node = graph[id];
    // A reduction is computed once a row, however it is reached.
    if (node.shape.empty() || node.kind == Node::Reduce)
      path = 0;
    if (!seen.insert({id, path}).second || !partition.nodes[id].cut.empty() || !visit(id))
      continue;
    bool keepsIndex = node.kind == Node::Elementwise || node.kind == Node::Cast;
    for (NodeId operand : node.operands)
      pending.push_back({operand, keepsIndex ? path : node.kind == Node::Reduce ? 0 : ++paths});
  }
  return seen.size();
}

bool Footprint::fits(NodeId id) {
  const Node &node = graph[id];
  Size size;
  for (NodeId operand : node.operands) {
    size.operations += asOperand(operand).operations;
    size.reshapes = std::max(size.reshapes, asOperand(operand).reshapes);
  }
  bool divides = false;
  for (const Expr &expr : node.map)
    expr.walk([&](const AtomRef &atom) { divides |= !atom->isLeaf(); });
  // The index of a fold's operand starts afresh, and does not reach the fold's users.
  bool folds = node.kind == Node::Reduce || node.kind == Node::Contract;
  size.reshapes = folds ? 0 : size.reshapes + (divides && !node.operands.empty());
  if (size.operations > MaxOperations)
    size.operations = walk(id, MaxOperations, [](NodeId) { return true; });
  sizes[id] = size;
  return size.operations <= MaxOperations && size.reshapes <= MaxReshapes;
}

bool Footprint::isLarger(NodeId a, NodeId b) const {
  auto key = [&](NodeId id) {
    return std::pair(asOperand(id).reshapes == MaxReshapes, asOperand(id).operations);
  };
  return key(a) > key(b);
}

bool Footprint::isSmall(NodeId id) const { return sizes[id].operations <= CheapOperations; }

bool Footprint::isCheap(NodeId id) const {
  auto isElement = [&](NodeId next) {
    return !partition.nodes[next].home || partition.nodes[next].home->spread;
  };
  return walk(id, CheapOperations, isElement) <= CheapOperations;
}

SmallVector<NodeId, 2> Footprint::findProducts(NodeId id) const {
  llvm::SmallSetVector<NodeId, 2> products;
  const std::optional<Home> &own = partition.nodes[id].home;
  auto visit = [&](NodeId next) {
    const std::optional<Home> &home = partition.nodes[next].home;
    if (!home || &partition.spaceOf(*home) != &partition.spaceOf(*own))
      return !home;
    if (graph[next].kind == Node::Contract)
      products.insert(next);
    return graph[next].kind != Node::Contract && home->grain == Grain::Result;
  };
  if (walk(id, CheapOperations, visit) > CheapOperations)
    return {};
  return {products.begin(), products.end()};
}

unsigned Footprint::countArithmetic(NodeId id) const {
  unsigned count = 0;
  walk(id, MaxOperations, [&](NodeId next) {
    Node::Kind kind = graph[next].kind;
    count += kind == Node::Elementwise || kind == Node::Concat || kind == Node::Gather;
    return true;
  });
  return count;
}

} // namespace tcc
