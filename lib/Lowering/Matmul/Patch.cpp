// Loads come first, as vectors wherever the analysis allows, and the arithmetic when it is asked
// for.

#include "Patch.h"

namespace tcc::matmul {

using namespace kir;

PatchLoads::PatchLoads(MatmulBuilder &m, ArrayRef<TermRef> roots, Point origin, Side slow,
                       Side fast, const MatmulOperand *operand)
    : slow(slow), fast(fast), origin(std::move(origin)) {
  Builder &b = m.b;
  const int unaligned = operand && !operand->aligned ? operand->vector : 0;
  for (TermRef load : collect(roots, isFold)) {
    // A gathered or joined load is left to its element, unless a whole vector has one source.
    const bool plain = isPlainLoad(load);
    if (!plain && (load->kind != Term::Load || m.getVector(load, fast.axis) <= 1))
      continue;
    // The axes along which the load keeps inside the matrix. Where a result may overwrite it, a
    // thread past the edge must not read what it would share with one inside.
    SmallVector<Axis, 2> axes;
    auto extent = [&](const Side &side) {
      const bool varies = load->variesWith(side.axis);
      if (varies || (!operand && m.program.buffers[load->buffer].overwritten))
        axes.push_back(side.axis);
      return varies ? side.spread.size() : 1;
    };
    const int64_t down = extent(slow), across = extent(fast);
    const int width =
        std::min<int64_t>(std::max(m.getVector(load, fast.axis), unaligned), fast.spread.width);
    const int sharers = std::min<int64_t>(countSharers(load, fast.axis), width);

    const bool inside =
        plain && llvm::all_of(m.boundsOf(pointAt(down - 1, across - 1), axes),
                              [](const Condition &bound) { return bound.prove() == true; });
    const ArrayPtr values =
        b.registers(m.program.buffers[load->buffer].name + "_reg", load->type,
                    {down, across / sharers}, inside ? nullptr : zeroOf(load->type));
    unrolled(b, "i", down, "j", across / width, [&](const Expr &i, const Expr &j) {
      const Point point = pointAt(i, j * width);
      if (!plain)
        return b.when(allOf(m.boundsOf(point, axes)), [&] {
          m.loadIfThere({values, {i, j * width}}, load, width, point, bindingsAt(i, j * width));
        });
      Copy copy{{values, {i, j * (width / sharers)}}, m.addressOf(load, point), width / sharers};
      if (unaligned != 0 && width > 1) {
        copy.aligned = false;
        copy.last = m.group.getExtent(fast.axis) - point[fast.axis];
      } else if (operand && operand->bypasses && axes.size() == 2 &&
                 copy.width * byteSize(load->type) >= 4) {
        copy.manner = Copy::Once;
      }
      b.when(allOf(m.boundsOf(point, axes)), [&] { b.copy(std::move(copy)); });
    });
    loaded.push_back({load, values, sharers});
  }
}

Point PatchLoads::pointAt(const Expr &i, const Expr &j) const {
  return origin.moved(slow.axis, slow.spread.at(i)).moved(fast.axis, fast.spread.at(j));
}

Bindings PatchLoads::bindingsAt(const Expr &i, const Expr &j) const {
  Bindings bindings;
  for (const auto &[load, values, sharers] : loaded)
    bindings.emplace_back(load, read({values,
                                      {values->shape[0] == 1 ? 0 : i,
                                       values->shape[1] == 1 ? 0 : floorDiv(j, sharers)}}));
  return bindings;
}

ArrayPtr PatchLoads::findWhole(TermRef wanted) const {
  for (const auto &[load, values, sharers] : loaded)
    if (load == wanted && values->shape[0] == slow.spread.size() &&
        values->shape[1] == fast.spread.size())
      return values;
  return nullptr;
}

static PatchLoads loadOperand(MatmulBuilder &m, const MatmulOperand &operand, const Point &origin,
                              const Share &share) {
  const PatchLoads::Side outer{operand.outer, share.outer}, depth{Axis::Depth, share.depth};
  return {m,
          operand.value,
          origin,
          operand.alongDepth ? outer : depth,
          operand.alongDepth ? depth : outer,
          &operand};
}

OperandPatch::OperandPatch(MatmulBuilder &m, const MatmulOperand &operand, const Tile &tile,
                           const Expr &depth, const Share &share)
    : m(m), operand(operand),
      loads(loadOperand(m, operand, tile.point().moved(Axis::Depth, depth), share)) {}

ArrayPtr OperandPatch::compute(DType type) const {
  if (ArrayPtr raw = loads.findWhole(operand.value); raw && operand.isPlain() && raw->type == type)
    return raw;
  // A cast of a load is zero wherever the load is. Anything else must be kept inside the matrix.
  const bool keepsZero = operand.getSource() != nullptr;

  Builder &b = m.b;
  const int64_t down = loads.slow.spread.size(), across = loads.fast.spread.size();
  ArrayPtr values = b.registers(operand.name + "_values", type, {down, across},
                                keepsZero ? nullptr : zeroOf(type));
  const int64_t width = std::min<int64_t>(operand.vector, loads.fast.spread.width);
  const TermRef held =
      type == operand.value->type && width > 1 ? beforeRounding(operand.value) : operand.value;
  unrolled(b, "i", down, "j", across / width, [&](const Expr &i, const Expr &j) {
    const Value inside =
        allOf(m.boundsOf(loads.pointAt(i, j * width), {operand.outer, Axis::Depth}));
    b.when(keepsZero ? boolean(true) : inside, [&] {
      const ArrayPtr run =
          held == operand.value ? nullptr : b.registers("run", held->type, {width});
      b.unrolled("e", width, [&](const Expr &e) {
        const Expr at = j * width + e;
        const Point point = loads.pointAt(i, at);
        Bindings bindings = loads.bindingsAt(i, at);
        if (m.bindReductions && operand.outer == Axis::Row)
          bindings.append(m.bindReductions(point[Axis::Row]));
        const Value value = m.evaluate(held, point, bindings)[0];
        if (run)
          b.assign({run, {e}}, value);
        else
          b.assign({values, {i, at}}, convert(value, type));
      });
      if (run)
        b.copy({{values, {i, j * width}}, {run, {0}}, int(width)});
    });
  });
  return values;
}

Address OperandPatch::at(const ArrayPtr &values, const Expr &outer, const Expr &depth) const {
  return {values, operand.alongDepth ? Index{outer, depth} : Index{depth, outer}};
}

void OperandPatch::writeTo(const ArrayPtr &tile, bool depthIsLast,
                           function_ref<Address(const Expr &, const Expr &)> place) const {
  const ArrayPtr values = compute(tile->type);
  const Spread &slow = loads.slow.spread, &fast = loads.fast.spread;
  // Rows of the tile, padding included, must keep a vector aligned.
  const int64_t pitch = tile->shape.back() + tile->padding;
  const int width =
      depthIsLast != operand.alongDepth
          ? 1
          : std::min<int64_t>({fast.width, pitch & -pitch, VectorBytes / byteSize(tile->type)});
  unrolled(m.b, "i", slow.size(), "j", fast.size() / width, [&](const Expr &i, const Expr &j) {
    const Expr down = slow.at(i), across = fast.at(j * width);
    m.b.copy({operand.alongDepth ? place(down, across) : place(across, down),
              {values, {i, j * width}},
              width});
  });
}

} // namespace tcc::matmul
