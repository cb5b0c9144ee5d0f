// Finds sums of `exp(a - max(a))`, however they were spelled, and frees them from the maximum.
//
// As written, such a sum needs a pass over `a` for the maximum and then another. A SumExp keeps a
// running maximum instead, so fusion can compute it in the pass of the Max. The match is on SSA
// identity, and relies on `simplify` having merged the two spellings of `a`.

#include "Rewrite.h"

#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/DenseSet.h"

#include <cmath>

namespace tcc {
namespace {

bool isOp(const Node &node, Op op) { return node.kind == Node::Elementwise && node.op == op; }

/// If `term` is `exp(a - m)`, and `m` is at each index the maximum of the very elements of `a`
/// that `sum` adds, the Max node.
std::optional<NodeId> matchShiftedExp(const Graph &graph, NodeId term, const Node &sum) {
  if (!isOp(graph[term], Op::Exp) || !isOp(graph[graph[term].operands[0]], Op::Sub))
    return std::nullopt;
  const Node &difference = graph[graph[term].operands[0]];
  if (difference.shape.size() != sum.shape.size() + sum.axes.size())
    return std::nullopt;
  Index kept = axesOf(difference.shape);
  NodeId id = difference.operands[1];
  Index index = graph[id].shape.empty() ? Index() : kept;
  for (; graph[id].kind == Node::View; id = graph[id].operands[0])
    index = atIndex(graph[id].map, index);
  for (unsigned axis : llvm::reverse(sum.axes))
    kept.erase(kept.begin() + axis);
  const Node &max = graph[id];
  if (max.kind == Node::Reduce && max.reducer == Reducer::Max && max.axes == sum.axes &&
      max.operands[0] == difference.operands[0] && index == kept)
    return id;
  return std::nullopt;
}

/// Errs towards yes after a bounded search, which keeps the pass linear.
bool mayDependOn(const Graph &graph, NodeId user, NodeId used) {
  constexpr size_t MaxVisits = 1024;
  llvm::DenseSet<NodeId> seen;
  for (SmallVector<NodeId> work{user}; !work.empty();) {
    const NodeId id = work.pop_back_val();
    if (id == used || seen.size() == MaxVisits)
      return true;
    if (id > used && seen.insert(id).second)
      work.append(graph[id].operands);
  }
  return false;
}

NodeId addSumExp(Graph &graph, Node sum, NodeId max, std::optional<NodeId> weight) {
  const NodeId values = graph[max].operands[0];
  sum.reducer = Reducer::SumExp;
  sum.operands = {values};
  if (weight)
    sum.operands.push_back(graph[*weight].shape.empty()
                               ? graph.add(makeNode(Node::View, graph[values], *weight))
                               : *weight);
  // As written, an infinite maximum is subtracted from itself, and the sum is NaN.
  const NodeId infinite = graph.add(makeElementwise(Op::IsInf, sum, max));
  const NodeId nan = graph.add(makeConstant(Scalar::ofReal(sum.type, NAN), sum.location));
  return graph.add(makeElementwise(Op::Select, sum, {infinite, nan, graph.add(sum)}));
}

NodeId rewriteSum(Graph &graph, Node sum) {
  if (std::optional<NodeId> max = matchShiftedExp(graph, sum.operands[0], sum))
    return addSumExp(graph, std::move(sum), *max, std::nullopt);
  if (const Node &term = graph[sum.operands[0]]; isOp(term, Op::Mul))
    for (unsigned side : {0, 1}) {
      const NodeId weight = term.operands[1 - side];
      std::optional<NodeId> max = matchShiftedExp(graph, term.operands[side], sum);
      if (max && !mayDependOn(graph, weight, *max))
        return addSumExp(graph, std::move(sum), *max, weight);
    }
  return graph.add(std::move(sum));
}

} // namespace

void formOnlineSoftmax(Graph &graph) {
  rewriteGraph(graph, [&](Node node, NodeId) {
    const bool isSum = node.kind == Node::Reduce && node.reducer == Reducer::Sum;
    return isSum ? rewriteSum(graph, std::move(node)) : graph.add(std::move(node));
  });
}

} // namespace tcc
