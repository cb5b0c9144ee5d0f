// From each operand of each contraction, looks back through elementwise work for another
// contraction, and for a softmax on the way. Indices are carried along, so it does not matter how
// views, transposes and einsums have arranged the axes.

#include "Chains.h"

#include "Policy.h"
#include "tcc/IR/Placement.h"

#include "tcc/IR/Rewrite.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

#include <set>

namespace tcc {

SmallVector<NodeId> Chain::getNodes() const {
  SmallVector<NodeId> nodes(statistics.begin(), statistics.end());
  llvm::append_range(nodes, llvm::make_first_range(members));
  nodes.push_back(result);
  return nodes;
}

Index Chain::indexOperand(const Graph &graph, unsigned side, const Expr &outer,
                          const Expr &key) const {
  Index index = unflatten(axisVariable(Axis::Batch, group.batch),
                          ArrayRef<Expr>(graph[result].shape).drop_back(2));
  index.append({side == 0 ? outer : key, side == 0 ? key : outer});
  return index;
}

namespace {

/// The nodes that `root` is made of, as far as contractions or any fold; none if they are too many
/// to fuse.
std::set<NodeId> findRegion(const Graph &graph, NodeId root, bool stopsAtFolds = false) {
  std::set<NodeId> region;
  for (SmallVector<NodeId> pending = {root}; !pending.empty();) {
    const NodeId id = pending.pop_back_val();
    if (region.insert(id).second &&
        !(stopsAtFolds ? graph[id].isFold() : graph[id].kind == Node::Contract))
      pending.append(graph[id].operands);
    if (region.size() > MaxOperations)
      return {};
  }
  return region;
}

class ChainFinder {
public:
  ChainFinder(const Graph &graph, NodeId result, unsigned side)
      : graph(graph), weights(graph[result].operands[side]),
        count(elementCount(graph[weights].shape)),
        region(findRegion(graph, weights)), chain{.result = result, .weightSide = side} {}

  /// With `isSoftmax`, the chain finds the maximum of its scores itself, if they have one.
  std::optional<Chain> run(bool isSoftmax) {
    auto isProduct = [&](const Node &node) {
      return node.kind == Node::Contract && hasAllScores(node);
    };
    const std::set<NodeId> direct = findRegion(graph, weights, /*stopsAtFolds=*/true);
    chain.products = findAll(direct, isProduct);
    // The maximum of other scores is only something to load.
    const SmallVector<NodeId> maxima = findAll(region, [&](const Node &node) {
      return node.kind == Node::Reduce && node.reducer == Reducer::Max &&
             hasAllScores(graph[node.operands[0]]) &&
             llvm::any_of(findRegion(graph, node.operands[0]),
                          [&](NodeId id) { return chain.isProduct(id); });
    });
    auto isExp = [&](const Node &node) {
      return node.kind == Node::Elementwise && node.op == Op::Exp && hasAllScores(node);
    };
    isSoftmax &= !maxima.empty() && !findAll(region, isExp).empty();
    chain.scores = isSoftmax ? graph[maxima.back()].operands[0] : weights;
    if (isSoftmax)
      chain.products = {findProduct(findAll(findRegion(graph, chain.scores), isProduct))};
    else
      region = direct;
    if (chain.products.empty() || chain.products.size() > 2)
      return std::nullopt;
    measure();
    findMembers();
    if (isSoftmax)
      placeStatistics(maxima.back());
    if (!llvm::all_of(chain.products, [&](NodeId id) { return chain.members.count(id); }))
      chain.refuse("its weights are not made of its scores one by one");
    return std::move(chain);
  }

private:
  bool hasAllScores(const Node &node) const { return elementCount(node.shape) == count; }

  SmallVector<NodeId> findAll(const std::set<NodeId> &among,
                              function_ref<bool(const Node &)> matches) const {
    return llvm::to_vector(
        llvm::make_filter_range(among, [&](NodeId id) { return matches(graph[id]); }));
  }

  /// The last that the scores take element by element. A product that they gather from, as one of
  /// relative positions, is only something to load.
  NodeId findProduct(ArrayRef<NodeId> products) const {
    llvm::DenseSet<NodeId> taken = {chain.scores};
    for (NodeId id : llvm::reverse(region))
      if (const Node &node = graph[id];
          taken.contains(id) && (node.keepsIndex() || node.kind == Node::View))
        taken.insert(node.operands.begin(), node.operands.end());
      else if (taken.contains(id) && llvm::is_contained(products, id))
        return id;
    return products.back();
  }

