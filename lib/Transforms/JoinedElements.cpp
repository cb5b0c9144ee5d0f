// An attention's sink is often one more score, joined to each row for the softmax and cut off after
// it. Where nothing needs such rows whole, the work on them is done on the two pieces apart. The
// long piece then keeps its shape, and with it its place in a kernel.

#include "tcc/IR/Reducers.h"
#include "tcc/IR/Rewrite.h"
#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

#include <array>

namespace tcc {
namespace {

/// How a Concat of two pieces divides its axis.
struct Seam {
  unsigned axis;
  std::array<Expr, 2> extents;

  Expr startOf(unsigned piece) const { return piece == 0 ? Expr(0) : extents[0]; }
};

std::optional<Seam> matchSeam(const Graph &graph, const Node &join) {
  if (join.kind != Node::Concat || join.operands.size() != 2)
    return std::nullopt;
  const unsigned axis = join.axes[0];
  const Seam seam{axis, {graph[join.operands[0]].shape[axis], graph[join.operands[1]].shape[axis]}};
  return llvm::is_contained(seam.extents, Expr(1)) ? std::optional(seam) : std::nullopt;
}

bool keepsPositions(const Node &node) {
  return node.kind == Node::Elementwise || node.kind == Node::Cast;
}

bool foldsAcross(const Node &node, const Seam &seam) {
  return node.kind == Node::Reduce && !hasKey(node.reducer) && node.type != DType::Bool &&
         llvm::is_contained(node.axes, seam.axis);
}

/// The piece that `node` is a view of, if it takes the whole of one and nothing of the other.
std::optional<unsigned> findPieceViewed(const Node &node, const Seam &seam) {
  if (node.kind != Node::View)
    return std::nullopt;
  const Index axes = axesOf(node.shape);
  for (unsigned piece : {0, 1}) {
    const Expr at = node.map[seam.axis] - seam.startOf(piece);
    const auto *axis = llvm::find(axes, at);
    if (at == 0 ? seam.extents[piece] == 1
                : axis != axes.end() && node.shape[axis - axes.begin()] == seam.extents[piece])
      return piece;
  }
  return std::nullopt;
}

/// The joins whose results, and the elementwise work on those, are only folded or cut in two again.
llvm::DenseMap<NodeId, Seam> findSeams(const Graph &graph) {
  llvm::DenseMap<NodeId, Seam> seams;
  llvm::DenseMap<NodeId, NodeId> joinOf;
  llvm::DenseSet<NodeId> needed, folded;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node &node = graph[id];
    for (NodeId operand : node.operands) {
      if (joinOf.count(operand) == 0)
        continue;
      const NodeId join = joinOf[operand];
      if (keepsPositions(node)) {
        if (const NodeId first = joinOf.try_emplace(id, join).first->second; first != join)
          for (NodeId both : {first, join})
            needed.insert(both);
      } else if (foldsAcross(node, seams[join])) {
        folded.insert(join);
      } else if (!findPieceViewed(node, seams[join])) {
        needed.insert(join);
      }
    }
    if (std::optional<Seam> seam = matchSeam(graph, node)) {
      seams[id] = *seam;
      joinOf[id] = id;
    }
  }
  for (NodeId id : graph.results)
    if (joinOf.count(id) != 0)
      needed.insert(joinOf[id]);
  for (NodeId join : llvm::make_second_range(joinOf))
    if (needed.contains(join) || !folded.contains(join))
      seams.erase(join);
  return seams;
}

class Separator {
public:
  explicit Separator(Graph &graph) : graph(graph) {}

  NodeId addJoin(Node join, const Seam &seam) {
    const Pieces pieces{seam, {join.operands[0], join.operands[1]}};
    return addWhole(std::move(join), pieces);
  }

  NodeId add(Node node) {
    const auto *joined = llvm::find_if(node.operands, [&](NodeId id) { return known.count(id); });
    if (joined == node.operands.end())
      return graph.add(std::move(node));
    Pieces pieces = known[*joined];
    const Seam &seam = pieces.seam;
    if (const std::optional<unsigned> piece = findPieceViewed(node, seam)) {
      node.map[seam.axis] = node.map[seam.axis] - seam.startOf(*piece);
      node.operands = {pieces.ids[*piece]};
      return graph.add(std::move(node));
    }
    for (unsigned piece : {0, 1}) {
      Node part = node;
      if (keepsPositions(node))
        part.shape[seam.axis] = seam.extents[piece];
      for (NodeId &operand : part.operands)
        operand = takePiece(operand, seam, piece);
      pieces.ids[piece] = graph.add(std::move(part));
    }
    return keepsPositions(node)
               ? addWhole(std::move(node), pieces)
               : graph.add(makeElementwise(foldingOp(node.reducer), node, pieces.ids));
  }

private:
  struct Pieces {
    Seam seam;
    std::array<NodeId, 2> ids;
  };

  /// It only stands for its pieces, and ends up dead.
  NodeId addWhole(Node node, const Pieces &pieces) {
    const NodeId id = graph.add(std::move(node));
    known[id] = pieces;
    return id;
  }

  NodeId takePiece(NodeId id, const Seam &seam, unsigned piece) {
    if (const auto found = known.find(id); found != known.end())
      return found->second.ids[piece];
    Shape shape = graph[id].shape;
    if (shape.empty())
      return id;
    shape[seam.axis] = seam.extents[piece];
    Index map = axesOf(shape);
    map[seam.axis] += seam.startOf(piece);
    // A row's result is broadcast over the piece directly, so that no node has the joined shape.
    if (const Node &view = graph[id]; view.kind == Node::View) {
      map = atIndex(view.map, map);
      id = view.operands[0];
    }
    return graph.add(makeView(graph, id, std::move(shape), std::move(map)));
  }

  Graph &graph;
  llvm::DenseMap<NodeId, Pieces> known;
};

} // namespace

void separateJoinedElements(Graph &graph) {
  const llvm::DenseMap<NodeId, Seam> seams = findSeams(graph);
  if (seams.empty())
    return;
  Separator separator(graph);
  rewriteGraph(graph, [&](Node node, NodeId old) {
    const auto seam = seams.find(old);
    return seam != seams.end() ? separator.addJoin(std::move(node), seam->second)
                               : separator.add(std::move(node));
  });
  // The folds of the single elements become views.
  simplify(graph);
}

} // namespace tcc
