// The order of tiles, and the small things that every main loop asks of its group.

#include "MatmulBuilder.h"

#include "../Families.h"

namespace tcc::matmul {

using namespace kir;

std::pair<Spread, Spread> shareAmong(const Expr &thread, int64_t threads, int64_t slow,
                                     int64_t fast, int64_t width) {
  const int64_t run = fast & -fast;
  width = std::min({width, run, slow * run / threads});
  const int64_t across = std::min(run / width, threads), down = threads / across;
  return {{floorDiv(thread, across), slow / down, 1, down},
          {floorMod(thread, across) * width, fast / width / across, width, across * width}};
}

// Tiles are numbered down a band of a few rows, column by column, so that the blocks that run
// together read few enough rows and columns for the L2 cache to serve most of them.
Tile MatmulBuilder::locateTile(const Expr &number, const Expr &rank) {
  const int64_t clusterRows = schedule.getClusterRows();
  const Expr down = ceilDiv(group.rows, schedule.tileRows * clusterRows);
  const Expr across = ceilDiv(group.columns, schedule.tileColumns * schedule.clusterColumns);
  Expr batch = 0, part = 0, place = number;
  if (group.batch * group.parts != 1) {
    const Index at = unflatten(floorDiv(number, down * across), {group.batch, group.parts});
    batch = letBelow(b, "batch", at[0], group.batch);
    part = letBelow(b, "part", at[1], group.parts);
    place = letBelow(b, "place", floorMod(number, down * across), down * across);
  }
  const int64_t band = std::max<int64_t>(schedule.band / clusterRows, 1);
  Expr top = 0, height = down;
  if (!(band - down).isNonNegative() && across != 1) {
    top = b.letIndex("band", floorDiv(place, across * band)) * band;
    height = floorMod(down, band) == 0 ? Expr(band) : b.letIndex("height", minOf(down - top, band));
    place = floorMod(place, across * band);
  }
  const Expr row = letBelow(b, "tile_row", top + floorMod(place, height), down);
  const Expr column = letBelow(b, "tile_column", floorDiv(place, height), across);
  return {batch, (row * clusterRows + floorMod(rank, clusterRows)) * schedule.tileRows,
          (column * schedule.clusterColumns + floorDiv(rank, clusterRows)) * schedule.tileColumns,
          part, part * countSlices() * schedule.tileDepth};
}

int64_t MatmulBuilder::tileExtent(const MatmulOperand &operand) const {
  return operand.outer == Axis::Row ? schedule.tileRows : schedule.tileColumns;
}

Share MatmulBuilder::shareOfSlice(const MatmulOperand &operand) const {
  const int64_t threads = b.getKernel().threads, outer = tileExtent(operand);
  if (operand.alongDepth) {
    auto [slow, fast] = shareAmong(b.thread(), threads, outer, schedule.tileDepth, operand.vector);
    return {slow, fast};
  }
  auto [slow, fast] = shareAmong(b.thread(), threads, schedule.tileDepth, outer, operand.vector);
  return {fast, slow};
}

int MatmulBuilder::widestSum() const {
  int bytes = 0;
  for (const Product &product : products)
    bytes = std::max(bytes, byteSize(product.term->type));
  return bytes;
}

SmallVector<ArrayPtr> MatmulBuilder::makeSums(ArrayRef<int64_t> shape, StringRef name) {
  SmallVector<ArrayPtr> sums;
  for (const Product &product : products) {
    const DType type = product.term->type;
    sums.push_back(b.registers(name, type, shape, zeroOf(type)));
  }
  return sums;
}

void MatmulBuilder::multiplyFragments(const Address &sums, const Address &left,
                                      const Address &right) {
  if (!schedule.promotes)
    return b.call(Intrinsic::Mma, {sums, left, right});
  const ArrayPtr step = b.registers("step_sums", DType::F32, {4}, zeroOf(DType::F32));
  b.call(Intrinsic::Mma, {{step, {0}}, left, right});
  b.unrolled("e", 4, [&](const Expr &e) {
    Address sum = sums;
    sum.index.back() += e;
    update(b, sum, Op::Add, read({step, {e}}));
  });
}

Expr MatmulBuilder::evaluate(const Expr &expr, const Point &point) const {
  return expr.substitute([&](const AtomRef &atom) -> std::optional<Expr> {
    if (std::optional<Axis> axis = getAxis(*atom))
      return point[*axis];
    return std::nullopt;
  });
}

void MatmulBuilder::moveTo(const Point &point, const Bindings &bindings) {
  for (Axis axis : {Axis::Batch, Axis::Row, Axis::Column, Axis::Depth})
    generator.bind(axis, point[axis]);
  for (const auto &[term, value] : bindings)
    generator.define(term, value);
}

void MatmulBuilder::copyChosen(const Address &into, TermRef value, int width, const Point &point) {
  const Generator::Scope scope(generator);
  moveTo(point, {});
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
        [&] { copyChosen(into, value->operands[1], width, point); },
        [&] { copyChosen(into, value->operands[2], width, point); });
  }
}

