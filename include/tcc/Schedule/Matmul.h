// The schedule of a matmul group: one of a few main loops, and its tiles.

#pragma once

#include "tcc/IR/LibraryMatmul.h"
#include "tcc/IR/Target.h"
#include "tcc/Schedule/Operands.h"

namespace tcc {

/// In which order the rows of tiles are dealt out. All but the first are for tiles that take longer
/// the later they come: each matrix from its end, all tiles from the longest down, or a long with a
/// short one.
enum class TileOrder : uint8_t { Forwards, Backwards, Longest, Paired };

struct MatmulSchedule {
  enum Loop : uint8_t {
    /// A thread for each result, and no shared memory. A baseline, which only `--schedule` chooses.
    Untiled,
    Simt,
    Mma,
    Wgmma,
    /// For few rows, on ordinary cores and on tensor cores.
    Thin,
    ThinMma,
  };
  Loop loop = Simt;
  /// If given, cuBLAS does it all, and nothing else here matters.
  std::optional<LibraryMatmul> library;
  MatmulProblem problem;
  int threads = 0, minBlocks = 0;
  /// A block's results, and the *slice* of the depth that it takes at a time.
  int tileRows = 0, tileColumns = 0, tileDepth = 0;
  /// The results of a thread in Simt and Thin, and of a warp in Mma.
  int threadRows = 1, threadColumns = 1, warpRows = 0, warpColumns = 0;
  /// The slices that shared memory holds.
  int stages = 1;
  /// The most elements in an access.
  int vector = 1;
  /// Whether the rows of Simt's shared tiles are padded.
  bool pad = false;
  /// The vectors in flight per thread: of Thin's operands, or in Wgmma's epilogue.
  int unroll = 1;
  /// Of Wgmma: the blocks that share their loads, and how many of those have tiles side by side.
  int cluster = 1, clusterColumns = 1;
  /// Whether the sums go through shared memory to the epilogue, which then has whole vectors.
  bool handsOver = false;
  /// Of Mma: whether a slice's last fragments are multiplied after the next barrier.
  bool lags = false;
  /// Of Wgmma: the warps that run the epilogue.
  int storeWarps = 0;
  /// Whether ordinary cores add up the sums of each slice (Wgmma) or instruction, in full
  /// precision.
  bool promotes = false;
  /// Of the thin loops: whether they load their first slice before the prior kernel ends, as far as
  /// the plan never writes it.
  bool preloads = false;
  /// Of a persistent grid; 0 if each tile has a block of its own.
  int mostBlocks = 0;
  /// The rows of tiles that are walked together.
  int band = 1;
  /// If the results are folded over Column: the columns that a few threads of one warp fold
  /// together.
  int span = 0;

  int getClusterRows() const { return cluster / clusterColumns; }
  static bool usesTensorCores(Loop loop) { return loop == Mma || loop == Wgmma || loop == ThinMma; }
};

} // namespace tcc
