// A stencil reads one tensor at many nearby offsets. Equal loads are one term, so the rewrites
// mostly work by making more of them equal.

#include "tcc/Group/Lanes.h"
#include "tcc/Group/Rewriter.h"
#include "tcc/IR/Digits.h"
#include "tcc/Rewrites/Rewrites.h"

#include <numeric>

namespace tcc {

/// A piece of a concatenation is read along only a part of an axis, so its rows do not overlap.
static Expr offsetWhereGuarded(TermRef load) {
  Expr offset = load->expr;
  for (const LinearTerm &term : linearTerms(load->expr)) {
    const Atom *axis = term.factor.getAtom();
    if (!axis || axis->kind != Atom::Variable)
      continue;
    const Range range = findRange(term.factor, load->conditions);
    const Expr first = maxOf(axis->lhs, range.min),
               last = range.max == MaxElements ? axis->rhs : minOf(axis->rhs, range.max);
    offset = offset.substitute(term.factor, Expr::variable(axis->name, first, maxOf(first, last)));
  }
  return offset;
}

bool readsWindows(TermRef value, Sizes &sizes) {
  return llvm::any_of(loadsAlong(value, AnyAxis), [&](TermRef load) {
    return load->operands.empty() && overlaps(offsetWhereGuarded(load), &sizes);
  });
}

Group transposeBuffer(Group &pointwise, unsigned buffer, const Expr &width, FusedProgram &program) {
  TermPool &terms = *program.terms;
  const Buffer source = program.buffers[buffer];
  const Expr count = elementCount(source.shape), height = floorDiv(count, width);
  const unsigned turned =
      program.addWorkspace(source.name + "_turned", source.type, {width, height});
  Rewriter rewriter(terms);
  for (TermRef load : pointwise.getTerms(Term::Load))
    if (Term moved = *load; load->buffer == buffer) {
      moved.buffer = turned;
      moved.expr = floorMod(load->expr, width) * height + floorDiv(load->expr, width);
      rewriter.replace(load, terms.get(std::move(moved)));
    }
  rewriter.rewriteStores(pointwise, pointwise);

  const Expr at = axisVariable(Axis::Column, count);
  const TermRef element =
      terms.load(buffer, source.type, floorMod(at, height) * width + floorDiv(at, height));
  return {
      .columns = count,
      .stores = {{turned, at, element, count}},
      .notFused = {"It turns a stencil's weights, so that neighbouring results load neighbours."}};
}

/// In its lowest terms, so that the taps which meet one border have one condition.
static Condition reduceCondition(const Condition &condition) {
  const Expr gap = condition.rhs - condition.lhs - (condition.relation == Condition::Lt ? 1 : 0);
  int64_t factor = 0;
  for (const Monomial &term : gap.getTerms())
    factor = std::gcd(factor, term.coefficient);
  if (condition.relation < Condition::Lt || factor == 0)
    return condition;
  const Expr least = -floorDiv(gap.getOffset(), factor),
             rest = floorDiv(gap - gap.getOffset(), factor);
  return rest.getTerms()[0].coefficient > 0 ? lessOrEqual(least, rest) : less(-rest, 1 - least);
}

Group settleGuards(Group pointwise, TermPool &terms) {
  Rewriter rewriter(terms);
  auto truth = [&](bool value) { return terms.constant(Scalar::ofInteger(DType::Bool, value)); };
  for (TermRef old : pointwise.getTerms()) {
    if (old->is(Op::Select) && old->operands[0]->kind == Term::Test) {
      if (const TermRef test = rewriter.rewrite(old->operands[0]); test->kind == Term::Constant)
        rewriter.replace(old, rewriter.rewrite(old->operands[test == truth(true) ? 1 : 2]));
    } else if (!old->conditions.empty() && old->operands.empty()) {
      Term term = *old;
      llvm::erase_if(term.conditions, [](const Condition &c) { return c.prove() == true; });
      llvm::transform(term.conditions, term.conditions.begin(), reduceCondition);
      const bool fails = llvm::any_of(term.conditions, [](auto &c) { return c.prove() == false; });
      if (fails)
        rewriter.replace(old, terms.zero(old->type));
      else
        rewriter.replace(old, term.kind == Term::Test && term.conditions.empty()
                                  ? truth(true)
                                  : terms.get(std::move(term)));
    }
  }
  rewriter.rewriteStores(pointwise, pointwise);
  return pointwise;
}

TermRef loadAnywhere(unsigned buffer, const Expr &offset, FusedProgram &program) {
  const Buffer &tensor = program.buffers[buffer];
  if (tensor.overwritten || tensor.aliasOf || tensor.isPadded ||
      tensor.strides != contiguousStrides(tensor.shape))
    return nullptr;
  Term load{.kind = Term::Load, .type = tensor.type, .expr = offset, .buffer = buffer};
  const Expr count = elementCount(tensor.shape);
  load.conditions = {lessOrEqual(0, offset), less(offset, count)};
  // A remainder is taken to be below its divisor, which may be 0 where the load was guarded.
  if (countDivisions(offset) != 0 && load.conditions.back().prove() == true &&
      !program.sizes.atMost(1, count))
    return nullptr;
  llvm::erase_if(load.conditions, [](const Condition &c) { return c.prove() == true; });
  return program.terms->get(std::move(load));
}

void loosenGuards(Group &pointwise, FusedProgram &program) {
  Rewriter rewriter(*program.terms);
  auto splitsRows = [](TermRef load) {
    return llvm::any_of(load->conditions, [](const Condition &condition) {
      return runsAlong(condition.lhs - condition.rhs, Axis::Column);
    });
  };
  const SmallVector<TermRef> loads = pointwise.getTerms(Term::Load);
  for (TermRef load : loads) {
    auto isTwin = [&](TermRef other) {
      return other != load && other->buffer == load->buffer && other->expr == load->expr;
    };
    if (!load->conditions.empty() && load->operands.empty() &&
        (splitsRows(load) || llvm::any_of(loads, isTwin)))
      if (const TermRef loose = loadAnywhere(load->buffer, load->expr, program))
        rewriter.replace(load, loose);
  }
  rewriter.rewriteStores(pointwise, pointwise);
}

Group stackRows(const Group &pointwise, const Expr &pitch, int count, TermPool &terms) {
  Group stacked = pointwise;
  stacked.columns = floorDiv(pointwise.columns, pitch * count) * pitch;
  stacked.stores.clear();
  const Expr column = stacked.getVariable(Axis::Column);
  for (int row = 0; row < count; ++row) {
    Group one = pointwise;
    restate(one, 1, 1, stacked.columns,
            (floorDiv(column, pitch) * count + row) * pitch + floorMod(column, pitch), terms);
    llvm::append_range(stacked.stores, one.stores);
  }
  return settleGuards(std::move(stacked), terms);
}

} // namespace tcc
