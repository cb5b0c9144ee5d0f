// Chooses a matmul's main loop by a table, and its tile by a small model of time.
//
// The loop and a thin loop's shape fix the order of the sum, so they look only at size
// classes. The tile of the other loops does not, unless the results are folded, so it may look at
// an extent that is a constant.

#include "Preparation.h"
#include "WgmmaCost.h"

#include "tcc/Rewrites/Rewrites.h"
#include "tcc/Rewrites/Split.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

namespace tcc {

using Loop = MatmulSchedule::Loop;

namespace {

/// From this depth on, a thin loop loads its weights early.
constexpr int64_t EarlyDepth = 1024;

/// A candidate tile, and the clocks that a multiprocessor needs for a slice of it.
struct TileShape {
  int rows, columns;
  double clocks;
};

class MatmulScheduler {
public:
  MatmulScheduler(const Group &group, ScheduleContext &context, bool isFirst)
      : isFirst(isFirst), group(group), context(context), choices(context.choices),
        target(context.target), sizes(context.program.sizes), reduces(group.reduces(Axis::Depth)),
        folds(group.reduces(Axis::Column)), heldRun(folds ? findHeldRun(group, context) : 0) {}

  MatmulSchedule run() {
    tensorCores = fitsTensorCores(group, context);
    s.vector = choices.powerOfTwo("vector", VectorBytes, 1, VectorBytes);
    s.problem = analyzeMatmul(group, context.program, s.vector);
    products = static_cast<int>(s.problem.products.size());
    operandBytes = byteSize(s.problem.operands[0].value->type);
    for (const Product &product : s.problem.products)
      sumBytes = std::max(sumBytes, byteSize(product.term->type));

    s.loop = chooseLoop();
    const bool isCoarse = isF8(s.problem.operands[0].value->type),
               byBlocks = s.problem.sumOverBatch;
    s.promotes =
        s.loop == Loop::Wgmma ? isCoarse || byBlocks : isCoarse && target.sm == 89 && !byBlocks;
    switch (s.loop) {
    case Loop::Untiled:
      s.threads = 256;
      break;
    case Loop::Simt:
      shapeSimt();
      break;
    case Loop::Mma:
      shapeMma();
      break;
    case Loop::Wgmma:
      shapeWgmma();
      break;
    case Loop::Thin:
      shapeThin();
      break;
    case Loop::ThinMma:
      shapeThinMma();
      break;
    }
    if (s.loop >= Loop::Thin || s.loop == Loop::Simt) {
      // Loads that are issued early hold registers. The largest SIMT tile spares them only where
      // its tiles lie in one row, share little, and wait for device memory.
      const bool bypass =
          choices.flag("bypass", s.threadRows * s.threadColumns * products < 64 ||
                                     (group.parts != 1 && sizes.atMost(group.rows, 128)));
      for (MatmulOperand &operand : s.problem.operands)
        operand.bypasses = bypass && (s.loop == Loop::Simt || operand.outer == Axis::Column);
    }
    // The tiles of one wave then form a rough square, which the L2 cache holds a slice of.
    s.band = choices.powerOfTwo("band", 16, 1, 1024);
    return std::move(s);
  }

private:
  bool rightRunsAlongDepth() const {
    return s.problem.operands[s.problem.products[0].right].alongDepth;
  }

  bool isPacked() const { return s.problem.operands[s.problem.products[0].right].repeats; }

  bool fitsWgmma() const {
    const MatmulProblem &problem = s.problem;
    if (!tensorCores || !hasWgmma(target))
      return false;
    // On f8, wgmma keeps only about 14 bits of a sum.
    const bool isCoarse = isF8(problem.operands[0].value->type);
    for (const Product &product : problem.products)
      if (product.left != problem.products[0].left || (isCoarse && !product.term->approximate) ||
          problem.operands[product.right].alongDepth != rightRunsAlongDepth())
        return false;
    return llvm::all_of(problem.operands, std::mem_fn(&MatmulOperand::suitsWgmma));
  }

