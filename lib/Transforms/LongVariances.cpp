// A variance needs the mean first, and so reads what no kernel can hold twice. But for any `c`, and
// a chunk of `n` elements with the sum `s`,
//
//   sum((x - c)**2) = sum(d**2) + h * (2 * sum(d) + h) / n,  where d = x - s / n and h = s - n * c.
//
// A kernel can hold a chunk, so one sweep gives the chunks' three sums, and the rest is small.
// Every square is taken about a mean, so nothing cancels. `sum(d)` makes up for the rounding of
// `s`.

#include "Rules.h"

#include "tcc/IR/Reducers.h"
#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/DenseMap.h"

namespace tcc {
namespace {

/// `sum((x - centre)**2)`.
struct Squares {
  NodeId x, centre;
};

bool isPlainReduction(const Node &node) {
  return node.kind == Node::Reduce && !hasKey(node.reducer) && isFloat(node.type) &&
         !node.axes.empty();
}

std::optional<Squares> matchSquares(const Graph &graph, const Node &sum) {
  Capture d, x, centre;
  if (!isPlainReduction(sum) || !match(graph, sum, reduce(Reducer::Sum, named(d, x - centre) * d)))
    return std::nullopt;
  const Node &node = graph[centre];
  for (const Expr &axis : selectAxes(axesOf(graph[sum.operands[0]].shape), sum, /*reduced=*/true))
    if (!node.shape.empty() &&
        (node.kind != Node::View ||
         llvm::any_of(node.map, [&](const Expr &at) { return axis != 0 && at.uses(axis); })))
      return std::nullopt;
  return Squares{x, centre};
}

/// Whether the centre is a multiple of a sum of `x`. An infinite element then makes the result NaN,
/// as it does its chunk's squares.
bool isAboutMean(const Graph &graph, const Squares &squares) {
  constexpr int MostSteps = 8;
  Capture x, factor;
  NodeId id = squares.centre;
  for (int step = 0; step < MostSteps; ++step, id = x) {
    if (!match(graph, id, reduce(Reducer::Sum, x) | x * factor | x / factor | view(x)))
      return false;
    if (graph[id].kind == Node::Reduce && x == squares.x)
      return true;
  }
  return false;
}

/// The length of a chunk, a power of two; 0 if one kernel holds all, or the L2 cache does.
int64_t chooseChunk(ArrayRef<Expr> shape, const Node &sum, Sizes &sizes) {
  constexpr int64_t FewestElements = 1 << 22;
  const bool strided = isStrided(shape, sum);
  const int64_t longestHeld = strided ? LongestStrided : 1 << 19;
  if (!sizes.atMost(longestHeld + 1, elementCount(selectAxes(shape, sum, /*reduced=*/true))) ||
      !sizes.atMost(FewestElements, elementCount(shape)))
    return 0;
  return strided ? 256 : 4096;
}

/// The elements of a reduction, cut into whole chunks and perhaps a shorter tail.
class Chunks {
public:
  Chunks(Graph &graph, const Node &fold, NodeId x, int64_t length)
      : graph(graph), fold(fold), length(length), shape(graph[x].shape),
        folded(selectAxes(shape, fold, /*reduced=*/true)),
        count(floorDiv(elementCount(folded), length)),
        axis(fold.axes.back() + 1 - fold.axes.size()), whole(view(x, {count, length}, 0)) {
    if (!graph.sizes.divides(length, elementCount(folded)))
      tail = view(x, {floorMod(elementCount(folded), length)}, count * length);
  }

  NodeId addReduction() { return total(reduce(whole, axis + 1), tail); }

