// The nodes of a chain share one space. What is made of its result or of its rows' statistics joins
// that space by the ordinary rules, and what would need its scores in memory undoes the chain.

#include "Partitioner.h"

namespace tcc {

void Partitioner::visitInChain(NodeId id, Chain &chain) {
  const Node &node = graph[id];
  if (id == chain.products[0]) {
    result.nodes[id].home = Home{static_cast<unsigned>(result.spaces.size())};
    result.spaces.push_back({.kind = Group::Chain,
                             .group = chain.group,
                             .leader = result.nodes[id].home->space,
                             .chain = &chain});
  }

  const auto member = chain.members.find(id);
  Index axes = axesOf(node.shape);
  Shape shape = node.shape;
  if (id == chain.result && chain.weightSide == 1) {
    std::swap(axes.end()[-2], axes.back());
    std::swap(shape.end()[-2], shape.back());
  }
  const Home home{result.nodes[chain.products[0]].home->space, flatten(axes, shape), false,
                  id == chain.result              ? Grain::Result
                  : member == chain.members.end() ? Grain::Statistic
                                                  : Grain::Score};

  auto isOfThisRow = [&](const Home &from) {
    if (home.grain != Grain::Score || from.space != home.space || from.grain != Grain::Statistic)
      return false;
    const Index &index = member->second;
    return atIndex(from.rowOf, node.kind == Node::View ? atIndex(node.map, index) : index) ==
           chain.statisticRow;
  };
  Level level = 0;
  for (unsigned side = 0; side < node.operands.size(); ++side) {
    const NodeId operand = node.operands[side];
    const NodePlan &plan = result.nodes[operand];
    // Of a contraction's operands, only the weights can come from the scores in registers.
    const bool isTiled =
        node.kind == Node::Contract && (id != chain.result || side != chain.weightSide);
    if ((chain.members.count(operand) != 0 && !isTiled) || (plan.home && isOfThisRow(*plan.home)))
      continue;
    level = std::max(
        level, release(operand, node, "is part of an attention, which reads it tile by tile"));
  }
  if (!postpone(home, level))
    chain.refuse(explain(node, "needs a result that has to wait for all the scores"));
  result.nodes[id].home = home;
  // The gradient of the values waits for that of the keys, so that the two can become a pair.
  if (id == chain.result && !chain.isSoftmax() && chain.products.size() == 1)
    single = home;
  else if (id == chain.result && chain.products.size() == 2 && single)
    postpone(*single, result.spaceOf(home).level);
}

/// Of two homes in one attention's space, `a` being the one that their user would get.
bool Partitioner::agreeInChain(const Home &a, const Home &b) const {
  if (a.grain == b.grain)
    return a.rowOf == b.rowOf;
  const Space &space = result.spaceOf(a);
  const Group &group = space.group;
  const Index at = unflatten(a.rowOf, {group.batch, group.rows, group.columns});
  return a.grain == Grain::Result &&
         b.rowOf == space.chain->statisticRow.substitute({axisVariable(Axis::Batch, group.batch),
                                                          axisVariable(Axis::Row, group.rows)},
                                                         {at[0], at[1]});
}

void reviewChains(const Graph &graph, Partition &partition, llvm::MutableArrayRef<Chain> chains) {
  for (Chain &chain : chains) {
    if (!chain.refusal.empty())
      partition.spaceOf(*partition.nodes[chain.products[0]].home)
          .group.notFused.push_back(
              "Line " + nameLine(graph.source.get(), graph[chain.result].location.line) +
              " is not one attention kernel: " + chain.refusal + ".");
    for (const auto &[id, index] : chain.members)
      if (const NodePlan &plan = partition.nodes[id]; plan.isResult || plan.isStored)
        chain.refuse(plan.isResult ? "its scores or weights are returned" : plan.why);
  }
}

} // namespace tcc
