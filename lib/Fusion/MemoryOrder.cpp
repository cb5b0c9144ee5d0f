// The candidates are the order in which a value is computed, and those in which it is read. Each is
// judged by the offsets that it gives every kernel.

#include "Use.h"

#include "tcc/IR/Digits.h"

namespace tcc {

/// The node's axes, from the one that the use moves along slowest to the fastest.
static Order findOrderOf(const Use &use) {
  Order order = naturalOrder(use.index.size());
  auto rank = [&](unsigned axis) {
    const Expr &at = use.index[axis];
    const auto *outer =
        llvm::find_if(use.axes, [&](const Expr &a) { return a != 0 && at.uses(a); });
    SmallVector<Digit> digits = findDigits(at);
    if (use.slides)
      llvm::erase_if(digits, [&](const Digit &digit) { return digit.variable != *outer; });
    // An axis that it does not move along is outermost.
    return std::pair(outer == use.axes.end() ? -1 : outer - use.axes.begin(),
                     digits.empty() ? 0 : -digits[0].stride.getRange().max);
  };
  llvm::stable_sort(order, [&](unsigned a, unsigned b) { return rank(a) < rank(b); });
  return order;
}

/// Whether the copy engine can read an operand's tiles as they lie.
static bool isMatrix(const Expr &offset, const Use &use, bool eitherWay) {
  const ArrayRef<Expr> sides = ArrayRef<Expr>(use.axes).take_back(2);
  bool divides = false;
  offset.walk([&](const AtomRef &atom) {
    divides |= !atom->isLeaf() && llvm::any_of(sides, [&](const Expr &side) {
      return side != 0 && atom->lhs.uses(side);
    });
  });
  return !divides && (stepsByOne(offset, sides[1]) || (eitherWay && stepsByOne(offset, sides[0])));
}

bool needsShuffle(const Use &use, NodeId view, const Planning &planning) {
  const Node &node = planning.graph[view];
  if (!use.feedsMatrix || !planning.graph.rearranges(node))
    return false;
  const Shape &shape = planning.graph[node.operands[0]].shape;
  const Use below = useOfOperand(use, view, 0, planning);
  const Order order = findOrderOf(below);
  return stepsByOne(flatten(node.map, shape), Use{.axes = axesOf(node.shape)}.getFastAxis()) &&
         !isMatrix(flatten(permute(below.index, order), permute(shape, order)), below, true);
}

Order chooseOrder(NodeId id, ArrayRef<Use> uses, const Planning &planning, const Recipes &recipes) {
  constexpr size_t MostUses = 16;
  const Node &node = planning.graph[id];
  const NodePlan &plan = planning.partition.nodes[id];
  const Work scattered{.cacheBytes = SectorBytes}, tiled{.instructions = 24},
      copied = Work::moving(2 * recipes.getBytes(id));
  const Index axes = axesOf(node.shape);
  const bool isInChain = plan.home && planning.partition.spaceOf(*plan.home).chain;
  const bool exchanges =
      node.kind == Node::Contract && !isInChain && plan.firstUse > planning.partition.levelOf(id);
  // A chain's threads run along the head, wherever that lies in the node.
  Expr fast = Use{.axes = axes}.getFastAxis();
  for (const Expr &axis : axes)
    fast = isInChain && axis != 0 && stepsByOne(plan.home->rowOf, axis) ? axis : fast;
  uses = uses.take_front(MostUses);
  if (llvm::any_of(uses, [&](const Use &use) { return crossesLookups(use, id, planning.graph); }))
    return naturalOrder(node.shape.size());

  auto getTime = [&](const Order &order) {
    const Shape shape = permute(node.shape, order);
    const Expr written = flatten(permute(axes, order), shape);
    // A pointwise kernel transposes through shared memory, and a bare matmul exchanges its
    // operands. In any other kernel each thread would write a part of a sector, which costs as much
    // as several whole ones.
    Work work;
    if (!stepsByOne(written, fast) && !(exchanges && stepsByOne(written, axes.end()[-2])))
      work = plan.home ? scattered * 5 : tiled;
    for (const Use &use : uses) {
      const Expr offset = flatten(permute(use.index, order), shape);
      if (use.feedsMatrix && !use.slides ? !isMatrix(offset, use, recipes.getBytes(id) > 1)
                                         : !stepsByOne(offset, use.getFastAxis()))
        work = work + (use.feedsMatrix ? copied : scattered);
    }
    return recipes.getTime(work);
  };

  Order best = naturalOrder(node.shape.size());
  double least = getTime(best);
  for (const Use &use : least > 0 ? uses : ArrayRef<Use>())
    if (const Order order = findOrderOf(use); getTime(order) < least)
      std::tie(best, least) = std::pair(order, getTime(order));
  return best;
}

} // namespace tcc
