// The main loop on `mma.sync`.
//
// Slices go round a ring in shared memory, several ahead of the one being multiplied. An operand
// that is plain memory is copied asynchronously; any other passes through registers, where its
// prologue runs. Each warp owns a rectangle of the tile, in pieces of 16 by 8. It multiplies one
// set of fragments while it reads the next, so the tensor cores have work across each barrier.

#include "MatmulBuilder.h"
#include "Pipeline.h"

namespace tcc::matmul {

using namespace kir;

namespace {

class MmaLoop {
public:
  explicit MmaLoop(MatmulBuilder &m)
      : m(m), b(m.b), s(m.schedule), step(stepDepth(m.operands[0].value->type)),
        sums(m.makeSums({s.warpRows / 16, s.warpColumns / 8, 4})) {}

  void build() {
    tile = m.locateTile(b.block());
    lane = b.letIndex("lane", floorMod(b.thread(), WarpSize));
    const Index warp = unflatten(floorDiv(b.thread(), WarpSize),
                                 {s.tileRows / s.warpRows, s.tileColumns / s.warpColumns});
    warpRow = b.letIndex("warp_row", warp[0] * s.warpRows);
    warpColumn = b.letIndex("warp_column", warp[1] * s.warpColumns);
    for (const MatmulOperand &operand : m.operands) {
      rings.emplace_back(m.generator, operand, m.tileExtent(operand), s.tileDepth, s.stages);
      const int count = (operand.outer == Axis::Row ? s.warpRows : s.warpColumns) / 16;
      fragments.push_back(rings.back().declareFragments({2, count}, zeroOf(operand.value->type)));
    }

    if (m.sumOverBatch)
      totals = b.registers("totals", DType::F32, {s.warpRows / 16, s.warpColumns / 2},
                           zeroOf(DType::F32));

    CopyPipeline pipeline(b, "slice", rings, [&](const Expr &slice) {
      return m.sumOverBatch ? tile.moved(Axis::Batch, minOf(slice, m.group.batch - 1))
                            : tile.moved(Axis::Depth, slice * s.tileDepth);
    });
    labelProducts(m.generator,
                  "Multiply each slice while later ones load. Past the depth, those are zeros.");
    pipeline.run(m.countSlices(),
                 [&](const Expr &slice, const Expr &stage, function_ref<void()> load) {
                   readFragments(stage, 0);
                   if (s.lags)
                     multiply(1);
                   load();
                   b.unrolled("k", s.tileDepth / step - 1, [&](const Expr &k) {
                     readFragments(stage, k + 1);
                     multiply(floorMod(k, 2));
                   });
                   if (!s.lags)
                     multiply(1);
                   if (totals)
                     addToTotals(slice);
                 });
    if (s.lags)
      multiply(1);
    storeResults();
  }

private:
  void readFragments(const Expr &stage, const Expr &k) {
    for (auto [ring, into] : llvm::zip(rings, fragments)) {
      const Expr &first = ring.operand.outer == Axis::Row ? warpRow : warpColumn;
      b.unrolled("i", into->shape[1], [&, &ring = ring, &into = into](const Expr &i) {
        ring.readFragment({into, {floorMod(k, 2), i, 0}}, stage, first + i * 16, k * step, lane);
      });
    }
  }

  void multiply(const Expr &set) {
    unrolled(b, "i", s.warpRows / 16, "j", s.warpColumns / 8, [&](const Expr &i, const Expr &j) {
      for (size_t p = 0; p < m.products.size(); ++p)
        m.multiplyFragments(
            sums.at(p, {i, j, 0}), {fragments[m.products[p].left], {set, i, 0}},
            {fragments[m.products[p].right], {set, floorDiv(j, 2), floorMod(j, 2) * (step / 4)}});
    });
  }

  Address sumAt(unsigned p, const Expr &piece, const Expr &i) const {
    return sums.at(p, {piece, floorDiv(i, 4), floorMod(i, 4)});
  }

  void addToTotals(const Expr &slice) {
    const Point origin = tile.moved(Axis::Batch, slice).moved(Axis::Column, warpColumn);
    b.unrolled("piece", s.warpRows / 16, [&](const Expr &piece) {
      Fragment scales = m.fetchScales(origin, warpRow + piece * 16, s.warpColumns);
      m.addScaled(
          scales,
          [&](const Expr &i) {
            return Address{totals, {piece, i}};
          },
          [&](const Expr &i) { return sumAt(0, piece, i); });
      b.unrolled("i", s.warpColumns / 2, [&](const Expr &i) {
        b.assign(sumAt(0, piece, i), zeroOf(m.products[0].term->type));
      });
    });
  }

  void storeResults() {
    labelEpilogue(m.generator);
    if (s.handsOver)
      b.call(Intrinsic::BlockBarrier);
    b.unrolled("piece", s.warpRows / 16, [&](const Expr &piece) {
      const Point origin =
          tile.moved(Axis::Row, warpRow + piece * 16).moved(Axis::Column, warpColumn);
      if (s.handsOver)
        return finishViaShared(origin, piece);
      m.finishAccumulators(origin, 0, lane, [&](unsigned p, const Expr &i) {
        return read(totals ? Address{totals, {piece, i}} : sumAt(p, piece, i));
      });
    });
  }

  /// A lane's pairs of columns become whole vectors, by way of 16 rows of a ring that is done with.
  void finishViaShared(const Point &origin, const Expr &piece) {
    const ArrayPtr &room = rings[s.tileColumns > s.tileRows].array;
    auto place = [&](unsigned p, const Expr &row, const Expr &column) {
      Index index = unflatten(floorDiv(b.thread(), WarpSize) * 16 + row,
                              Shape(room->shape.begin(), room->shape.end() - 1));
      index.push_back(int64_t(p) * s.warpColumns + column);
      return Address{room, index};
    };
    for (unsigned p = 0; p < m.products.size(); ++p)
      writeAccumulators(
          b, s.warpColumns, lane, [&](const Expr &i) { return sumAt(p, piece, i); },
          [&](const Expr &row, const Expr &column) { return place(p, row, column); });
    b.call(Intrinsic::WarpBarrier);
    const auto [rows, columns] =
        shareAmong(lane, WarpSize, Axis::Row, 16, Axis::Column, s.warpColumns, m.storeVector);
    Fragment results = m.readResults(origin, rows, columns, place);
    b.call(Intrinsic::WarpBarrier);
    m.finish(origin, rows, {}, [&](function_ref<void(Fragment &)> use) { use(results); });
  }

  MatmulBuilder &m;
  Builder &b;
  const MatmulSchedule &s;
  const int64_t step;
  const Accumulators sums;
  /// Of a sum over the batch, where the `sums` are those of one slice.
  ArrayPtr totals;
  Point tile;
  Expr lane, warpRow, warpColumn;
  std::vector<Ring> rings;
  /// Of each operand, as [set][piece][element].
  SmallVector<ArrayPtr> fragments;
};

} // namespace

void buildMmaLoop(MatmulBuilder &m) { MmaLoop(m).build(); }

} // namespace tcc::matmul
