// Builds the groups of a partition: every result and every stored node becomes a store in the group
// of its home, or in a pointwise group of its own.

#include "tcc/Fusion/Fuse.h"

#include "InPlace.h"
#include "Inliner.h"
#include "Order.h"
#include "Policy.h"
#include "Siblings.h"
#include "Storage.h"
#include "Writes.h"

#include "tcc/Rewrites/Split.h"

namespace tcc {

namespace {
/// A node that is written to a buffer.
struct Root {
  NodeId id;
  Address address;
  /// A pointwise group walks `shape` in order, and is then at the node's element `walk`.
  Shape shape;
  Index walk;
};

class GroupBuilder {
public:
  GroupBuilder(const Graph &graph, const Partition &partition, FusedProgram &program)
      : graph(graph), partition(partition), program(program) {}

  void run(ArrayRef<Root> results, bool mergesSiblings);
  /// Marks in `given` what must be stored for its groups to be right, and says whether there is
  /// any.
  bool storeOutOfStep(std::vector<NodePlan> &given) const;
  /// Marks in `given` what must be stored before a write destroys it. False if that is nothing new.
  bool saveOldValues(std::vector<NodePlan> &given) const;

  SmallVector<LateRead> lateReads;

private:
  Address addTemporary(const Node &node, const NodePlan &plan);
  std::vector<Root> assignBuffers(ArrayRef<Root> results);
  std::vector<Placement> splitAtJoins(NodeId id, const Placement &whole);
  std::vector<Store> storesOf(const Root &root, const Placement &placement, Level level);
  std::vector<Store> storesAt(const Root &root, const Expr &position, const Expr &columns);
  void addToSpace(const Home &home, ArrayRef<Store> stores, const std::string &reason);
  void addRoot(const Root &root);
  void addPartials(NodeId id);
  Inliner &inlinerFor(Level level);

