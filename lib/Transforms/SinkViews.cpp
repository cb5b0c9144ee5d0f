// The normal form of views. Neighbouring views are composed, so that a pair that undo each other
// vanish. A view that only rearranges elements sinks below the work on them, which is then done in
// the order in which its operands lie in memory. So `f(x.T).T`, and `f(x)` of an `x` with other
// strides, are `f(x)` to every later pass, and what is stored lies as it was computed.

#include "Rules.h"
#include "ValueTable.h"

#include "tcc/IR/Digits.h"
#include "tcc/IR/Placement.h"
#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

namespace tcc {
namespace {

/// The axes of `shape` from the longest stride in `offset` to the shortest, if each has a stride.
Order sortByStride(const Expr &offset, ArrayRef<Expr> shape, Sizes &sizes) {
  Order order = naturalOrder(shape.size());
  const SmallVector<LinearTerm> terms = linearTerms(offset);
  const Index axes = axesOf(shape);
  SmallVector<std::pair<unsigned, Expr>> strides;
  for (unsigned axis : order) {
    const auto *term = llvm::find_if(terms, [&](auto &t) { return t.factor == axes[axis]; });
    if (shape[axis] != 1 && (term == terms.end() || !term->coefficient.isNonNegative()))
      return order;
    if (shape[axis] != 1)
      strides.emplace_back(axis, term->coefficient);
  }
  llvm::stable_sort(strides, [&](const auto &a, const auto &b) {
    return !exactDiv(b.second, a.second) &&
           (exactDiv(a.second, b.second) || sizes.atMost(b.second + 1, a.second));
  });
  const auto *next = strides.begin();
  for (unsigned axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] != 1)
      order[axis] = (next++)->first;
  return order;
}

/// A view's axes in the order of the operand's that they move along. Windows need this: they share
/// their stride with their taps.
Order sortByEntry(const Node &view) {
  const Index axes = axesOf(view.shape);
  auto rank = [&](unsigned axis) {
    const auto last = llvm::find_if(llvm::reverse(view.map), [&](const Expr &at) {
      return axes[axis] != 0 && at.uses(axes[axis]);
    });
    return view.map.rend() - last;
  };
  Order order = naturalOrder(axes.size());
  llvm::stable_sort(order, [&](unsigned a, unsigned b) { return rank(a) < rank(b); });
  return order;
}

Order undo(const Order &order) {
  Order back(order.size());
  for (unsigned axis = 0; axis < order.size(); ++axis)
    back[order[axis]] = axis;
  return back;
}

class Sinker {
public:
  explicit Sinker(Graph &graph) : graph(graph), table(graph) {}

  NodeId add(Node node) {
    location = node.location;
    for (NodeId &operand : node.operands)
      if (const auto found = reducedAs.find(operand); found != reducedAs.end())
        operand = found->second;
    if (node.kind == Node::View)
      return addView(node.operands[0], node.shape, node.map, node.name);
    if (node.kind == Node::Elementwise || node.kind == Node::Reduce)
      if (const Replacement broadcast = sinkBroadcast(node))
        return *broadcast;
    if (node.keepsIndex())
      return addElementwise(std::move(node));
    if (node.kind == Node::Reduce || node.kind == Node::Concat)
      return addAlongAxes(std::move(node));
    const NodeId id = table.intern(node);
    if (node.kind == Node::Iota)
      hasNoOrder.insert(id);
    if (node.kind == Node::Contract)
      ofProducts.insert(id);
    return node.kind == Node::Input
               ? sortAxes(id, sortByStride(graph.buffers[node.buffer].offsetOf(axesOf(node.shape)),
                                           node.shape, graph.sizes))
               : id;
  }

private:
  /// Of a view: where its element is among those of its operand.
  Expr getPosition(NodeId id) const {
    const Node &node = graph[id];
    return node.kind == Node::View ? flatten(node.map, graph[node.operands[0]].shape)
                                   : flatten(axesOf(node.shape), node.shape);
  }

  /// Makes `view` look through the view that is its operand, unless the map would grow long.
  bool compose(Node &view) const {
    constexpr size_t MostDivisions = 6;
    const Node &inner = graph[view.operands[0]];
    if (inner.kind != Node::View)
      return false;
    const Index map = atIndex(inner.map, view.map);
    if (countDivisions(map) > std::max(MostDivisions, countDivisions(view.map)) ||
        !llvm::all_of(map, std::mem_fn(&Expr::isValid)))
      return false;
    std::tie(view.map, view.operands) = std::tie(map, inner.operands);
    return true;
  }

  bool isIdentity(const Node &view) const {
    return view.shape == graph[view.operands[0]].shape && view.map == axesOf(view.shape);
  }