  /// Whether thin blocks would have so little to do that the GPU could not start them fast enough.
  bool isTooShallowForThin() const {
    const int64_t deepest = !rightRunsAlongDepth()        ? 32
                            : tensorCores                 ? 256
                            : sizes.atMost(group.rows, 4) ? 64
                                                          : 256;
    return sizes.atMost(group.depth, deepest) && !sizes.atMost(group.columns, 16) &&
           sizes.atMost(1 << 15, group.batch * group.columns);
  }

  Loop preferLoop() const {
    const bool streams = tensorCores && rightRunsAlongDepth();
    const Loop tiled = fitsWgmma() ? Loop::Wgmma : tensorCores ? Loop::Mma : Loop::Simt;
    if (folds)
      return tiled;
    // A slice that is mostly past the depth takes TMA longer than a whole one.
    if (tiled == Loop::Wgmma && !sizes.atMost(group.rows, ThinRows) &&
        sizes.atMost(group.depth * operandBytes, SliceBytes / 2))
      return Loop::Mma;
    if (isLongSum(group, sizes))
      return Loop::Thin;
    if (!reduces && sizes.atMost(group.rows, ThinRows) && isTooShallowForThin())
      return !streams ? tiled : sizes.atMost(group.rows, 8) ? Loop::ThinMma : Loop::Mma;
    // Each thin block reads all the rows again. Past 16 that costs more than a tile's empty rows,
    // if there are tiles for every multiprocessor.
    if (tiled == Loop::Wgmma && !reduces && !sizes.atMost(group.rows, 16) &&
        sizes.atMost(8192, group.batch * group.columns * products))
      return tiled;
    // Ordinary cores that unpack the weights have no time to multiply them too.
    if (streams && !sizes.atMost(group.depth, 128) &&
        (isPacked() || !sizes.atMost(group.rows, 2)) && sizes.atMost(group.rows, ThinRows))
      return Loop::ThinMma;
    return reduces || sizes.atMost(group.rows, mostStreamedRows(tensorCores)) ? Loop::Thin : tiled;
  }

  Loop chooseLoop() {
    auto allowedIf = [](bool allowed, StringRef name) { return allowed ? name : ""; };
    if (s.problem.sumOverBatch)
      return choices.enumerator("loop", fitsWgmma() ? Loop::Wgmma : Loop::Mma,
                                {"", "", "mma", allowedIf(fitsWgmma(), "wgmma")});
    return choices.enumerator(
        "loop", preferLoop(),
        {allowedIf(!reduces && !folds && group.parts == 1, "untiled"),
         allowedIf(!reduces && !heldRun, "simt"), allowedIf(tensorCores && !reduces, "mma"),
         allowedIf(fitsWgmma() && !reduces, "wgmma"), allowedIf(!folds, "thin"),
         allowedIf(tensorCores && !folds, "thin_mma")});
  }

  int64_t estimate(const Expr &extent, int64_t unknown) {
    return extent.getConstant() && !folds
               ? *extent.getConstant()
               : classOf(extent, unknown == 1 ? 1 : 128, 8192, unknown, sizes);
  }

  /// The candidate whose waves over the GPU take the least time. Among equals, the first.
  void chooseTile(ArrayRef<TileShape> candidates, int least, int mostRows, int mostColumns) {
    const int64_t batch = (s.problem.sumOverBatch ? 1 : estimate(group.batch, 1)) *
                          *group.parts.getConstant(),
                  rows = estimate(group.rows, 4096), columns = estimate(group.columns, 4096);
    auto time = [&](const TileShape &tile) {
      const uint64_t tiles = batch * llvm::divideCeil(rows, tile.rows) *
                             llvm::divideCeil(columns, tile.columns / products);
      return double(llvm::divideCeil(tiles, target.multiprocessors)) * tile.clocks;
    };
    const TileShape *best = nullptr;
    for (const TileShape &tile : candidates)
      if (tile.columns / products >= least && tile.columns / products <= mostColumns &&
          (!best || time(tile) < time(*best)))
        best = &tile;
    s.tileRows = choices.powerOfTwo("tile_rows", best->rows, least, mostRows);
    s.tileColumns = choices.powerOfTwo("tile_columns", best->columns / products,
                                       std::max(least, heldRun), mostColumns);
  }

