// The ways into a ring of slices (TMA, `cp.async`, or through registers), and out to fragments.

#include "Stages.h"

namespace tcc::matmul {

using namespace kir;

Stages::Stages(MatmulBuilder &m, const MatmulOperand &operand, int64_t extent)
    : transposed(!operand.alongDepth && byteSize(operand.value->type) == 2), m(m),
      operand(operand) {
  const MatmulSchedule &s = m.schedule;
  const int64_t panel = 128 / byteSize(operand.value->type);
  const int64_t panels = (transposed ? extent : s.tileDepth) / panel;
  Array wanted{operand.name + "_tile", Array::Shared, operand.value->type, {s.stages}};
  if (transposed || panels > 1)
    wanted.shape.push_back(panels);
  wanted.shape.append({transposed ? s.tileDepth : extent, panel});
  wanted.alignment = 1024;
  wanted.swizzled = true;
  array = m.b.getKernel().shared.emplace_back(std::make_shared<Array>(std::move(wanted)));
}

Address Stages::at(const Expr &stage, const Expr &outer, const Expr &depth) const {
  const Expr &row = transposed ? depth : outer, &along = transposed ? outer : depth;
  if (array->shape.size() == 3)
    return {array, {stage, row, along}};
  const int64_t panel = array->shape.back();
  return {array, {stage, floorDiv(along, panel), row, floorMod(along, panel)}};
}

void Stages::loadWithTma(const MatmulOperand &source, const Point &point, const Expr &stage,
                         const Expr &outer, const Address &barrier, int64_t blocks,
                         const Expr &rank, int64_t stride) const {
  Builder &b = m.b;
  const int64_t extent = m.tileExtent(source), depth = m.schedule.tileDepth;
  const int64_t rows = (transposed ? depth : extent) / blocks, width = array->shape.back();
  const Expr member = floorMod(floorDiv(rank, stride), blocks), firstRow = member * rows;
  int64_t pattern = 0;
  for (int64_t i = 0; i < blocks && blocks > 1; ++i)
    pattern |= 1 << i * stride;
  Value ranks = integer(pattern);
  if (const Expr first = rank - member * stride; pattern != 0 && first != 0)
    ranks = kir::apply(Op::Shl, {ranks, integer(first)});
  const StridedView &view = *source.strided;

  std::vector<TensorMap> &maps = b.getKernel().tensorMaps;
  TensorMap map{
      source.name + "_map", {m.arrayOf(source.value), {view.origin}}, view.shape, view.strides};
  map.box.assign(view.shape.size() - 2, 1);
  map.box.append({rows, width});
  maps.push_back(std::move(map));

  b.unrolled("panel", (transposed ? extent : depth) / width, [&](const Expr &panel) {
    const Expr down = transposed ? panel * width : firstRow;
    const Expr deep = transposed ? firstRow : panel * width;
    const Point first = point.moved(source.outer, down).moved(Axis::Depth, deep);
    SmallVector<Value> values = {integer(int64_t(maps.size()) - 1), ranks};
    for (const Expr &coordinate : view.coordinates)
      values.push_back(integer(m.evaluate(coordinate, first)));
    b.call(Intrinsic::TensorLoad, {at(stage, outer + down, deep), barrier}, values);
  });
}

std::optional<OperandPatch> Stages::startLoading(const Tile &tile, const Expr &stage,
                                                 const Expr &depth) const {
  const Share share = m.shareOfSlice(operand);
  const DType type = operand.value->type;
  const int width = operand.alongDepth ? share.depth.width : share.outer.width;
  const int size = width * byteSize(type);
  const bool moves = operand.chooses || (operand.isPlain() && operand.aligned);
  if (!moves || operand.alongDepth == transposed || size < 4)
    return OperandPatch(m, operand, tile, depth, share);

  const Value bytes = integer(size);
  unrolled(m.b, "i", share.outer.runs, "j", share.depth.runs, [&](const Expr &i, const Expr &j) {
    const Expr outer = share.outer.only(i).first, k = share.depth.only(j).first;
    const Point point = tile.point().moved(operand.outer, outer).moved(Axis::Depth, depth + k);
    const Value inside = allOf(m.boundsOf(point, {operand.outer, Axis::Depth}));
    if (operand.chooses) {
      const TermRef zero = m.program.terms->zero(type);
      auto copy = [&](TermRef value) { m.copyChosen(at(stage, outer, k), value, width, point); };
      return m.b.when(
          inside, [&] { copy(operand.value); }, [&] { copy(zero); });
    }
    m.b.call(Intrinsic::AsyncCopy, {at(stage, outer, k), m.addressOf(operand.value, point)},
             {bytes, kir::apply(Op::Select, {inside, bytes, integer(0)})});
  });
  return std::nullopt;
}

void Stages::finishLoading(const std::optional<OperandPatch> &patch, const Expr &stage) const {
  if (patch)
    patch->writeTo(array, !transposed,
                   [&](const Expr &outer, const Expr &k) { return at(stage, outer, k); });
}

void Stages::readFragment(const Address &into, const Expr &stage, const Expr &first,
                          const Expr &depth, const Expr &lane) const {
  const bool isLeft = operand.outer == Axis::Row;
  const Index digits = unflatten(lane, {2, 2, 8});
  const Expr outer = first + digits[isLeft] * 8 + (transposed ? 0 : digits[2]);
  const Expr k =
      depth + digits[!isLeft] * (stepDepth(array->type) / 2) + (transposed ? digits[2] : 0);
  m.b.call(Intrinsic::LoadMatrices, {into, at(stage, outer, k)}, {boolean(transposed)});
}

ArrayPtr Stages::readFragments(const Expr &stage, const Expr &first, int64_t count,
                               const Expr &depth, const Expr &lane) const {
  ArrayPtr fragments = m.b.registers(operand.name + "_part", array->type,
                                     {count, VectorBytes / byteSize(array->type)});
  m.b.unrolled("i", count, [&](const Expr &i) {
    readFragment({fragments, {i, 0}}, stage, first + i * 16, depth, lane);
  });
  return fragments;
}

} // namespace tcc::matmul
