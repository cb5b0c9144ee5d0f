// Decides where the GPU's approximate instructions are allowed: their error vanishes in a result of
// 16 bits or fewer, unless something on the way turns a small change into a jump.

#include "tcc/Transforms/Passes.h"

namespace tcc {
namespace {

bool needsExactOperands(const Node &node) {
  constexpr Op Steps[] = {Op::Sign, Op::Floor, Op::Ceil, Op::Round, Op::FloorDiv, Op::Mod};
  // Tests, argmax and casts to integers all give a type that is no float.
  return !isFloat(node.type) || node.type == DType::F64 ||
         (node.kind == Node::Elementwise && llvm::is_contained(Steps, node.op));
}

/// A mean is divided once a row, where the exact quotient costs nothing.
bool dividesReduction(const Graph &graph, const Node &node) {
  if (node.op != Op::Div)
    return false;
  const Node *dividend = &graph[node.operands[0]];
  if (dividend->kind == Node::View)
    dividend = &graph[dividend->operands[0]];
  return dividend->kind == Node::Reduce &&
         elementCount(dividend->shape) == elementCount(node.shape);
}

bool hasApproximateForm(const Graph &graph, const Node &node) {
  if (node.kind == Node::Contract)
    return byteSize(graph[node.operands[0]].type) == 1;
  const Op op = node.op;
  return node.kind == Node::Elementwise && !dividesReduction(graph, node) &&
         (needsFloats(op) || op == Op::Pow);
}

} // namespace

void markApproximate(Graph &graph) {
  std::vector<bool> exact(graph.nodes.size());
  for (NodeId id : graph.results)
    exact[id] = !isNarrowFloat(graph[id].type);
  for (NodeId id = graph.nodes.size(); id-- > 0;) {
    Node &node = graph.nodes[id];
    node.approximate = !exact[id] && node.type == DType::F32 && hasApproximateForm(graph, node);
    if (exact[id] || needsExactOperands(node))
      for (NodeId operand : node.operands)
        exact[operand] = true;
  }
}

} // namespace tcc
