// A model of the time that the `wgmma` loop takes, by which its tile, cluster and split are chosen.

#pragma once

#include "tcc/IR/Target.h"

namespace tcc {

struct WgmmaProblem {
  /// The columns are those of all products side by side, and the depth is in 128-byte slices.
  int64_t batch, rows, columns, slices, parts = 1;
  /// The bytes between the rows that TMA reads of each operand.
  int64_t leftPitch = 0, rightPitch = 0;
  /// Of a sum while it waits for the epilogue.
  int handOverBytes = 2;
  int fewestColumns = 64;
  /// Whether a tile may be 192 wide or tall.
  bool allowsThreePanels = false;
  /// A cluster shares only what TMA loads.
  bool gathersLeft = false, gathersRight = false;
};

struct WgmmaShape {
  int rows, columns, clusterRows, clusterColumns;
  double microseconds;
};

/// The blocks that can run at once in clusters of this size.
int countResidentBlocks(int cluster, const Target &target);

WgmmaShape chooseWgmmaShape(const WgmmaProblem &problem, const Target &target);

/// The parts of the depth with which the best shapes are quickest over `problems`, smallest first.
/// Of a single problem it tries every number.
int64_t chooseWgmmaParts(ArrayRef<WgmmaProblem> problems, const Target &target);

} // namespace tcc
