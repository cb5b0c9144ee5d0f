// The product of two 16-bit values is exact in f32, so `a.float() @ b.float()` can run on the
// tensor cores, with a result that may not be rounded. They truncate as they add, which over a long
// depth shows in an f32 result but never in a 16-bit one.
//
// Moderate constant factors of the operands move behind the product. In f16 no sum comes near the
// ends of f32's range. In bf16 a sum could overflow before a factor shrinks it, so the power of two
// in that factor stays on an operand, where it is exact for all but subnormal elements.

#include "ContractionFactors.h"
#include "Rules.h"

#include "tcc/Transforms/Passes.h"

#include <cmath>

namespace tcc {
namespace {

/// A 16-bit node, and the factor that makes the operand of it.
struct Widened {
  NodeId narrow;
  double factor = 1;
};

std::optional<Widened> findWidened(Graph &graph, NodeId id, int depth = 0);

/// Of one piece among zeros, as the padding of a convolution makes.
std::optional<Widened> findPadded(Graph &graph, Node concat, int depth) {
  auto isZeros = [&](NodeId id) {
    Scalar c;
    return match(graph, id, view(constant(c))) && c == Scalar::ofReal(DType::F32, 0);
  };
  if (llvm::count_if(concat.operands, isZeros) + 1 != int(concat.operands.size()))
    return std::nullopt;
  const std::optional<Widened> inner =
      findWidened(graph, *llvm::find_if_not(concat.operands, isZeros), depth + 1);
  if (!inner)
    return std::nullopt;
  concat.type = graph[inner->narrow].type;
  const NodeId zero = graph.add(makeConstant(Scalar::ofReal(concat.type, 0), concat.location));
  for (NodeId &piece : concat.operands)
    piece =
        isZeros(piece) ? graph.add(makeView(graph, zero, graph[piece].shape, {})) : inner->narrow;
  return Widened{graph.add(std::move(concat)), inner->factor};
}

/// Adds the narrow views that it needs, which are dead if nothing comes of them.
std::optional<Widened> findWidened(Graph &graph, NodeId id, int depth) {
  constexpr int Deepest = 16;
  Capture x;
  Scalar c = Scalar::ofReal(DType::F32, -1);
  if (match(graph, id, cast(x)) && isHalf(graph[x].type))
    return Widened{x};
  if (depth < Deepest && graph[id].kind == Node::Concat)
    return findPadded(graph, graph[id], depth);
  if (depth == Deepest || !match(graph, id, view(x) | -x | x * constant(c) | x / constant(c)))
    return std::nullopt;
  std::optional<Widened> inner = findWidened(graph, x, depth + 1);
  if (inner && graph[id].kind == Node::View)
    inner->narrow = graph.add(makeView(graph, inner->narrow, graph[id].shape, graph[id].map));
  else if (inner)
    inner->factor *= graph[id].op == Op::Div ? 1 / c.real : c.real;
  // A factor beyond these may be there to keep the terms in range.
  const bool isModerate = inner && std::fabs(std::log2(std::fabs(inner->factor))) <= 16;
  return isModerate ? inner : std::nullopt;
}

NodeId scaleOperand(Graph &graph, NodeId id, double factor) {
  const Node narrow = graph[id];
  Node wide = makeNode(Node::Cast, narrow, id);
  wide.type = DType::F32;
  const NodeId number = graph.add(makeConstant(Scalar::ofReal(DType::F32, factor), wide.location));
  const NodeId scaled = graph.add(makeElementwise(Op::Mul, wide, {graph.add(wide), number}));
  return graph.add(makeNode(Node::Cast, narrow, scaled));
}

Replacement narrowOperands(Graph &graph, Node product, bool showsF32) {
  // Up to here the tensor cores err by a few parts in a million.
  constexpr int64_t ShortDepth = 512;
  const std::optional<Widened> a = findWidened(graph, product.operands[0]),
                               b = findWidened(graph, product.operands[1]);
  if (!a || !b || graph[a->narrow].type != graph[b->narrow].type ||
      (showsF32 && !graph.sizes.atMost(graph[a->narrow].shape.back(), ShortDepth)))
    return std::nullopt;
  product.operands = {a->narrow, b->narrow};
  double factor = a->factor * b->factor;
  if (graph[a->narrow].type == DType::BF16 && std::fabs(factor) < 1) {
    const double power = std::exp2(std::logb(factor));
    NodeId &smaller =
        product.operands[graph.sizes.atMost(product.shape.back() + 1, product.shape.end()[-2])];
    smaller = scaleOperand(graph, smaller, power);
    factor /= power;
  }
  return factor == 1 ? graph.add(std::move(product)) : addScaled(graph, product, factor);
}

} // namespace

void narrowWidenedOperands(Graph &graph) {
  const std::vector<bool> showsF32 = findShownInF32(graph);
  applyRule(graph, [&](const Node &node, NodeId old) -> Replacement {
    if (node.kind != Node::Contract || graph[node.operands[0]].type != DType::F32)
      return std::nullopt;
    return narrowOperands(graph, node, showsF32[old]);
  });
}

} // namespace tcc
