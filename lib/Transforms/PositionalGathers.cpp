// `padding[batch, key]`, where both indices are `arange`s, is how transformers spells a broadcast.
// As a gather it costs each element a 64-bit index and a guarded load; as a view, nothing.

#include "Rules.h"

#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/DenseMap.h"

namespace tcc {
namespace {

/// The I64 nodes whose elements are sums of multiples of their own indices, or a digit of one.
class Positions {
public:
  explicit Positions(const Graph &graph) : graph(graph) {}

  /// Invalid for any other node.
  Expr of(NodeId id) const { return known.count(id) ? known.lookup(id) : Expr::invalid(); }

  void visit(NodeId id) {
    if (graph[id].type != DType::I64)
      return;
    const Expr value = compute(graph[id]);
    bool isLinear = value.isValid();
    value.walk([&](const AtomRef &atom) { isLinear &= atom->isLeaf(); });
    // Such as `i // 4` or `i % 4`, which repeat as `repeat_interleave` and `tile` do.
    const Atom *atom = value.getAtom();
    const bool isDigit = atom && (atom->kind == Atom::Div || atom->kind == Atom::Mod) &&
                         atom->lhs.getAtom() && atom->lhs.getAtom()->isLeaf();
    if (isLinear || isDigit)
      known[id] = value;
  }

private:
  Expr compute(const Node &node) const {
    Capture a, b, x, y;
    if (node.kind == Node::Constant || node.kind == Node::Iota)
      return node.kind == Node::Iota ? node.map[0] : node.value.integer;
    if (match(graph, node, view(x)))
      return atIndex(of(x), node.map);
    if (match(graph, node, (x + y) | (x - y)))
      return node.op == Op::Add ? of(x) + of(y) : of(x) - of(y);
    if (Scalar c; match(graph, node, x * constant(c)))
      return of(x) * c.integer;
    Scalar divisor;
    if (match(graph, node, elementwise(Op::FloorDiv, x, constant(divisor))) && divisor.integer > 0)
      return floorDiv(of(x), divisor.integer);
    if (match(graph, node, elementwise(Op::Mod, x, constant(divisor))) && divisor.integer > 0)
      return floorMod(of(x), divisor.integer);
    // A negative index counts from the end.
    if (match(graph, node, elementwise(Op::Select, elementwise(Op::Lt, a, b), x, y)) &&
        (of(a) - of(b)).isValid() && (of(a) - of(b)).isNonNegative())
      return of(y);
    return Expr::invalid();
  }

  const Graph &graph;
  llvm::DenseMap<NodeId, Expr> known;
};

} // namespace

void viewPositionalGathers(Graph &graph) {
  Positions positions(graph);
  rewriteGraph(graph, [&](Node node, NodeId) {
    if (node.kind == Node::Gather) {
      const Expr at = positions.of(node.operands[1]);
      const Expr room = graph[node.operands[0]].shape[node.axes[0]] - 1 - at;
      if (room.isValid() && at.isNonNegative() && room.isNonNegative()) {
        node.map[node.axes[0]] = at;
        node = makeView(graph, node.operands[0], node.shape, node.map);
      }
    }
    const NodeId id = graph.add(std::move(node));
    positions.visit(id);
    return id;
  });
}

} // namespace tcc
