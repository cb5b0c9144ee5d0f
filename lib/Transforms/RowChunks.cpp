// The logits of a language model are a huge product, whose rows are reduced, turned into their
// gradient, and multiplied again. Each row needs no other. So this takes the rows a chunk at a
// time, and writes each chunk's logits, and then their gradient, over the last. No product is
// repeated.

#include "tcc/IR/Rewrite.h"
#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

namespace tcc {
namespace {

/// The neighbouring axes of a node that count the rows. A sum over the rows has none.
struct Rows {
  unsigned first = 0, count = 0;

  bool operator==(const Rows &) const = default;
  bool has(unsigned axis) const { return axis >= first && axis < first + count; }
  ArrayRef<Expr> in(ArrayRef<Expr> entries) const { return entries.slice(first, count); }
  Index replace(Index entries, ArrayRef<Expr> own) const {
    entries.insert(entries.erase(entries.begin() + first, entries.begin() + first + count),
                   own.begin(), own.end());
    return entries;
  }
};

/// The work on a product's rows, as far as the next contractions.
struct Region {
  Region(const Graph &graph, NodeId product);

  std::optional<Rows> findRows(const Node &node) const;
  bool isLarge(NodeId id) const {
    return graph[id].kind == Node::Contract
               ? id == product
               : elementCount(graph[id].shape) == elementCount(graph[product].shape);
  }

  const Graph &graph;
  NodeId product;
  llvm::DenseMap<NodeId, Rows> members;
  /// The values that must be stored: the product, and what the contractions take.
  llvm::DenseSet<NodeId> stored;
  /// Whether it has such contractions and reductions, and nothing else needs a large value whole.
  bool isWorthIt = false;
};

Region::Region(const Graph &graph, NodeId product) : graph(graph), product(product) {
  members[product] = {0, 1};
  // These need all chunks.
  llvm::DenseSet<NodeId> later;
  auto isLater = [&](NodeId id) { return later.contains(id); };
  auto isWhole = [&](NodeId id) { return members.count(id) && !isLater(id) && isLarge(id); };
  bool reduces = false;
  for (NodeId id = product + 1; id < graph.nodes.size(); ++id) {
    const Node &node = graph[id];
    const bool waits = llvm::any_of(node.operands, isLater);
    if (!waits && llvm::none_of(node.operands, [&](NodeId x) { return members.count(x); }))
      continue;
    const std::optional<Rows> rows = waits ? std::nullopt : findRows(node);
    if (!rows && llvm::any_of(node.operands, isWhole))
      return;
    if (!rows || rows->count == 0 || node.kind == Node::Contract)
      later.insert(id);
    if (!rows)
      continue;
    members[id] = *rows;
    reduces |= node.kind == Node::Reduce && rows->count != 0;
    for (NodeId operand : node.operands) {
      while (graph[operand].kind == Node::View)
        operand = graph[operand].operands[0];
      if (node.kind == Node::Contract && isWhole(operand))
        stored.insert(operand);
    }
  }
  isWorthIt = reduces && !stored.empty() && llvm::none_of(graph.results, isWhole);
  const bool isCast = countUses(graph)[product] == 1 && graph[product + 1].kind == Node::Cast &&
                      graph[product + 1].operands[0] == product;
  stored.insert(product + isCast);
}

std::optional<Rows> Region::findRows(const Node &node) const {
  const NodeId *operand =
      llvm::find_if(node.operands, [&](NodeId id) { return members.count(id); });
  const Rows from = members.lookup(*operand);
  const unsigned side = operand - node.operands.begin();
  auto agrees = [&](NodeId id) { return !members.count(id) || members.lookup(id) == from; };
  if (node.keepsIndex())
    return llvm::all_of(node.operands, agrees) ? std::optional(from) : std::nullopt;
  if (node.kind == Node::Contract && node.shape.size() == 2 && from.count == 1 &&
      (side == 1 || !members.count(node.operands[1])))
    return from.first == side ? from : Rows();
  if (node.kind == Node::Reduce) {
    const unsigned among = llvm::count_if(node.axes, [&](unsigned axis) { return from.has(axis); });
    const unsigned before = llvm::lower_bound(node.axes, from.first) - node.axes.begin();
    if (among == 0 || (among == from.count && node.reducer == Reducer::Sum))
      return among == 0 ? Rows{from.first - before, from.count} : Rows();
  }
  if (node.kind != Node::View &&
      (node.kind != Node::Gather || from.has(node.axes[0]) || members.count(node.operands[1])))
    return std::nullopt;
  const Expr row = flatten(from.in(node.map), from.in(graph[*operand].shape));
  const Index axes = axesOf(node.shape), others = from.replace(node.map, {});
  auto moves = [&](const Expr &axis) {
    return axis != 0 && llvm::any_of(others, [&](const Expr &at) { return at.uses(axis); });
  };
  for (unsigned first = 0; first < axes.size(); ++first)
    for (Rows own{first, 1}; own.first + own.count <= axes.size(); ++own.count)
      if (elementCount(own.in(node.shape)) == graph[product].shape[0] &&
          flatten(own.in(axes), own.in(node.shape)) == row && llvm::none_of(own.in(axes), moves))
        return own;
  return std::nullopt;
}

class Chunker {
public:
  Chunker(Graph &graph, const Region &region, int64_t count)
      : graph(graph), old(graph.nodes), region(region), count(count),
        rows(old[region.product].shape[0]), longest(ceilDiv(rows, count)), moved(old.size()) {}

