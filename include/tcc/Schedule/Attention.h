// The schedule of a chain: two matmuls, with the work on the scores between them, which take the
// keys a tile at a time. That work is a softmax, or elementwise.

#pragma once

#include "tcc/Schedule/Matmul.h"

namespace tcc {

/// The keys [begin, end). Either end may lie outside the keys, and Row is the first row of a tile.
struct KeyInterval {
  Expr begin, end;
};

struct MaskIntervals {
  /// The part of the mask that positions decide, made of Tests of indices. It may be null.
  TermRef test = nullptr;
  /// The mask fails outside the first for all the tile's rows, and holds inside the second.
  KeyInterval may, must;
};

/// The scores as `where(mask.test, value, hidden) * scale`. With no softmax they are the weights.
struct ScoreFunction {
  /// What a key that is masked out gets: -inf, or with no softmax 0.
  double hidden = 0;
  /// One for each contraction over the keys.
  SmallVector<TermRef, 2> values;
  /// If a mask is scanned: what takes their place outside `mask.must`.
  SmallVector<TermRef, 2> masked;
  /// Casts in `values` of a small Position that moves by one, up or down, from key to key.
  SmallVector<TermRef, 1> distances;
  /// A positive constant, which costs nothing: it goes into the exponent's own multiplier.
  double scale = 1;
  MaskIntervals mask;
};

/// A contraction over the depth. A gradient's scores are made of two.
struct ScoreProduct {
  TermRef term;
  MatmulOperand queries, keys;
};

struct AttentionSchedule {
  /// Wgmma or Mma.
  MatmulSchedule::Loop loop = MatmulSchedule::Mma;
  int threads = 0, minBlocks = 1;
  int tileRows = 0, tileKeys = 0;
  /// Of Mma: the rows of a warp, which share each fragment of keys and values that it reads.
  int warpRows = 0;
  /// Of Mma: the warps that have the same rows. Each takes a piece of both heads, and they add up
  /// their scores through shared memory.
  int headWarps = 1;
  /// The tiles of keys and of values that shared memory holds.
  int stages = 2;
  /// A warp's pieces of the heads, in whole instructions.
  int depth = 0, columns = 0;
  /// Of a persistent grid; 0 if each tile of rows has a block of its own.
  int mostBlocks = 0;
  TileOrder order = TileOrder::Backwards;
  /// Whether the queries are multiplied from registers rather than shared memory.
  bool holdQueries = true;
  /// Of Wgmma: whether the warpgroups take turns at starting their products.
  bool turns = false;
  /// Of Wgmma: whether one tile's scores are multiplied together with the last one's weights, for
  /// which a thread must have the registers.
  bool overlaps = true;
  /// Whether a row keeps an earlier maximum for as long as its weights stay small, which spares
  /// most tiles the search for a new one and the rescaling.
  bool lazy = false;
  /// Whether such tiles add up their weights as rounded. The largest is then not 1, and so not
  /// exact, but its error cancels.
  bool sumRounded = false;
  /// Whether each warp's results go through shared memory, to be stored 16 bytes at a time.
  bool viaShared = false;
  /// Of Mma: whether they take the place of its queries there.
  bool overwritesQueries = false;

  /// Whether no key past the last that the mask can let through is read. Mma tests each key, and
  /// Wgmma moves its tiles so that the last one ends there.
  bool stopsAtEnd = false;

  /// Whether the results, once any parts are combined, are the same for any other number in place
  /// of a row's maximum.
  bool takesAnyShift = false;

  /// The 16-bit terms that each weight is split into: 2 if the second product is an F32 one.
  int weightTerms = 1;
  /// What weights are multiplied by before they are split, and their sums divided by afterwards.
  double boost = 1;

  ScoreFunction scores;
  SmallVector<ScoreProduct, 2> products;
  MatmulOperand values;
  /// For each contraction over the keys, the product whose keys hold its values too, and
  /// are loaded once. Empty if there is none, which a pair does not allow.
  SmallVector<size_t, 2> valuesFrom;
  /// Of Wgmma: the terms of the scores that differ only from key to key. A warp computes them
  /// ahead, into shared memory.
  SmallVector<TermRef> perKey;
  /// Of Wgmma: if not null, the only product's true queries, which are made of its `queries` in
  /// registers.
  TermRef prologue = nullptr;
  int storeVector = 1;
  /// The head sizes as shared memory holds them.
  int tileDepth = 0, tileColumns = 0;
  /// Groups that must run first, such as a mask's scans.
  std::vector<Group> preludes;

  bool hasStrided(MatmulOperand ScoreProduct::*side) const {
    return llvm::all_of(products, [&](const ScoreProduct &each) { return (each.*side).strided; });
  }
  bool hasStridedQueries() const { return hasStrided(&ScoreProduct::queries); }
};

} // namespace tcc
