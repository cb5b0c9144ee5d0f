// The terms of scans and sorts. A thread has their element at its own Column, and no other.

#include "Inliner.h"

#include "tcc/IR/Reducers.h"

#include "llvm/Support/MathExtras.h"

namespace tcc {

TermRef Inliner::scan(NodeId id, const Index &index) {
  const Node &node = graph[id];
  const unsigned states = node.ordering.states;
  const unsigned arguments = node.ordering.serial ? states : 2 * states;
  SmallVector<TermRef> values;
  for (const Node &step : node.body->nodes) {
    Term term{.kind = step.kind == Node::Cast ? Term::Cast : Term::Apply,
              .type = step.type,
              .op = step.op,
              .location = step.location,
              .name = step.name};
    for (NodeId operand : step.operands)
      term.operands.push_back(values[operand]);
    values.push_back(step.kind != Node::Input  ? terms.get(std::move(term))
                     : step.buffer < arguments ? terms.argument(step.buffer, step.type)
                                               : pull(node.operands[step.buffer - states], index));
  }
  Term term{.kind = Term::Fold,
            .expr = node.shape[node.axes[0]],
            .buffer = node.buffer,
            .reducer = Reducer::Scan,
            .ordering = node.ordering};
  for (unsigned i = 0; i < states; ++i)
    term.operands.push_back(pull(node.operands[i], index));
  for (NodeId result : node.body->results)
    term.operands.push_back(values[result]);
  return like(id, std::move(term));
}

TermRef Inliner::pullOrdered(const Element &element) {
  const NodeId id = element.id;
  const Node &node = graph[id];
  const Home &home = *partition.nodes[id].home;
  const unsigned axis = node.axes[0];
  const Expr &wanted = element.index[axis], &extent = node.shape[axis];
  Index index = partition.spaceOf(home).place(home.rowOf, node.shape, program.sizes)->index;

  const Atom *column = wanted.getAtom();
  if (!node.body && column && getAxis(*column) == Axis::Column &&
      (column->rhs + 1 == extent || program.sizes.atMost(column->rhs + 1, extent))) {
    const Expr length = graph[node.operands[0]].shape[axis];
    // Column is about to count the operand's elements. The row's place may name it, to no effect.
    for (Expr &at : index)
      at = at.substitute(wanted, Expr(0));
    index[axis] = axisVariable(Axis::Column, length);
    const int64_t kept = std::min(program.sizes.upperBound(extent), LongestSorted);
    return like(id, {.kind = Term::Fold,
                     .operands = {pull(node.operands[0], index)},
                     .expr = length,
                     .buffer = unsigned(llvm::PowerOf2Ceil(kept)),
                     .reducer = Reducer::Sort,
                     .ordering = node.ordering});
  }
  if (node.body && wanted == index[axis])
    return scan(id, index);
  if (node.body && wanted == node.getFinalIndex()) {
    // The final value is the largest, where no other counts.
    const DType type = computeType(node.type);
    const TermRef counted = terms.apply(
        Op::Select, {terms.test(equal(index[axis], wanted)), terms.cast(scan(id, index), type),
                     terms.constant(identityOf(Reducer::Max, type))});
    return terms.cast(terms.get({.kind = Term::Fold,
                                 .type = type,
                                 .operands = {counted},
                                 .expr = extent,
                                 .reducer = Reducer::Max,
                                 .name = "final"}),
                      node.type);
  }
  outOfStep.push_back(id);
  return terms.zero(node.type);
}

} // namespace tcc
