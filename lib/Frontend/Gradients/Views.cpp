// A view and a gather are linear, so their gradient is their transpose. A scatter that adds is the
// transpose of any of them; the common ones get views, pads and sums instead, which fuse.

#include "Tape.h"

#include "../Builtins/Builtins.h"
#include "../Builtins/Selection.h"

#include "tcc/IR/Digits.h"
#include "tcc/IR/Placement.h"

namespace tcc::frontend {

static NodeId zeros(GraphBuilder &b, NodeId like, const Shape &shape) {
  return b.broadcast(b.constant(Scalar::ofInteger(b[like].type, 0)), shape);
}

/// `x` from `start` on, in an axis of `length` that has zeros elsewhere.
static NodeId embed(GraphBuilder &b, NodeId x, unsigned axis, const Expr &start,
                    const Expr &length) {
  Shape before = b[x].shape, after = before, whole = before;
  before[axis] = start;
  after[axis] = length - start - whole[axis];
  whole[axis] = length;
  if (start == 0 && b.sizes.decide(equal(after[axis], 0)) == true)
    return whole == b[x].shape ? x : b.view(x, whole, axesOf(whole));
  return b.concat({zeros(b, x, before), x, zeros(b, x, after)}, axis);
}

NodeId addGradients(GraphBuilder &b, NodeId x, NodeId y) {
  auto isZeros = [&](NodeId id) {
    const Node &node = b[b[id].kind == Node::View ? b[id].operands[0] : id];
    return node.kind == Node::Constant && node.value == Scalar::ofInteger(node.type, 0);
  };
  // If the zeros that one begins with cover all that the other has before its last zeros, a join of
  // the rest needs no addition.
  for (auto [early, late] : {std::pair(x, y), std::pair(y, x)}) {
    if (b[early].kind != Node::Concat || b[late].kind != Node::Concat ||
        b[early].axes != b[late].axes || !isZeros(b[early].operands.back()) ||
        !isZeros(b[late].operands.front()))
      continue;
    const unsigned axis = b[early].axes[0];
    Shape gap = b[b[late].operands.front()].shape;
    gap[axis] += b[b[early].operands.back()].shape[axis] - b[early].shape[axis];
    if (!gap[axis].isNonNegative())
      continue;
    SmallVector<NodeId> pieces(b[early].operands.begin(), b[early].operands.end() - 1);
    pieces.push_back(zeros(b, x, gap));
    pieces.append(b[late].operands.begin() + 1, b[late].operands.end());
    return b.concat(pieces, axis);
  }
  return b.apply(Op::Add, {x, y});
}

namespace {

/// How a view moves along one axis of its operand: as `start + step * (i // repeats) + j`, where
/// `i` and `j` are axes of the view. That is a slice, a repetition, or a window that `j` walks.
struct Walk {
  Expr start, step = 1, repeats = 1;
  Axes axes;
};

} // namespace

static std::optional<Walk> findWalk(const Expr &entry, ArrayRef<Expr> axes) {
  Walk walk;
  for (const LinearTerm &term : linearTerms(entry)) {
    const Atom *atom = term.factor.getAtom();
    if (!atom && term.factor == 1) {
      walk.start = term.coefficient;
      continue;
    }
    const bool repeats = atom && atom->kind == Atom::Div && !hasVariables(atom->rhs);
    const Expr *axis = llvm::find(axes, repeats ? atom->lhs : term.factor);
    if (axis == axes.end() || (term.coefficient != 1 && walk.step != 1))
      return std::nullopt;
    walk.axes.insert(term.coefficient == 1 ? walk.axes.end() : walk.axes.begin(),
                     axis - axes.begin());
    walk.step *= term.coefficient;
    walk.repeats *= repeats ? atom->rhs : 1;
  }
  const bool isWindow = walk.axes.size() == 2;
  const std::optional<int64_t> step = walk.step.getConstant();
  if (walk.axes.size() > 2 || !step || (isWindow && (*step < 0 || walk.repeats != 1)))
    return std::nullopt;
  return walk;
}

/// `x` has the walk's `i` at `axis`, and any `j` next. The result has the operand's axis there.
static NodeId transposeWalk(GraphBuilder &b, NodeId x, unsigned axis, Walk walk,
                            const Expr &length) {
  // Views `x` with other extents in place of `count` from `axis` on.
  auto rearrange = [&](unsigned count, ArrayRef<Expr> extents,
                       function_ref<Index(const Expr *)> at) {
    Shape shape = b[x].shape;
    shape.insert(shape.erase(shape.begin() + axis, shape.begin() + axis + count), extents.begin(),
                 extents.end());
    Index map = axesOf(shape);
    auto *first = map.begin() + axis;
    const Index own = at(first);
    map.insert(map.erase(first, first + extents.size()), own.begin(), own.end());
    x = b.view(x, shape, map);
  };
  if (walk.axes.empty())
    return embed(b, b.unsqueeze(x, axis), axis, walk.start, length);
  Expr count = b[x].shape[axis];
  if (const Expr &repeats = walk.repeats; repeats != 1) {
    count = exactDiv(count, repeats).value_or(ceilDiv(count, repeats));
    x = embed(b, x, axis, 0, count * repeats);
    rearrange(1, {count, repeats}, [&](const Expr *i) { return Index{i[0] * repeats + i[1]}; });
    x = b.reduce(Reducer::Sum, x, axis + 1);
  }
  int64_t step = *walk.step.getConstant();
  if (step < 0) {
    rearrange(1, count, [&](const Expr *i) { return Index{count - 1 - *i}; });
    // An empty slice may start anywhere.
    walk.start = minOf(maxOf(walk.start + step * (count - 1), 0), length);
    step = -step;
  }
  if (walk.axes.size() == 2) {
    // Element `p` lies in the windows `p // step - t`, for each `t` below `overlap`.
    const Expr overlap = ceilDiv(b[x].shape[axis + 1], step),
               reached = minOf((count + overlap - 1) * step, length - walk.start);
    x = embed(b, x, axis + 1, 0, overlap * step);
    x = embed(b, x, axis, overlap - 1, count + 2 * (overlap - 1));
    rearrange(2, {reached, overlap}, [&](const Expr *i) {
      return Index{floorDiv(i[0], step) - i[1] + overlap - 1, i[1] * step + floorMod(i[0], step)};
    });
    x = b.reduce(Reducer::Sum, x, axis + 1);
  } else if (step > 1) {
    rearrange(1, minOf(count * step, length - walk.start),
              [&](const Expr *i) { return Index{floorDiv(*i, step)}; });
    const NodeId rest = b.iota(b[x].shape, floorMod(axesOf(b[x].shape)[axis], step));
    x = b.apply(Op::Select, {b.cast(rest, DType::Bool), zeros(b, x, {}), x});
  }
  return embed(b, x, axis, walk.start, length);
}

NodeId transposeView(GraphBuilder &b, LibraryCaller library, NodeId view, NodeId gradient) {
  const Shape &from = b[b[view].operands[0]].shape;
  if (b.isReshape(view))
    return b.reshape(gradient, from);

  const Selection all{b[view].shape, b[view].map};
  Axes repeated, ones;
  Shape shape;
  for (unsigned axis = 0; axis < all.shape.size(); ++axis)
    if (all.walks(axis))
      shape.push_back(all.shape[axis]);
    else if (all.shape[axis] == 1)
      ones.push_back(axis - repeated.size());
    else
      repeated.push_back(axis);
  gradient = b.squeeze(b.reduce(Reducer::Sum, gradient, repeated), ones);
  const Index axes = axesOf(shape);
  Index index(all.shape.size());
  for (unsigned axis = 0, next = 0; axis < index.size(); ++axis)
    index[axis] = all.walks(axis) ? axes[next++] : 0;
  const Index map = atIndex(all.map, index);
  if (const std::optional<Index> inverse = invert(map, from, shape))
    return b.view(gradient, from, *inverse);

  SmallVector<Walk> walks;
  Axes order;
  for (const Expr &entry : map)
    if (const std::optional<Walk> walk = findWalk(entry, axes))
      order.append(walks.emplace_back(*walk).axes);
  if (walks.size() == map.size() && order.size() == axes.size()) {
    gradient = b.permute(gradient, order);
    for (unsigned axis = 0; axis < walks.size(); ++axis)
      gradient = transposeWalk(b, gradient, axis, walks[axis], from[axis]);
    return gradient;
  }

  Selection flat{shape, {}, b.iota(shape, flatten(map, from)), elementCount(from)};
  flat.map = {axesOf(flat.getDomain()).back()};
  return b.reshape(writeSelection(b, library, zeros(b, gradient, {flat.limit}), flat, gradient,
                                  Reducer::Sum, false),
                   from);
}

NodeId transposeGather(GraphBuilder &b, LibraryCaller library, NodeId gather, NodeId gradient) {
  const Node &node = b[gather];
  const Shape &table = b[node.operands[0]].shape;
  const unsigned axis = node.axes[0];
  Shape rows = table;
  rows[axis] = 1;
  // With one element to a row, each element of the table can see for itself whether it was read.
  if (const std::optional<Index> inverse = invert(node.map, rows, node.shape)) {
    const NodeId ids = b.markIndex(node.operands[1]);
    const NodeId at = b.apply(Op::Select, {b.apply(Op::Lt, {ids, b.iota({}, 0)}),
                                           b.apply(Op::Add, {ids, b.iota({}, table[axis])}), ids});
    const NodeId isRead =
        b.apply(Op::Eq, {b.view(at, table, *inverse), b.iota(table, axesOf(table)[axis])});
    return b.apply(Op::Select, {isRead, b.view(gradient, table, *inverse), zeros(b, gradient, {})});
  }
  return writeSelection(b, library, zeros(b, gradient, table), findSelection(b, gather), gradient,
                        Reducer::Sum, false);
}

} // namespace tcc::frontend
