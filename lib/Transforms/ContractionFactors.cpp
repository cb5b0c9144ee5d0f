// `2 * x @ y` means `(2 * x) @ y`, which needs a scaled copy of `x`. Behind the contraction the
// factor is one more step of its epilogue.
//
// Precondition: the scaling is exact. So the factor is plus or minus 2^k with k >= 0, and what it
// scales is an f32 operand, or a bf16 one that was widened only for this. An f16 operand is left
// out, because its rounding could overflow. Results then differ only at the ends of f32's range:
// where the scaled operand would have overflowed, or a term is below 2^k times the least normal.

#include "ContractionFactors.h"

#include "Rules.h"

#include "llvm/ADT/DenseMap.h"

#include <cmath>

namespace tcc {
namespace {

/// A larger factor may be there to keep the terms from underflowing.
constexpr double LargestFactor = 1 << 16;

/// The factor of a contraction, and the nodes that apply it to its operands.
struct Scaling {
  double factor = 1;
  SmallVector<NodeId, 2> nodes;
};

bool isWidenedBF16(const Graph &graph, NodeId id) {
  Capture x;
  while (match(graph, id, view(x)))
    id = x;
  return match(graph, id, cast(x)) && graph[x].type == DType::BF16;
}

/// `before`, with the factors that apply to the operand `id` and to nothing else.
Scaling addFactors(const Graph &graph, ArrayRef<unsigned> uses, NodeId id, const Scaling &before) {
  Scaling scaling = before;
  bool isRounded = false;
  for (Capture x; uses[id] == 1; id = x) {
    Scalar c = Scalar::ofReal(DType::F32, -1);
    if (graph[id].type == DType::F32 && match(graph, id, -x | x * constant(c))) {
      scaling.factor *= c.real;
      scaling.nodes.push_back(id);
      const double size = std::fabs(c.real);
      if (size < 1 || size != std::exp2(std::logb(size)) ||
          std::fabs(scaling.factor) > LargestFactor)
        return before;
    } else if (graph[id].type == DType::BF16 && match(graph, id, cast(x))) {
      isRounded = true;
    } else if (!match(graph, id, view(x))) {
      break;
    }
  }
  return !isRounded || isWidenedBF16(graph, id) ? scaling : before;
}

} // namespace

NodeId addScaled(Graph &graph, Node contraction, double factor) {
  // In f16, a smaller product would underflow sooner. bf16 has the range of f32.
  if (contraction.mayRoundTo == DType::F16 && std::fabs(factor) != 1)
    contraction.mayRoundTo.reset();
  auto number = [&](double value) { return addReal(graph, contraction, value); };
  const NodeId scaled = graph.add(
      makeElementwise(Op::Mul, contraction, {graph.add(contraction), number(std::fabs(factor))}));
  // Terms that cancel give +0 whatever their signs, which a negation would not.
  return factor > 0 ? scaled
                    : graph.add(makeElementwise(Op::Sub, contraction, {number(0), scaled}));
}

bool moveFactorsPastContractions(Graph &graph) {
  const std::vector<unsigned> uses = countUses(graph);
  // The factor that each contraction gains, and 1 for each node that applied some of it.
  llvm::DenseMap<NodeId, double> factors;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (graph[id].kind != Node::Contract)
      continue;
    Scaling scaling;
    for (NodeId operand : graph[id].operands)
      scaling = addFactors(graph, uses, operand, scaling);
    for (NodeId node : scaling.nodes) {
      factors[node] = 1;
      factors[id] = scaling.factor;
    }
  }
  if (factors.empty())
    return false;

  applyRule(graph, [&](const Node &node, NodeId old) -> Replacement {
    if (factors.count(old) == 0)
      return std::nullopt;
    // `simplify` has put the constant last.
    return node.kind == Node::Contract ? addScaled(graph, node, factors[old]) : node.operands[0];
  });
  return true;
}

} // namespace tcc
