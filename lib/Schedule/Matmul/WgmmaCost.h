// A model of the time that the `wgmma` loop takes, by which its tile, cluster and split are chosen.

#pragma once

#include "tcc/IR/Target.h"
#include "tcc/Schedule/Operands.h"

namespace tcc {

struct WgmmaProblem {
  /// The columns are those of all products side by side, and the depth is in 128-byte slices.
  int64_t batch = 1, rows = 0, columns = 0, slices = 0, parts = 1;
  struct Operand {
    /// The bytes between the rows that TMA reads.
    int64_t pitch = 0;
    /// A cluster shares only what TMA loads.
    bool gathered = false;
    /// Most of a window comes from the L2 cache, since it overlaps others.
    bool isWindows = false;
  } left, right;
  /// Of a sum while it waits for the epilogue; or as it is stored, if that runs `inRegisters`.
  int handOverBytes = 2;
  bool inRegisters = false, promotes = false;
  int fewestColumns = 64;
  /// Whether a few warps have time for the epilogue, so that a tile need not be a power of two.
  bool isLight = false;
  /// Whether its columns need not even be whole panels of 64.
  bool cutsPanels = false;
};

/// All but the extents.
WgmmaProblem describeForWgmma(const Group &group, const MatmulProblem &problem, Sizes &sizes);

struct WgmmaShape {
  int rows, columns, clusterRows, clusterColumns;
  double microseconds;
};

/// The blocks that can run at once in clusters of this size.
int countResidentBlocks(int cluster, const Target &target);

WgmmaShape chooseWgmmaShape(const WgmmaProblem &problem, const Target &target);
bool paysInRegisters(WgmmaProblem problem, const Target &target);

/// The parts of the depth with which the best shapes are quickest over `problems`, smallest first.
/// Of a single problem it tries every number.
int64_t chooseWgmmaParts(ArrayRef<WgmmaProblem> problems, const Target &target);

} // namespace tcc