  void measure() {
    const ArrayRef<Expr> shape = graph[chain.result].shape, extents = shape.take_back(2);
    chain.group = {.batch = elementCount(shape.drop_back(2)),
                   .rows = extents[chain.weightSide],
                   .columns = extents[1 - chain.weightSide],
                   .depth = graph[graph[chain.products[0]].operands[0]].shape.back(),
                   .keys = graph[graph[chain.result].operands[0]].shape.back()};
  }

  Expr key() const { return chain.group.getVariable(Axis::Key); }

  void findMembers() {
    llvm::DenseSet<NodeId> dependent(chain.products.begin(), chain.products.end());
    auto isDependent = [&](NodeId id) { return dependent.contains(id); };
    for (NodeId id : region)
      if (llvm::any_of(graph[id].operands, isDependent))
        dependent.insert(id);

    chain.members[weights] = chain.indexOperand(graph, chain.weightSide,
                                                axisVariable(Axis::Row, chain.group.rows), key());
    for (NodeId id : llvm::reverse(region)) {
      const auto member = chain.members.find(id);
      if (member == chain.members.end() || chain.isProduct(id))
        continue;
      const Node &node = graph[id];
      if (node.kind != Node::View && node.kind != Node::Elementwise && node.kind != Node::Cast)
        return chain.refuse("line " + nameLine(graph.source.get(), node.location.line) +
                            " rearranges the scores");
      const Index index =
          node.kind == Node::View ? atIndex(node.map, member->second) : member->second;
      for (NodeId operand : node.operands)
        if (isDependent(operand) && hasAllScores(graph[operand]) &&
            chain.members.try_emplace(operand, index).first->second != index)
          return chain.refuse("line " + nameLine(graph.source.get(), node.location.line) +
                              " mixes different scores");
    }
  }

  void placeStatistics(NodeId id) {
    const Node &max = graph[id];
    chain.statistics = {id};
    if (chain.members.count(chain.scores) == 0)
      return chain.refuse("the maximum is not that of the scores");
    const Index &index = chain.members[chain.scores];
    const Shape folded = selectAxes(graph[chain.scores].shape, max, /*reduced=*/true);
    chain.statisticRow = flatten(selectAxes(index, max, /*reduced=*/false), max.shape);
    if (elementCount(folded) != chain.group.keys || chain.statisticRow.uses(key()) ||
        flatten(selectAxes(index, max, /*reduced=*/true), folded) != key())
      return chain.refuse("the softmax is not along the axis that the second matmul sums");

    // A statistic can be stored only if each of its elements belongs to just one row.
    const Shape rows = {chain.group.batch, chain.group.rows};
    const Expr rowOf = chain.statisticRow.substitute(
        {axisVariable(Axis::Batch, rows[0]), axisVariable(Axis::Row, rows[1])}, axesOf(rows));
    Sizes unknown;
    if (!place(rowOf, rows, 0, elementCount(rows), 1, unknown))
      chain.refuse("a view repeats or leaves out rows of the weights");
  }

