// One sweep over the graph, operands first. Each reduction or contraction anchors a space, and a
// consumer joins that space for as long as each of its elements needs the anchors of one row only,
// and the elements of a row can be enumerated. Where it cannot join, the operand is released to a
// later kernel, which loads it or computes it again (Storage.h). Levels keep the kernels free of
// cycles.

#include "Partitioner.h"
#include "Policy.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SetVector.h"

namespace tcc {

std::optional<Placement> Space::place(const Expr &rowOf, ArrayRef<Expr> shape, Sizes &sizes,
                                      Grain grain) const {
  const Expr row = axisVariable(Axis::Row, group.rows);
  if (kind == Group::Reduction)
    return tcc::place(rowOf, shape, row, group.rows, group.columns, sizes);
  if (grain == Grain::Statistic)
    return tcc::place(rowOf, shape, chain->statisticRow, group.batch * group.rows, 1, sizes);
  const Shape extents = {group.batch, group.rows, group.columns};
  const Index at = {axisVariable(Axis::Batch, group.batch), row,
                    axisVariable(Axis::Column, group.columns)};
  if (elementCount(shape) != 2 * elementCount(extents))
    return tcc::place(rowOf, shape, flatten(at, extents), elementCount(extents), 1, sizes);
  // Two elements for each result. Part tells them apart, since Column is taken.
  const Expr result = Expr::index("result", elementCount(extents));
  std::optional<Placement> pairs =
      tcc::place(rowOf, shape, result, elementCount(extents), 1, sizes);
  if (pairs)
    for (Expr &entry : pairs->index)
      entry = entry.substitute({axisVariable(Axis::Column, 2), result},
                               {axisVariable(Axis::Part, 2), flatten(at, extents)});
  return pairs;
}

unsigned Partition::leaderOf(unsigned space) const {
  while (spaces[space].leader != space)
    space = spaces[space].leader;
  return space;
}

Level Partition::levelOf(NodeId id) const {
  return nodes[id].home ? spaceOf(*nodes[id].home).level : nodes[id].level;
}

bool Partition::isInEpilogue(NodeId id) const {
  return nodes[id].home && spaceOf(*nodes[id].home).kind == Group::Matmul;
}

static bool usesAny(const Expr &expr, ArrayRef<Expr> axes) {
  return llvm::any_of(axes, [&](const Expr &axis) { return expr.uses(axis); });
}

std::string Partitioner::explain(const Node &user, const char *why) const {
  return "line " + nameLine(graph.source.get(), user.location.line) + " " + why;
}

/// The first level at which `user` can have the node from a kernel other than its home's.
Level Partitioner::release(NodeId id, const Node &user, const char *why) {
  NodePlan &plan = result.nodes[id];
  if (plan.home) {
    result.spaceOf(*plan.home).sealed = true;
    if (plan.why.empty())
      plan.why = explain(user, why);
  }
  return result.levelOf(id) + (plan.home || plan.isStored);
}

/// The row that each element of `user` needs through this operand, if it needs only one.
std::optional<Expr> Partitioner::rowOfUser(const Node &user, unsigned operand) const {
  const Expr &rowOf = result.nodes[user.operands[operand]].home->rowOf;
  Index axes = axesOf(graph[user.operands[operand]].shape);
  if (user.kind == Node::View)
    return atIndex(rowOf, user.map);
  if (user.keepsIndex() || (user.kind == Node::Gather && operand == 1))
    return rowOf;
  if (usesAny(rowOf, selectAxes(axes, user, /*reduced=*/true)))
    return std::nullopt;
  if (user.kind == Node::Reduce)
    return atIndex(rowOf, joinAxes(axesOf(user.shape), Index(user.axes.size()), user));
  return user.kind == Node::Gather ? atIndex(rowOf, user.map) : rowOf;
}

/// An epilogue can store both pieces of a join, such as the halves of a rotary embedding.
std::optional<Home> Partitioner::joinPair(const Node &user, unsigned operand) {
  const Home &from = *result.nodes[user.operands[operand]].home;
  const Space &space = result.spaceOf(from);
  const Shape &piece = graph[user.operands[operand]].shape;
  if (space.kind != Group::Matmul)
    return std::nullopt;
  Index map = user.map;
  if (user.kind == Node::Concat && !from.spread && user.operands.size() == 2 &&
      graph[user.operands[1 - operand]].shape == piece) {
    map = axesOf(user.shape);
    map[user.axes[0]] = floorMod(map[user.axes[0]], piece[user.axes[0]]);
  } else if (!from.spread || !graph.rearranges(user)) {
    return std::nullopt;
  }
  const Expr rowOf = atIndex(from.rowOf, map);
  const std::optional<Placement> placement = space.place(rowOf, user.shape, sizes);
  return placement && placement->columns == 2 ? std::optional(Home{from.space, rowOf, true})
                                              : std::nullopt;
}

Offer Partitioner::offer(const Node &user, unsigned operand) {
  NodeId id = user.operands[operand];
  const Home &from = *result.nodes[id].home;
  const Space &space = result.spaceOf(from);
  auto refuse = [&](const char *why) { return Offer{id, std::nullopt, why}; };
  bool matmul = space.kind != Group::Reduction;
  if (result.nodes[id].isStored)
    return refuse("loads it");
  if (user.kind == Node::Contract)
    return refuse("is a matmul, which reads its operands tile by tile");
  if (from.grain == Grain::Score)
    return refuse("needs every score");
  if (user.keepsIndex() && graph[id].shape == user.shape)
    return {id, from};
  if (const std::optional<Home> home = joinPair(user, operand))
    return {id, home};

  std::optional<Expr> rowOf = rowOfUser(user, operand);
  if (!rowOf || (matmul && user.isFold()))
    return refuse(
        matmul ? "combines elements of the matmul, in a way or at a size that its epilogue cannot"
               : "combines the results of different rows");
  std::optional<Placement> placement = space.place(*rowOf, user.shape, sizes, from.grain);
  if (!placement)
    return refuse("takes a view that leaves out, repeats or mixes its results");
  bool spread = placement->columns != 1;
  if (from.grain == Grain::Statistic && placement->columns == space.group.columns &&
      user.kind != Node::Concat)
    return {id, Home{from.space, *rowOf, spread, from.grain}};
  if (spread && matmul)
    return refuse("broadcasts the matmul's result");
  if (const char *why = refuseOrdered(user, from, placement->columns))
    return refuse(why);
  if (spread && user.kind == Node::Reduce)
    return refuse("reduces only pieces of each row");
  if (user.kind == Node::Reduce && space.anchors >= MaxReductions)
    return refuse("would be one reduction too many for a kernel");
  for (const Expr &columns : {placement->columns, space.group.columns})
    if (spread && space.anchors != 0 &&
        !keepsRowsWhole(space.group.rows, columns, space.strided, sizes, target))
      return refuse("needs a result that takes many blocks to reduce");
  if (spread && dwarfsRows(space.group.rows, space.group.columns, placement->columns, sizes))
    return refuse("has far more elements than were reduced");
  return {id, Home{from.space, *rowOf, spread, from.grain}};
}

bool Partitioner::postpone(const Home &home, Level level) {
  Space &space = result.spaceOf(home);
  if (!space.sealed)
    space.level = std::max(space.level, level);
  return space.level >= level;
}

/// Makes the two homes one, if they agree on every element's row.
bool Partitioner::merge(const Home &a, const Home &b) {
  Space &x = result.spaceOf(a), &y = result.spaceOf(b);
  if (x.chain || y.chain)
    return &x == &y && agreeInChain(a, b);
  if (a.rowOf != b.rowOf || &x == &y)
    return a.rowOf == b.rowOf;
  const Group &g = x.group, &h = y.group;
  const bool matmul = x.kind == Group::Matmul;
  // Reductions of different lengths cannot be split together.
  auto isShort = [&](const Group &group) {
    return keepsRowsWhole(group.rows, group.columns, x.strided, sizes, target);
  };
  if (x.kind != y.kind || g.rows != h.rows || x.strided != y.strided || !canShareWalk(x, y) ||
      (matmul ? g.batch != h.batch || g.columns != h.columns || g.depth != h.depth ||
                    !paysToPair(graph, x.product, y.product, sizes, target)
              : g.columns != h.columns && !(isShort(g) && isShort(h))) ||
      (g.parts != 1 && h.parts != 1 && g.parts != h.parts) ||
      x.anchors + y.anchors > (matmul ? MaxContractions : MaxReductions) || !postpone(a, y.level) ||
      !postpone(b, x.level))
    return false;
  x.anchors += y.anchors;
  x.sealed |= y.sealed;
  if (y.ordering)
    x.ordering = y.ordering;
  if (h.parts != 1)
    x.group.parts = h.parts;
  y.leader = x.leader;
  return true;
}

/// Puts first the offer that the node should take.
void Partitioner::orderOffers(SmallVectorImpl<Offer> &offers) {
  // Only the space that runs last can have the node. Among equals, a matmul gains the most.
  auto rank = [&](const Offer &o) {
    bool matmul = o.home && o.home->grain == Grain::Result &&
                  result.spaceOf(*o.home).kind != Group::Reduction;
    return std::tuple(o.home.has_value(), result.levelOf(o.operand), matmul, o.operand);
  };
  llvm::sort(offers, [&](const Offer &a, const Offer &b) { return rank(a) > rank(b); });

  // But a matmul that nothing has loaded from can wait, and a much deeper one hides more.
  constexpr int64_t MuchDeeper = 4;
  for (Offer &other : llvm::drop_begin(offers, offers.empty() ? 0 : 1)) {
    if (!other.home)
      continue;
    const Space &space = result.spaceOf(*other.home);
    const Space &first = result.spaceOf(*offers.front().home);
    if (space.kind == Group::Matmul && !space.sealed &&
        (first.kind == Group::Reduction ||
         (first.kind == Group::Matmul &&
          sizes.atMost(first.group.depth * MuchDeeper, space.group.depth))))
      std::swap(offers.front(), other);
  }
}

/// Gives the node the home of its operands if it can have it, and releases those that it leaves
/// behind.
void Partitioner::join(NodeId id) {
  const Node &node = graph[id];
  SmallVector<Offer> offers;
  for (unsigned i = 0; i < node.operands.size(); ++i)
    if (result.nodes[node.operands[i]].home)
      offers.push_back(offer(node, i));
  orderOffers(offers);
  // A Put does best beside its values, of which there are more than of its indices.
  if (node.kind == Node::Put)
    std::stable_partition(offers.begin(), offers.end(),
                          [&](const Offer &o) { return o.home && o.operand == node.operands[0]; });

  std::optional<Home> home = offers.empty() ? std::nullopt : offers.front().home;
  const std::optional<NodeId> follows = result.nodes[id].follows;
  Level level = follows ? release(*follows, node, "") : 0;
  for (const Offer &other : offers)
    if (!other.home || !merge(*home, *other.home))
      level = std::max(level,
                       release(other.operand, node,
                               other.home ? "also needs a result with other rows" : other.refusal));
  for (NodeId operand : node.operands)
    if (!result.nodes[operand].home)
      level = std::max(level, release(operand, node, ""));

  if (home && postpone(*home, level)) {
    result.nodes[id].home = home;
    Space &space = result.spaceOf(*home);
    space.anchors += node.kind == Node::Reduce;
    if (node.isOrdered())
      space.ordering = node.ordering;
    return;
  }
  for (NodeId operand : node.operands)
    level = std::max(level, release(operand, node, "also needs the result of a later kernel"));
  result.nodes[id].level = level;
}

/// Of a node in a matmul's epilogue: the row kernel that reads another there, element for element.
std::optional<Home> Partitioner::findReader(NodeId id) const {
  const Home &home = *result.nodes[id].home;
  const auto found = readers.find(result.leaderOf(home.space));
  if (found == readers.end())
    return std::nullopt;
  const auto &[other, reader] = found->second;
  const bool isAlike =
      graph[other].shape == graph[id].shape && result.nodes[other].home->rowOf == home.rowOf;
  return isAlike ? std::optional(reader) : std::nullopt;
}

/// Lets a row kernel reduce its columns too, so that a norm's backward pass reads its inputs once.
bool Partitioner::reduceAcrossRows(NodeId id) {
  const Node &node = graph[id];
  NodeId operand = node.operands[0];
  const NodePlan &plan = result.nodes[operand];
  const bool isInMatmul = result.isInEpilogue(operand);
  std::optional<Home> from = isInMatmul  ? findReader(operand)
                             : plan.home ? plan.home
                                         : findAffinity(operand);
  if (!from || !from->spread || plan.isStored || hasKey(node.reducer))
    return false;
  Space &space = result.spaceOf(*from);
  const Shape &shape = graph[operand].shape;
  if (space.chain || space.strided || space.ordering ||
      usesAny(from->rowOf, selectAxes(axesOf(shape), node, /*reduced=*/false)) ||
      elementCount(node.shape) != space.group.columns || space.anchors >= MaxReductions ||
      elementCount(selectAxes(shape, node, /*reduced=*/true)) != space.group.rows)
    return false;
  // The first total of a space fixes the parts for all, so it looks ahead for others like it.
  constexpr size_t Lookahead = 32;
  auto totals = llvm::count_if(ArrayRef<Node>(graph.nodes).drop_front(id).take_front(Lookahead),
                               [&](const Node &other) {
                                 return other.kind == Node::Reduce && other.axes == node.axes &&
                                        graph[other.operands[0]].shape == shape;
                               });
  std::optional<Expr> parts = space.group.parts != 1
                                  ? space.group.parts
                                  : choosePartsAcrossRows(space.group.rows, space.group.columns,
                                                          totals, sizes, target, options);
  if (!parts || !postpone(*from, result.levelOf(operand) + isInMatmul))
    return false;
  if (isInMatmul)
    release(operand, node, "sums it in the kernel that reads its rows");
  space.group.parts = *parts;
  space.sealed = true;
  ++space.anchors;
  result.nodes[id].partialsFrom = from;
  result.nodes[id].level = space.level + 1;
  return true;
}

void Partitioner::anchor(NodeId id) {
  const Node &node = graph[id];
  NodePlan &plan = result.nodes[id];
  const Shape &input = graph[node.operands[0]].shape;
  Space space{.kind = node.kind == Node::Contract ? Group::Matmul : Group::Reduction,
              .level = plan.level,
              .leader = static_cast<unsigned>(result.spaces.size())};
  if (node.kind == Node::Contract) {
    ArrayRef<Expr> shape = node.shape;
    space.product = id;
    space.group = {elementCount(shape.drop_back(2)), shape.drop_back().back(), shape.back(),
                   input.back()};
  } else if (node.isOrdered()) {
    const Shape rows = selectAxes(node.shape, node, /*reduced=*/false);
    space.group = {.rows = elementCount(rows),
                   .columns = (node.body ? node.shape : input)[node.axes[0]]};
    std::tie(space.strided, space.anchors) = std::pair(isStrided(node.shape, node), 0);
    space.ordering = node.ordering;
    plan.home =
        Home{space.leader, flatten(selectAxes(axesOf(node.shape), node, false), rows), true};
  } else {
    space.group = {.rows = elementCount(node.shape),
                   .columns = plan.partialsFrom
                                  ? result.spaceOf(*plan.partialsFrom).group.parts
                                  : elementCount(selectAxes(input, node, /*reduced=*/true))};
    space.strided = isStrided(input, node);
  }
  if (!plan.home)
    plan.home = Home{space.leader, flatten(axesOf(node.shape), node.shape)};
  result.spaces.push_back(std::move(space));
}

void Partitioner::spreadAffinity(NodeId id, const Home &home) {
  const Shape &shape = graph[id].shape;
  for (SmallVector<NodeId> pending = {id}; !pending.empty();) {
    NodeId next = pending.pop_back_val();
    if (affinity[next] || result.nodes[next].home || graph[next].shape != shape)
      continue;
    affinity[next] = home;
    if (graph[next].keepsIndex())
      pending.append(graph[next].operands);
  }
}

/// That of the node, or of the nearest that it is made of.
std::optional<Home> Partitioner::findAffinity(NodeId id) const {
  constexpr size_t Farthest = 64;
  llvm::SetVector<NodeId> near;
  near.insert(id);
  for (size_t i = 0; i < std::min(near.size(), Farthest); ++i) {
    const Node &node = graph[near[i]];
    if (node.shape == graph[id].shape && affinity[near[i]])
      return affinity[near[i]];
    if (node.shape == graph[id].shape && node.keepsIndex() && !result.nodes[near[i]].home)
      near.insert(node.operands.begin(), node.operands.end());
  }
  return std::nullopt;
}

void Partitioner::visit(NodeId id) {
  const Node &node = graph[id];
  const NodePlan &plan = result.nodes[id];
  if (joinOtherResults(id))
    return;
  if (node.kind != Node::Reduce || !options.enabled || !reduceAcrossRows(id))
    join(id);
  if (!plan.home && node.isFold())
    anchor(id);

  if (node.kind == Node::Reduce && !plan.partialsFrom) {
    Index kept = selectAxes(axesOf(graph[node.operands[0]].shape), node, /*reduced=*/false);
    const NodeId operand = node.operands[0];
    const Home rows{plan.home->space, atIndex(plan.home->rowOf, kept), true};
    spreadAffinity(operand, rows);
    if (result.isInEpilogue(operand) && !result.spaceOf(rows).strided)
      readers.try_emplace(result.leaderOf(result.nodes[operand].home->space), operand, rows);
  } else if (node.keepsIndex() && plan.home) {
    for (NodeId operand : node.operands)
      if (graph[operand].shape == node.shape)
        spreadAffinity(operand, *plan.home);
  }
}

Partition Partitioner::run(llvm::MutableArrayRef<Chain> chains) {
  llvm::DenseMap<NodeId, Chain *> owners;
  for (Chain &chain : chains)
    if (chain.refusal.empty())
      for (NodeId id : chain.getNodes())
        owners[id] = &chain;
  // A sum down columns waits a little, in case a row kernel turns up that can take it.
  auto mayFindReader = [&](const Node &node) {
    const NodeId operand = node.operands[0];
    return isStrided(graph[operand].shape, node) &&
           (result.isInEpilogue(operand) ||
            (!result.nodes[operand].home && !findAffinity(operand)));
  };
  constexpr NodeId LongestWait = 48;
  llvm::SetVector<NodeId> waiting;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node &node = graph[id];
    Chain *chain = owners.lookup(id);
    auto isWaiting = [&](NodeId x) { return waiting.contains(x); };
    const bool needsOne =
        llvm::any_of(node.operands, isWaiting) || isWaiting(result.nodes[id].follows.value_or(id));
    const bool waits = !chain && (needsOne ? !node.isFold() && !graph.broadcasts(node)
                                           : node.kind == Node::Reduce && mayFindReader(node));
    if (waits)
      waiting.insert(id);
    if (!waiting.empty() && ((needsOne && !waits) || id - waiting.front() > LongestWait ||
                             id + 1 == graph.nodes.size()))
      for (NodeId earlier : waiting.takeVector())
        visit(earlier);
    if (!waits)
      chain ? visitInChain(id, *chain) : visit(id);
  }
  return std::move(result);
}

Partition partition(const Graph &graph, std::vector<NodePlan> given,
                    llvm::MutableArrayRef<Chain> chains, Sizes &sizes, const Target &target,
                    const FusionOptions &options) {
  return Partitioner(graph, std::move(given), sizes, target, options).run(chains);
}

} // namespace tcc
