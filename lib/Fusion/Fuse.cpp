// Builds the groups of a partition: every result and every cut node becomes a store in the group of
// its home, or in a pointwise group of its own.

#include "tcc/Fusion/Fuse.h"

#include "InPlace.h"
#include "Inliner.h"
#include "Siblings.h"

#include "tcc/Rewrites/Split.h"

namespace tcc {

namespace {
/// A node that is written to a buffer.
struct Root {
  NodeId id;
  unsigned buffer;
};

class GroupBuilder {
public:
  GroupBuilder(const Graph &graph, const Partition &partition, FusedProgram &program)
      : graph(graph), partition(partition), program(program) {}

  /// `destinations[i]` is the buffer that gets result `i`.
  void run(ArrayRef<unsigned> destinations, bool mergesSiblings);

private:
  std::vector<Root> assignBuffers(ArrayRef<unsigned> destinations);
  std::vector<Placement> splitAtJoins(NodeId id, const Placement &whole);
  std::vector<Store> storesOf(const Root &root, const Placement &placement, unsigned level);
  std::vector<Store> storesAt(const Root &root, const Expr &position, const Expr &columns);
  void addToSpace(const Home &home, ArrayRef<Store> stores, const std::string &reason);
  void addRoot(const Root &root);
  void addPartials(NodeId id);
  Inliner &inlinerFor(unsigned level);

  const Graph &graph;
  const Partition &partition;
  FusedProgram &program;
  Materialized buffers;
  std::map<unsigned, Inliner> inliners;
  std::vector<LeveledGroup> groups;
  llvm::DenseMap<unsigned, size_t> groupOfSpace;
  llvm::DenseMap<size_t, Root> rootOfPointwise;
};
} // namespace

Inliner &GroupBuilder::inlinerFor(unsigned level) {
  return inliners.try_emplace(level, graph, partition, buffers, program, level).first->second;
}

std::vector<Root> GroupBuilder::assignBuffers(ArrayRef<unsigned> destinations) {
  std::vector<Root> roots;
  for (auto [id, buffer] : llvm::zip(graph.results, destinations)) {
    roots.push_back({id, buffer});
    buffers.values.try_emplace(id, buffer);
  }
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node &node = graph[id];
    const NodePlan &plan = partition.nodes[id];
    if (!plan.cut.empty() && buffers.values.count(id) == 0) {
      buffers.values[id] = program.addWorkspace(node.name.empty() ? "temp" : node.name,
                                                plan.storedAs.value_or(node.type), node.shape);
      roots.push_back({id, buffers.values[id]});
    }
    if (plan.partialsFrom)
      buffers.partials[id] = program.addWorkspace(
          "partial", node.type,
          {partition.spaceOf(*plan.partialsFrom).group.parts, elementCount(node.shape)});
  }
  llvm::erase_if(roots, [&](const Root &root) { return elementCount(graph[root.id].shape) == 0; });
  llvm::stable_sort(roots, [](const Root &a, const Root &b) { return a.id < b.id; });
  return roots;
}

/// A concatenation of equal pieces is stored piece by piece, by the same threads: no choice is left
/// to make per element, and what the pieces have in common is loaded once.
std::vector<Placement> GroupBuilder::splitAtJoins(NodeId id, const Placement &whole) {
  // Shorter runs would waste part of every vector; more pieces, registers.
  constexpr int64_t ShortestRun = 8;
  constexpr size_t MostPieces = 9;
  while (graph[id].kind == Node::Cast)
    id = graph[id].operands[0];
  const Node &node = graph[id];
  if (node.kind != Node::Concat || node.operands.size() > MostPieces)
    return {whole};
  const Shape &piece = graph[node.operands[0]].shape;
  auto count = static_cast<int64_t>(node.operands.size());
  Expr run = elementCount(ArrayRef<Expr>(piece).drop_front(node.axes[0]));
  std::optional<Expr> runs = exactDiv(whole.columns, run * count);
  if (!runs || program.sizes.atMost(run, ShortestRun - 1) ||
      llvm::any_of(node.operands, [&](NodeId other) { return graph[other].shape != piece; }))
    return {whole};

  std::vector<Placement> pieces;
  Expr columns = *runs * run, column = axisVariable(Axis::Column, columns);
  for (int64_t i = 0; i < count; ++i) {
    Expr inWhole = (floorDiv(column, run) * count + i) * run + floorMod(column, run);
    Placement &placement = pieces.emplace_back(Placement{{}, columns});
    for (const Expr &at : whole.index)
      placement.index.push_back(at.substitute(axisVariable(Axis::Column, whole.columns), inWhole));
  }
  return pieces;
}

std::vector<Store> GroupBuilder::storesOf(const Root &root, const Placement &placement,
                                          unsigned level) {
  std::vector<Store> stores;
  for (const Placement &piece : splitAtJoins(root.id, placement))
    stores.push_back({root.buffer, program.buffers[root.buffer].offsetOf(piece.index),
                      inlinerFor(level).pullForStore(root.id, piece.index), piece.columns, false,
                      graph[root.id].location, partition.nodes[root.id].storedAs.has_value()});
  return stores;
}

std::vector<Store> GroupBuilder::storesAt(const Root &root, const Expr &position,
                                          const Expr &columns) {
  return storesOf(root, {unflatten(position, graph[root.id].shape), columns},
                  partition.levelOf(root.id));
}

