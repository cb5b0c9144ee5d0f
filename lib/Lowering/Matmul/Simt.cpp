// The main loops on ordinary cores, for any element type.
//
// A block keeps a slice of each operand in shared memory, depth by depth, so that a thread reads
// its rows and its columns as vectors and multiplies each with each. With two stages, the next
// slice travels through registers while this one is multiplied, and one barrier a slice is enough.

#include "Patch.h"

namespace tcc::matmul {

using namespace kir;

namespace {

class SimtLoop {
public:
  explicit SimtLoop(MatmulBuilder &m) : m(m), b(m.b), s(m.schedule) {}

  void build() {
    tile = m.locateTile(b.block());
    placeThread();
    for (const MatmulOperand &operand : m.operands) {
      const DType type = sumTypeOf(operand.value->type);
      slices.push_back(b.shared(operand.name + "_tile", type,
                                {s.stages, s.tileDepth, m.tileExtent(operand)},
                                s.pad ? VectorBytes / byteSize(type) : 0));
      fragments.push_back(
          b.registers(operand.name + "_part", type, {s.stages, spreadOf(operand).size()}));
    }
    sums = m.makeSums({s.threadRows, s.threadColumns});
    if (s.stages == 1)
      buildPlainLoop();
    else
      buildOverlappedLoop();

    m.labelEpilogue();
    for (const ArrayPtr &sum : sums)
      if (sum->type == DType::F32 && m.storeVector > 1)
        unrolled(b, "i", s.threadRows, "j", s.threadColumns, [&](const Expr &i, const Expr &j) {
          b.call(Intrinsic::Detach, Address{sum, {i, j}});
        });
    b.unrolled("run", rows.runs, [&](const Expr &run) {
      m.storeResults(tile, rows.only(run), columns, [&](unsigned p, const Expr &i, const Expr &j) {
        return read({sums[p], {run * rows.width + i, j}});
      });
    });
  }

private:
  /// A warp is 4 by 8 threads, whose vectors are adjacent: each read is then one wavefront.
  void placeThread() {
    const int64_t down = s.tileRows / s.threadRows, across = s.tileColumns / s.threadColumns;
    const bool warpTiles = down % 4 == 0 && across % 8 == 0;
    const int64_t lanesDown = warpTiles ? 4 : down, lanesAcross = warpTiles ? 8 : across;
    const Index at =
        unflatten(b.thread(), {down / lanesDown, across / lanesAcross, lanesDown, lanesAcross});
    auto spread = [&](StringRef name, const Expr &warp, const Expr &lane, int64_t lanes,
                      int64_t count) {
      const int64_t width = std::min<int64_t>({count, s.vector, VectorBytes / m.widestSum()});
      return Spread{b.letIndex(name, warp * lanes * count + lane * width), count / width, width,
                    lanes * width};
    };
    rows = spread("my_row", at[0], at[2], lanesDown, s.threadRows);
    columns = spread("my_column", at[1], at[3], lanesAcross, s.threadColumns);
  }

  const Spread &spreadOf(const MatmulOperand &operand) const {
    return operand.outer == Axis::Row ? rows : columns;
  }

  std::vector<OperandPatch> fetch(const Expr &depth) {
    std::vector<OperandPatch> patches;
    for (const MatmulOperand &operand : m.operands)
      patches.emplace_back(m, operand, tile, depth, m.shareOfSlice(operand));
    return patches;
  }

  void put(ArrayRef<OperandPatch> patches, const Expr &stage) {
    for (size_t o = 0; o < patches.size(); ++o)
      patches[o].writeTo(slices[o], /*depthIsLast=*/false, [&](const Expr &outer, const Expr &k) {
        return Address{slices[o], {stage, k, outer}};
      });
  }

  void readFragments(const Expr &slot, const Expr &stage, const Expr &k) {
    for (size_t o = 0; o < slices.size(); ++o) {
      const Spread &spread = spreadOf(m.operands[o]);
      b.unrolled("run", spread.runs, [&](const Expr &run) {
        const Expr i = run * spread.width;
        b.copy(
            {{fragments[o], {slot, i}}, {slices[o], {stage, k, spread.at(i)}}, int(spread.width)});
      });
    }
  }

