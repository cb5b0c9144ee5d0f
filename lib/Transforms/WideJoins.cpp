// Fusion bounds a kernel by cutting operands out of it, which cannot help a node with thousands.

#include "tcc/IR/Rewrite.h"
#include "tcc/Transforms/Passes.h"

namespace tcc {

void splitWideJoins(Graph &graph) {
  constexpr size_t MostPieces = 64;
  rewriteGraph(graph, [&](Node node, NodeId) {
    while (node.kind == Node::Concat && node.operands.size() > MostPieces) {
      SmallVector<NodeId, 3> pieces = std::exchange(node.operands, {});
      for (size_t first = 0; first < pieces.size(); first += MostPieces) {
        ArrayRef<NodeId> some = ArrayRef<NodeId>(pieces).drop_front(first).take_front(MostPieces);
        Node concat = makeNode(Node::Concat, node, some);
        concat.axes = node.axes;
        Expr &extent = concat.shape[node.axes[0]] = 0;
        for (NodeId piece : some)
          extent += graph[piece].shape[node.axes[0]];
        node.operands.push_back(some.size() == 1 ? some[0] : graph.add(std::move(concat)));
      }
    }
    return graph.add(std::move(node));
  });
}

} // namespace tcc