  NodeId addView(NodeId operand, const Shape &shape, const Index &map, StringRef name = "",
                 bool isSorted = false) {
    Node view = makeView(graph, operand, shape, map);
    view.name = name;
    view.location = location;
    // What rearranges a slice stays apart from it, so that it can sink.
    if (inverses.count(operand) || hasNoOrder.contains(operand) ||
        elementCount(shape) != elementCount(graph[operand].shape))
      compose(view);
    const NodeId source = view.operands[0];
    if (isIdentity(view))
      return source;
    const NodeId id = table.intern(view);
    if (graph.broadcasts(view) || hasNoOrder.contains(source) || view.map.empty())
      hasNoOrder.insert(id);
    else if (std::optional<Index> inverse = invert(view.map, graph[source].shape, shape))
      inverses[id] = std::move(*inverse);
    else if (!isSorted)
      return sortAxes(id, view.slides() ? sortByEntry(view)
                                        : sortByStride(getPosition(id), shape, graph.sizes));
    return id;
  }

  Node makePermutation(NodeId id, const Order &order) const {
    const Shape shape = permute(graph[id].shape, order);
    return makeView(graph, id, shape, permute(axesOf(shape), undo(order)));
  }

  NodeId addPermutation(NodeId id, const Order &order) {
    const Node view = makePermutation(id, order);
    return addView(id, view.shape, view.map);
  }

  /// The node with its axes in this order, as a value below which nothing sinks.
  NodeId settle(NodeId id, const Order &order) {
    Node view = makePermutation(id, order);
    if (!isIdentity(view))
      compose(view);
    const NodeId settled = isIdentity(view) ? view.operands[0] : table.intern(view);
    inverses.erase(settled);
    return settled;
  }

  /// The node as a permutation of one whose axes lie in this order.
  NodeId sortAxes(NodeId id, const Order &order) {
    if (llvm::is_sorted(order))
      return id;
    // With some sizes no inverse is found for it, and to sort it would only make it again.
    const Node view = makePermutation(settle(id, order), undo(order));
    return addView(view.operands[0], view.shape, view.map, "", /*isSorted=*/true);
  }

  /// The operand whose order the work follows: that of a matmul, in whose epilogue it may run, or
  /// else the one that most of them have in memory.
  std::optional<NodeId> chooseLead(const Node &node) const {
    SmallVector<NodeId> voters;
    llvm::copy_if(node.operands, std::back_inserter(voters),
                  [&](NodeId id) { return !graph[id].shape.empty() && !hasNoOrder.contains(id); });
    for (NodeId id : voters)
      if (ofProducts.contains(inverses.count(id) ? graph[id].operands[0] : id))
        return id;
    auto orderOf = [&](NodeId id) {
      return inverses.count(id) ? getPosition(id) : flatten(axesOf(node.shape), node.shape);
    };
    if (node.keepsIndex() && voters.size() == 3 && orderOf(voters[1]) == orderOf(voters[2]))
      return voters[1];
    return voters.empty() ? std::nullopt : std::optional(voters[0]);
  }

  /// A broadcast also sinks below a cast, and so does a slice of a computed value below a rounding.
  /// The few or narrow elements can then be stored.
  bool sinksBelowCast(const Node &node) const {
    Capture x, slice;
    return match(graph, node, cast(named(slice, view(x)))) &&
           (graph.broadcasts(graph[slice]) ||
            (byteSize(node.type) < byteSize(graph[x].type) && graph[x].kind != Node::View &&
             !graph[x].operands.empty()));
  }

  /// Does elementwise work or a reduction once along the axes on which no operand depends.
  Replacement sinkBroadcast(Node node) {
    const Shape shape = node.shape, whole = graph[node.operands[0]].shape.empty()
                                                ? shape
                                                : graph[node.operands[0]].shape;
    Shape fewer = whole;
    const Index axes = axesOf(whole);
    for (unsigned axis = 0; axis < whole.size(); ++axis) {
      auto varies = [&](NodeId id) {
        return graph[id].kind != Node::View ? !graph[id].shape.empty()
                                            : llvm::any_of(graph[id].map, [&](const Expr &at) {
                                                return at.uses(axes[axis]);
                                              });
      };
      if (whole[axis] != 1 && !llvm::is_contained(node.axes, axis) &&
          llvm::none_of(node.operands, varies))
        fewer[axis] = 1;
    }
    if (fewer == whole)
      return std::nullopt;
    for (NodeId &operand : node.operands)
      if (!graph[operand].shape.empty())
        operand =
            addView(graph[operand].operands[0], fewer, atIndex(graph[operand].map, axesOf(fewer)));
    node.shape = selectAxes(fewer, node, /*reduced=*/false);
    Index map = axesOf(shape);
    for (auto [at, extent] : llvm::zip(map, node.shape))
      at = extent == 1 ? 0 : at;
    return addView(add(std::move(node)), shape, map);
  }