void MatmulBuilder::loadIfThere(const Address &into, TermRef load, int width, const Point &point,
                                const Bindings &bindings) {
  const Generator::Scope scope(generator);
  moveTo(point, bindings);
  const Address source = generator.addressOf(load->buffer, load->expr, load);
  b.when(generator.holds(load), [&] { b.copy({into, source, width}); });
}

SmallVector<Value> MatmulBuilder::evaluate(ArrayRef<TermRef> roots, const Point &point,
                                           const Bindings &bindings) {
  const Generator::Scope scope(generator);
  moveTo(point, bindings);
  SmallVector<Value> values;
  for (TermRef root : roots)
    values.push_back(generator.evaluate(root));
  return values;
}

SmallVector<Condition, 2> MatmulBuilder::boundsOf(const Point &point, ArrayRef<Axis> axes) const {
  SmallVector<Condition, 2> bounds;
  for (Axis axis : axes)
    bounds.push_back({point[axis], Condition::Lt, group.getExtent(axis)});
  return bounds;
}

ArrayPtr MatmulBuilder::arrayOf(TermRef load) {
  return b.buffer(load->buffer, program.buffers[load->buffer]);
}

Address MatmulBuilder::addressOf(TermRef load, const Point &point) {
  return {arrayOf(load), {evaluate(load->expr, point)}};
}

void MatmulBuilder::labelProducts(const Twine &text) {
  b.setLocation(products.front().term->location);
  b.comment(text, sourceLinesOf(collect(group.getTerms(Term::Contract))));
}

void MatmulBuilder::labelEpilogue() {
  SmallVector<TermRef> terms = collect(group.getStoredValues(), isFold);
  llvm::erase_if(terms, isFold);
  b.comment("Finish the results and store them.", sourceLinesOf(terms));
}

} // namespace tcc::matmul

tcc::Expr tcc::countBlocks(const Group &group, const MatmulSchedule &schedule) {
  const Expr tiles = schedule.countTiles(group);
  return schedule.mostBlocks == 0
             ? tiles
             : minOf(tiles, schedule.mostBlocks / schedule.cluster) * schedule.cluster;
}

// A matmul never shares its kernel, so its block is the kernel's.
void tcc::lowerBlock(const Group &group, const MatmulSchedule &schedule, const Expr &,
                     Generator &generator) {
  using namespace matmul;
  static constexpr void (*Loops[])(MatmulBuilder &) = {buildUntiledLoop, buildSimtLoop,
                                                       buildMmaLoop,     buildWgmmaLoop,
                                                       buildThinLoop,    buildThinMmaLoop};
  kir::Kernel &kernel = generator.builder.getKernel();
  kernel.cluster = schedule.cluster;
  kernel.minBlocks = schedule.minBlocks;
  if (MatmulSchedule::usesTensorCores(schedule.loop))
    kernel.description.tensorCoreType = schedule.problem.operands.front().value->type;
  MatmulBuilder m(group, schedule, generator);
  Loops[schedule.loop](m);
}