  const Graph &graph;
  const NodeId weights;
  const Expr count;
  std::set<NodeId> region;
  Chain chain;
};

DType operandTypeOf(const Graph &graph, NodeId id) { return graph[graph[id].operands[0]].type; }

/// Whether the second product is of f32 weights and of values that were only widened from `type`.
bool hasWidenedValues(const Chain &chain, const Graph &graph, DType type) {
  NodeId id = graph[chain.result].operands[1 - chain.weightSide];
  while (graph[id].kind == Node::View)
    id = graph[id].operands[0];
  return graph[id].kind == Node::Cast && graph[id].type == DType::F32 &&
         operandTypeOf(graph, id) == type;
}

/// Refuses a chain that the kernel cannot run, or that would leave the GPU idle.
void checkLimits(Chain &chain, const Graph &graph, bool showsF32, Sizes &sizes,
                 const Target &target) {
  const Group &group = chain.group;
  // A thread holds its share of 16 queries and of their results in registers.
  constexpr int64_t SmallestHead = 8, LargestHead = 256;
  // Warps can also share a head, which pays where few queries wait for their keys.
  constexpr int64_t SharedHead = 640, FewQueries = 128;
  if (chain.isSoftmax() && graph[chain.scores].type != DType::F32)
    return chain.refuse(Twine("its scores are ") + nameOf(graph[chain.scores].type));
  if (target.sm < 80)
    return chain.refuse("that needs sm_80 or later");
  // Two 16-bit terms hold enough of an f32 weight for a 16-bit result, if it is within their range.
  const DType first = operandTypeOf(graph, chain.products[0]);
  const bool splitsWeights = !showsF32 && (chain.isSoftmax() || first == DType::BF16) &&
                             hasWidenedValues(chain, graph, first);
  for (DType type : {first, splitsWeights ? first : operandTypeOf(graph, chain.result)})
    if (!isHalf(type))
      return chain.refuse(Twine("its operands are ") + nameOf(type) + ", not f16 or bf16");
  for (const Expr &head : {group.depth, group.columns}) {
    if (!sizes.knows(head))
      return chain.refuse("the head size " + printed(head) + " has no value");
    const bool fits =
        sizes.atMost(head, LargestHead) || (chain.isSoftmax() && sizes.atMost(head, SharedHead) &&
                                            sizes.atMost(group.rows, FewQueries));
    if (!sizes.atMost(SmallestHead, head) || !fits)
      return chain.refuse("the head size " + printed(head) + " is not between 8 and 256" +
                          (chain.isSoftmax() ? ", or 640 with up to 128 queries" : ""));
  }
  // A second product takes as much room again for its queries, keys and scores.
  if (const NodeId second = chain.products.back();
      second != chain.products[0] &&
      (operandTypeOf(graph, second) != first ||
       !sizes.equal(graph[graph[second].operands[0]].shape.back(), group.depth) ||
       !sizes.atMost(maxOf(group.depth, group.columns), LargestHead / 2)))
    return chain.refuse("its two products differ, or have heads of more than 128");
  // One block walks all the keys of its rows, where two matmuls always fill the GPU. Only a few
  // rows have their keys split among blocks. A batch gets more leeway: its gradients share their
  // scores.
  constexpr int64_t RowsOfTile = 64, FewKeys = 1024, FewElements = 80'000;
  auto walksLong = [&] {
    if (!sizes.atMost(group.keys, FewKeys))
      return !sizes.atMost(group.rows, 2 * RowsOfTile);
    return group.batch == 1 &&
           !sizes.atMost(group.keys * (group.depth + group.columns), FewElements);
  };
  if (!chain.isSoftmax() && walksLong() &&
      sizes.atMost(group.batch * group.rows, RowsOfTile * target.multiprocessors / 2))
    chain.refuse("it has too few rows to fill the GPU");
}

/// They may share nodes.
std::vector<Chain> findCandidates(const Graph &graph, Sizes &sizes, const Target &target) {
  llvm::DenseMap<NodeId, SmallVector<NodeId, 1>> sumsOf;
  for (NodeId id = 0; id < graph.nodes.size(); ++id)
    if (const Node &node = graph[id];
        node.kind == Node::Reduce && node.reducer == Reducer::SumExp && node.operands.size() == 1)
      sumsOf[node.operands[0]].push_back(id);

  const std::vector<bool> showsF32 = findShownInF32(graph);
  std::vector<Chain> chains;
  llvm::DenseSet<NodeId> maxima;
  for (NodeId id = 0; id < graph.nodes.size(); ++id)
    for (unsigned side = 0; side < 2 && graph[id].kind == Node::Contract; ++side) {
      std::optional<Chain> chain = ChainFinder(graph, id, side).run(/*isSoftmax=*/true);
      // The first chain to use a maximum finds it.
      if (chain && chain->isSoftmax() && !maxima.insert(chain->statistics[0]).second)
        chain = ChainFinder(graph, id, side).run(/*isSoftmax=*/false);
      if (!chain)
        continue;
      for (NodeId sum : sumsOf.lookup(chain->scores))
        if (chain->isSoftmax() && graph[sum].axes == graph[chain->statistics[0]].axes)
          chain->statistics.push_back(sum);
      if (chain->refusal.empty())
        checkLimits(*chain, graph, showsF32[id], sizes, target);
      chains.push_back(std::move(*chain));
    }
  return chains;
}

} // namespace

std::vector<Chain> findChains(Graph &graph, Sizes &sizes, const Target &target) {
  std::vector<Chain> chains = findCandidates(graph, sizes, target);
  if (separateChains(graph, chains))
    chains = findCandidates(graph, sizes, target);
  // A softmax gains the most, and so has the first claim to a contraction.
  std::stable_partition(chains.begin(), chains.end(), std::mem_fn(&Chain::isSoftmax));

  llvm::DenseSet<NodeId> taken;
  for (Chain &chain : chains) {
    const SmallVector<NodeId> nodes = chain.getNodes();
    if (llvm::any_of(nodes, [&](NodeId node) { return taken.contains(node); }))
      chain.refuse("it overlaps another attention");
    if (chain.refusal.empty())
      taken.insert(nodes.begin(), nodes.end());
  }
  // Most pairs of matmuls are no chain, and nobody wonders why, unless the weights were widened.
  std::erase_if(chains, [&](const Chain &c) {
    return !c.isSoftmax() && !c.refusal.empty() &&
           (taken.contains(c.result) ||
            operandTypeOf(graph, c.result) <= operandTypeOf(graph, c.products[0]));
  });
  return chains;
}

} // namespace tcc
