// The schedule of a chain: two matmuls, with the work on the scores between them, which take the
// keys a tile at a time. That work is a softmax, or elementwise.

#pragma once

#include "tcc/Schedule/Matmul.h"

namespace tcc {

/// The keys [begin, end), as I64 terms that vary with the batch and with the first Row of a tile.
struct KeyRange {
  TermRef begin, end;
};

/// The scores as `where(mask, value, hidden) * scale`. With no softmax they are the weights.
struct ScoreFunction {
  /// What a key that is masked out gets: -inf, or with no softmax 0.
  double hidden = 0;
  TermRef value = nullptr;
  /// Casts in `value` of a small Position that moves by one, up or down, from key to key.
  SmallVector<TermRef, 1> distances;
  /// A positive constant, which costs nothing: it goes into the exponent's own multiplier.
  double scale = 1;
  /// The part of the mask that positions decide, or null. Any other part is in `value`.
  TermRef mask = nullptr;
  /// Outside `reach` the mask fails for all rows of a tile, and inside `clear` it holds for all.
  KeyRange reach, clear;
};

/// Takes apart the scores of `group`, for tiles of `tileRows` rows.
ScoreFunction analyzeScores(const Group &group, int tileRows, FusedProgram &program);

struct AttentionSchedule {
  /// Wgmma or Mma.
  MatmulSchedule::Loop loop = MatmulSchedule::Mma;
  int threads = 0;
  int tileRows = 0, tileKeys = 0;
  /// The tiles of keys and of values that shared memory holds.
  int stages = 2;
  /// The head sizes, in whole instructions.
  int depth = 0, columns = 0;
  /// Of a persistent grid; 0 if each tile of rows has a block of its own.
  int mostBlocks = 0;
  TileOrder order = TileOrder::Backwards;
  /// Of Wgmma: whether the queries are multiplied from registers rather than shared memory.
  bool holdQueries = true;
  /// Of Wgmma: whether the warpgroups take turns at starting their products.
  bool turns = false;
  /// Whether a row keeps an earlier maximum for as long as its weights stay small, which spares
  /// most tiles the search for a new one and the rescaling.
  bool lazy = false;
  /// Whether such tiles add up their weights as rounded. The largest is then not 1, and so not
  /// exact, but its error cancels.
  bool sumRounded = false;
  /// Whether each warp's results go through shared memory, to be stored 16 bytes at a time.
  bool viaShared = false;

  ScoreFunction scores;
  MatmulOperand queries, keys, values;
  int storeVector = 1;
  /// The head sizes as shared memory holds them.
  int tileDepth = 0, tileColumns = 0;
};

} // namespace tcc
