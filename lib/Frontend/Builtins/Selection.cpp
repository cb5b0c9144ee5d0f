// An `arange` among the indices is only another way to walk an axis, so it goes into the map. The
// other indices become one, the position among the elements that they can reach.

#include "Selection.h"

#include "../Elementwise.h"

#include "tcc/IR/Digits.h"

namespace tcc::frontend {

Shape Selection::getDomain() const {
  Shape domain = shape;
  domain.push_back(limit);
  return domain;
}

bool Selection::walks(unsigned axis) const { return usesAxis(map, axesOf(shape)[axis]); }

Shape broadcastIndices(GraphBuilder &b, ArrayRef<AxisIndex> indices) {
  Shape inner;
  for (const AxisIndex &index : indices) {
    std::string clash;
    const std::optional<Shape> both =
        broadcastShapes(b, inner, b[index.node].shape, "an index", clash);
    if (!both)
      fail("cannot broadcast indices of shape " + describe(inner) + " with those of shape " +
           describe(b[index.node].shape) + ": " + clash);
    inner = *both;
  }
  return inner;
}

namespace {

/// An element of a node that is no View.
struct Origin {
  NodeId node;
  Index index;
};

} // namespace

static Origin findOrigin(const GraphBuilder &b, NodeId node, Index index) {
  constexpr size_t MostDivisions = 4;
  for (; b[node].kind == Node::View && countDivisions(index) <= MostDivisions;
       node = b[node].operands[0])
    index = atIndex(b[node].map, index);
  if (b[node].shape.empty())
    index.clear();
  return {node, index};
}

/// The value, if it rises by equal steps along one of `axes`, and stays below `extent`.
static std::optional<Expr> asWalk(GraphBuilder &b, const Origin &origin, ArrayRef<Expr> axes,
                                  ArrayRef<Expr> shape, const Expr &extent) {
  if (b[origin.node].kind != Node::Iota)
    return std::nullopt;
  const Expr value = atIndex(b[origin.node].map[0], origin.index);
  const Expr start = value.substitute(axes, Index(axes.size()));
  for (auto [axis, length] : llvm::zip(axes, shape)) {
    const Expr step = axis == 0 ? 1 : value.substitute(axis, Expr(1)) - start;
    if (step.getConstant() > 0 && value == start + step * axis &&
        b.sizes.decide(lessOrEqual(0, start)) == true &&
        b.sizes.decide(less(start + step * (length - 1), extent)) == true)
      return value;
  }
  return std::nullopt;
}

/// The row-major position of `indices`, which is out of range if any of them is.
static NodeId linearize(GraphBuilder &b, ArrayRef<NodeId> indices, ArrayRef<Expr> extents) {
  if (indices.size() == 1)
    return indices[0];
  const NodeId zero = b.constant(Scalar::ofInteger(DType::I64, 0));
  NodeId position = zero, inside = b.constant(Scalar::ofInteger(DType::Bool, 1));
  for (auto [index, extent] : llvm::zip(indices, extents)) {
    const NodeId size = b.iota({}, extent);
    const NodeId at = b.apply(
        Op::Select, {b.apply(Op::Lt, {index, zero}), b.apply(Op::Add, {index, size}), index});
    for (NodeId holds : {b.apply(Op::Ge, {at, zero}), b.apply(Op::Lt, {at, size})})
      inside = b.apply(Op::And, {inside, holds});
    position = b.apply(Op::Add, {b.apply(Op::Mul, {position, size}), at});
  }
  return b.apply(Op::Select, {inside, position, b.constant(missingValue(DType::I64))});
}

void joinIndices(GraphBuilder &b, const Shape &whole, ArrayRef<AxisIndex> indices,
                 const Shape &inner, Selection &selection) {
  const Index axes = axesOf(selection.shape);
  const ArrayRef<Expr> innerAxes = ArrayRef<Expr>(axes).slice(selection.first, inner.size());
  SmallVector<std::pair<unsigned, Origin>, 1> fromData;
  Shape varying(axes.size(), 1), extents;
  for (auto [axis, node] : indices) {
    Index at = llvm::to_vector<4>(innerAxes.take_back(b[node].shape.size()));
    for (auto [entry, extent] : llvm::zip(at, b[node].shape))
      entry = extent == 1 ? 0 : entry;
    const Origin origin = findOrigin(b, node, at);
    if (const std::optional<Expr> walk = asWalk(b, origin, innerAxes, inner, whole[axis])) {
      selection.map[axis] = *walk;
      continue;
    }
    fromData.emplace_back(axis, origin);
    extents.push_back(whole[axis]);
    for (auto [extent, each, length] : llvm::zip(varying, axes, selection.shape))
      extent = usesAxis(origin.index, each) ? length : extent;
  }
  if (fromData.empty())
    return;

  selection.limit = elementCount(extents);
  SmallVector<NodeId, 2> nodes;
  for (auto [index, at] :
       llvm::zip(fromData, unflatten(axesOf(selection.getDomain()).back(), extents))) {
    selection.map[index.first] = at;
    nodes.push_back(b.view(index.second.node, varying, index.second.index));
  }
  selection.index = linearize(b, nodes, extents);
}

NodeId readSelection(GraphBuilder &b, NodeId x, const Selection &selection) {
  if (!selection.index)
    return b.view(x, selection.shape, selection.map);
  // The table has the axes that walk, and one for the index.
  const Index axes = axesOf(selection.shape);
  Axes kept;
  for (unsigned axis = 0; axis < axes.size(); ++axis)
    if (selection.walks(axis))
      kept.push_back(axis);
  const unsigned along = llvm::lower_bound(kept, selection.first) - kept.begin();
  kept.insert(kept.begin() + along, axes.size());
  const Shape domain = selection.getDomain(), shape = permute(domain, kept);
  Index inTable(domain.size());
  for (auto [axis, at] : llvm::zip(kept, axesOf(shape)))
    inTable[axis] = at;
  const NodeId table = b.view(x, shape, atIndex(selection.map, inTable));
  return b.gather(table, b.broadcast(*selection.index, selection.shape), along,
                  permute(axesOf(domain), kept));
}

Selection findSelection(GraphBuilder &b, NodeId id) {
  const Node &node = b[id];
  Selection selection{b[node.operands[1]].shape, node.map, std::nullopt, node.limit};
  const bool gathers = node.kind == Node::Gather;
  if (gathers) {
    selection.limit = b[node.operands[0]].shape[node.axes[0]];
    selection.map[node.axes[0]] = axesOf(selection.getDomain()).back();
  } else if (node.operands.size() == 2) {
    return selection;
  }
  const Index axes = axesOf(selection.shape);
  const Origin origin = findOrigin(b, node.operands[gathers ? 1 : 2], axes);
  Shape varying = selection.shape;
  for (auto [extent, axis] : llvm::zip(varying, axes))
    extent = usesAxis(origin.index, axis) ? extent : 1;
  selection.index = b.view(origin.node, varying, origin.index);
  return selection;
}

/// Whether the index differs all along `axis`: it holds the positions that a sort found, or is an
/// `arange` plus what does not vary along it.
static bool isDistinct(GraphBuilder &b, const Selection &selection, unsigned axis) {
  const Index axes = axesOf(b[*selection.index].shape);
  const auto [node, at] = findOrigin(b, *selection.index, axes);
  if (b.positionBits.count(node))
    return axes[axis] != 0 && at.back() == axes[axis] &&
           !usesAxis(ArrayRef<Expr>(at).drop_back(), axes[axis]);
  if (b[node].kind != Node::Elementwise || b[node].op != Op::Add)
    return false;
  const Origin left = findOrigin(b, b[node].operands[0], at),
               right = findOrigin(b, b[node].operands[1], at);
  const bool isLeft = usesAxis(left.index, axes[axis]);
  return isLeft != usesAxis(right.index, axes[axis]) &&
         asWalk(b, isLeft ? left : right, axes[axis], selection.shape[axis], selection.limit);
}

Axes findCollidingAxes(GraphBuilder &b, const Selection &selection) {
  Axes colliding;
  for (unsigned axis = 0; axis < selection.shape.size(); ++axis)
    if (!selection.walks(axis) && b.sizes.decide(less(1, selection.shape[axis])) != false)
      colliding.push_back(axis);
  if (colliding.size() == 1 && selection.index && isDistinct(b, selection, colliding[0]))
    colliding.clear();
  return colliding;
}

} // namespace tcc::frontend
