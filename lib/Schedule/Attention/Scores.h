// What a chain's scores need not compute: for a tile of rows, the keys that a mask can let through,
// and those that it must.

#pragma once

#include "tcc/Schedule/Schedule.h"

namespace tcc {

/// Takes apart the scores of `chain`, for tiles of `tileRows` rows.
ScoreFunction analyzeScores(const Group &chain, int tileRows, ScheduleContext &context,
                            std::vector<Group> &scans);

/// The largest terms of the scores that need a load, and differ only from key to key.
SmallVector<TermRef> findPerKey(const ScoreFunction &function);

/// A Bool term, or its negation.
struct Clause {
  TermRef term;
  bool negated = false;
};

/// Null stands for a test that always holds.
inline TermRef both(TermRef a, TermRef b, TermPool &terms) {
  return a && b ? terms.apply(Op::And, {a, b}) : a ? a : b;
}

/// Whether `roots` read a tensor with an element for each score.
inline bool loadsEachScore(ArrayRef<TermRef> roots) {
  return llvm::any_of(loadsAlong(roots, setOf(Axis::Key)),
                      [](TermRef load) { return load->variesWith(Axis::Row); });
}

// MaskIntervals.cpp: masks of positions, at compile time.

/// An I64 term as an index, if it is one whose magnitude is known to be at most `limit`.
std::optional<Expr> asSmallIndex(TermRef term, int64_t limit, Sizes &sizes);

/// Nothing unless the clause compares integers that are linear in the key, or in a quotient of it.
/// They may include values from memory that are the same for all rows and keys.
std::optional<MaskIntervals> findIntervals(Clause clause, const Group &chain, int tileRows,
                                           FusedProgram &program);

MaskIntervals intersect(const MaskIntervals &a, const MaskIntervals &b, TermPool &terms);

// MaskScan.cpp: masks that come from data or are finite, as the program runs.

/// Whether enough scores share each element of `mask` for a scan to cost little beside them.
bool isShared(TermRef mask, const Group &chain, TermPool &terms);

/// If a scan pays, adds it to `scans` and takes the masks off the function's value. `written` is
/// the whole score, and `passes` the rest of its mask, if positions do not decide all of that.
std::optional<MaskIntervals> scanMask(ScoreFunction &function, TermRef written, TermRef passes,
                                      const Group &chain, int tileRows, ScheduleContext &context,
                                      std::vector<Group> &scans);

} // namespace tcc
