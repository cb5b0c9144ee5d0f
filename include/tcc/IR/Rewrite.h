// What the passes share: a walk that rebuilds the graph, and makers of nodes.

#pragma once

#include "tcc/IR/Graph.h"

namespace tcc {

/// Rebuilds the graph in order and drops what the results no longer need. `rewrite` gets each
/// node, with its operands already in the new graph, and its old id. It adds what it likes to
/// `graph` and answers with the node that takes the old one's place.
void rewriteGraph(Graph &graph, function_ref<NodeId(Node node, NodeId old)> rewrite);

void dropDeadNodes(Graph &graph);

/// Runs `pass` on the body of each Scan. Scans that shared a body still do.
void rewriteBodies(Graph &graph, function_ref<void(Graph &)> pass);

/// How often each node is an operand or a result.
std::vector<unsigned> countUses(const Graph &graph);

/// For each node, whether it reaches a result by a way on which nothing rounds it to 16 bits or
/// fewer.
std::vector<bool> findShownInF32(const Graph &graph);

/// Whether some extent is the constant 0.
bool isEmpty(ArrayRef<Expr> shape);

/// A node with the type, shape and location of `like`.
Node makeNode(Node::Kind kind, const Node &like, ArrayRef<NodeId> operands);
Node makeElementwise(Op op, const Node &like, ArrayRef<NodeId> operands);
/// A view of `operand` whose `map` is written in `axesOf(shape)`.
Node makeView(const Graph &graph, NodeId operand, Shape shape, Index map);
/// `like`'s reducer and location, over `axes` of `operand`.
Node makeReduce(const Graph &graph, const Node &like, NodeId operand, ArrayRef<unsigned> axes);
Node makeConstant(const Scalar &value, Location location);
/// A constant with the type and location of `like`.
NodeId addReal(Graph &graph, const Node &like, double value);
/// `id` itself if it has the type already.
NodeId addCast(Graph &graph, NodeId id, DType type);

} // namespace tcc
