// Rebuilding a graph, and dropping its dead nodes.

#include "tcc/IR/Rewrite.h"

namespace tcc {
namespace {

void rebuild(Graph &graph, function_ref<NodeId(Node, NodeId)> rewrite) {
  std::vector<bool> live(graph.nodes.size());
  for (NodeId id : graph.results)
    live[id] = true;
  for (NodeId id = graph.nodes.size(); id-- > 0;)
    if (live[id])
      for (NodeId operand : graph[id].operands)
        live[operand] = true;

  std::vector<Node> old = std::exchange(graph.nodes, {});
  std::vector<NodeId> replacement(old.size());
  graph.nodes.reserve(old.size());
  for (NodeId id = 0; id < old.size(); ++id) {
    if (!live[id])
      continue;
    for (NodeId &operand : old[id].operands)
      operand = replacement[operand];
    replacement[id] = rewrite(std::move(old[id]), id);
  }
  for (NodeId &id : graph.results)
    id = replacement[id];
}

} // namespace

void rewriteGraph(Graph &graph, function_ref<NodeId(Node, NodeId)> rewrite) {
  rebuild(graph, rewrite);
  dropDeadNodes(graph);
}

void dropDeadNodes(Graph &graph) {
  rebuild(graph, [&](Node node, NodeId) { return graph.add(std::move(node)); });
}

void rewriteBodies(Graph &graph, function_ref<void(Graph &)> pass) {
  std::map<std::shared_ptr<const Graph>, std::shared_ptr<Graph>> rewritten;
  for (Node &node : graph.nodes) {
    if (!node.body)
      continue;
    std::shared_ptr<Graph> &body = rewritten[node.body];
    if (!body)
      pass(*(body = std::make_shared<Graph>(*node.body)));
    node.body = body;
  }
}

std::vector<unsigned> countUses(const Graph &graph) {
  std::vector<unsigned> uses(graph.nodes.size());
  for (const Node &node : graph.nodes)
    for (NodeId operand : node.operands)
      ++uses[operand];
  for (NodeId id : graph.results)
    ++uses[id];
  return uses;
}

std::vector<bool> findShownInF32(const Graph &graph) {
  std::vector<bool> shown(graph.nodes.size());
  for (NodeId id : graph.results)
    shown[id] = true;
  for (NodeId id = graph.nodes.size(); id-- > 0;)
    if (shown[id] && !isNarrowFloat(graph[id].type))
      for (NodeId operand : graph[id].operands)
        shown[operand] = true;
  return shown;
}

bool isEmpty(ArrayRef<Expr> shape) { return llvm::is_contained(shape, Expr(0)); }

Node makeNode(Node::Kind kind, const Node &like, ArrayRef<NodeId> operands) {
  Node node{kind, like.type, like.shape, {operands.begin(), operands.end()}};
  node.location = like.location;
  return node;
}

Node makeElementwise(Op op, const Node &like, ArrayRef<NodeId> operands) {
  Node node = makeNode(Node::Elementwise, like, operands);
  node.op = op;
  if (isTest(op))
    node.type = DType::Bool;
  return node;
}

Node makeView(const Graph &graph, NodeId operand, Shape shape, Index map) {
  Node view = makeNode(Node::View, graph[operand], operand);
  view.shape = std::move(shape);
  view.map = std::move(map);
  return view;
}

Node makeReduce(const Graph &graph, const Node &like, NodeId operand, ArrayRef<unsigned> axes) {
  Node reduce = makeNode(Node::Reduce, like, operand);
  reduce.reducer = like.reducer;
  reduce.axes.assign(axes.begin(), axes.end());
  reduce.shape = selectAxes(graph[operand].shape, reduce, /*reduced=*/false);
  return reduce;
}

NodeId addCast(Graph &graph, NodeId id, DType type) {
  Node node = makeNode(Node::Cast, graph[id], id);
  node.type = type;
  return graph[id].type == type ? id : graph.add(std::move(node));
}

Node makeConstant(const Scalar &value, Location location) {
  Node node{Node::Constant, value.type};
  node.value = value;
  node.location = location;
  return node;
}

NodeId addReal(Graph &graph, const Node &like, double value) {
  return graph.add(makeConstant(Scalar::ofReal(like.type, value), like.location));
}

} // namespace tcc
