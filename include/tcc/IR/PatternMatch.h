// Matches a tree of graph nodes against a pattern that is written like the expression itself:
//
//   Capture x, y;
//   if (match(graph, node, elementwise(Op::Exp, x - y) * x)) ...
//
// A capture takes any node, and the same node wherever it appears again. A commutative operator
// matches in either order, the written one first. Nothing is allocated.

#pragma once

#include "tcc/IR/Graph.h"

namespace tcc::pattern {

/// What remains to be matched. If it fails, a pattern tries its next alternative.
using Rest = function_ref<bool()>;

/// `test(graph, node, rest)` is whether the node matches in some way for which `rest()` holds.
template <typename Test>
struct Pattern {
  explicit Pattern(Test test) : test(test) {}
  Test test;
};

/// After a match, the node that stood in its place. The root need not be in the graph, so it cannot
/// be captured.
struct Capture {
  operator NodeId() const { return id; }
  NodeId id = 0;
  bool isBound = false;
};

template <typename Test>
Pattern<Test> toPattern(Pattern<Test> pattern) {
  return pattern;
}
inline auto toPattern(Capture &capture) {
  return Pattern([&capture](const Graph &graph, const Node &node, Rest rest) {
    const NodeId id = &node - graph.nodes.data();
    if (capture.isBound)
      return capture.id == id && rest();
    capture = {id, true};
    const bool matches = rest();
    capture.isBound = false;
    return matches;
  });
}
template <typename T>
concept Matcher = requires(T &value) {
  toPattern(value);
};

/// Whether `node` matches in some way for which `condition()`, which may read the captures, holds.
bool match(const Graph &graph, const Node &node, Matcher auto &&pattern, Rest condition = {}) {
  return toPattern(pattern).test(graph, node, [&] { return !condition || condition(); });
}
bool match(const Graph &graph, NodeId id, Matcher auto &&pattern, Rest condition = {}) {
  return match(graph, graph[id], pattern, condition);
}

inline bool matchEach(const Graph &, ArrayRef<NodeId> ids, Rest rest) {
  return ids.empty() && rest();
}
bool matchEach(const Graph &graph, ArrayRef<NodeId> ids, Rest rest, auto first, auto... others) {
  return !ids.empty() && first.test(graph, graph[ids[0]], [&] {
    return matchEach(graph, ids.drop_front(), rest, others...);
  });
}

/// A node that `accepts` accepts, with exactly these operands.
auto nodeWith(auto accepts, auto... operands) {
  return Pattern([=](const Graph &graph, const Node &node, Rest rest) {
    const ArrayRef<NodeId> ids = node.operands;
    return accepts(node) && (matchEach(graph, ids, rest, operands...) ||
                             (node.kind == Node::Elementwise && isCommutative(node.op) &&
                              matchEach(graph, {ids[1], ids[0]}, rest, operands...)));
  });
}

auto elementwise(Op op, Matcher auto &&...operands) {
  return nodeWith([=](const Node &node) { return node.kind == Node::Elementwise && node.op == op; },
                  toPattern(operands)...);
}
auto reduce(Reducer by, Matcher auto &&operand) {
  return nodeWith([=](const Node &node) { return node.kind == Node::Reduce && node.reducer == by; },
                  toPattern(operand));
}
auto view(Matcher auto &&operand) {
  return nodeWith([](const Node &node) { return node.kind == Node::View; }, toPattern(operand));
}
auto cast(Matcher auto &&operand) {
  return nodeWith([](const Node &node) { return node.kind == Node::Cast; }, toPattern(operand));
}
/// Any constant, whose value it leaves in `value`.
inline auto constant(Scalar &value) {
  return nodeWith([&value](const Node &node) {
    if (node.kind == Node::Constant)
      value = node.value;
    return node.kind == Node::Constant;
  });
}

/// What `pattern` matches, captured as a whole.
auto named(Capture &capture, Matcher auto &&pattern) {
  return Pattern([&capture, inner = toPattern(pattern)](auto &graph, auto &node, Rest rest) {
    return inner.test(graph, node, [&] { return match(graph, node, capture, rest); });
  });
}
/// Either pattern, `a` first.
auto operator|(Matcher auto &&a, Matcher auto &&b) {
  return Pattern([a = toPattern(a), b = toPattern(b)](auto &graph, auto &node, Rest rest) {
    return a.test(graph, node, rest) || b.test(graph, node, rest);
  });
}

auto operator-(Matcher auto &&a) { return elementwise(Op::Neg, a); }
auto operator~(Matcher auto &&a) { return elementwise(Op::Not, a); }
auto operator+(Matcher auto &&a, Matcher auto &&b) { return elementwise(Op::Add, a, b); }
auto operator-(Matcher auto &&a, Matcher auto &&b) { return elementwise(Op::Sub, a, b); }
auto operator*(Matcher auto &&a, Matcher auto &&b) { return elementwise(Op::Mul, a, b); }
auto operator/(Matcher auto &&a, Matcher auto &&b) { return elementwise(Op::Div, a, b); }

} // namespace tcc::pattern
