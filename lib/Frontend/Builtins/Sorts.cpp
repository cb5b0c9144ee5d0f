// What the sorts of Ordered.tx are made of.

#include "Builtins.h"

#include "llvm/Support/MathExtras.h"

namespace tcc::frontend {

static Value sortKeys(const Call &call) {
  const Tensor keys = call.tensor(0);
  Node sort{Node::Sort, keys.type, call.b.shapeOf(keys), {keys.node}};
  sort.axes = {unsigned(sort.shape.size() - 1)};
  sort.shape.back() = toExtent(call.b, call[1], call.what(1));
  sort.ordering.bitonic = toTruth(call.b, call[2], call.what(2));
  return Tensor{call.b.add(std::move(sort)), keys.type};
}

static Value move(const Call &call) {
  GraphBuilder &b = call.b;
  const Tensor x = call.tensor(0);
  const NodeId places = toNode(b, call[1], DType::I64);
  Shape shape = b[places].shape, domain = shape;
  domain.push_back(toExtent(b, call[2], call.what(2)));
  Index map = axesOf(domain);
  map.erase(map.end() - 2);
  auto fill = [&](DType type, int value, const Shape &extents) {
    return b.broadcast(b.constant(Scalar::ofInteger(type, value)), extents);
  };
  const NodeId values = b.broadcast(x.node, shape), all = fill(DType::Bool, 1, shape);
  shape.back() = domain.back();
  return Tensor{b.scatter({fill(x.type, 0, shape), values, places, all}, Op::Select, map,
                          domain.back(), /*reports=*/false),
                x.type};
}

/// The exponent of a power of two that the size never exceeds in a call of this plan.
static Value findExponent(const Call &call) {
  Sizes &sizes = call.b.graph.sizes;
  const Expr size = toSize(call.b, call[0], call.what(0));
  const int64_t most =
      sizes.sizeClass(size).value_or(std::min(sizes.upperBound(size), MaxElements));
  return int64_t(llvm::Log2_64_Ceil(std::max<int64_t>(most, 1)));
}

/// The bits beside the sign that tell its values apart. Of a float, they are the highest of an F32.
static Value findWidth(const Call &call) {
  const GraphBuilder &b = call.b;
  int64_t width = 64;
  for (NodeId id = call.tensor(0).node;; id = b[id].operands[0]) {
    const DType type = b[id].type;
    const int64_t own =
        isNarrowFloat(type) ? type == DType::F16 ? 18 : 15 : 8 * byteSize(type) - !isUnsigned(type);
    const auto known = b.positionBits.find(id);
    width = std::min(width, known == b.positionBits.end() ? own : known->second);
    const bool widens = b[id].kind == Node::Cast && byteSize(type) >= 4 && !isUnsigned(type) &&
                        isFloat(type) == isFloat(b[b[id].operands[0]].type);
    if (b[id].kind != Node::View && !widens)
      return width;
  }
}

void addSorts(Builtins &builtins) {
  builtins["_network"] = sortKeys;
  builtins["_move"] = move;
  builtins["_log2"] = findExponent;
  builtins["_width"] = findWidth;
  builtins["_distinct"] = [](const Call &call) {
    call.b.positionBits[call.tensor(0).node] = call.integer(1);
    return call[0];
  };
  builtins["_unpaired"] = [](const Call &call) {
    return Tensor{call.tensor(0).node, call.tensor(0).type, Tensor::Strong, Tensor::SortedPair};
  };
}

} // namespace tcc::frontend
