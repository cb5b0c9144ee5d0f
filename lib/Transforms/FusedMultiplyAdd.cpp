// Chooses the fused multiply-adds, once and for every back end.
//
// A product that has a second use stays: it would be rounded there and not in the Fma, and then
// `x * s - max(x * s)` would not be 0 at the maximum.

#include "Rewrite.h"

#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/DenseSet.h"

namespace tcc {
namespace {

NodeId addNegation(Graph &graph, NodeId id, Location location) {
  Node negation = graph[id].kind == Node::Constant
                      ? makeConstant(evaluate(Op::Neg, graph[id].value), location)
                      : makeElementwise(Op::Neg, graph[id], id);
  negation.location = location;
  return graph.add(std::move(negation));
}

/// Turns `sum` into an Fma with its operand `side`, a product.
void absorbProduct(Graph &graph, Node &sum, unsigned side) {
  const Node &product = graph[sum.operands[side]];
  sum.operands = {product.operands[0], product.operands[1], sum.operands[1 - side]};
  if (sum.op == Op::Sub) {
    NodeId &negated = sum.operands[side == 0 ? 2 : 1];
    negated = addNegation(graph, negated, sum.location);
  }
  sum.op = Op::Fma;
}

} // namespace

void formFusedMultiplyAdds(Graph &graph) {
  const std::vector<unsigned> uses = countUses(graph);
  llvm::DenseSet<NodeId> loneProducts;
  rewriteGraph(graph, [&](Node node, NodeId old) {
    const bool onFloats = node.kind == Node::Elementwise && isFloat(node.type);
    if (onFloats && node.op == Op::Mul && uses[old] == 1)
      loneProducts.insert(graph.nodes.size());
    for (unsigned side : {0, 1})
      if (onFloats && (node.op == Op::Add || node.op == Op::Sub) &&
          loneProducts.contains(node.operands[side]) &&
          graph[node.operands[side]].shape.size() == node.shape.size())
        absorbProduct(graph, node, side);
    return graph.add(std::move(node));
  });
}

} // namespace tcc
