// The thresholds of fusion, each beside its reason.

#include "Policy.h"

namespace tcc {

bool keepsRowsWhole(const Expr &rows, const Expr &columns, bool strided, Sizes &sizes,
                    const Target &target) {
  // A block streams this many elements in about the time that a second launch takes.
  constexpr int64_t ElementsPerBlock = 32768;
  if (strided)
    return sizes.atMost(columns, LongestStrided);
  return !sizes.knows(rows) || sizes.atMost(columns, ElementsPerBlock * target.maxCluster) ||
         !sizes.atMost(rows, target.multiprocessors / 8);
}

bool dwarfsRows(const Expr &rows, const Expr &reduced, const Expr &columns, Sizes &sizes) {
  // Reading the rows again then costs little, and so does a second launch.
  constexpr int64_t Ratio = 64, FewestElements = 1 << 20;
  return columns != reduced && sizes.atMost(reduced * Ratio, columns) &&
         sizes.atMost(FewestElements, rows * columns);
}

std::optional<Expr> choosePartsAcrossRows(const Expr &rows, const Expr &columns, unsigned totals,
                                          Sizes &sizes, const Target &target,
                                          const FusionOptions &options) {
  // The accumulators of a multiprocessor's rows take this many of its 65,536 registers.
  constexpr int64_t Accumulators = 16384;
  // Shorter rows leave so many partial results that combining them costs as much again.
  constexpr int64_t FewestColumns = 32;
  if (!sizes.atMost(columns, Accumulators) || sizes.atMost(columns, FewestColumns))
    return std::nullopt;
  int64_t perMultiprocessor =
      options.partsPerMultiprocessor != 0
          ? options.partsPerMultiprocessor
          : std::clamp<int64_t>(Accumulators / *sizes.sizeClass(columns) / totals, 1, 64);
  return maxOf(minOf(rows, target.multiprocessors * perMultiprocessor), 2);
}

bool fusesPrologue(const Graph &graph, const Node &contract, unsigned operand, unsigned arithmetic,
                   Sizes &sizes) {
  // With so little on the other side, an operand feeds a single tile.
  constexpr int64_t ThinExtent = 64;
  const Shape &other = graph[contract.operands[1 - operand]].shape;
  return arithmetic == 0 || sizes.atMost(other[other.size() - 1 - operand], ThinExtent);
}

} // namespace tcc
