// Rewrites of groups. Each keeps what the program stores; Schedule says where they pay.

#pragma once

#include "tcc/Group/Group.h"

namespace tcc {

// Orient.cpp: what a group's axes stand for.

/// With its elements in the order in which `offset` has them in memory, if that takes each once.
std::optional<Group> followOffset(Group pointwise, const Expr &offset, TermPool &terms);
/// The batch as more rows, if it shares its right operands.
std::optional<Group> foldBatch(const Group &matmul, TermPool &terms);
/// Each run of `length` columns as a matrix of the batch.
Group batchRuns(const Group &matmul, const Expr &length, TermPool &terms);
/// C^T = B^T A^T.
Group exchangeOperands(const Group &matmul, TermPool &terms);
/// How many neighbours in the batch have the same `roots`, as heads have the same mask.
Expr countNeighbours(ArrayRef<TermRef> roots, const Group &group, TermPool &terms);
/// The neighbours in the batch that share their keys and values, as more rows.
Group shareKeys(const Group &chain, TermPool &terms);

// Sums.cpp: folds as other folds.

/// A reduction with a row for each result, which are counted `byColumns` or by rows.
Group restateAsReduction(const Group &matmul, bool byColumns, TermPool &terms);
/// Pointwise work, with the terms of each fold written out. Those must be plain, and `sizes` must
/// know their lengths.
Group writeOutFolds(const Group &reduction, FusedProgram &program);

// Operands.cpp

/// Replaces each operand of the contractions by what `replace` makes of it and its outer axis.
void replaceOperands(Group &matmul, function_ref<TermRef(TermRef, Axis)> replace, TermPool &terms);
/// The load of a copy of an operand, in rows of whole lines along `fast`. Adds the group that makes
/// it to `copies`, unless it is there.
TermRef copyOperand(const Group &matmul, TermRef operand, Axis slow, Axis fast, const Twine &name,
                    std::vector<Group> &copies, FusedProgram &program);
/// Sends one of a matmul's stores to dense memory, and returns the group that moves it on from
/// there.
Group copyResult(const Group &matmul, Store &store, FusedProgram &program);

// Stencils.cpp

/// Whether the elements that `value` is made of lie in windows that overlap.
bool readsWindows(TermRef value, Sizes &sizes);
/// Makes the group read a transposed copy of a contiguous buffer, which it takes for a matrix of
/// `width` columns. Returns the group that makes the copy.
Group transposeBuffer(Group &pointwise, unsigned buffer, const Expr &width, FusedProgram &program);
/// Without the conditions that always hold, and the choices and loads that they rule out. Most taps
/// of a window cannot reach most of its padding.
Group settleGuards(Group pointwise, TermPool &terms);
/// A load that happens wherever it stays inside its tensor; null if that may not be read at will.
TermRef loadAnywhere(unsigned buffer, const Expr &offset, FusedProgram &program);
/// Makes those of the loads whose guards differ within a vector, or between users of one element.
/// Nothing uses the further values.
void loosenGuards(Group &pointwise, FusedProgram &program);
/// With `count` elements that lie `pitch` apart as the work of one. They must leave none over.
Group stackRows(const Group &pointwise, const Expr &pitch, int count, TermPool &terms);

// Absorb.cpp: a matmul takes in a reduction beside it.

/// With the one store of `rows` computed in the left operands, whose folds then go over Depth.
std::optional<Group> absorbPrologue(const Group &matmul, const Group &rows, TermPool &terms);
/// With the work of `rows` done on its results instead of on what it stores. The rows may be those
/// of the matmul, runs of them, or its columns, for which the operands are exchanged. It makes the
/// stores of both.
std::optional<Group> absorbEpilogue(const Group &matmul, const Group &rows, TermPool &terms);
/// The same where `rows` adds up the matrices of the batch, with a fold over Batch.
std::optional<Group> absorbSumOverBatch(const Group &matmul, const Group &rows, TermPool &terms);

// Jobs.cpp

/// Makes one group, with a job for each, of pointwise groups that are alike and independent.
void gatherJobs(FusedProgram &program);

// Cheapen.cpp

/// The constant by which the term multiplies its first operand, if it is of a moderate size.
std::optional<double> constantFactorOf(TermRef term);
/// Makes one product of each run of constant factors and divisors. If a chain's first product
/// `mayRound` to bf16, its functions also get quicker forms, or are marked as approximate.
TermRef cheapenScore(TermRef score, bool mayRound, TermPool &terms);

// Exponentials.cpp

/// If the group uses the exponentials of an online softmax again, the same with a maximum, and then
/// a plain sum of those very terms.
std::optional<Group> shareExponentials(const Group &rows, TermPool &terms);

// ShiftInvariance.cpp

/// False if a chain's results are proved not to depend on which number is taken for the maximum.
bool needsTrueMaximum(const Group &chain);

// MaskedLoads.cpp

/// Guards the loads of an operand that only a masked score or a masked weight of 0 would use.
void skipMaskedLoads(Group &matmul, TermPool &terms);

// Picks.cpp

/// If `operand` is a whole matrix that an index from memory picks, or else a constant: its Load.
TermRef findPick(TermRef operand);
/// Makes that constant 0 for floats. The depth must not be 0.
void fillPicksWithZeros(Group &matmul, TermPool &terms);

} // namespace tcc
