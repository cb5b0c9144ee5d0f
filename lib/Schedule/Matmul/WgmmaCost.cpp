// The constants are microseconds on an H100, fitted to 900 timings of 80 problems. They predict
// those to about 10%, and choose shapes that are 3% slower than the best on average.

#include "WgmmaCost.h"

#include "Preparation.h"

#include "tcc/Rewrites/Rewrites.h"

#include "llvm/Support/MathExtras.h"

#include <cmath>

namespace tcc {

WgmmaProblem describeForWgmma(const Group &group, const MatmulProblem &problem, Sizes &sizes) {
  auto describe = [&](unsigned number) -> WgmmaProblem::Operand {
    const MatmulOperand &operand = problem.operands[number];
    const int64_t pitch = operand.strided && !group.reduces(Axis::Column)
                              ? operand.strided->strides.end()[-2].getConstant().value_or(0)
                              : 0;
    return {pitch * byteSize(operand.value->type), operand.gathered,
            readsWindows(operand.value, sizes)};
  };
  const bool isPlain = problem.products.size() == 1 && !group.reduces(Axis::Column);
  const Product &product = problem.products[0];
  WgmmaProblem described{.left = describe(product.left),
                         .right = describe(product.right),
                         .handOverBytes = byteSize(problem.handOverType),
                         .fewestColumns = 64 * int(problem.products.size())};
  // Windows make a deep product, and their epilogue has time to spare.
  described.isLight =
      isPlain && problem.storeVector > 1 && (onlyMovesSums(group) || described.left.isWindows);
  const MatmulOperand &right = problem.operands[product.right];
  // A storing thread then has up to seven vectors of a row, and of each tensor that it loads.
  described.cutsPanels = isPlain && !problem.sumOverBatch && right.alongDepth && right.strided &&
                         loadsAlong(group.getStoredValues(), setOf(Axis::Column)).size() <= 2;
  return described;
}

int countResidentBlocks(int cluster, const Target &target) {
  // A cluster lies within one group of 16 or 18 multiprocessors, and some groups have lost a few.
  return cluster <= 2 ? target.multiprocessors : target.multiprocessors * 10 / 11;
}

/// Two things that overlap well, but not wholly.
static double overlapped(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

/// For a 128-byte row from the L2 cache, when all multiprocessors are loading. One that straddles
/// lines takes two requests, and one that straddles sectors takes longer still.
static double timeOfRow(int64_t pitch) {
  return pitch % 128 == 0 ? 1.15e-3 : pitch % 32 == 0 ? 1.5e-3 : 1.7e-3;
}

static double timeOf(const WgmmaShape &shape, const WgmmaProblem &problem, const Target &target) {
  auto up = [](int64_t a, int64_t b) { return double(llvm::divideCeil(a, b)); };
  const int cluster = shape.clusterRows * shape.clusterColumns;
  const double tiles = double(problem.batch * problem.parts * cluster) *
                       up(problem.rows, int64_t(shape.rows) * shape.clusterRows) *
                       up(problem.columns, int64_t(shape.columns) * shape.clusterColumns);
  const double waves = std::max(std::ceil(tiles / countResidentBlocks(cluster, target)), 1.0);
  // Over many waves the multiprocessors that large clusters leave idle cost more than they save.
  // Whole lines need none, and a short kernel of those does not repay the slower start of any.
  const bool hasWholeLines = (problem.left.pitch | problem.right.pitch) % 128 == 0;
  if ((cluster > 2 && (hasWholeLines || (waves > 4 && problem.slices >= 16))) ||
      (cluster > 1 && hasWholeLines && waves == 1 && problem.slices <= 16))
    return INFINITY;
  const double size = shape.rows * shape.columns / (128.0 * 256);

  // A block has more of the cache's bandwidth when others are idle. Each row that it receives takes
  // some time too, whoever asked for it.
  const double load = std::max(tiles / waves / target.multiprocessors, 0.3) *
                          (double(std::min<int64_t>(shape.rows, problem.rows)) /
                               shape.clusterColumns * timeOfRow(problem.left.pitch) +
                           double(std::min<int64_t>(shape.columns, problem.columns)) /
                               shape.clusterRows * timeOfRow(problem.right.pitch)) +
                      0.6e-3 * (shape.rows + shape.columns);
  const double multiply = up(problem.slices, problem.parts) * overlapped(0.62 * size, load);
  const bool splitsSectors = problem.columns * problem.handOverBytes % 32 != 0;
  const double store = size * problem.handOverBytes * (splitsSectors ? 1.7 : 1);
  const double multiplyAll = problem.inRegisters ? waves * (multiply + 0.7 * store)
                                                 : waves * std::max(multiply + 0.1, 1.1 * store);
  const int64_t fresh = problem.rows / (problem.left.isWindows ? 8 : 1) +
                        problem.columns / (problem.right.isWindows ? 8 : 1);
  const double results =
      double(problem.batch * problem.parts) * double(problem.rows) * double(problem.columns);
  const double bytes = double(problem.batch) * double(fresh) * double(problem.slices) * 128 +
                       results * problem.handOverBytes;
  const double total = 1.7 + overlapped(multiplyAll, bytes / 3.05e6) +
                       (problem.inRegisters ? 0 : 1.1 * store) +
                       (problem.parts > 1 ? 2.1e-6 * results : 0);
  // The blocks of a cluster wait for each other.
  return total * (1 + 0.01 * llvm::Log2_32(cluster));
}

WgmmaShape chooseWgmmaShape(const WgmmaProblem &problem, const Target &target) {
  using Pair = std::pair<int, int>;
  constexpr Pair Tiles[] = {{128, 256}, {128, 224}, {128, 192}, {192, 128}, {128, 160}, {128, 128},
                            {192, 64},  {128, 96},  {64, 192},  {64, 128},  {128, 64},  {64, 64}};
  constexpr Pair Clusters[] = {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}};
  WgmmaShape best{64, problem.fewestColumns, 1, 1, INFINITY};
  for (auto [rows, columns] : Tiles) {
    // The finished tile takes at most 64 KiB.
    if (columns < problem.fewestColumns ||
        ((!problem.inRegisters || problem.promotes) &&
         std::max(rows, columns) * problem.handOverBytes > 512) ||
        (!llvm::isPowerOf2_32(rows * columns) && !problem.isLight) ||
        (columns % 64 != 0 && (!problem.cutsPanels || problem.slices < 16)) ||
        (rows > 128 && problem.left.gathered))
      continue;
    for (auto [down, across] : Clusters) {
      if (down * across > target.maxCluster ||
          (down > 1 && (problem.right.gathered || (down - 1) * rows >= problem.rows)) ||
          (across > 1 && (problem.left.gathered || (across - 1) * columns >= problem.columns)))
        continue;
      WgmmaShape shape{rows, columns, down, across, 0};
      shape.microseconds = timeOf(shape, problem, target);
      if (shape.microseconds < best.microseconds)
        best = shape;
    }
  }
  return best;
}

bool paysInRegisters(WgmmaProblem problem, const Target &target) {
  const double handedOver = chooseWgmmaShape(problem, target).microseconds;
  problem.inRegisters = true;
  return problem.handOverBytes == 4 && chooseWgmmaShape(problem, target).microseconds < handedOver;
}

int64_t chooseWgmmaParts(ArrayRef<WgmmaProblem> problems, const Target &target) {
  // A split needs workspace, and has to be clearly better.
  constexpr double Margin = 0.9;
  constexpr int64_t FewestSlices = 3;
  // Past 64 parts, their sum is a reduction, which takes a very long depth to pay for.
  const int64_t mostParts = problems[0].slices > 1024 ? target.multiprocessors : 64;
  auto meanTime = [&](int64_t parts) {
    double product = 1;
    for (WgmmaProblem problem : problems) {
      problem.parts = parts;
      if (parts > 1) {
        problem.handOverBytes = 4;
        problem.isLight = problem.fewestColumns == 64;
      }
      problem.inRegisters = problem.isLight && paysInRegisters(problem, target);
      product *= chooseWgmmaShape(problem, target).microseconds;
    }
    return std::pow(product, 1 / double(problems.size()));
  };
  int64_t best = 1;
  double least = meanTime(1) * Margin;
  for (int64_t parts = 2; parts <= std::min(problems[0].slices / FewestSlices, mostParts);
       parts += problems.size() == 1 ? 1 : std::max<int64_t>(parts / 4, 1))
    if (double time = meanTime(parts); time < least) {
      least = time;
      best = parts;
    }
  return best;
}

} // namespace tcc
