// The constants are microseconds on an H100, fitted to 1,000 timings of random problems, which they
// predict to about 11%.

#include "WgmmaCost.h"

#include "llvm/Support/MathExtras.h"

#include <cmath>

namespace tcc {

int countResidentBlocks(int cluster, const Target &target) {
  // A cluster lies within one group of 16 or 18 multiprocessors, and some groups have lost a few.
  return cluster <= 2 ? target.multiprocessors : target.multiprocessors * 10 / 11;
}

/// Two things that overlap well, but not wholly.
static double overlapped(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

/// For a 128-byte row from the L2 cache, when all multiprocessors are loading. One that straddles
/// lines takes two requests, and one that straddles sectors takes longer still.
static double timeOfRow(int64_t pitch) {
  return pitch % 128 == 0 ? 1.16e-3 : pitch % 32 == 0 ? 2.07e-3 : 3.37e-3;
}

static double timeOf(const WgmmaShape &shape, const WgmmaProblem &problem, const Target &target) {
  auto up = [](int64_t a, int64_t b) { return double(llvm::divideCeil(a, b)); };
  const int cluster = shape.clusterRows * shape.clusterColumns;
  const double tiles = double(problem.batch * problem.parts * cluster) *
                       up(problem.rows, int64_t(shape.rows) * shape.clusterRows) *
                       up(problem.columns, int64_t(shape.columns) * shape.clusterColumns);
  const double waves = std::max(std::ceil(tiles / countResidentBlocks(cluster, target)), 1.0);
  // Over many waves the multiprocessors that large clusters leave idle cost more than they save.
  if (cluster > 2 && waves > 8 && problem.slices >= 16)
    return INFINITY;
  const double size = shape.rows * shape.columns / (128.0 * 256);

  // A block has more of the cache's bandwidth when others are idle, up to a limit of its own.
  const double load = std::max(tiles / waves / target.multiprocessors, 0.4) *
                      (double(std::min<int64_t>(shape.rows, problem.rows)) / shape.clusterColumns *
                           timeOfRow(problem.leftPitch) +
                       double(std::min<int64_t>(shape.columns, problem.columns)) /
                           shape.clusterRows * timeOfRow(problem.rightPitch));
  const double multiply = up(problem.slices, problem.parts) *
                          overlapped(0.51 * size + (shape.rows + shape.columns) / 3150.0, load);
  const int storedBytes = problem.parts > 1 ? 4 : problem.handOverBytes;
  const double store = size * storedBytes;
  // Windows overlap, so most of what is gathered comes from the L2 cache.
  const int64_t fresh = problem.rows / (problem.gathersLeft ? 8 : 1) +
                        problem.columns / (problem.gathersRight ? 8 : 1);
  const double bytes = double(problem.batch) * (double(fresh) * double(problem.slices) * 128 +
                                                double(problem.rows) * double(problem.columns) *
                                                    double(problem.parts * storedBytes));
  const double total = 1.37 + overlapped(waves * std::max(multiply + 0.17, store), bytes / 2.8e6) +
                       store + (problem.parts > 1 ? 0.66 : 0);
  // The blocks of a cluster wait for each other.
  return total * (1 + 0.03 * llvm::Log2_32(cluster));
}

WgmmaShape chooseWgmmaShape(const WgmmaProblem &problem, const Target &target) {
  using Pair = std::pair<int, int>;
  constexpr Pair Tiles[] = {{128, 256}, {128, 192}, {192, 128}, {128, 128},
                            {64, 192},  {64, 128},  {128, 64},  {64, 64}};
  constexpr Pair Clusters[] = {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}};
  WgmmaShape best{64, problem.fewestColumns, 1, 1, INFINITY};
  for (auto [rows, columns] : Tiles) {
    // The finished tile takes at most 64 KiB.
    if (columns < problem.fewestColumns || std::max(rows, columns) * problem.handOverBytes > 512 ||
        ((rows == 192 || columns == 192) && !problem.allowsThreePanels))
      continue;
    for (auto [down, across] : Clusters) {
      if (down * across > target.maxCluster ||
          (down > 1 && (problem.gathersRight || (down - 1) * rows >= problem.rows)) ||
          (across > 1 && (problem.gathersLeft || (across - 1) * columns >= problem.columns)))
        continue;
      WgmmaShape shape{rows, columns, down, across, 0};
      shape.microseconds = timeOf(shape, problem, target);
      if (shape.microseconds < best.microseconds)
        best = shape;
    }
  }
  return best;
}

int64_t chooseWgmmaParts(ArrayRef<WgmmaProblem> problems, const Target &target) {
  // A split needs workspace, and has to be clearly better.
  constexpr double Margin = 0.9;
  constexpr int64_t FewestSlices = 3, MostParts = 64;
  auto meanTime = [&](int64_t parts) {
    double product = 1;
    for (WgmmaProblem problem : problems) {
      problem.parts = parts;
      if (parts > 1)
        problem.handOverBytes = problem.gathersLeft || problem.gathersRight ? 0 : 4;
      product *= chooseWgmmaShape(problem, target).microseconds;
    }
    return std::pow(product, 1 / double(problems.size()));
  };
  int64_t best = 1;
  double least = meanTime(1) * Margin;
  for (int64_t parts = 2; parts <= std::min(problems[0].slices / FewestSlices, MostParts);
       parts += problems.size() == 1 ? 1 : std::max<int64_t>(parts / 4, 1))
    if (double time = meanTime(parts); time < least) {
      least = time;
      best = parts;
    }
  return best;
}

} // namespace tcc
