// One sweep over the graph, users first, so that each node knows every kernel that would evaluate
// it, and how often. Storing it costs a write, a read in each of those, and perhaps a kernel. Not
// storing it costs its recipe each time, and passes the uses on to its operands.

#include "Policy.h"
#include "Use.h"

namespace tcc {
namespace {

/// With more uses than this a node is stored whatever the model says, which keeps the sweep linear.
constexpr size_t MostUses = 48;

class StoragePlanner {
public:
  explicit StoragePlanner(const Planning &planning)
      : planning(planning), graph(planning.graph), partition(planning.partition), recipes(planning),
        uses(graph.nodes.size()) {}

  void visit(NodeId id) {
    const Node &node = graph[id];
    NodePlan &plan = partition.nodes[id];
    SmallVector<Use, 0> all = std::move(uses[id]);
    llvm::stable_sort(all, [](const Use &a, const Use &b) { return a.getKey() < b.getKey(); });
    all.erase(llvm::unique(all, [](auto &a, auto &b) { return a.getKey() == b.getKey(); }),
              all.end());
    auto getLater = [&] { return after(all, partition.levelOf(id)); };
    auto isFree = [&](const Use &use) {
      return picksMatrices(use, id, graph) || padsWindows(use, id, graph);
    };
    if (node.isFold())
      plan.isStored |= !getLater().empty();
    else if (node.kind == Node::Input && planning.options.enabled && paysToTurn(id, all))
      std::tie(plan.isStored, plan.level) = std::pair(true, all.front().level - 1);
    else if (planning.options.enabled && !plan.isStored && mayBeStored(id, getLater()) &&
             llvm::none_of(all, isFree))
      plan.home ? weighAtHome(id, getLater()) : weighWithNoHome(id, all);
    if (!all.empty())
      plan.firstUse = all.front().level;
    if (plan.isStored) {
      layOut(id, getLater());
      all.pop_back_n(getLater().size());
    }

    if ((plan.isStored || plan.isResult) && !hasHostAt(id, all, partition.levelOf(id))) {
      all.push_back(useOfStore(id, planning, recipes));
      plan.firstUse = std::min(plan.firstUse, all.back().level);
    }
    for (unsigned side = 0; side < node.operands.size(); ++side) {
      if (node.isFold())
        uses[node.operands[side]].push_back(useOfFolded(id, side, planning, recipes));
      else
        for (const Use &use : all)
          uses[node.operands[side]].push_back(useOfOperand(use, id, side, planning));
    }
  }

private:
  static ArrayRef<Use> after(ArrayRef<Use> all, Level level) {
    return all.drop_while([&](const Use &use) { return use.level <= level; });
  }

  /// A widening or a view is no quicker to load than its operand, unless it spares a copy.
  bool mayBeStored(NodeId id, ArrayRef<Use> later) const {
    const Node &node = graph[id];
    auto sparesCopy = [&](const Use &use) { return needsShuffle(use, id, planning); };
    return !node.operands.empty() && !graph.widens(node) &&
           (node.kind != Node::View || partition.nodes[id].isResult ||
            (partition.nodes[id].home && llvm::any_of(later, sparesCopy)));
  }

  /// Tensor cores get windows by whole vectors only if the channels are last. With enough windows
  /// it is worth a copy of an input that lies otherwise.
  bool paysToTurn(NodeId id, ArrayRef<Use> all) const {
    constexpr int64_t FewestReads = 1 << 20;
    const Node &node = graph[id];
    const Buffer &buffer = graph.buffers[node.buffer];
    return !buffer.overwritten && !partition.nodes[id].isResult && byteSize(node.type) <= 2 &&
           llvm::any_of(all, [&](const Use &use) {
             return use.slides && use.feedsMatrix && use.index.size() == node.shape.size() &&
                    hasScatteredChannels(use, buffer, planning.sizes) &&
                    isAtMost(FewestReads, use.count, planning.sizes);
           });
  }

  /// Whether a kernel of `level` computes each element once anyway, and so can store it.
  bool hasHostAt(NodeId id, ArrayRef<Use> all, Level level) const {
    return llvm::any_of(all, [&](const Use &use) {
      return use.level == level && use.place == Use::Stream && use.weight == 1 &&
             use.count == elementCount(graph[id].shape);
    });
  }

  /// `a / b` up to 1, as coarsely as will do: each answer is a guard.
  double getShare(const Expr &a, const Expr &b) const {
    for (int64_t parts : {1, 2, 8})
      if (a == b || isAtMost(2 * b, 3 * parts * a, planning.sizes))
        return 1.0 / double(parts);
    return 1.0 / 64;
  }

