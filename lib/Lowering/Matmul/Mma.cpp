// The main loop on `mma.sync`.
//
// Slices go round a ring in shared memory, several ahead of the one being multiplied. An operand
// that is plain memory is copied asynchronously; any other passes through registers, where its
// prologue runs. Each warp owns a rectangle of the tile, in pieces of 16 by 8.

#include "MatmulBuilder.h"
#include "Pipeline.h"

namespace tcc::matmul {

using namespace kir;

namespace {

class MmaLoop {
public:
  explicit MmaLoop(MatmulBuilder &m) : m(m), b(m.b), s(m.schedule) {}

  void build() {
    tile = m.locateTile(b.block());
    lane = b.letIndex("lane", floorMod(b.thread(), WarpSize));
    const Index warp = unflatten(floorDiv(b.thread(), WarpSize),
                                 {s.tileRows / s.warpRows, s.tileColumns / s.warpColumns});
    warpRow = b.letIndex("warp_row", warp[0] * s.warpRows);
    warpColumn = b.letIndex("warp_column", warp[1] * s.warpColumns);
    for (const MatmulOperand &operand : m.operands)
      rings.emplace_back(m.generator, operand, m.tileExtent(operand), s.tileDepth, s.stages);
    sums = m.makeSums({s.warpRows / 16, s.warpColumns / 8, 4});

    CopyPipeline pipeline(b, "slice", s.stages, [&](const Expr &slice, const Expr &stage) {
      std::vector<CopyPipeline::Slice> slices;
      for (const Ring &ring : rings)
        slices.push_back(
            {&ring, ring.startLoading(tile.moved(Axis::Depth, slice * s.tileDepth), stage)});
      return slices;
    });
    labelProducts(m.generator,
                  "Multiply each slice while later ones load. Past the depth, those are zeros.");
    pipeline.run(m.countSlices(), [&](const Expr &, const Expr &stage) { multiply(stage); });
    storeResults();
  }

private:
  void multiply(const Expr &stage) {
    const int64_t step = stepDepth(m.operands[0].value->type);
    b.unrolled("k", s.tileDepth / step, [&](const Expr &k) {
      SmallVector<ArrayPtr> fragments;
      for (size_t o = 0; o < rings.size(); ++o) {
        const bool isLeft = m.operands[o].outer == Axis::Row;
        fragments.push_back(rings[o].readFragments(stage, isLeft ? warpRow : warpColumn,
                                                   (isLeft ? s.warpRows : s.warpColumns) / 16,
                                                   k * step, lane));
      }
      unrolled(b, "i", s.warpRows / 16, "j", s.warpColumns / 8, [&](const Expr &i, const Expr &j) {
        for (size_t p = 0; p < sums.size(); ++p)
          m.multiplyFragments(
              {sums[p], {i, j, 0}}, {fragments[m.products[p].left], {i, 0}},
              {fragments[m.products[p].right], {floorDiv(j, 2), floorMod(j, 2) * (step / 4)}});
      });
    });
  }

  void storeResults() {
    labelEpilogue(m.generator);
    b.unrolled("piece", s.warpRows / 16, [&](const Expr &piece) {
      m.finishAccumulators(tile.moved(Axis::Column, warpColumn), warpRow + piece * 16, lane,
                           [&](unsigned p, const Expr &i) {
                             return read({sums[p], {piece, floorDiv(i, 4), floorMod(i, 4)}});
                           });
    });
  }

  MatmulBuilder &m;
  Builder &b;
  const MatmulSchedule &s;
  Point tile;
  Expr lane, warpRow, warpColumn;
  std::vector<Ring> rings;
  SmallVector<ArrayPtr> sums;
};

} // namespace

void buildMmaLoop(MatmulBuilder &m) { MmaLoop(m).build(); }

} // namespace tcc::matmul