  const Graph &graph;
  const Partition &partition;
  FusedProgram &program;
  Materialized buffers;
  llvm::DenseMap<unsigned, NodeId> rootOfBuffer;
  std::map<Level, Inliner> inliners;
  std::vector<LeveledGroup> groups;
  llvm::DenseMap<unsigned, size_t> groupOfSpace;
  llvm::DenseMap<size_t, Root> rootOfPointwise;
};
} // namespace

Inliner &GroupBuilder::inlinerFor(Level level) {
  return inliners.try_emplace(level, graph, partition, buffers, program, level).first->second;
}

Address GroupBuilder::addTemporary(const Node &node, const NodePlan &plan) {
  const DType type = plan.storedAs.value_or(node.type);
  Shape shape = permute(node.shape, plan.order);
  // The copy engine needs rows that start at whole vectors, and is quickest with whole lines.
  const int64_t vector = VectorBytes / byteSize(type), line = 8 * vector;
  if (plan.isTiled && shape.size() > 1 && program.sizes.atMost(8 * line, shape.back()) &&
      !program.sizes.divides(vector, shape.back()))
    shape.back() = ceilDiv(shape.back(), line) * line;
  const unsigned buffer = program.addWorkspace(node.name.empty() ? "temp" : node.name, type, shape);
  program.buffers[buffer].isPadded = shape != permute(node.shape, plan.order);
  return {buffer, permute(axesOf(node.shape), plan.order)};
}

std::vector<Root> GroupBuilder::assignBuffers(ArrayRef<Root> results) {
  std::vector<Root> roots = results;
  for (const Root &root : results)
    buffers.values.try_emplace(root.id, root.address);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node &node = graph[id];
    const NodePlan &plan = partition.nodes[id];
    if (plan.isStored && !plan.isResult) {
      roots.push_back({id, addTemporary(node, plan), node.shape, axesOf(node.shape)});
      buffers.values[id] = roots.back().address;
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
                                          Level level) {
  if (graph[root.id].kind == Node::Put)
    return inlinerFor(level).put(root.id, root.address.buffer, placement);
  std::vector<Store> stores;
  for (const Placement &piece : splitAtJoins(root.id, placement))
    stores.push_back({root.address.buffer, root.address.offsetOf(piece.index, program),
                      inlinerFor(level).pullForStore(root.id, piece.index), piece.columns, false,
                      graph[root.id].location,
                      graph[root.id].isFold() && partition.nodes[root.id].storedAs});
  return stores;
}

std::vector<Store> GroupBuilder::storesAt(const Root &root, const Expr &position,
                                          const Expr &columns) {
  return storesOf(root, {atIndex(root.walk, unflatten(position, root.shape)), columns},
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
  rootOfBuffer[root.address.buffer] = root.id;
  std::string reason;
  if (plan.isStored && graph[root.id].kind != Node::Put)
    reason = "`" + program.buffers[root.address.buffer].name +
             "` goes through memory: " + plan.why + ".";

  if (plan.home) {
    const Space &space = partition.spaceOf(*plan.home);
    const Placement whole = *space.place(plan.home->rowOf, shape, program.sizes, plan.home->grain);
    const int64_t pieces = space.kind == Group::Matmul && plan.home->spread ? 2 : 1;
    std::vector<Store> stores;
    for (int64_t i = 0; i < pieces; ++i) {
      Placement piece{whole.index, pieces == 1 ? whole.columns : 1};
      for (Expr &at : piece.index)
        at = at.substitute(axisVariable(Axis::Part, 2), Expr(i));
      llvm::append_range(stores, storesOf(root, piece, space.level));
    }
    if (space.kind != Group::Reduction && plan.home->grain == Grain::Result)
      for (Store &store : stores)
        store.columns = space.group.columns;
    return addToSpace(*plan.home, stores, reason);
  }
  Expr count = elementCount(shape);
  Group group{.stores = storesAt(root, axisVariable(Axis::Column, count), count)};
  group.columns = group.stores[0].columns;
  if (!reason.empty())
    group.notFused.push_back(reason);
  if (!graph[root.id].reports)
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
             "Line " + nameLine(graph.source.get(), node.location.line) +
                 " reduces across the rows of many blocks; the next kernel combines their parts.");
}

void GroupBuilder::run(ArrayRef<Root> results, bool mergesSiblings) {
  for (const Root &root : assignBuffers(results))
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
    mergeSiblings(
        groups, program.buffers, [&](size_t index, const Expr &position, const Expr &columns) {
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
  lateReads = sequenceWrites(program);
  orderGroups(program);
}

bool GroupBuilder::storeOutOfStep(std::vector<NodePlan> &given) const {
  bool stores = false;
  for (const auto &[level, inliner] : inliners)
    for (NodeId id : inliner.outOfStep) {
      stores = given[id].isStored = true;
      given[id].why = "its elements are needed in another order";
    }
  return stores;
}

bool GroupBuilder::saveOldValues(std::vector<NodePlan> &given) const {
  SmallVector<NodeId> saved;
  for (auto [stored, version] : lateReads)
    if (const auto root = rootOfBuffer.find(stored); root != rootOfBuffer.end())
      llvm::append_range(saved, findTaken(graph, partition, root->second, version, program.sizes));
  auto isStored = [&](NodeId id) { return given[id].isStored; };
  // What is much smaller than the rest goes first. It may be all that was late.
  auto isSmall = [&](NodeId id) {
    return !isStored(id) && llvm::any_of(ArrayRef<NodeId>(saved).take_front(16), [&](NodeId other) {
      return isAtMost(16 * elementCount(graph[id].shape), elementCount(graph[other].shape),
                      program.sizes);
    });
  };
  if (auto small = llvm::to_vector(llvm::make_filter_range(saved, isSmall)); !small.empty())
    saved.assign(small.begin(), small.end());
  // The last resort is a whole copy.
  if (llvm::all_of(saved, isStored))
    for (NodeId id = 0; id < graph.nodes.size(); ++id)
      if (graph[id].kind == Node::Input && llvm::any_of(lateReads, [&](const LateRead &read) {
            return read.version == graph[id].buffer;
          }))
        saved.push_back(id);
  llvm::erase_if(saved, isStored);
  for (NodeId id : saved)
    std::tie(given[id].isStored, given[id].why) = std::pair(true, "a write changes its source");
  return !saved.empty();
}

/// A result that only rearranges a node is stored as that node, which others can then load.
static Root findRoot(const Graph &graph, unsigned result) {
  const NodeId id = graph.results[result];
  const Node &node = graph[id];
  const unsigned buffer = graph.resultBuffer(result);
  if (node.kind == Node::View)
    if (std::optional<Index> map = invert(node.map, graph[node.operands[0]].shape, node.shape))
      return {node.operands[0], {buffer, *map}, node.shape, node.map};
  return {id, {buffer, axesOf(node.shape)}, node.shape, axesOf(node.shape)};
}

FusedProgram fuse(Graph graph, const Target &target, const FusionOptions &options) {
  expandScatters(graph);
  FusedProgram program{graph.name, graph.source, graph.buffers, std::move(graph.sizes)};
  std::vector<Chain> chains;
  if (options.enabled && options.attention)
    chains = findChains(graph, program.sizes, target);
  std::vector<Root> results;
  std::vector<NodePlan> given(graph.nodes.size());
  SmallVector<NodeId> writers;
  for (unsigned i = 0; i < graph.results.size(); ++i) {
    const Root &root = results.emplace_back(findRoot(graph, i));
    NodePlan &plan = given[writers.emplace_back(root.id)];
    plan.isResult = true;
    if (std::ranges::is_permutation(root.address.map, axesOf(graph[root.id].shape)))
      plan.resultAxes = root.address.map;
  }
  linkVersions(graph, writers, given);
  if (!options.enabled)
    for (auto [node, plan] : llvm::zip(graph.nodes, given))
      if (node.isFold() || (node.kind != Node::View && node.kind != Node::Cast &&
                            !node.shape.empty() && !node.operands.empty()))
        std::tie(plan.isStored, plan.why) = std::pair(true, "fusion is turned off");

  // Each chain is taken to be one kernel, and each kernel to be small enough, until that proves
  // wrong. Then all starts again.
  auto countRefused = [&] {
    return llvm::count_if(chains, [](const Chain &chain) { return !chain.refusal.empty(); });
  };
  Partition plan;
  bool merges = options.enabled;
  for (bool isDone = false; !isDone;) {
    const int64_t refused = countRefused();
    program.buffers = graph.buffers;
    plan = partition(graph, given, chains, program.sizes, target, options);
    planStorage({graph, plan, program.sizes, target, options});
    reviewChains(graph, plan, chains);
    if (refused != countRefused() || limitSizes(graph, plan, given))
      continue;
    GroupBuilder builder(graph, plan, program);
    builder.run(results, merges);
    if (!builder.lateReads.empty()) {
      // A copy comes too late only if it shares its kernel.
      merges &= builder.saveOldValues(given);
      continue;
    }
    isDone = !builder.storeOutOfStep(given) && refused == countRefused();
  }

  // Results that would destroy an input too early are built elsewhere and copied at the end. The
  // groups may then take another order, in which other results do.
  SmallVector<unsigned> clobbering;
  for (SmallVector<unsigned> more; !(more = findClobberingResults(program)).empty();) {
    llvm::append_range(clobbering, more);
    program.buffers = graph.buffers;
    for (unsigned result : clobbering)
      results[result - graph.resultBuffer(0)].address.buffer =
          program.addWorkspace("copy", graph.buffers[result].type, graph.buffers[result].shape);
    GroupBuilder(graph, plan, program).run(results, merges);
  }
  for (unsigned result : clobbering)
    appendCopy(program, results[result - graph.resultBuffer(0)].address.buffer, result);
  return program;
}

} // namespace tcc