  /// The most elements of the node or of any use. All times are for one of those.
  Expr findUnit(NodeId id, ArrayRef<Use> some) const {
    Expr unit = elementCount(graph[id].shape);
    for (const Use &use : some)
      if (getShare(unit, use.count) < 1)
        unit = use.count;
    return unit;
  }

  /// The uses of a stencil are shifts of each other. A thread takes a small tile of its results,
  /// and computes each element of that tile and its halo once. This is the share that then remains.
  static double getFreshShare(ArrayRef<Use> kernel) {
    constexpr double Side = 4;
    double evaluations = 1;
    for (size_t axis = 0; axis < kernel[0].index.size(); ++axis) {
      int64_t low = 0, high = 0;
      for (const Use &use : kernel) {
        const std::optional<int64_t> shift =
            (use.index[axis] - kernel[0].index[axis]).getConstant();
        if (!shift || use.place != Use::Stream)
          return 1;
        std::tie(low, high) = std::pair(std::min(low, *shift), std::max(high, *shift));
      }
      evaluations *= 1 + double(high - low) / Side;
    }
    return evaluations == 1 ? 1 : std::min(evaluations / double(kernel.size()), 1.0);
  }

  /// An attention's few warps wait for each score that they look up in a tensor about as large as
  /// all the scores. This is that time in instructions. Decoding has so few scores that it hides.
  double countLookups(NodeId id, const Recipe &recipe) const {
    constexpr double PerLookup = 200;
    const Shape &shape = graph[id].shape;
    return PerLookup * double(llvm::count_if(recipe.tables, [&](NodeId table) {
             return shape.size() > 1 && !isAtMost(shape.end()[-2], 32, planning.sizes) &&
                    isAtMost(elementCount(shape), 4 * elementCount(graph[table].shape),
                             planning.sizes);
           }));
  }

  double countInstructions(NodeId id, const Use &use, const Recipe *recipe) const {
    // A score's loads have no vectors, and halve the tile.
    constexpr double ScoreLoad = 8;
    if (use.place == Use::Score)
      return recipe ? recipe->instructions + countLookups(id, *recipe) : ScoreLoad;
    return recipe ? recipe->instructions + use.penalty : 1;
  }

  /// The time that `some` uses take to follow `recipe`, or with none to load the node.
  double getTime(NodeId id, ArrayRef<Use> some, const Recipe *recipe, const Expr &unit) const {
    const Recipe load{1, {{id, recipes.getBytes(id)}}};
    const Expr elements = elementCount(graph[id].shape);
    double time = 0;
    while (!some.empty()) {
      const Use &first = some.front();
      auto isAlongside = [&](const Use &use) {
        return use.level == first.level && use.kernel == first.kernel;
      };
      const ArrayRef<Use> kernel = some.take_while(isAlongside);
      some = some.drop_front(kernel.size());
      Work work;
      const double share = recipe ? getFreshShare(kernel) : 1;
      for (const Use &use : kernel) {
        work.instructions += share * use.weight * countInstructions(id, use, recipe);
        // Its sector passes through the L1 cache twice: as it arrives, and as it is read.
        if (recipe && crossesLookups(use, id, graph))
          work = work + Work{.cacheBytes = SectorBytes, .wavefronts = 2};
      }
      // A kernel reads each element from memory once, and may be reading a source already.
      const double distinct = std::min(double(kernel.size()), getShare(elements, first.count) /
                                                                  getShare(first.count, elements));
      for (auto [source, bytes] : (recipe ? *recipe : load).sources)
        if (llvm::none_of(ArrayRef<Use>(uses[source]).take_back(MostUses), isAlongside))
          work = work + Work::moving(bytes * distinct);
      time += getShare(first.count, unit) * recipes.getTime(work, first.base);
    }
    return time;
  }

  /// The time to write so many `bytes` for each of the node's elements.
  double getTime(NodeId id, double bytes, const Expr &unit) const {
    return getShare(elementCount(graph[id].shape), unit) * recipes.getTime(Work::moving(bytes));
  }

  double getWritten(NodeId id) const {
    return partition.nodes[id].isResult ? 0 : recipes.getBytes(id);
  }

