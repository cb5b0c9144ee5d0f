// The ways into a ring of slices (TMA, `cp.async`, or through registers), and out to fragments.

#include "Ring.h"

namespace tcc::matmul {

using namespace kir;

Ring::Ring(Generator &generator, const MatmulOperand &operand, int64_t extent, int64_t depth,
           int64_t stages)
    : operand(operand), extent(extent), depth(depth),
      transposed(!operand.alongDepth && byteSize(operand.value->type) == 2), generator(generator),
      b(generator.builder) {
  const int64_t rows = transposed ? depth : extent, length = transposed ? extent : depth;
  if (operand.bytes) {
    // The padding spreads the rows of a fragment over the banks.
    array = b.shared(operand.name + "_tile", operand.bytes->value->type, {stages, rows, length},
                     VectorBytes);
    return;
  }
  const int64_t panel = 128 / byteSize(operand.value->type);
  Array wanted{operand.name + "_tile", Array::Shared, operand.value->type, {stages}};
  if (transposed || length > panel)
    wanted.shape.push_back(length / panel);
  wanted.shape.append({rows, panel});
  wanted.alignment = 1024;
  wanted.swizzled = true;
  array = b.getKernel().shared.emplace_back(std::make_shared<Array>(std::move(wanted)));
}

Address Ring::at(const Expr &stage, const Expr &outer, const Expr &inner) const {
  const Expr &row = transposed ? inner : outer, &along = transposed ? outer : inner;
  if (array->shape.size() == 3)
    return {array, {stage, row, along}};
  const int64_t panel = array->shape.back();
  return {array, {stage, floorDiv(along, panel), row, floorMod(along, panel)}};
}

/// The coordinates of the box at the generator's point.
static Index locateBox(Generator &generator, const MatmulOperand &source) {
  const StridedView &view = *source.strided;
  Expr pastEnd = 0;
  if (source.slides()) {
    // Past the last tap there must be zeros, and not the elements that lie there.
    const Axis fast = source.getFastAxis();
    const Expr position = generator.get(fast), &extent = generator.group.getExtent(fast);
    pastEnd = floorDiv(position, extent);
    generator.bind(fast, floorMod(position, extent));
  }
  Index at;
  for (const Expr &coordinate : view.coordinates)
    at.push_back(generator.at(coordinate, source.getLoad()));
  if (!source.slides())
    return at;

  std::rotate(at.begin(), at.end() - 1, at.end());
  Expr window = generator.get(source.getSlowAxis());
  for (size_t axis = view.slides.size(); axis > 0; --axis) {
    const Slide &slide = view.slides[axis - 1];
    const Expr count = slide.countIn(view.shape[axis]);
    at.insert(at.begin(), floorMod(window, count) * slide.step + slide.before);
    window = floorDiv(window, count);
  }
  at.insert(at.begin(), window + pastEnd * view.shape[0]);
  return at;
}

void Ring::loadWithTma(const MatmulOperand &source, const Point &point, int64_t count,
                       const Expr &stage, const Expr &outer, const Address &barrier, int64_t blocks,
                       const Expr &rank, int64_t stride) const {
  const int64_t rows = (transposed ? depth : count) / blocks, width = array->shape.back();
  const Expr member = floorMod(floorDiv(rank, stride), blocks), firstRow = member * rows;
  int64_t pattern = 0;
  for (int64_t i = 0; i < blocks && blocks > 1; ++i)
    pattern |= 1 << i * stride;
  Value ranks = integer(pattern);
  if (const Expr first = rank - member * stride; pattern != 0 && first != 0)
    ranks = kir::apply(Op::Shl, {ranks, integer(first)});
  const StridedView &view = *source.strided;

  std::vector<TensorMap> &maps = b.getKernel().tensorMaps;
  TensorMap map{source.name + "_map", generator.addressOf(source.getLoad()->buffer, view.origin),
                view.shape, view.strides};
  map.box.assign(view.shape.size() - 2, 1);
  map.box.append({rows, width});
  map.slides = view.slides;
  maps.push_back(std::move(map));

  b.unrolled("panel", (transposed ? count : depth) / width, [&](const Expr &panel) {
    const Expr down = transposed ? panel * width : firstRow;
    const Expr deep = transposed ? firstRow : panel * width;
    const Generator::Scope scope(generator);
    generator.moveTo(point.moved(source.outer, down).moved(source.inner, deep));
    SmallVector<Value> values = {integer(int64_t(maps.size()) - 1), ranks};
    for (const Expr &coordinate : locateBox(generator, source))
      values.push_back(integer(coordinate));
    b.call(Intrinsic::TensorLoad, {at(stage, outer + down, deep), barrier}, values);
  });
}

/// `value` chooses among loads and constants, alike for a whole vector.
void Ring::copyChosen(const Address &into, TermRef value, int width) const {
  const Generator::Scope scope(generator);
  if (value->kind == Term::Constant) {
    const ArrayPtr fill = b.registers("fill", value->type, {width}, constant(value->value));
    b.copy({into, {fill, {0}}, width});
  } else if (value->kind == Term::Load) {
    const Value bytes = integer(width * byteSize(value->type));
    b.call(Intrinsic::AsyncCopy, {into, generator.addressOf(value->buffer, value->expr, value)},
           {bytes, bytes});
  } else {
    b.when(
        generator.evaluate(value->operands[0]),
        [&] { copyChosen(into, value->operands[1], width); },
        [&] { copyChosen(into, value->operands[2], width); });
  }
}

/// Reads the indices with no test, at a key that exists, so that the keys of a page share a load.
void Ring::lookUpPages(const MatmulOperand &source) const {
  const Expr key = generator.get(Axis::Key);
  if (source.getSlowAxis() != Axis::Key || generator.group.keys.getConstant().value_or(0) == 0)
    return;
  generator.bind(Axis::Key, floorMod(key, generator.group.keys));
  generator.hoist(source.getLookups(), setOf(source.getFastAxis()));
  generator.bind(Axis::Key, key);
}

std::optional<OperandFragment> Ring::startLoading(const Point &origin, const Expr &stage) const {
  const MatmulOperand &source = operand.bytes ? *operand.bytes : operand;
  const Share share = shareOfSlice(b, source, extent, depth);
  const int width = source.alongDepth ? share.inner.width : share.outer.width;
  if (!source.isMoved() || source.alongDepth == transposed || width * byteSize(array->type) < 4)
    return OperandFragment(generator, source, origin, share);
  copy(source, origin, share, stage);
  return std::nullopt;
}

void Ring::copy(const MatmulOperand &source, const Point &origin, const Share &share,
                const Expr &stage, const Expr &first,
                function_ref<void(const Expr &)> recall) const {
  const TermRef value = source.value;
  const int width = source.alongDepth ? share.inner.width : share.outer.width;
  const Value bytes = integer(width * byteSize(value->type));
  unrolled(b, "i", share.outer.runs, "j", share.inner.runs, [&](const Expr &i, const Expr &j) {
    const Expr outer = share.outer.only(i).first, k = share.inner.only(j).first;
    const Address into = at(stage, first + outer, k);
    const Generator::Scope scope(generator);
    generator.moveTo(origin.moved(source.outer, outer).moved(source.inner, k));
    if (recall)
      recall(i);
    else
      lookUpPages(source);
    Value inside = allOf({generator.isInside(source.outer), generator.isInside(source.inner)});
    if (source.isPadded())
      inside = kir::apply(Op::And, {inside, generator.evaluate(value->operands[0])});
    else if (source.chooses)
      return b.when(
          inside, [&] { copyChosen(into, value, width); },
          [&] { copyChosen(into, generator.program.terms->zero(value->type), width); });
    const TermRef load = source.getLoad();
    b.call(Intrinsic::AsyncCopy, {into, generator.addressOf(load->buffer, load->expr, load)},
           {bytes, kir::apply(Op::Select, {inside, bytes, integer(0)})});
  });
}

void Ring::finishLoading(std::optional<OperandFragment> &fragment, const Expr &stage) const {
  if (fragment)
    fragment->writeTo(array, !transposed,
                      [&](const Expr &outer, const Expr &k) { return at(stage, outer, k); });
}

void Ring::readFragment(const Address &into, const Expr &stage, const Expr &first,
                        const Expr &inner, const Expr &lane) const {
  if (operand.bytes)
    return makeFragment(into, stage, first, inner, lane);
  const bool isLeft = operand.outer == Axis::Row;
  const Index digits = unflatten(lane, {2, 2, 8});
  const Expr outer = first + digits[isLeft] * 8 + (transposed ? 0 : digits[2]);
  const Expr k =
      inner + digits[!isLeft] * (stepDepth(array->type) / 2) + (transposed ? digits[2] : 0);
  b.call(Intrinsic::LoadMatrices, {into, at(stage, outer, k)}, {boolean(transposed)});
}

/// Of a right operand. Only its bytes vary along the slow axis, and those are zero past its end.
void Ring::makeFragment(const Address &into, const Expr &stage, const Expr &first,
                        const Expr &inner, const Expr &lane) const {
  const Spread outers = accumulatorRows(first, lane),
               inners = accumulatorColumns(operand.inner, inner, 16, lane);
  // Pairs of bytes share their load, if they are neighbours, and both of their conversions.
  const ArrayPtr bytes = b.registers("bytes", array->type, {8});
  const int width = transposed ? 1 : 2;
  unrolled(b, "i", 2, "e", 4 / width, [&](const Expr &i, const Expr &e) {
    b.copy({{bytes, {i * 4 + e * width}}, at(stage, outers.at(i), inners.at(e * width)), width});
  });
  const TermRef source = operand.bytes->value, wide = operand.value->operands[0] == source
                                                          ? source
                                                          : beforeRounding(operand.value);
  const ArrayPtr exact = b.registers("exact", DType::F32, {8}, zeroOf(DType::F32));
  unrolled(b, "i", 2, "e", 4, [&](const Expr &i, const Expr &e) {
    const Generator::Scope scope(generator);
    generator.bind(operand.getFastAxis(), transposed ? outers.at(i) : inners.at(e));
    generator.define(source, read({bytes, {i * 4 + e}}));
    b.when(generator.isInside(operand.getFastAxis()), [&] {
      b.assign({exact, {i * 4 + e}}, convert(generator.evaluate(wide), DType::F32));
    });
  });
  b.copy({into, {exact, {0}}, 8});
}

ArrayPtr Ring::declareFragments(ArrayRef<int64_t> count, Value fill) const {
  auto shape = llvm::to_vector(count);
  shape.push_back(VectorBytes / byteSize(operand.value->type));
  return b.registers(operand.name + "_part", operand.value->type, shape, std::move(fill));
}

} // namespace tcc::matmul
