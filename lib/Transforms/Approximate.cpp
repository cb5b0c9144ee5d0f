// Decides where the GPU's approximate instructions are allowed. Those chosen here are right to a
// few units in the last place of an f32, which vanishes in a result of 16 bits or fewer, unless
// something on the way turns a small change into a jump. `tanh.approx` has only 11 bits, of which
// `1 + tanh(x)` leaves none, so it is not among them.

#include "Rules.h"

#include "tcc/Transforms/Passes.h"

namespace tcc {
namespace {

/// For each node, whether no error can take it below zero.
std::vector<bool> findNonNegative(const Graph &graph) {
  constexpr Op Always[] = {Op::Abs, Op::Exp, Op::Exp2, Op::Sqrt, Op::Rsqrt};
  constexpr Op IfOperandsAre[] = {Op::Add, Op::Mul, Op::Div, Op::Min, Op::Select};
  std::vector<bool> found(graph.nodes.size());
  Capture x;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node &node = graph[id];
    auto holds = [&](NodeId operand) { return found[operand]; };
    if (node.kind == Node::Constant)
      found[id] = !(node.value.real < 0) && node.value.integer >= 0;
    else if (node.kind == Node::Iota)
      found[id] = node.map[0].isNonNegative();
    else if (node.kind == Node::Input) // A scalar has no error, and is mostly an `eps`.
      found[id] = node.type == DType::Bool || node.shape.empty();
    else if (node.kind == Node::Scan)
      found[id] = false;
    else if (node.kind != Node::Elementwise)
      found[id] = llvm::all_of(node.operands, holds) ||
                  (node.reducer == Reducer::SumExp && node.operands.size() == 1);
    else
      found[id] =
          isTest(node.op) || llvm::is_contained(Always, node.op) || match(graph, node, x * x) ||
          (node.op == Op::Fma && node.operands[0] == node.operands[1] && holds(node.operands[2])) ||
          (node.op == Op::Max && llvm::any_of(node.operands, holds)) ||
          (llvm::is_contained(IfOperandsAre, node.op) && llvm::all_of(node.operands, holds));
  }
  return found;
}

bool needsExactOperands(const Node &node) {
  constexpr Op Steps[] = {Op::Sign,     Op::Floor, Op::Ceil,    Op::Round,
                          Op::FloorDiv, Op::Mod,   Op::Bitcast, Op::Erfinv};
  // Tests, argmax and casts to integers all give a type that is no float.
  return !isFloat(node.type) || node.type == DType::F64 || node.kind == Node::Scan ||
         (node.kind == Node::Elementwise && llvm::is_contained(Steps, node.op));
}

/// Whether it jumps to NaN at the edge of its domain, as `sqrt(1 - x / max(x))` would.
bool hasEdge(const Node &node) {
  constexpr Op Ops[] = {Op::Sqrt,  Op::Rsqrt, Op::Log,    Op::Log2, Op::Log10,
                        Op::Log1p, Op::Pow,   Op::Lgamma, Op::Atan2};
  return node.kind == Node::Elementwise && llvm::is_contained(Ops, node.op);
}

/// A mean is divided once a row, where the exact quotient costs nothing. A window's taps are too
/// few for that.
bool dividesReduction(const Graph &graph, const Node &node) {
  Capture x, count;
  if (!match(graph, node, (view(x) | x) / count) || graph[x].kind != Node::Reduce)
    return false;
  const Node &terms = graph[graph[x].operands[0]];
  return elementCount(graph[x].shape) == elementCount(node.shape) &&
         !(graph.widens(terms) ? graph[terms.operands[0]] : terms).slides();
}

/// Whether it is the root of a softened distance. A sum with such a constant is never subnormal, so
/// the bare instruction gives the same bits.
bool isSoftenedRoot(const Graph &graph, const Node &node) {
  Capture x;
  Scalar c;
  return match(graph, node, elementwise(Op::Rsqrt, x + constant(c))) && c.real >= 0x1p-60 &&
         graph[x].kind == Node::Elementwise && (graph[x].op == Op::Add || graph[x].op == Op::Fma);
}

bool hasApproximateForm(const Graph &graph, const Node &node) {
  if (node.kind == Node::Contract)
    return byteSize(graph[node.operands[0]].type) == 1;
  constexpr Op Ops[] = {Op::Div, Op::Sqrt, Op::Exp, Op::Log, Op::Log2};
  return node.kind == Node::Elementwise && llvm::is_contained(Ops, node.op) &&
         !dividesReduction(graph, node);
}

} // namespace

void markApproximate(Graph &graph) {
  const std::vector<bool> nonNegative = findNonNegative(graph);
  std::vector<bool> exact(graph.nodes.size()), isMultiplied(graph.nodes.size());
  for (NodeId id : graph.results)
    exact[id] = !isNarrowFloat(graph[id].type);
  for (NodeId id = graph.nodes.size(); id-- > 0;) {
    Node &node = graph.nodes[id];
    node.approximate =
        node.type == DType::F32 &&
        ((!exact[id] && hasApproximateForm(graph, node)) || isSoftenedRoot(graph, node));
    // What is rounded for a matmul is a 16-bit result in its own right, whoever else reads it.
    const bool multiplies =
        node.kind == Node::Contract && isNarrowFloat(graph[node.operands[0]].type);
    for (NodeId operand : node.operands)
      if (multiplies || (node.kind == Node::View && isMultiplied[id]))
        isMultiplied[operand] = true;
    if (multiplies || (node.kind == Node::Cast && isMultiplied[id]))
      continue;
    if (exact[id] || needsExactOperands(node) || (hasEdge(node) && !nonNegative[node.operands[0]]))
      for (NodeId operand : node.operands)
        exact[operand] = true;
  }
}

} // namespace tcc
