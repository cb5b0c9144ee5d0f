// Those who know the flash kernels write a softmax as `exp2((s - max(s)) * c)`. The other passes
// look for `exp(t - max(t))`, so the scores are scaled first. That rounds them once more, which is
// less than the error of a matmul's sum; other values are left as they are.

#include "Rules.h"

#include "tcc/Transforms/Passes.h"

#include <numbers>

namespace tcc {
namespace {

/// A node that the factor has yet to multiply.
struct Multiple {
  NodeId id;
  double factor = 1;
};

/// Moves one constant factor or divisor of the node into `factor`, if it has one.
bool takeFactor(const Graph &graph, Multiple &multiple) {
  Capture x;
  Scalar c;
  if (!match(graph, multiple.id, x * constant(c) | x / constant(c)))
    return false;
  multiple = {x, multiple.factor * (graph[multiple.id].op == Op::Mul ? c.real : 1 / c.real)};
  return true;
}

/// Whether the node is a few elementwise steps from a matmul of narrow floats.
bool isScore(const Graph &graph, NodeId root) {
  constexpr int MostVisits = 32;
  SmallVector<NodeId> work{root};
  for (int visits = 0; !work.empty() && visits < MostVisits; ++visits) {
    const Node &node = graph[work.pop_back_val()];
    if (node.kind == Node::Contract && isNarrowFloat(graph[node.operands[0]].type))
      return true;
    // A mask's test is no part of the value.
    if (node.kind == Node::Elementwise || node.kind == Node::View)
      llvm::copy_if(llvm::reverse(node.operands), std::back_inserter(work),
                    [&](NodeId id) { return graph[id].type == DType::F32; });
  }
  return false;
}

Replacement scaleScoresFirst(Graph &graph, const Node &power) {
  constexpr int MostSteps = 4;
  Capture x, y;
  if (power.type != DType::F32 ||
      !match(graph, power, elementwise(Op::Exp, x) | elementwise(Op::Exp2, x)))
    return std::nullopt;
  Multiple exponent{x, power.op == Op::Exp2 ? std::numbers::ln2 : 1};
  for (int step = 0; step < MostSteps && takeFactor(graph, exponent);)
    ++step;
  if (!match(graph, exponent.id, x - y))
    return std::nullopt;

  Multiple scores{x}, peak{y};
  Index index = graph[peak.id].shape.empty() ? Index() : axesOf(power.shape);
  for (int step = 0; step < 2 * MostSteps; ++step)
    if (match(graph, peak.id, view(x))) {
      index = atIndex(graph[peak.id].map, index);
      peak.id = x;
    } else if (!takeFactor(graph, peak)) {
      break;
    }
  if (!match(graph, peak.id, reduce(Reducer::Max, x)))
    return std::nullopt;
  for (int step = 0; step < MostSteps && scores.id != x && takeFactor(graph, scores);)
    ++step;

  // A larger factor could make a finite mask infinite.
  const Scalar factor = Scalar::ofReal(DType::F32, exponent.factor * scores.factor);
  if (scores.id != x || scores.factor != peak.factor || !(factor.real > 0 && factor.real <= 1) ||
      (factor.real == 1 && power.op == Op::Exp) || !isScore(graph, scores.id))
    return std::nullopt;
  auto apply = [&](Op op, ArrayRef<NodeId> operands) {
    return graph.add(makeElementwise(op, power, operands));
  };
  const NodeId scaled =
      apply(Op::Mul, {scores.id, graph.add(makeConstant(factor, power.location))});
  Node max = graph[peak.id];
  max.operands = {scaled};
  const NodeId shift = graph.add(makeView(graph, graph.add(std::move(max)), power.shape, index));
  return apply(Op::Exp, apply(Op::Sub, {scaled, shift}));
}

} // namespace

void scaleScoresBeforeShift(Graph &graph) {
  applyRule(graph, [&](const Node &node, NodeId) { return scaleScoresFirst(graph, node); });
}

} // namespace tcc