void GroupBuilder::addToSpace(const Home &home, ArrayRef<Store> stores, const std::string &reason) {
  const Space &space = partition.spaceOf(home);
  auto [entry, isFirst] = groupOfSpace.try_emplace(space.leader, groups.size());
  Group group = isFirst ? space.group : groups[entry->second].group;
  llvm::append_range(group.stores, stores);
  if (isFirst || !fitsOneKernel(group)) {
    if (space.chain && !isFirst)
      space.chain->refuse("it has too many results for one kernel");
    // The stores that do not fit get a kernel of their own, which computes the anchors again.
    entry->second = groups.size();
    groups.push_back({space.group, space.level});
  }
  Group &chosen = groups[entry->second].group;
  llvm::append_range(chosen.stores, stores);
  if (!reason.empty() && !llvm::is_contained(chosen.notFused, reason))
    chosen.notFused.push_back(reason);
}

void GroupBuilder::addRoot(const Root &root) {
  const NodePlan &plan = partition.nodes[root.id];
  const Shape &shape = graph[root.id].shape;
  std::string reason;
  if (!plan.cut.empty())
    reason = "`" + program.buffers[root.buffer].name + "` goes through memory: " + plan.cut + ".";

  if (plan.home) {
    const Space &space = partition.spaceOf(*plan.home);
    std::vector<Store> stores = storesOf(
        root, *space.place(plan.home->rowOf, shape, program.sizes, plan.home->grain), space.level);
    if (space.kind != Group::Reduction && plan.home->grain == Grain::Result)
      stores[0].columns = space.group.columns;
    return addToSpace(*plan.home, stores, reason);
  }
  Expr count = elementCount(shape);
  Group group{.stores = storesAt(root, axisVariable(Axis::Column, count), count)};
  group.columns = group.stores[0].columns;
  if (!reason.empty())
    group.notFused.push_back(reason);
  rootOfPointwise[groups.size()] = root;
  groups.push_back({std::move(group), plan.level});
}

void GroupBuilder::addPartials(NodeId id) {
  const Node &node = graph[id];
  const Home &from = *partition.nodes[id].partialsFrom;
  const Space &space = partition.spaceOf(from);
  Placement placement = *space.place(from.rowOf, graph[node.operands[0]].shape, program.sizes);
  TermRef element = inlinerFor(space.level).pull(node.operands[0], placement.index);
  TermRef fold = program.terms->get({.kind = Term::Fold,
                                     .type = node.type,
                                     .operands = {element},
                                     .expr = space.group.rows,
                                     .reducer = node.reducer,
                                     .axis = Axis::Row,
                                     .location = node.location});
  Expr position = flatten(selectAxes(placement.index, node, /*reduced=*/false), node.shape);
  addToSpace(from, storePartial(fold, buffers.partials[id], position, placement.columns, program),
             "Line " + std::to_string(node.location.line) +
                 " reduces across the rows of many blocks; the next kernel combines their parts.");
}

void GroupBuilder::run(ArrayRef<unsigned> destinations, bool mergesSiblings) {
  for (const Root &root : assignBuffers(destinations))
    addRoot(root);
  for (NodeId id = 0; id < graph.nodes.size(); ++id)
    if (partition.nodes[id].partialsFrom)
      addPartials(id);
  for (LeveledGroup &leveled : groups)
    if (leveled.group.reduces(Axis::Row))
      leveled.group.split = Axis::Row;
    else
      leveled.group.parts = 1;

  if (mergesSiblings)
    mergeSiblings(groups, [&](size_t index, const Expr &position, const Expr &columns) {
      const auto root = rootOfPointwise.find(index);
      return root == rootOfPointwise.end() ? std::vector<Store>()
                                           : storesAt(root->second, position, columns);
    });
  llvm::stable_sort(groups,
                    [](const LeveledGroup &a, const LeveledGroup &b) { return a.level < b.level; });
  program.groups.clear();
  for (LeveledGroup &leveled : groups)
    if (!leveled.group.stores.empty())
      program.groups.push_back(std::move(leveled.group));
}

FusedProgram fuse(Graph graph, const Target &target, const FusionOptions &options) {
  FusedProgram program{graph.name, graph.source, graph.buffers, std::move(graph.sizes)};
  std::vector<Chain> chains;
  if (options.enabled && options.attention)
    chains = findChains(graph, program.sizes, target);
  SmallVector<unsigned> destinations;
  for (unsigned i = 0; i < graph.results.size(); ++i)
    destinations.push_back(graph.resultBuffer(i));

  // Each chain is taken to be one kernel until that proves wrong, and then all starts again.
  auto countRefused = [&] {
    return llvm::count_if(chains, [](const Chain &chain) { return !chain.refusal.empty(); });
  };
  Partition plan;
  for (int64_t refused = -1; refused != countRefused();) {
    refused = countRefused();
    program.buffers = graph.buffers;
    plan = partition(graph, chains, program.sizes, target, options);
    if (refused == countRefused())
      GroupBuilder(graph, plan, program).run(destinations, options.enabled);
  }

  // Results that would destroy an input too early are built elsewhere and copied at the end.
  SmallVector<unsigned> clobbering = findClobberingResults(program);
  if (clobbering.empty())
    return program;
  program.buffers = graph.buffers;
  for (unsigned result : clobbering)
    destinations[result - graph.resultBuffer(0)] =
        program.addWorkspace("copy", graph.buffers[result].type, graph.buffers[result].shape);
  GroupBuilder(graph, plan, program).run(destinations, options.enabled);
  for (unsigned result : clobbering)
    appendCopy(program, destinations[result - graph.resultBuffer(0)], result);
  return program;
}

} // namespace tcc