  /// The chunks are made when the last of the region is reached, one after the other.
  void run() {
    NodeId last = 0;
    for (NodeId id : llvm::make_first_range(region.members))
      last = std::max(last, id);
    std::vector<NodeId> waiting;
    std::vector<bool> waits(old.size());
    graph.nodes.clear();
    for (NodeId id = 0; id < old.size(); ++id) {
      waits[id] =
          id <= last && (region.members.count(id) ||
                         llvm::any_of(old[id].operands, [&](NodeId x) { return waits[x]; }));
      if (waits[id])
        waiting.push_back(id);
      else
        keep(id);
      if (id != last)
        continue;
      for (int64_t i = 0; i < count; ++i)
        addChunk(i, waiting);
      for (NodeId each : waiting)
        region.members.count(each) ? join(each) : keep(each);
    }
    for (NodeId &result : graph.results)
      result = moved[result];
    dropDeadNodes(graph);
  }

private:
  void keep(NodeId id) {
    Node node = old[id];
    for (NodeId &operand : node.operands)
      operand = moved[operand];
    moved[id] = graph.add(std::move(node));
  }

  /// Of a node with these rows, in the current chunk.
  Index indexWhole(const Shape &whole, const Rows &own) const {
    const Index axes = axesOf(own.replace(whole, length));
    return Rows{own.first, 1}.replace(axes, unflatten(start + axes[own.first], own.in(whole)));
  }

  NodeId take(NodeId id, const Rows &own) {
    if (region.members.count(id) || old[id].shape.empty())
      return region.members.count(id) ? pieces[id].back() : moved[id];
    return graph.add(makeView(graph, moved[id], own.replace(old[id].shape, length),
                              indexWhole(old[id].shape, own)));
  }

  NodeId makePiece(NodeId id) {
    Node node = old[id];
    const Rows own = region.members.lookup(id), from = region.members.lookup(node.operands[0]);
    if (own.count != 0)
      node.shape = own.replace(node.shape, length);
    if (!node.map.empty())
      node.map = from.replace(atIndex(node.map, indexWhole(old[id].shape, own)),
                              axesOf(node.shape)[own.first]);
    for (unsigned &axis : node.axes)
      axis = from.has(axis) ? from.first : axis > from.first ? axis + 1 - from.count : axis;
    node.axes.erase(llvm::unique(node.axes, std::equal_to()), node.axes.end());
    for (unsigned side = 0; side < node.operands.size(); ++side) {
      NodeId &operand = node.operands[side];
      operand = node.kind != Node::Contract ? take(operand, own)
                : own.count == 0            ? take(operand, {1 - side, 1})
                : own.first == side         ? take(operand, own)
                                            : moved[operand];
    }
    return graph.add(std::move(node));
  }

  NodeId write(NodeId base, NodeId values, Op op, Index map) {
    Node node = makeNode(Node::Scatter, graph[base], {base, values});
    std::tie(node.op, node.map) = std::tie(op, map);
    return graph.add(std::move(node));
  }

