// A matmul that is shallow, or small, reuses too little to pay for a tile, and leaves a block's
// threads no depth to share out. It is bound by memory, so it runs as the reduction that it is, or
// with its few terms written out.

#include "MatmulParts.h"
#include "Reindexer.h"

#include "tcc/Schedule/Lanes.h"

namespace tcc {
namespace {

constexpr int64_t MostWrittenOut = 4;

class SumsRestater {
public:
  SumsRestater(const Group &group, FusedProgram &program)
      : group(group), sizes(program.sizes), terms(*program.terms),
        transposed(runsAlong(group.stores.front().offset, Axis::Row)),
        slow(transposed ? group.columns : group.rows),
        fast(transposed ? group.rows : group.columns) {}

  bool pays() const {
    const Expr &depth = group.depth;
    // The depth seldom changes from call to call, so asking about it first spares the JIT guards.
    if (!sizes.atMost(depth, 256))
      return false;
    // The thin loop streams a matrix across its depth well, from a few lines on.
    if (sizes.atMost(group.rows, 1) || sizes.atMost(group.columns, 1))
      return sizes.atMost(depth, 16) ||
             !runsAcrossDepth(group, sizes.atMost(group.rows, 1) ? Axis::Column : Axis::Row);
    // If so, neighbouring results load one operand as vectors, and share the loads of the other.
    const bool shares = runsAcrossDepth(group, transposed ? Axis::Row : Axis::Column);
    // One operand is read again for each step of the slow axis: a cache holds it, or they are few.
    if (sizes.atMost(depth, MostWrittenOut))
      return sizes.atMost(fast, shares ? 1 << 20 : 64) || sizes.atMost(slow, 8);
    if (!sizes.atMost(depth, shares ? 32 : 128))
      return false;
    return sizes.atMost(slow * fast * depth, shares ? 8192 : 2048) ||
           (sizes.atMost(depth, 32) && sizes.atMost(fast, 4)) ||
           (shares && sizes.atMost(depth, 16) && sizes.atMost(fast, 32));
  }

  Group restate() const {
    const bool writesOut = sizes.knows(group.depth) && sizes.atMost(group.depth, MostWrittenOut);
    const Expr count = group.batch * slow * fast;
    Group restated{.kind = writesOut ? Group::Pointwise : Group::Reduction,
                   .notFused = group.notFused};
    (writesOut ? restated.columns : restated.rows) = count;
    const Expr result = axisVariable(writesOut ? Axis::Column : Axis::Row, count);
    Reindexer epilogue = reindexAt(result, 0);
    for (TermRef contract : group.getTerms(Term::Contract))
      epilogue.replace(contract, writesOut ? writeOut(contract, result) : reduce(contract, result));
    epilogue.rewriteStores(restated);
    if (!writesOut)
      restated.columns = group.depth;
    return restated;
  }

private:
  /// `result` counts the results in the order in which they are stored.
  Reindexer reindexAt(const Expr &result, const Expr &depth) const {
    const Index at = unflatten(result, {group.batch, slow, fast});
    return {group, {at[0], at[transposed ? 2 : 1], at[transposed ? 1 : 2], depth}, terms};
  }

  std::array<TermRef, 2> factorsAt(TermRef contract, const Expr &result, const Expr &depth) const {
    Reindexer reindexer = reindexAt(result, depth);
    return {terms.cast(reindexer.rewrite(contract->operands[0]), contract->type),
            terms.cast(reindexer.rewrite(contract->operands[1]), contract->type)};
  }

  TermRef reduce(TermRef contract, const Expr &result) const {
    const Expr depth = axisVariable(Axis::Column, group.depth);
    return terms.get({.kind = Term::Reduce,
                      .type = contract->type,
                      .operands = {terms.apply(Op::Mul, factorsAt(contract, result, depth))},
                      .expr = group.depth,
                      .reducer = Reducer::Sum,
                      .location = contract->location});
  }

  TermRef writeOut(TermRef contract, const Expr &result) const {
    TermRef sum = terms.zero(contract->type);
    for (int64_t depth = 0, count = *sizes.pin(group.depth); depth < count; ++depth) {
      const auto [left, right] = factorsAt(contract, result, depth);
      sum = isFloat(contract->type)
                ? terms.apply(Op::Fma, {left, right, sum})
                : terms.apply(Op::Add, {terms.apply(Op::Mul, {left, right}), sum});
    }
    return sum;
  }

  const Group &group;
  Sizes &sizes;
  TermPool &terms;
  /// Whether the results are stored column by column, and their extents in that order.
  const bool transposed;
  const Expr slow, fast;
};

} // namespace

std::optional<Group> restateAsSums(const Group &group, ScheduleContext &context) {
  if (group.has(Term::Reduce))
    return std::nullopt;
  const SumsRestater restater(group, context.program);
  if (!context.choices.flag("as_sums", !context.choices.isOverridden("loop") && restater.pays()))
    return std::nullopt;
  return restater.restate();
}

} // namespace tcc
