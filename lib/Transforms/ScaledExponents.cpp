// An exponent that is linear in some scores and their maximum, and 0 where they are equal, is a
// multiple of `s - max(s)`, however it is spelled. The other passes look for `exp(t - max(t))`, so
// the scores are scaled first. That rounds them once more, which is less than the error of a
// matmul's sum; other values are left as they are.

#include "Rules.h"

#include "tcc/Transforms/Passes.h"

#include <cmath>

namespace tcc {
namespace {

/// `factor` times the element of a node at `index`.
struct Addend {
  NodeId id;
  Index index;
  double factor;

  bool operator==(const Addend &other) const = default;
};

/// Takes a sum apart through views and constant factors, but not the node `whole`.
void expand(const Graph &graph, const Addend &sum, std::optional<NodeId> whole,
            SmallVectorImpl<Addend> &addends, int depth = 0) {
  constexpr int Deepest = 8;
  const Node &node = graph[sum.id];
  Capture x, y;
  Scalar c = Scalar::ofReal(DType::F32, -1);
  auto add = [&](NodeId id, double factor) {
    const Index index = node.kind == Node::View ? atIndex(node.map, sum.index) : sum.index;
    expand(graph, {id, graph[id].shape.empty() ? Index() : index, sum.factor * factor}, whole,
           addends, depth + 1);
  };
  if (sum.id == whole || depth == Deepest ||
      !match(graph, node, view(x) | -x | x * constant(c) | x / constant(c) | (x + y) | (x - y)))
    return addends.push_back(sum);
  if (node.kind == Node::Elementwise && node.op != Op::Add && node.op != Op::Sub)
    return add(x, node.op == Op::Div ? 1 / c.real : c.real);
  add(x, 1);
  if (node.kind != Node::View)
    add(y, node.op == Op::Sub ? -1 : 1);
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
  Capture x, scores;
  Scalar base = Scalar::ofReal(DType::F32, 2);
  if (power.type != DType::F32 || !match(graph, power,
                                         elementwise(Op::Exp, x) | elementwise(Op::Exp2, x) |
                                             elementwise(Op::Pow, constant(base), x)))
    return std::nullopt;
  const Addend exponent{x, axesOf(power.shape), power.op == Op::Exp ? 1 : std::log(base.real)};
  SmallVector<Addend> leaves, parts;
  expand(graph, exponent, std::nullopt, leaves);
  const auto *peak = llvm::find_if(leaves, [&](const Addend &leaf) {
    return match(graph, leaf.id, reduce(Reducer::Max, scores));
  });
  if (peak == leaves.end() || graph[scores].shape != power.shape)
    return std::nullopt;
  expand(graph, exponent, scores, parts);
  const Addend expected[] = {{scores, exponent.index, -peak->factor}, *peak};

  // A larger factor could make a finite mask infinite.
  const Scalar factor = Scalar::ofReal(DType::F32, -peak->factor);
  if (!std::ranges::is_permutation(parts, expected) || !(factor.real > 0 && factor.real <= 1) ||
      (factor.real == 1 && power.op == Op::Exp) || !isScore(graph, scores))
    return std::nullopt;
  auto apply = [&](Op op, ArrayRef<NodeId> operands) {
    return graph.add(makeElementwise(op, power, operands));
  };
  const NodeId scaled = apply(Op::Mul, {scores, graph.add(makeConstant(factor, power.location))});
  Node max = graph[peak->id];
  max.operands = {scaled};
  const NodeId shift =
      graph.add(makeView(graph, graph.add(std::move(max)), power.shape, peak->index));
  return apply(Op::Exp, apply(Op::Sub, {scaled, shift}));
}

} // namespace

void scaleScoresBeforeShift(Graph &graph) {
  applyRule(graph, [&](const Node &node, NodeId) { return scaleScoresFirst(graph, node); });
}

} // namespace tcc
