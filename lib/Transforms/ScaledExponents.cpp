// Those who know the flash kernels write a softmax as `exp2((s - max(s)) * c)`. The other passes
// look for `exp(t - max(t))`, so the scores are scaled first. That rounds them once more, which is
// less than the error of a matmul's sum; other values are left as they are.

#include "tcc/IR/Rewrite.h"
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
  const Node &node = graph[multiple.id];
  if (node.kind != Node::Elementwise || (node.op != Op::Mul && node.op != Op::Div) ||
      graph[node.operands[1]].kind != Node::Constant)
    return false;
  const double constant = graph[node.operands[1]].value.real;
  multiple = {node.operands[0], multiple.factor * (node.op == Op::Mul ? constant : 1 / constant)};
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

std::optional<NodeId> scaleScoresFirst(Graph &graph, const Node &power) {
  constexpr int MostSteps = 4;
  Multiple exponent{power.operands[0], power.op == Op::Exp2 ? std::numbers::ln2 : 1};
  for (int step = 0; step < MostSteps && takeFactor(graph, exponent);)
    ++step;
  const Node &difference = graph[exponent.id];
  if (difference.kind != Node::Elementwise || difference.op != Op::Sub)
    return std::nullopt;

  Multiple scores{difference.operands[0]}, peak{difference.operands[1]};
  Index index = graph[peak.id].shape.empty() ? Index() : axesOf(power.shape);
  for (int step = 0; step < 2 * MostSteps; ++step)
    if (const Node &view = graph[peak.id]; view.kind == Node::View) {
      index = atIndex(view.map, index);
      peak.id = view.operands[0];
    } else if (!takeFactor(graph, peak)) {
      break;
    }
  Node max = graph[peak.id];
  if (max.kind != Node::Reduce || max.reducer != Reducer::Max)
    return std::nullopt;
  for (int step = 0; step < MostSteps && scores.id != max.operands[0] && takeFactor(graph, scores);)
    ++step;

  // A larger factor could make a finite mask infinite.
  const Scalar factor = Scalar::ofReal(DType::F32, exponent.factor * scores.factor);
  if (scores.id != max.operands[0] || scores.factor != peak.factor ||
      !(factor.real > 0 && factor.real <= 1) || (factor.real == 1 && power.op == Op::Exp) ||
      !isScore(graph, scores.id))
    return std::nullopt;
  auto apply = [&](Op op, ArrayRef<NodeId> operands) {
    return graph.add(makeElementwise(op, power, operands));
  };
  const NodeId scaled =
      apply(Op::Mul, {scores.id, graph.add(makeConstant(factor, power.location))});
  max.operands = {scaled};
  const NodeId shift = graph.add(makeView(graph, graph.add(std::move(max)), power.shape, index));
  return apply(Op::Exp, apply(Op::Sub, {scaled, shift}));
}

} // namespace

void scaleScoresBeforeShift(Graph &graph) {
  rewriteGraph(graph, [&](Node node, NodeId) {
    std::optional<NodeId> replacement;
    if (node.kind == Node::Elementwise && (node.op == Op::Exp || node.op == Op::Exp2) &&
        node.type == DType::F32)
      replacement = scaleScoresFirst(graph, node);
    return replacement ? *replacement : graph.add(std::move(node));
  });
}

} // namespace tcc
