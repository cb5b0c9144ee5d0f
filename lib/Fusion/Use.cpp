// Uses start at the stores and the folds, and go back through whatever is computed in place.

#include "Use.h"

#include "Policy.h"

#include "tcc/IR/Digits.h"

namespace tcc {

/// The price of an operand that cannot be copied straight to shared memory.
constexpr double Staging = 16;

Expr Use::getFastAxis() const {
  const auto last = llvm::find_if(llvm::reverse(axes), [](const Expr &at) { return at != 0; });
  return last == axes.rend() ? 0 : *last;
}

/// Of each element of `id` once, by the kernel of `home`, or else by a pointwise one.
static Use useInKernel(NodeId id, const std::optional<Home> &home, const Planning &planning,
                       const Recipes &recipes) {
  const Shape &shape = planning.graph[id].shape;
  const Expr count = elementCount(shape);
  Use use{planning.partition.nodes[id].level, Use::Stream, hash_value(count), 0, count};
  use.index = use.axes = axesOf(shape);
  use.base = Recipes::Ordinary;
  const Space *space = home ? &planning.partition.spaceOf(*home) : nullptr;
  if (space) {
    use.level = space->level;
    use.kernel = llvm::hash_combine(space->group.rows, space->group.columns);
  }
  if (space && space->kind != Group::Reduction) {
    std::tie(use.place, use.kernel) = std::pair(Use::Epilogue, space->leader);
    // An epilogue has few threads, which its instructions keep busy.
    use.base.instructions *= 3;
  } else {
    use.base.bytes = use.base.cacheBytes = std::max(use.base.bytes, recipes.of(id).getWork().bytes);
  }
  return use;
}

Use useOfStore(NodeId id, const Planning &planning, const Recipes &recipes) {
  const NodePlan &plan = planning.partition.nodes[id];
  Use use = useInKernel(id, plan.home, planning, recipes);
  if (!plan.home && !plan.resultAxes.empty())
    use.axes = plan.resultAxes;
  return use;
}

Use useOfFolded(NodeId fold, unsigned side, const Planning &planning, const Recipes &recipes) {
  // A tile's side.
  constexpr int64_t Tile = 64;
  const auto &[graph, partition, sizes, target, options] = planning;
  const Node &node = graph[fold];
  const NodePlan &plan = partition.nodes[fold];
  const Chain *chain = partition.spaceOf(*plan.home).chain;
  Use use = useInKernel(node.operands[side], plan.partialsFrom ? plan.partialsFrom : plan.home,
                        planning, recipes);
  if (use.place == Use::Stream)
    return use;
  // Tensor cores leave few threads for other work, so little of it is hidden.
  use.base = {};
  use.place = Use::Score;
  if (node.kind == Node::Reduce || (chain && fold == chain->result && side == chain->weightSide))
    return use;

  const int bytes = byteSize(graph[node.operands[side]].type);
  const Expr &own = node.shape[node.shape.size() - 2 + side],
             &other = node.shape[node.shape.size() - 1 - side];
  const bool isQuery = chain && chain->isProduct(fold) && side == chain->getQuerySide(fold);
  use.place = Use::Operand;
  use.feedsMatrix = true;
  use.isOfMatmul = !chain;
  if (target.sm == 90 && bytes <= 2 && !isAtMost(own, 32, sizes) && !isAtMost(other, 32, sizes))
    use.gatheredDepth = use.axes.end()[-1 - int(side)];
  use.elements = llvm::hash_combine(fold, side);
  use.why = "a matmul would compute it again for every tile";
  // Bytes reach the tensor cores only along the depth.
  if (bytes == 1 && side == 1)
    std::swap(use.axes.end()[-2], use.axes.back());
  if (!isQuery && isAtMost(other, Tile, sizes))
    return use;

  // However few blocks there are, each waits for a whole tile, and a chain's for all keys. Their
  // few warps run at about half of the full rate.
  const Expr least = graph[node.operands[0]].shape.back() * (chain && !isQuery ? own : Tile) *
                     target.multiprocessors;
  use.count *= isQuery ? 1 : ceilDiv(other, 2 * Tile);
  if (isAtMost(use.count, least, sizes))
    use.count = least;
  use.weight = 2;
  use.penalty = !isQuery && bytes <= 2 ? Staging : 0;
  return use;
}

bool picksMatrices(const Use &use, NodeId id, const Graph &graph) {
  if (graph[id].kind != Node::Gather || !use.feedsMatrix || !use.isOfMatmul || use.axes.size() < 2)
    return false;
  const Node &index = graph[graph[id].operands[1]];
  if (index.kind != Node::View)
    return false;
  const Index at = atIndex(index.map, use.index);
  return (!usesAxis(at, use.axes.back()) && !usesAxis(at, use.axes.end()[-2])) ||
         (use.gatheredDepth == use.index.back() && !usesAxis(at, use.index.back()));
}

bool crossesLookups(const Use &use, NodeId id, const Graph &graph) {
  const Node &node = graph[id];
  if (node.kind != Node::Gather || use.place != Use::Stream || node.shape.empty() ||
      node.axes[0] + 1 != node.map.size() || graph.broadcasts(graph[node.operands[0]]))
    return false;
  const Node &index = graph[node.operands[1]];
  const Index axes = axesOf(node.shape), at = index.kind == Node::View ? index.map : axes;
  const Expr fast = use.getFastAxis();
  return usesAxis(at, axes.back()) && usesAxis(atIndex(at, use.index), fast) &&
         usesAxis(atIndex(node.map, use.index), fast) && !usesAxis(use.index.back(), fast);
}

bool padsWindows(const Use &use, NodeId id, const Graph &graph) {
  // Along a padded axis both the windows and their taps move. More channels are another matter.
  auto moves = [&](const Expr &axis) { return usesAxis(use.index[graph[id].axes[0]], axis); };
  const bool isSliced = use.place == Use::Stream && !use.isWhole && use.weight == 1;
  return (use.slides || isSliced) && graph[id].kind == Node::Concat &&
         (!use.feedsMatrix || llvm::count_if(use.axes, moves) != 1) &&
         llvm::count_if(graph[id].operands, [&](NodeId piece) {
           return graph[piece].kind != Node::View || !graph[piece].map.empty();
         }) == 1;
}

bool hasScatteredChannels(const Use &use, const Buffer &buffer, Sizes &sizes) {
  for (auto [at, extent, stride] : llvm::zip(use.index, buffer.shape, buffer.strides))
    if (!overlaps(at) && use.axes.back() != 0 && at.uses(use.axes.back()) &&
        stepsByOne(at, use.axes.back()))
      return stride != 1 && sizes.knows(extent) && sizes.divides(4, extent);
  return false;
}

Use useOfOperand(Use use, NodeId id, unsigned side, const Planning &planning) {
  // Each reshape can double the length of an index.
  constexpr size_t MostDivisions = 8;
  const Node &node = planning.graph[id];
  const Shape &shape = planning.graph[node.operands[side]].shape;
  if (const std::string &why = planning.partition.nodes[id].why;
      !why.empty() && use.level > planning.partition.levelOf(id))
    use.why = why;
  if (node.kind != Node::View && node.kind != Node::Cast && !padsWindows(use, id, planning.graph) &&
      (side != 0 || !picksMatrices(use, id, planning.graph)))
    std::tie(use.feedsMatrix, use.penalty) = std::pair(false, 0);

  if (shape.empty() || (side == 0 && !node.map.empty() && node.kind != Node::Put)) {
    use.index = shape.empty() ? Index() : atIndex(node.map, use.index);
    use.slides |= node.slides();
    // However narrow the other operand is, windows are too many to pass through registers.
    if (use.feedsMatrix && node.slides() && byteSize(node.type) <= 2)
      use.penalty = Staging;
    use.isWhole &= planning.graph.rearranges(node);
    if (!use.isWhole)
      use.elements = llvm::hash_combine_range(use.index.begin(), use.index.end());
    // A thread computes once what its neighbouring elements share.
    const Expr fast = use.getFastAxis();
    if (use.varies && fast != 0 && node.kind != Node::Gather &&
        llvm::none_of(use.index, [&](const Expr &at) { return at.uses(fast); }))
      std::tie(use.varies, use.weight) = std::pair(false, use.weight / ThreadShare);
  }
  for (unsigned before = 0; node.kind == Node::Concat && before < side; ++before)
    use.index[node.axes[0]] += -planning.graph[node.operands[before]].shape[node.axes[0]];
  // Equal pieces are stored one by one, so each is computed only for its own elements.
  if (const NodePlan &plan = planning.partition.nodes[id];
      node.kind == Node::Concat && (plan.isStored || plan.isResult) &&
      use.count == elementCount(shape) * int64_t(node.operands.size()))
    use.count = elementCount(shape);
  if (node.kind == Node::Concat || (node.kind == Node::Gather && side == 0))
    use.elements = llvm::hash_combine(use.elements, id, side);
  // That of a matmul's windows is long, but must last until their padding and their channels.
  const bool isOfWindows =
      use.feedsMatrix && use.slides && (node.slides() || countDivisions(node.map) == 0);
  if (!isOfWindows && countDivisions(use.index) > MostDivisions)
    use.index = use.axes = axesOf(shape);
  return use;
}

} // namespace tcc
