// The schedule of an attention group: two matmuls, with a softmax between them that takes the keys
// a tile at a time.

#pragma once

#include "tcc/Schedule/Matmul.h"

namespace tcc {

/// The keys [begin, end), as I64 terms that vary with the batch and with the first Row of a tile.
struct KeyRange {
  TermRef begin, end;
};

/// The scores as `where(mask, value, -inf) * scale`.
struct ScoreFunction {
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
ScoreFunction analyzeScores(const Group &group, TermRef scores, int tileRows,
                            FusedProgram &program);

bool storesOnlyNarrow(const Group &group);

/// False if the results are proved not to depend on which number is taken for the maximum.
bool needsTrueMaximum(const Group &group);

/// One of the two contractions, as a matmul that the shared machinery can load and finish.
struct AttentionHalf {
  Group group;
  MatmulSchedule schedule;

  const MatmulOperand &getOperand(Axis outer) const {
    return schedule.problem.operands[outer == Axis::Row ? 0 : 1];
  }
};

struct AttentionSchedule {
  /// How a persistent grid deals out its tiles of rows. The last two are for tiles that have more
  /// keys the later they come: all of them from the longest down, or a long with a short one.
  enum Order : uint8_t { Plain, Longest, Paired };

  /// Wgmma or Mma.
  MatmulSchedule::Loop loop = MatmulSchedule::Mma;
  int threads = 0;
  int tileRows = 0, tileKeys = 0;
  /// The tiles of keys and of values that shared memory holds.
  int stages = 2;
  /// The head sizes, in whole instructions.
  int depth = 0, columns = 0;
  /// The shares of each row's keys. The group's batch counts them too, as its last digit.
  int parts = 1;
  /// Of a persistent grid; 0 if each tile of rows has a block of its own.
  int mostBlocks = 0;
  Order order = Plain;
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
  /// Whether each warp turns its results round in shared memory, to store them 16 bytes at a time.
  bool stage = false;

  ScoreFunction scores;
  /// Queries by keys, whose columns are the keys, and weights by values, whose depth they are.
  /// The first stores what a score needs, to nowhere; the second has the stores of whole rows.
  AttentionHalf scoring, mixing;

  Expr countRowTiles(const Group &group) const { return ceilDiv(group.rows, tileRows); }
};

/// The right operands of the two contractions.
SmallVector<TermRef> keysAndValuesOf(const Group &group);

/// Makes more rows of the neighbours in the batch that share their keys and values.
Group shareKeys(const Group &group, FusedProgram &program);

/// Makes `group` store partial results for each of `parts` shares of the keys, and returns the
/// reductions that combine them in a fixed order and make its stores.
SmallVector<Group, 2> splitKeys(Group &group, int64_t parts, FusedProgram &program);

} // namespace tcc