  /// The elements in a slice of every operand, for each step of the depth.
  int sumOfTileExtents() const {
    int sum = 0;
    for (const MatmulOperand &operand : s.problem.operands)
      sum += operand.outer == Axis::Row ? s.tileRows : s.tileColumns;
    return sum;
  }

  void shapeSimt() {
    // A smaller tile reads more shared memory for each multiplication.
    const TileShape tiles[] = {{128, 128, 1024}, {128, 64, 600}, {64, 64, 340}, {32, 32, 130}};
    chooseTile(ArrayRef<TileShape>(tiles).drop_front(sumBytes == 8), 16, 256, 256);
    // 256 threads where that leaves each at least 4 by 4 results, and never more than 1024.
    const int results = s.tileRows * s.tileColumns;
    const int each = std::clamp(results / 256, 16 / products, 64);
    s.threadRows =
        choices.powerOfTwo("thread_rows", each * products >= 32 ? 8 : 4,
                           std::max(results / 1024 / 16, 1), std::min(s.tileRows / 4, 16));
    const int rest = results / s.threadRows;
    s.threadColumns =
        choices.powerOfTwo("thread_columns", each / s.threadRows, std::max(rest / 1024, 1),
                           std::min({rest / WarpSize, s.tileColumns, 16}));
    s.threads = rest / s.threadColumns;
    if (folds && (s.tileRows < 4 * s.threadRows || s.tileColumns < 8 * s.threadColumns))
      choices.refuse("thread_columns", "a fold of the results needs warps of 4 by 8 threads");
    s.span = 8 * s.threadColumns;
    // Every thread must have an element of each slice to load.
    const int leastDepth = std::max(s.threads / std::min(s.tileRows, s.tileColumns), 2);
    // The few threads of a small tile need more in flight to stream a long depth.
    const bool streams =
        group.parts != 1 && sizes.atMost(group.rows, 64) && sizes.atMost(group.columns, 64);
    s.tileDepth = choices.powerOfTwo("tile_depth", (streams ? 128 : 64) / sumBytes, leastDepth, 64);
    s.stages = choices.number("stages", 2, 1, 2);
    s.pad = choices.flag("pad", true);
    // A second block hides the barriers, if the accumulators and the loads leave room for it.
    const int registers = s.threadRows * s.threadColumns * products * sumBytes / 4;
    const bool lean = llvm::all_of(s.problem.operands, [](const MatmulOperand &operand) {
      return operand.aligned && operand.getSource();
    });
    allowRegisters(registers <= (lean ? 64 : 32) ? 128 : 256);
  }

  void shapeMma() {
    const TileShape tiles[] = {{128, 128, 1024}, {128, 64, 720}, {64, 128, 720}, {64, 64, 460}};
    chooseTile(tiles, 64, 256, 256 / products);
    s.tileDepth = SliceBytes / operandBytes;
    // A warp that holds a whole run has room for fewer rows.
    const int mostRows = std::min(4096 / products / std::max(heldRun, 1), 64);
    s.warpRows = choices.powerOfTwo("warp_rows", s.tileRows / 2,
                                    std::min(std::max(s.tileRows / 4, 16), mostRows), mostRows);
    // Operands that pass through registers need more warps, and leave each fewer accumulators.
    const bool copies = llvm::all_of(s.problem.operands, [](const MatmulOperand &operand) {
      return operand.isPadded() || (operand.isPlain() && operand.aligned && operand.vector > 1);
    });
    s.span = s.warpColumns =
        heldRun ? heldRun
                : choices.powerOfTwo("warp_columns",
                                     s.tileColumns / (copies && !s.problem.sumOverBatch ? 2 : 4),
                                     std::max(s.tileColumns / 4, 16), 64 / products);
    s.threads = s.tileRows / s.warpRows * (s.tileColumns / s.warpColumns) * WarpSize;
    const int room = target.sharedPerBlock / (sumOfTileExtents() * SliceBytes);
    s.stages = choices.number("stages",
                              !copies                     ? 2
                              : sumOfTileExtents() <= 128 ? 4
                                                          : 3,
                              2, std::min(room, 8));
    // Operands that pass through registers leave none for a second set of fragments.
    s.lags = copies && !s.problem.sumOverBatch;
    const DType type = s.problem.operands[0].value->type;
    // Each warp then needs 16 rows of a ring.
    const bool fits = !folds && isHalf(type) && s.problem.handOverType == type &&
                      s.problem.storeVector == 8 &&
                      s.threads / WarpSize * 16 <= s.stages * std::max(s.tileRows, s.tileColumns);
    s.handsOver = choices.number("in_registers", !fits, !fits, 1) == 0;
    s.minBlocks = 1;
  }