  NodeId addElementwise(Node node) {
    const std::optional<NodeId> lead = chooseLead(node);
    if (sinksBelowCast(node)) {
      const Node slice = graph[node.operands[0]];
      node.operands = slice.operands;
      node.shape = graph[slice.operands[0]].shape;
      return addView(addElementwise(std::move(node)), slice.shape, slice.map);
    }
    if (!lead || !inverses.count(*lead)) {
      const NodeId id = table.intern(std::move(node));
      if (!lead)
        hasNoOrder.insert(id);
      else if (ofProducts.contains(*lead))
        ofProducts.insert(id);
      return id;
    }
    const Node view = graph[*lead];
    const Index inverse = inverses[*lead];
    node.shape = graph[view.operands[0]].shape;
    for (NodeId &operand : node.operands)
      if (!graph[operand].shape.empty())
        operand = inverses.count(operand) && graph[operand].map == view.map &&
                          graph[graph[operand].operands[0]].shape == node.shape
                      ? graph[operand].operands[0]
                      : addView(operand, node.shape, inverse);
    return addView(addElementwise(std::move(node)), view.shape, view.map);
  }

  /// Where a folded axis is made of several that lie apart in memory, folds those instead.
  bool splitFoldedAxes(Node &reduce) {
    constexpr size_t MostAxes = 8;
    const Shape shape = graph[reduce.operands[0]].shape;
    SmallVector<Digit> digits = findDigits(getPosition(reduce.operands[0]));
    llvm::stable_sort(digits, [](const Digit &a, const Digit &b) {
      return a.stride != b.stride && exactDiv(a.stride, b.stride);
    });
    Shape fine;
    Order folded;
    for (auto [axis, at] : llvm::zip(naturalOrder(shape.size()), axesOf(shape))) {
      const bool isFolded = llvm::is_contained(reduce.axes, axis);
      Shape extents;
      for (const Digit &digit : digits)
        if (isFolded && digit.variable == at)
          extents.push_back(digit.extent);
      if (extents.empty() || elementCount(extents) != shape[axis])
        extents = {shape[axis]};
      for (const Expr &extent : extents) {
        if (isFolded)
          folded.push_back(fine.size());
        fine.push_back(extent);
      }
    }
    if (fine.size() == shape.size() || fine.size() > MostAxes)
      return false;
    reduce.operands = {addView(reduce.operands[0], fine, reshapeMap(shape, fine))};
    reduce.axes.assign(folded.begin(), folded.end());
    return true;
  }

  NodeId addAlongAxes(Node node) {
    const std::optional<NodeId> lead = chooseLead(node);
    if (!lead || !inverses.count(*lead) || (findsPosition(node.reducer) && node.axes.size() > 1))
      return table.intern(std::move(node));
    if (node.kind == Node::Reduce && !findsPosition(node.reducer) && splitFoldedAxes(node)) {
      const Shape whole = graph[*lead].shape;
      const NodeId fine = node.operands[0], id = addAlongAxes(std::move(node));
      const NodeId again = reducedAs.count(fine) ? reducedAs[fine] : fine;
      const NodeId merged = addView(again, whole, reshapeMap(graph[fine].shape, whole));
      reducedAs[*lead] = merged;
      return id;
    }
    const Order order = sortByStride(getPosition(*lead), graph[*lead].shape, graph.sizes);
    const Order back = undo(order), axes(node.axes.begin(), node.axes.end());
    for (unsigned &axis : node.axes)
      axis = back[axis];
    llvm::sort(node.axes);
    if (node.kind == Node::Concat) {
      for (NodeId &operand : node.operands)
        operand = addPermutation(operand, order);
      node.shape = permute(node.shape, order);
      return addPermutation(table.intern(std::move(node)), back);
    }
    // What follows a reduction is done in its operand's shape, where patterns look for both.
    node.operands = {settle(*lead, order)};
    const NodeId again = addPermutation(node.operands[0], back);
    reducedAs[*lead] = again;
    node.shape = selectAxes(graph[node.operands[0]].shape, node, /*reduced=*/false);
    Order kept;
    for (unsigned axis : order)
      if (!llvm::is_contained(axes, axis))
        kept.push_back(axis - llvm::count_if(axes, [&](unsigned gone) { return gone < axis; }));
    return addPermutation(table.intern(std::move(node)), undo(kept));
  }

  Graph &graph;
  ValueTable table;
  Location location;
  /// Of each view that may sink, the map that undoes it.
  llvm::DenseMap<NodeId, Index> inverses;
  /// Broadcasts and positions, which any order suits.
  llvm::DenseSet<NodeId> hasNoOrder;
  /// Contractions, and the elementwise work that has kept their order.
  llvm::DenseSet<NodeId> ofProducts;
  /// What stands for a view once it has been reduced.
  llvm::DenseMap<NodeId, NodeId> reducedAs;
};

} // namespace

void sinkViews(Graph &graph) {
  Sinker sinker(graph);
  rewriteGraph(graph, [&](Node node, NodeId) { return sinker.add(std::move(node)); });
  simplify(graph);
}

} // namespace tcc
