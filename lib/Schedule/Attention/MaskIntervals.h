// Interval analysis of a mask: which keys it can let through for a tile of rows, and which it must.

#pragma once

#include "tcc/Group/Group.h"

namespace tcc {

/// A Bool term, or its negation.
struct Clause {
  TermRef term;
  bool negated = false;
};

/// The keys [begin, end). Either end may lie outside the keys, and Row is the first row of a tile.
struct KeyInterval {
  Expr begin, end;
};

struct MaskIntervals {
  /// The mask itself, made of Tests of indices.
  TermRef test;
  /// It fails outside the first for all the tile's rows, and holds inside the second.
  KeyInterval may, must;
};

/// An I64 term as an index, if it is one whose magnitude is known to be at most `limit`.
std::optional<Expr> asSmallIndex(TermRef term, int64_t limit, Sizes &sizes);

/// Nothing unless the clause compares integers that are linear in the key, or in a quotient of it.
/// They may include values from memory that are the same for all rows and keys.
std::optional<MaskIntervals> findIntervals(Clause clause, const Group &group, int tileRows,
                                           FusedProgram &program);

MaskIntervals intersect(const MaskIntervals &a, const MaskIntervals &b, TermPool &terms);

} // namespace tcc