  void shapeWgmma() {
    s.tileDepth = SliceBytes / operandBytes;
    const bool gathers = s.problem.gathers(Axis::Row) || s.problem.gathers(Axis::Column);
    // Two warps can move a tile. They also leave registers for the widest instruction.
    const bool moves = !folds && s.problem.storeVector > 1 && onlyMovesSums(group);
    const bool mayBeTall = !folds && !s.promotes;
    const int64_t batch = estimate(group.batch, 1),
                  slices = int64_t(llvm::divideCeil(estimate(group.depth, 4096), s.tileDepth));
    WgmmaProblem problem = describeForWgmma(group, s.problem, sizes);
    problem.batch = s.problem.sumOverBatch ? 1 : batch;
    problem.rows = estimate(group.rows, 4096);
    problem.columns = estimate(group.columns, 4096) * products;
    problem.slices = s.problem.sumOverBatch ? batch : slices;
    problem.parts = *group.parts.getConstant();
    problem.fewestColumns = std::max(64, heldRun) * products;
    problem.isLight &= mayBeTall;
    problem.promotes = s.promotes;
    // A fold leaves little to store, so it needs no other warps, and no room for a finished tile.
    // Without that room, wide sums that are only stored can have a wider tile.
    const bool inRegisters = choices.flag(
        "in_registers", folds ? group.needsOneSweep() : moves && paysInRegisters(problem, target));
    problem.inRegisters = inRegisters;
    s.handsOver = !inRegisters;
    const int handOverBytes = inRegisters && !s.promotes ? 0 : problem.handOverBytes;
    const WgmmaShape best = chooseWgmmaShape(problem, target);
    s.tileRows = choices.multipleOf(64, "tile_rows", best.rows, mayBeTall ? 192 : 128);
    s.tileColumns = choices.multipleOf(
        problem.cutsPanels ? 32 : std::max(64, heldRun), "tile_columns", best.columns / products,
        std::max((s.tileRows > 128 ? 256 : 512) / std::max(handOverBytes, 2) / products, 64));
    // A grid that is given may have no room for the model's cluster.
    const int cluster = choices.isOverridden("blocks") ? 1 : best.clusterRows * best.clusterColumns;
    s.cluster = choices.powerOfTwo("cluster", cluster, 1, std::min(target.maxCluster, 8));
    s.clusterColumns = choices.powerOfTwo("cluster_columns", best.clusterColumns, 1, s.cluster);
    const int finished = s.tileRows * (s.tileColumns * products + 8) * handOverBytes;
    const int room = (target.sharedPerBlock - finished - 256) / (sumOfTileExtents() * SliceBytes);
    s.stages = choices.number("stages", 8, 2, std::min(room, 16));
    s.span = heldRun ? heldRun : s.tileColumns;
    // They can also fold one, in the time that a deep product takes.
    const bool isLight =
        moves || (folds ? sizes.atMost(2048, group.depth) : problem.isLight && s.tileRows > 128);
    // Short vectors take more instructions. And two would leave only two to gather windows.
    const bool gathersWindows = gathers && (problem.left.isWindows || problem.right.isWindows);
    const bool hasVectors = folds || s.problem.storeVector * handOverBytes >= VectorBytes;
    const int fewest = hasVectors && !gathersWindows ? 2 : 4;
    // With more warps, three panels would be multiplied in two halves, or those that gather would
    // lack registers.
    const bool isLarge = s.tileRows * s.tileColumns * products > 128 * 128;
    const bool isCrowded =
        (s.tileColumns > 128 && s.tileColumns < 256) ||
        (gathers && (isLarge || s.promotes || s.tileColumns * products > 128 || s.tileRows > 128));
    s.storeWarps = inRegisters ? 0
                               : choices.powerOfTwo("store_warps", isLight && isLarge ? fewest : 8,
                                                    2, isCrowded ? 4 : 8);
    // Eight warps have registers to spare only beside a narrow tile, and if they load little.
    const bool roomy = s.tileColumns * products <= 128 && !s.promotes &&
                       loadsAlong(group.getStoredValues(), setOf(Axis::Row)).size() <= 1;
    s.unroll = choices.powerOfTwo("unroll", s.storeWarps == 2 ? 8 : roomy ? 4 : 2, 1, 16);
    // Warpgroups are whole, and the warps that are left over load.
    s.threads = static_cast<int>(llvm::alignTo(s.tileRows / 16 + s.storeWarps + 1, 4)) * WarpSize;
    s.mostBlocks =
        choices.number("blocks", countResidentBlocks(s.cluster, target), s.cluster, INT32_MAX);
    s.minBlocks = 1;
  }