  NodeId addSquares(NodeId centre) {
    const NodeId sums = reduce(whole, axis + 1);
    Index chunkOf = axesOf(graph[whole].shape);
    chunkOf.erase(chunkOf.begin() + axis + 1);
    const NodeId means = scale(sums, 1.0 / double(length));
    const NodeId d =
        apply(Op::Sub, whole, graph.add(makeView(graph, means, graph[whole].shape, chunkOf)));
    const NodeId deviations = reduce(d, axis + 1);
    const NodeId squares = reduce(apply(Op::Mul, d, d), axis + 1);
    const NodeId h = apply(Op::Sub, sums, scale(view(centre, {count}, 0), double(length)));
    const NodeId shift =
        apply(Op::Mul, scale(h, 1.0 / double(length)), apply(Op::Add, scale(deviations, 2), h));
    std::optional<NodeId> rest;
    if (tail) {
      const NodeId gap = apply(Op::Sub, *tail, view(centre, {graph[*tail].shape[axis]}, 0));
      rest = apply(Op::Mul, gap, gap);
    }
    return total(apply(Op::Add, squares, shift), rest);
  }

private:
  /// The elements of `operand` from number `first` on, with `extents` where the last folded axis
  /// was.
  NodeId view(NodeId operand, ArrayRef<Expr> extents, const Expr &first) {
    Shape viewed = fold.shape;
    viewed.insert(viewed.begin() + axis, extents.begin(), extents.end());
    Index kept = axesOf(viewed);
    const Expr position =
        first + flatten(ArrayRef<Expr>(kept).slice(axis, extents.size()), extents);
    kept.erase(kept.begin() + axis, kept.begin() + axis + extents.size());
    const Index map =
        graph[operand].shape.empty() ? Index() : joinAxes(kept, unflatten(position, folded), fold);
    return graph.add(makeView(graph, operand, viewed, map));
  }

  NodeId apply(Op op, NodeId a, NodeId b) {
    Node node = makeElementwise(op, graph[a], {a, b});
    node.location = fold.location;
    return graph.add(std::move(node));
  }

  NodeId scale(NodeId a, double factor) { return apply(Op::Mul, a, addReal(graph, fold, factor)); }

  NodeId reduce(NodeId operand, unsigned along) {
    return graph.add(makeReduce(graph, fold, operand, along));
  }

  NodeId total(NodeId ofChunks, std::optional<NodeId> ofTail) {
    const NodeId most = reduce(ofChunks, axis);
    return ofTail ? apply(foldingOp(fold.reducer), most, reduce(*ofTail, axis)) : most;
  }

  Graph &graph;
  const Node fold;
  const int64_t length;
  const Shape shape, folded;
  const Expr count;
  /// Of the chunks, or of the tail's elements.
  const unsigned axis;
  const NodeId whole;
  std::optional<NodeId> tail;
};

} // namespace

void chunkLongVariances(Graph &graph) {
  llvm::DenseMap<NodeId, SmallVector<NodeId, 1>> reductionsOf;
  for (NodeId id = 0; id < graph.nodes.size(); ++id)
    if (isPlainReduction(graph[id]) && !matchSquares(graph, graph[id]))
      reductionsOf[graph[id].operands[0]].push_back(id);

  // For each sum of squares, and each reduction of the same elements: the length of a chunk.
  llvm::DenseMap<NodeId, int64_t> lengths;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const std::optional<Squares> squares = matchSquares(graph, graph[id]);
    if (!squares || !isAboutMean(graph, *squares))
      continue;
    for (NodeId other : reductionsOf.lookup(squares->x))
      if (graph[other].axes == graph[id].axes)
        for (NodeId member : {id, other})
          lengths[member] = chooseChunk(graph[squares->x].shape, graph[id], graph.sizes);
  }
  if (llvm::all_of(lengths, [](const auto &entry) { return entry.second == 0; }))
    return;

  // What each makes of its chunks is the same for all, and `simplify` merges it.
  applyRule(graph, [&](const Node &node, NodeId old) -> Replacement {
    const int64_t length = lengths.lookup(old);
    if (length == 0)
      return std::nullopt;
    if (const std::optional<Squares> squares = matchSquares(graph, node))
      return Chunks(graph, node, squares->x, length).addSquares(squares->centre);
    return Chunks(graph, node, node.operands[0], length).addReduction();
  });
}

} // namespace tcc