  /// The same value, read from where it has been written over the last one of its type.
  NodeId store(NodeId id, unsigned rowAxis) {
    // The copy engine is quickest with whole lines.
    constexpr int64_t Line = 64;
    const Node node = graph[id];
    const DType type = node.mayRoundTo.value_or(node.type);
    const Expr &columns = old[region.product].shape[1];
    const Index axes = axesOf(node.shape);
    const Rows own{rowAxis, 1};
    const Index map = {axes[rowAxis], flatten(own.replace(axes, {}), own.replace(node.shape, {}))};
    auto [room, isFirst] = rooms.try_emplace(type);
    if (isFirst)
      room->second = graph.add(makeView(graph, graph.add(makeConstant(Scalar{type}, node.location)),
                                        {longest, ceilDiv(columns, Line) * Line}, {}));
    room->second = write(room->second, addCast(graph, id, type), Op::Select, map);
    // What the first chunk leaves out is never read.
    graph.nodes[room->second].covers = isFirst;
    return addCast(graph, graph.add(makeView(graph, room->second, node.shape, map)), node.type);
  }

  void addChunk(int64_t number, ArrayRef<NodeId> nodes) {
    start = longest * number;
    length = number + 1 < count ? longest : rows - start;
    for (NodeId id : nodes) {
      if (!region.members.count(id))
        continue;
      const Rows own = region.members.lookup(id);
      NodeId piece = makePiece(id);
      if (region.stored.contains(id))
        piece = store(piece, own.first);
      // A sum of many terms is kept up to date in place, and unrounded. Its last term meets it on
      // its way out.
      if (own.count == 0 && (count > 2 || graph[piece].mayRoundTo != DType::BF16))
        graph.nodes[piece].mayRoundTo.reset();
      if (own.count == 0 && number != 0)
        piece = number + 1 < count
                    ? write(pieces[id].back(), piece, Op::Add, axesOf(old[id].shape))
                    : graph.add(makeElementwise(Op::Add, old[id], {pieces[id].back(), piece}));
      pieces[id].push_back(piece);
    }
  }

  void join(NodeId id) {
    const Rows own = region.members.lookup(id);
    const Shape &shape = old[id].shape;
    moved[id] = pieces[id].back();
    if (own.count == 0)
      return;
    Node concat = makeNode(Node::Concat, old[id], pieces[id]);
    concat.shape = own.replace(shape, rows);
    concat.axes = {own.first};
    const Index axes = axesOf(shape);
    moved[id] = graph.add(makeView(graph, count > 1 ? graph.add(std::move(concat)) : moved[id],
                                   shape, own.replace(axes, flatten(own.in(axes), own.in(shape)))));
  }

  Graph &graph;
  const std::vector<Node> old;
  const Region &region;
  const int64_t count;
  const Expr rows, longest;
  Expr start, length;
  std::vector<NodeId> moved;
  llvm::DenseMap<NodeId, SmallVector<NodeId>> pieces;
  std::map<DType, NodeId> rooms;
};

} // namespace

void chunkLargeProducts(Graph &graph, int64_t mostElements) {
  // A shallower product of 16-bit floats is never stored: it is part of a chain.
  constexpr int64_t DeepestInChain = 256, MostChunks = 16, MostProducts = 8;
  int64_t tried = 0;
  for (NodeId id = graph.nodes.size(); id-- > 0 && tried < MostProducts;) {
    const Node &node = graph[id];
    const Expr elements = elementCount(node.shape);
    if (node.kind != Node::Contract || node.shape.size() != 2 ||
        !graph.sizes.atMost(mostElements + 1, elements) ||
        (isHalf(graph[node.operands[0]].type) &&
         graph.sizes.atMost(graph[node.operands[0]].shape[1], DeepestInChain)))
      continue;
    ++tried;
    const Region region(graph, id);
    if (!region.isWorthIt)
      continue;
    // With several chunks, their sums over the rows take room too.
    Expr sums;
    for (const auto &[member, own] : region.members)
      sums += own.count == 0 ? elementCount(graph[member].shape) : 0;
    const int64_t count =
        graph.sizes.atMost(elements, mostElements + sums)
            ? 1
            : std::min(
                  ceilDiv(graph.sizes.sizeClass(elements).value_or(0), mostElements).getOffset(),
                  MostChunks);
    const Expr rows = node.shape[0];
    if (count > 0 && graph.sizes.decide(less(ceilDiv(rows, count) * (count - 1), rows)) == true) {
      Chunker(graph, region, count).run();
      id = std::min<NodeId>(id, graph.nodes.size());
    }
  }
}

} // namespace tcc