  int widestVector() const {
    int widest = 1;
    for (const MatmulOperand &operand : s.problem.operands)
      if (operand.alongDepth)
        widest = std::max(widest, operand.vector);
    return widest;
  }

  /// Left to itself, the assembler saves registers by waiting for each load before the next.
  void allowRegisters(int count) {
    s.minBlocks = choices.number(
        "min_blocks", target.registersPerMultiprocessor / count / s.threads, 1,
        std::min(target.threadsPerMultiprocessor / s.threads, target.blocksPerMultiprocessor));
  }

  void shapeThin() {
    const int64_t depth = classOf(floorDiv(group.depth, group.parts), 256, 16384, 4096, sizes);
    const int64_t columns = classOf(group.columns, 1, 64, 64, sizes);
    s.tileRows = choices.powerOfTwo("tile_rows", classOf(group.rows, 1, 8, 8, sizes), 1, 8);
    const MatmulOperand &right = s.problem.operands[s.problem.products[0].right];
    // So many accumulators leave room for the loads in flight.
    const int mostColumns = std::max(128 / sumBytes / products / s.tileRows, 1);
    int across = 1, run = std::min(widestVector(), 4);
    if (right.alongDepth) {
      s.threadColumns = std::min<int64_t>({4 / products, mostColumns, columns});
      run = widestVector();
    } else {
      // Threads side by side cover a 128-byte line.
      s.threadColumns = std::min(right.vector, mostColumns);
      const int line = std::min<int64_t>(SliceBytes / byteSize(right.value->type), columns);
      across =
          std::clamp(line / s.threadColumns, 1, isLongSum(group, sizes) ? WarpSize / 2 : WarpSize);
    }
    s.tileColumns = across * s.threadColumns;
    s.unroll = choices.powerOfTwo("unroll", s.tileRows > 2 ? 1 : std::max(4 / run, 2), 1, 16);
    choosePreload(depth >= EarlyDepth);
    // Where there is more to do than load, a thread takes two slices or more.
    const int slices = across == 1 && (!reduces || s.preloads) ? 1 : 2;
    const int64_t wanted = depth * across / (slices * run * s.unroll);
    const int most = across == WarpSize && s.tileRows <= 2 ? 1024 : across > 1 ? 512 : 256;
    s.threads = choices.powerOfTwo("threads", std::min<int64_t>(wanted, most), WarpSize, 1024);
    s.tileDepth = s.threads / across * run * s.unroll;
    allowRegisters(s.tileRows * s.threadColumns * products > 4 ? 128
                   : reduces && s.preloads                     ? 80
                                                               : 64);
  }