  void multiply(const Expr &slot) {
    unrolled(b, "i", s.threadRows, "j", s.threadColumns, [&](const Expr &i, const Expr &j) {
      for (size_t p = 0; p < sums.size(); ++p)
        addProduct(b, {sums[p], {i, j}}, read({fragments[m.products[p].left], {slot, i}}),
                   read({fragments[m.products[p].right], {slot, j}}));
    });
  }

  void buildPlainLoop() {
    m.labelProducts("Multiply, a slice of the depth at a time.");
    b.loop("slice", 0, m.countSlices(), 1, [&](const Expr &slice) {
      put(fetch(slice * s.tileDepth), 0);
      b.call(Intrinsic::BlockBarrier);
      b.unrolled("k", s.tileDepth, [&](const Expr &k) {
        readFragments(0, 0, k);
        multiply(0);
      });
      b.call(Intrinsic::BlockBarrier);
    });
  }

  void buildOverlappedLoop() {
    b.comment("Stage the first slice of the depth.");
    put(fetch(0), 0);
    b.call(Intrinsic::BlockBarrier);
    readFragments(0, 0, 0);

    m.labelProducts("Multiply each slice while the next one loads.");
    b.loop("slice", 0, m.countSlices(), 1, [&](const Expr &slice) {
      const Expr stage = b.letIndex("stage", floorMod(slice, 2));
      // The last round fetches past the depth; or, where that spares the loads a test, itself
      // again.
      const bool isWhole = floorMod(m.group.depth, s.tileDepth * m.group.parts) == 0;
      const Expr ahead =
          isWhole ? b.letIndex("next", minOf(slice + 1, m.countSlices() - 1)) : slice + 1;
      const std::vector<OperandPatch> next = fetch(ahead * s.tileDepth);
      if (m.operands[0].bypasses)
        b.call(Intrinsic::WarpBarrier);
      b.unrolled("k", s.tileDepth - 1, [&](const Expr &k) {
        readFragments(floorMod(k + 1, 2), stage, k + 1);
        multiply(floorMod(k, 2));
      });
      put(next, 1 - stage);
      b.call(Intrinsic::BlockBarrier);
      readFragments(0, 1 - stage, 0);
      multiply(1);
    });
  }

  MatmulBuilder &m;
  Builder &b;
  const MatmulSchedule &s;
  Tile tile;
  /// This thread's results, within the tile.
  Spread rows, columns;
  SmallVector<ArrayPtr> slices, fragments, sums;
};

} // namespace

void buildSimtLoop(MatmulBuilder &m) { SimtLoop(m).build(); }

void buildUntiledLoop(MatmulBuilder &m) {
  Builder &b = m.b;
  const Shape results = {m.group.batch, m.group.rows, m.group.columns};
  const Expr result = b.block() * m.schedule.threads + b.thread();
  b.returnIf(allOf({{elementCount(results), Condition::Le, result}}));
  const Index at = unflatten(letBelow(b, "result", result, elementCount(results)), results);
  const Tile tile{letBelow(b, "batch", at[0], results[0]), letBelow(b, "row", at[1], results[1]),
                  letBelow(b, "column", at[2], results[2])};
  const SmallVector<ArrayPtr> sums = m.makeSums({});
  m.labelProducts("Multiply a row by a column, straight from global memory.");
  b.loop("k", 0, m.group.depth, 1, [&](const Expr &k) {
    SmallVector<Value> factors;
    for (const MatmulOperand &operand : m.operands) {
      const OperandPatch patch(m, operand, tile, k, {});
      factors.push_back(read(patch.at(patch.compute(sumTypeOf(operand.value->type)), 0, 0)));
    }
    for (size_t p = 0; p < sums.size(); ++p)
      addProduct(b, {sums[p], {}}, factors[m.products[p].left], factors[m.products[p].right]);
  });
  m.labelEpilogue();
  m.storeResults(tile, {}, {}, [&](unsigned p, const Expr &, const Expr &) {
    return read({sums[p], {}});
  });
}

} // namespace tcc::matmul
