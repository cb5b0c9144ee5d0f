// Shares an axis out among blocks: for column sums, a long depth, a decoder's keys, and a fold
// across a matmul's tiles alike.

#pragma once

#include "tcc/Group/Group.h"

namespace tcc {

/// Makes `group` store the partial results of its folds over `axis`, and returns the reductions
/// that combine those in a fixed order and make the stores that needed them. With `atomic`, all
/// parts add into one element instead, which is then only finished.
SmallVector<Group, 2> splitAxis(Group &group, Axis axis, const Expr &parts, FusedProgram &program,
                                bool atomic = false);

// The two halves of that for one fold, which Fusion also places itself. A buffer of partial results
// is [part, position].

Store storePartial(TermRef fold, unsigned buffer, const Expr &position, const Expr &columns,
                   FusedProgram &program);
/// `fold` again, over the parts as Columns. `partials` are buffers and positions: first those of
/// its key, if it has one.
TermRef foldPartials(Term fold, ArrayRef<std::pair<unsigned, Expr>> partials,
                     FusedProgram &program);

} // namespace tcc