  void choosePreload(bool pays) {
    const bool can = rightRunsAlongDepth() && target.hasDependentLaunch() && !isFirst &&
                     sizes.atMost(1, group.depth);
    s.preloads = choices.number("preload", pays, 0, can) != 0;
    // In a chain of kernels, weights that one block reads would push out what the next kernel
    // needs.
    const bool evicts = choices.flag("evict_first", s.preloads && group.batch == 1 &&
                                                        sizes.atMost(group.rows, s.tileRows));
    for (MatmulOperand &operand : s.problem.operands)
      operand.streams = evicts && operand.outer == Axis::Column;
  }

  void shapeThinMma() {
    const int64_t depth = classOf(floorDiv(group.depth, group.parts), 256, 4096, 4096, sizes);
    s.tileRows = choices.powerOfTwo("tile_rows", classOf(group.rows, 8, 32, 32, sizes), 8, 32);
    // Packed weights are few bytes beside the rows, which each block reads again.
    const bool unpacks = isPacked() && products == 1, few = sizes.atMost(group.columns, 8192);
    const bool isWide = (products == 1 || !few) && s.tileRows > (unpacks && !few ? 8 : 16);
    s.tileColumns = choices.powerOfTwo("tile_columns", isWide ? 32 : 16, 16, 64);
    const int run = std::max(widestVector(), VectorBytes / operandBytes);
    const int vectors = sumOfTileExtents() / 8 * run * operandBytes / VectorBytes;
    s.unroll = choices.powerOfTwo(
        "unroll", unpacks && s.tileRows <= 16 && run <= 16 ? 4 : floorPowerOfTwo(10 / vectors), 1,
        8);
    // Small blocks spread more evenly, if there are enough of them.
    const int most = few ? 256 : 128;
    s.threads = choices.powerOfTwo("threads", std::min<int64_t>(depth * 8 / run / s.unroll, most),
                                   WarpSize, 512);
    s.tileDepth = s.threads / 8 * run * s.unroll;
    const int held = 4 * vectors * s.unroll + s.tileRows * s.tileColumns * products / WarpSize;
    allowRegisters(unpacks && s.tileRows == 8 ? 72 : held <= 64 ? 80 : 128);
    // With so few rows it stands in for the other thin loop, in a chain of short kernels.
    choosePreload(unpacks && depth >= EarlyDepth && sizes.atMost(group.rows, 2));
  }

