// How a few warps fill a ring with an operand that no tensor map describes: padded windows, or rows
// that an index picks.

#pragma once

#include "Ring.h"

namespace tcc::matmul {

/// One thread's part in loading the slices of one tile.
class Gather {
public:
  /// Looks up the indices of its rows, which are the same in every slice. It is `thread` of
  /// `threads`, and fills `count` rows or columns of the ring from `first` on.
  Gather(Generator &generator, const Ring &ring, const MatmulOperand &source, const Point &tile,
         int64_t first, int64_t count, const Expr &thread, int64_t threads);

  void start(const Point &origin, const Expr &stage) const;
  /// Whether it may store constants itself, which the end of its copies does not release.
  static bool stores(const MatmulOperand &source) { return source.chooses && !source.isPadded(); }

private:
  Generator &generator;
  const Ring &ring;
  const MatmulOperand &source;
  /// What it is where all its indices are in range. That needs no branch, so it has a path of its
  /// own, which a thread takes if it has `foundAll`.
  MatmulOperand whereFound;
  kir::ArrayPtr foundAll;
  int64_t first;
  Share share;
  /// Each Lookup's value for each outer run.
  SmallVector<std::pair<TermRef, kir::ArrayPtr>, 2> indices;
};

} // namespace tcc::matmul
