// The product of two 16-bit values is exact in f32, so `a.float() @ b.float()` can run on the
// tensor cores, with a result that may not be rounded. They truncate as they add, which over a long
// depth shows in an f32 result but never in a 16-bit one.
//
// Moderate constant factors of the operands move behind the product. In f16 no sum comes near the
// ends of f32's range. In bf16 a sum could overflow before a factor shrinks it, so the power of two
// in that factor stays on an operand. Elements below 2^-110 may lose bits there, which a second
// product puts back. A softmax goes without it: its scores move only beside a partner above 2^100.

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
  const NodeId zero = addReal(graph, concat, 0);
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

/// The nodes that reach `exp(x - shift)` as its `x`, by elementwise work, and are otherwise only
/// tested or searched for their maximum.
std::vector<bool> findScores(const Graph &graph) {
  const size_t count = graph.nodes.size();
  std::vector<bool> isExponent(count), isScore(count), isShown(count);
  for (NodeId id : graph.results)
    isShown[id] = true;
  for (NodeId id = count; id-- > 0;) {
    const Node &node = graph[id];
    const Op op = node.kind == Node::Elementwise ? node.op : Op::Add;
    const bool raises = op == Op::Exp || op == Op::Exp2;
    const bool hides =
        raises || isTest(op) || (node.kind == Node::Reduce && node.reducer == Reducer::Max);
    for (NodeId operand : node.operands) {
      isShown[operand] = isShown[operand] || (!hides && (isShown[id] || node.isFold()));
      if (node.isFold())
        continue;
      isExponent[operand] = isExponent[operand] || isExponent[id] || raises;
      isScore[operand] = isScore[operand] || isScore[id] ||
                         (isExponent[id] && op == Op::Sub && operand == node.operands[0]);
    }
    isScore[id] = isScore[id] && !isShown[id];
  }
  return isScore;
}

/// `product` times `factor`, which is below 1, with no sum that is larger than that result.
NodeId addShrunk(Graph &graph, Node product, double factor, bool isScore) {
  auto number = [&](double value) { return addReal(graph, product, value); };
  auto apply = [&](Op op, NodeId like, ArrayRef<NodeId> operands) {
    return graph.add(makeElementwise(op, graph[like], operands));
  };
  const double power = std::exp2(std::logb(factor));
  NodeId &smaller =
      product.operands[graph.sizes.atMost(product.shape.back() + 1, product.shape.end()[-2])];
  const NodeId wide = addCast(graph, smaller, DType::F32);
  smaller = addCast(graph, apply(Op::Mul, wide, {wide, number(power)}), DType::BF16);
  const NodeId most =
      factor == power ? graph.add(product) : addScaled(graph, product, factor / power);
  if (isScore)
    return most;
  const NodeId kept =
      apply(Op::Mul, wide, {addCast(graph, smaller, DType::F32), number(1 / power)});
  smaller = addCast(graph, apply(Op::Sub, wide, {wide, kept}), DType::BF16);
  const NodeId rest = addScaled(graph, product, factor);
  // An infinity in either operand has made its mark on `most` already.
  const NodeId counts = apply(Op::Lt, rest, {apply(Op::Abs, rest, rest), number(INFINITY)});
  return apply(Op::Add, most, {most, apply(Op::Select, rest, {counts, rest, number(0)})});
}

Replacement narrowOperands(Graph &graph, Node product, bool showsF32, bool isScore) {
  // Up to here the tensor cores err by a few parts in a million.
  constexpr int64_t ShortDepth = 512;
  const std::optional<Widened> a = findWidened(graph, product.operands[0]),
                               b = findWidened(graph, product.operands[1]);
  if (!a || !b || graph[a->narrow].type != graph[b->narrow].type ||
      (showsF32 && !graph.sizes.atMost(graph[a->narrow].shape.back(), ShortDepth)))
    return std::nullopt;
  product.operands = {a->narrow, b->narrow};
  const double factor = a->factor * b->factor;
  if (graph[a->narrow].type == DType::BF16 && std::fabs(factor) < 1)
    return addShrunk(graph, std::move(product), factor, isScore);
  return factor == 1 ? graph.add(std::move(product)) : addScaled(graph, product, factor);
}

} // namespace

void narrowWidenedOperands(Graph &graph) {
  const std::vector<bool> showsF32 = findShownInF32(graph), isScore = findScores(graph);
  applyRule(graph, [&](const Node &node, NodeId old) -> Replacement {
    if (node.kind != Node::Contract || graph[node.operands[0]].type != DType::F32)
      return std::nullopt;
    return narrowOperands(graph, node, showsF32[old], isScore[old]);
  });
}

} // namespace tcc