  void weighAtHome(NodeId id, ArrayRef<Use> later) {
    bool &isStored = partition.nodes[id].isStored;
    isStored = later.size() > MostUses || llvm::any_of(later, std::mem_fn(&Use::feedsMatrix));
    if (isStored || later.empty())
      return;
    const Recipe recipe = recipes.of(id);
    const Expr unit = findUnit(id, later);
    // An epilogue loads nothing but for what it stores. A value that lives on, such as a running
    // sum, needs those loads sooner or later, and putting them off keeps its sources in memory.
    double moved = getWritten(id);
    const Space &own = partition.spaceOf(*partition.nodes[id].home);
    const bool loadsForIt = partition.isInEpilogue(id) && later.front().level == later.back().level;
    for (auto [source, bytes] : recipe.sources)
      if (const std::optional<Home> &home = partition.nodes[source].home;
          loadsForIt && !(home && &partition.spaceOf(*home) == &own))
        moved += bytes;
    isStored = getTime(id, later, nullptr, unit) + getTime(id, moved, unit) <=
               getTime(id, later, &recipe, unit) + getTime(id, recipe.written, unit);
  }

  void weighWithNoHome(NodeId id, ArrayRef<Use> all) {
    NodePlan &plan = partition.nodes[id];
    const Expr elements = elementCount(graph[id].shape);
    auto isForScores = [](const Use &use) { return use.place == Use::Score; };
    const bool isNeededOnce = all.size() == 1 && all[0].count == elements && !plan.isResult &&
                              !crossesLookups(all[0], id, graph);
    if (all.empty() || (isNeededOnce && !isForScores(all[0])))
      return;
    const Recipe recipe = recipes.of(id);
    if ((isNeededOnce && countLookups(id, recipe) == 0) ||
        (recipe.masks && llvm::any_of(all, isForScores)) ||
        (!recipe.computes && !plan.isResult && llvm::none_of(all, std::mem_fn(&Use::feedsMatrix))))
      return;

    const Expr unit = findUnit(id, all);
    const Level first = all.front().level;
    const ArrayRef<Use> later = after(all, first), early = all.drop_back(later.size());
    const bool hasHost = hasHostAt(id, early, first);
    const double again = getTime(id, all, &recipe, unit) + getTime(id, recipe.written, unit);
    const double hosted = getTime(id, early, &recipe, unit) + getTime(id, later, nullptr, unit) +
                          getTime(id, getWritten(id) + recipe.written, unit);
    // A result with no host has a kernel of its own anyway.
    const bool isPaidFor = plan.isResult && !hasHost;
    const Work own = recipe.getWork() + Work::moving(getWritten(id) + recipe.written);
    const double apart = getTime(id, all, nullptr, unit) +
                         (isPaidFor ? 0 : getShare(elements, unit) * recipes.getTime(own, Work()));

    const double gain = (hasHost ? std::min(again, hosted) : again) - apart;
    auto paysOver = [&](const Expr &count) {
      return outweighs(gain, count, isPaidFor ? 0 : 1 - recipe.launches, planning.sizes);
    };
    if (std::max(early.size(), later.size()) > MostUses ||
        paysOver(planning.options.fewestElements) || paysOver(unit))
      std::tie(plan.isStored, plan.level) = std::pair(true, first - 1);
    else if (hasHost)
      std::tie(plan.isStored, plan.level) = std::pair(!later.empty() && hosted <= again, first);
  }

  void layOut(NodeId id, ArrayRef<Use> loads) {
    NodePlan &plan = partition.nodes[id];
    if (plan.why.empty())
      plan.why = loads.empty() || loads.back().why.empty() ? "it would be computed too often"
                                                           : loads.back().why;
    if (plan.isResult)
      return;
    plan.storedAs = recipes.findRounding(id);
    plan.order = chooseOrder(id, loads, planning, recipes);
    // A gap between rows would keep a reader that cuts them up out of the matmul's epilogue.
    auto takesWholeRows = [](const Use &use) {
      return use.index.empty() || llvm::is_contained(use.axes, use.index.back());
    };
    plan.isTiled = llvm::any_of(loads, std::mem_fn(&Use::feedsMatrix)) ||
                   (partition.isInEpilogue(id) && llvm::all_of(loads, takesWholeRows));
  }

  const Planning &planning;
  const Graph &graph;
  Partition &partition;
  Recipes recipes;
  std::vector<SmallVector<Use, 0>> uses;
};

} // namespace

void planStorage(const Planning &planning) {
  const auto room = static_cast<Level>(planning.graph.nodes.size());
  for (NodePlan &plan : planning.partition.nodes)
    plan.level *= room;
  for (Space &space : planning.partition.spaces)
    space.level *= room;
  StoragePlanner planner(planning);
  for (NodeId id = room; id-- > 0;)
    planner.visit(id);
}

} // namespace tcc
