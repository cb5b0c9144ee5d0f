// Finds sums of `exp(a - max(a))`, however they were spelled, and frees them from the maximum.
//
// As written, such a sum needs a pass over `a` for the maximum and then another. A SumExp keeps a
// running maximum instead, so fusion can compute it in the pass of the Max. A shift that is only
// made from the maximum, such as one kept finite for rows that are all masked, scales that sum
// afterwards. The match is on SSA identity, and relies on `simplify` having merged the two
// spellings of `a`.

#include "Rewrite.h"

#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/DenseSet.h"

#include <cmath>

namespace tcc {
namespace {

bool isOp(const Node &node, Op op) { return node.kind == Node::Elementwise && node.op == op; }

/// The terms `exp(values - shift)` of a sum, with one shift for each of its results.
struct ShiftedExp {
  NodeId values, shift;
  /// Of the shift, in the axes of the sum.
  Index index;
};

std::optional<ShiftedExp> matchShiftedExp(const Graph &graph, NodeId term, const Node &sum) {
  if (!isOp(graph[term], Op::Exp) || !isOp(graph[graph[term].operands[0]], Op::Sub))
    return std::nullopt;
  const Node &difference = graph[graph[term].operands[0]];
  if (difference.shape.size() != sum.shape.size() + sum.axes.size())
    return std::nullopt;
  const Index axes = axesOf(difference.shape);
  NodeId id = difference.operands[1];
  Index index = graph[id].shape.empty() ? Index() : axes;
  for (; graph[id].kind == Node::View; id = graph[id].operands[0])
    index = atIndex(graph[id].map, index);
  for (const Expr &axis : selectAxes(axes, sum, /*reduced=*/true))
    if (axis != 0 && llvm::any_of(index, [&](const Expr &at) { return at.uses(axis); }))
      return std::nullopt;
  return ShiftedExp{difference.operands[0], id,
                    atIndex(index, joinAxes(axesOf(sum.shape), Index(sum.axes.size()), sum))};
}

/// Whether `node` is the maximum of the very elements of `values` that `sum` adds.
bool isMaximumOf(const Node &node, NodeId values, const Node &sum) {
  return node.kind == Node::Reduce && node.reducer == Reducer::Max && node.axes == sum.axes &&
         node.operands[0] == values;
}

bool isByMaximum(const Graph &graph, const ShiftedExp &terms, const Node &sum) {
  return isMaximumOf(graph[terms.shift], terms.values, sum) && terms.index == axesOf(sum.shape);
}

/// The maximum that the shift is a few steps from, if it is.
std::optional<NodeId> findMaximum(const Graph &graph, const ShiftedExp &terms, const Node &sum) {
  constexpr int MostVisits = 32;
  SmallVector<NodeId> work{terms.shift};
  for (int visits = 0; !work.empty() && visits < MostVisits; ++visits) {
    const NodeId id = work.pop_back_val();
    const Node &node = graph[id];
    if (isMaximumOf(node, terms.values, sum))
      return id;
    if (node.kind == Node::Elementwise || node.kind == Node::Cast || node.kind == Node::View)
      work.append(node.operands);
  }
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

/// `sum(exp(a - max)) * exp(max - shift)`.
NodeId addScaledSumExp(Graph &graph, Node sum, NodeId max, const ShiftedExp &terms) {
  sum.reducer = Reducer::SumExp;
  sum.operands = {terms.values};
  auto apply = [&](Op op, ArrayRef<NodeId> operands) {
    return graph.add(makeElementwise(op, sum, operands));
  };
  const NodeId shift = graph.add(makeView(graph, terms.shift, sum.shape, terms.index));
  const NodeId largest = apply(Op::Exp, apply(Op::Sub, {max, shift}));
  // The term of an infinite maximum is 0, infinite or NaN, and so is the sum, unless it is empty.
  const NodeId total = apply(
      Op::Select, {apply(Op::IsInf, max), largest, apply(Op::Mul, {graph.add(sum), largest})});

  Node count{Node::Iota, DType::I64};
  count.map = {elementCount(selectAxes(graph[terms.values].shape, sum, /*reduced=*/true))};
  auto zero = [&](DType type) {
    return graph.add(makeConstant(Scalar::ofInteger(type, 0), sum.location));
  };
  const NodeId hasNone =
      graph.add(makeElementwise(Op::Eq, count, {graph.add(count), zero(DType::I64)}));
  return apply(Op::Select, {hasNone, zero(sum.type), total});
}

NodeId rewriteSum(Graph &graph, Node sum) {
  if (const std::optional<ShiftedExp> terms = matchShiftedExp(graph, sum.operands[0], sum)) {
    if (isByMaximum(graph, *terms, sum))
      return addSumExp(graph, std::move(sum), terms->shift, std::nullopt);
    if (const std::optional<NodeId> max = findMaximum(graph, *terms, sum))
      return addScaledSumExp(graph, std::move(sum), *max, *terms);
  }
  if (const Node &term = graph[sum.operands[0]]; isOp(term, Op::Mul))
    for (unsigned side : {0, 1}) {
      const NodeId weight = term.operands[1 - side];
      const std::optional<ShiftedExp> terms = matchShiftedExp(graph, term.operands[side], sum);
      if (terms && isByMaximum(graph, *terms, sum) && !mayDependOn(graph, weight, terms->shift))
        return addSumExp(graph, std::move(sum), terms->shift, weight);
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