  /// Whether no kernel of the plan comes before it.
  const bool isFirst;
  const Group &group;
  ScheduleContext &context;
  Choices &choices;
  const Target &target;
  Sizes &sizes;
  /// Whether the left operands need folds, and whether the results are folded.
  const bool reduces, folds;
  const int heldRun;
  bool tensorCores = false;
  int products = 0, operandBytes = 0, sumBytes = 0;
  MatmulSchedule s;
};

/// Whether only matmuls come before it that may share a launch with it.
bool isInFirstLaunch(const Group &group, ArrayRef<ScheduledGroup> earlier) {
  return llvm::all_of(earlier, [&](const ScheduledGroup &other) {
    const auto *s = std::get_if<MatmulSchedule>(&other.schedule);
    return s && s->loop >= Loop::Thin &&
           s->problem.operands[0].value == group.getContractions().front()->operands[0];
  });
}

bool libraryIsFaster(const Group &group, ScheduleContext &context) {
  auto isLarge = [&](const Expr &extent) { return context.program.sizes.atMost(1024, extent); };
  return context.target.sm == 90 && !context.choices.isOverridden("loop") &&
         group.getContractions().front()->type == DType::F64 && isLarge(group.rows) &&
         isLarge(group.columns) && isLarge(group.depth);
}

std::string describe(const MatmulSchedule &s) {
  const std::string tile =
      llvm::formatv("{0}x{1} tiles, {2} deep at a time", s.tileRows, s.tileColumns, s.tileDepth);
  switch (s.loop) {
  case Loop::Untiled:
    return "A thread for each result, with nothing shared";
  case Loop::Simt:
    return llvm::formatv("{0}, through {1} shared memory; {2}x{3} results a thread", tile,
                         s.stages > 1 ? "double-buffered" : "one buffer of", s.threadRows,
                         s.threadColumns);
  case Loop::Mma:
    return llvm::formatv("{0}, on mma.sync through {1} stages; {2}x{3} results a warp", tile,
                         s.stages, s.warpRows, s.warpColumns);
  case Loop::Wgmma:
    return llvm::formatv("{0}, on wgmma through {1} stages that {4}{2}; persistent{3}", tile,
                         s.stages,
                         s.cluster > 1 ? " for clusters of " + std::to_string(s.cluster) : "",
                         s.storeWarps == 0 ? ""
                                           : ", with " + std::to_string(s.storeWarps) +
                                                 " more warps for the epilogue",
                         llvm::any_of(s.problem.operands, std::mem_fn(&MatmulOperand::gathered))
                             ? "warps fill by cp.async"
                             : "TMA fills");
  case Loop::Thin:
  case Loop::ThinMma:
    return llvm::formatv("{0}, streamed through registers{1}; the threads share out the depth",
                         tile, s.loop == Loop::ThinMma ? " into mma.sync" : "");
  }
  llvm_unreachable("unknown main loop");
}

} // namespace

void scheduleMatmul(Group group, ScheduleContext &context, std::vector<ScheduledGroup> &scheduled) {
  if (group.rows == 1 || group.columns == 1)
    skipMaskedLoads(group, *context.program.terms);
  const Group asWritten = std::exchange(group, orientMatmul(group, context.program));
  const bool asked = context.matmul == MatmulProvider::Cublas;
  if (asked || (context.matmul == MatmulProvider::Auto && libraryIsFaster(group, context)))
    if (std::optional<LibraryMatmul> call = asLibraryMatmul(group, context.program, context.tf32)) {
      MatmulSchedule schedule;
      schedule.library = std::move(call);
      scheduled.push_back(
          {std::move(group), std::move(schedule), "matmul",
           asked ? "Nothing is fused into it, so cuBLAS runs it, as asked."
                 : "cuBLAS runs it, since it has tensor cores for f64 and tcc does not."});
      return;
    }

  if (std::optional<Group> sums = restateAsSums(asWritten, context))
    return scheduleGroup(std::move(*sums), context, scheduled);
  for (Group &copy : prepareOperands(group, context))
    scheduleGroup(std::move(copy), context, scheduled);
  FusedProgram &program = context.program;
  SmallVector<Group, 2> combining;
  if (const int parts = chooseDepthParts(group, context); parts > 1) {
    combining = splitAxis(group, Axis::Depth, parts, program);
    if (parts <= 64)
      combining = {writeOutFolds(combining[0], program)};
  } else {
    combining = prepareResults(group, context);
  }
  MatmulSchedule schedule =
      MatmulScheduler(group, context, isInFirstLaunch(group, scheduled)).run();
  if (group.reduces(Axis::Column) && !findHeldRun(group, context))
    if (const Expr spans = ceilDiv(group.columns, schedule.span); spans != 1)
      combining = splitAxis(group, Axis::Column, spans, program);
  std::string summary = describe(schedule) + ".";
  const bool sharesMultiprocessors = schedule.loop == Loop::Simt || schedule.loop == Loop::Mma ||
                                     (schedule.loop == Loop::ThinMma && !schedule.preloads);
  scheduled.push_back({std::move(group), std::move(schedule), "matmul", std::move(summary),
                       context.choices.takeFields()});
  scheduled.back().dependentLaunch = !sharesMultiprocessors;
  for (Group &combine : combining)
    scheduleGroup(std::move(combine), context, scheduled);
}

} // namespace tcc
