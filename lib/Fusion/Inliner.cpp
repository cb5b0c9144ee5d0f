// Views become index arithmetic, concatenations choices, and gathers guarded loads. The recursion
// is as deep as a group is large, which the partition has bounded.

#include "Inliner.h"

#include "tcc/Rewrites/Split.h"

namespace tcc {

size_t Inliner::Hash::operator()(const Element &element) const {
  return llvm::hash_combine(element.id,
                            llvm::hash_combine_range(element.index.begin(), element.index.end()));
}

TermRef Inliner::like(NodeId id, Term term) {
  term.type = graph[id].type;
  term.name = graph[id].name;
  term.location = graph[id].location;
  return terms.get(std::move(term));
}

TermRef Inliner::pull(Element element) {
  const Shape &shape = graph[element.id].shape;
  element.index.resize(shape.size());
  // Wherever the value is used, an axis of size 1 has one index.
  for (auto [at, extent] : llvm::zip(element.index, shape))
    if (extent == 1)
      at = 0;
  // An index that is in range anyway needs no conditions, and the element can be shared. But a
  // remainder is only below an extent that is not 0.
  auto isInRange = [&](const Expr &at, const Expr &extent) {
    return at.isNonNegative() && (extent - 1 - at).isNonNegative() &&
           (countDivisions(at) == 0 || program.sizes.atMost(1, extent));
  };
  if (!element.conditions.empty() && std::ranges::equal(element.index, shape, isInRange))
    element.conditions.clear();

  if (auto found = pulled.find(element); found != pulled.end())
    return found->second;
  TermRef term = build(element);
  return pulled[std::move(element)] = term;
}

TermRef Inliner::pullForStore(NodeId id, ArrayRef<Expr> index) {
  const std::optional<DType> narrow = partition.nodes[id].storedAs;
  return !narrow ? pull(id, index)
                 : terms.cast(graph[id].isFold() ? fold(id) : pull(id, index), *narrow);
}

TermRef Inliner::build(const Element &element) {
  NodeId id = element.id;
  const Node &node = graph[id];
  if (partition.isLoaded(id, level))
    return terms.cast(load(buffers.values.lookup(id), element), node.type);

  switch (node.kind) {
  case Node::Input:
    return load({node.buffer, axesOf(node.shape)}, element);
  case Node::Constant:
    return terms.constant(node.value);
  case Node::Iota:
    return terms.position(atIndex(node.map[0], element.index));
  case Node::View:
    return pull({node.operands[0], atIndex(node.map, element.index), element.conditions});
  case Node::Concat:
    return concat(element, node.operands, 0);
  case Node::Gather:
    return gather(element);
  case Node::Scan:
  case Node::Sort:
    return pullOrdered(element);
  // The partition has shown that whatever index leads here, it means the current row.
  case Node::Reduce:
  case Node::Contract:
    return terms.cast(terms.cast(fold(id), partition.nodes[id].storedAs.value_or(node.type)),
                      node.type);
  case Node::Cast:
    if (graph[node.operands[0]].type == node.type)
      return pull({node.operands[0], element.index, element.conditions});
    break;
  case Node::Elementwise:
  case Node::Scatter:
  case Node::Put:
    break;
  }
  Term term{.kind = node.kind == Node::Cast ? Term::Cast : Term::Apply};
  for (NodeId operand : node.operands)
    term.operands.push_back(pull({operand, element.index, element.conditions}));
  if (node.kind == Node::Elementwise) {
    term.op = node.op;
    term.approximate = node.approximate;
  }
  return like(id, std::move(term));
}

TermRef Inliner::load(const Address &address, const Element &element) {
  const unsigned buffer = address.buffer;
  if (elementCount(graph[element.id].shape) == 0)
    return terms.zero(graph[element.id].type);
  return terms.get({.kind = Term::Load,
                    .type = program.buffers[buffer].type,
                    .expr = address.offsetOf(element.index, program),
                    .conditions = element.conditions,
                    .buffer = buffer});
}

TermRef Inliner::fold(NodeId id) {
  if (Chain *chain = partition.spaceOf(*partition.nodes[id].home).chain)
    return foldInChain(id, *chain);
  return graph[id].kind == Node::Reduce ? reduce(id) : contract(id);
}

TermRef Inliner::reduce(NodeId id) {
  const Node &node = graph[id];
  const NodePlan &plan = partition.nodes[id];
  const Space &space = partition.spaceOf(*plan.home);
  Term term{.kind = Term::Fold,
            .type = node.type,
            .reducer = node.reducer,
            .location = node.location,
            .name = node.name};
  Index kept = space.place(plan.home->rowOf, node.shape, program.sizes)->index;

  if (plan.partialsFrom)
    return foldPartials(term, {{buffers.partials.lookup(id), flatten(kept, node.shape)}}, program);

  Shape folded = selectAxes(graph[node.operands[0]].shape, node, /*reduced=*/true);
  term.expr = elementCount(folded);
  Expr column = axisVariable(Axis::Column, term.expr);
  for (NodeId operand : node.operands)
    term.operands.push_back(pull(operand, joinAxes(kept, unflatten(column, folded), node)));
  if (findsPosition(node.reducer))
    term.operands.push_back(terms.position(column));
  return terms.get(std::move(term));
}

TermRef Inliner::contract(NodeId id) {
  const Node &node = graph[id];
  const Group &group = partition.spaceOf(*partition.nodes[id].home).group;
  Expr depth = axisVariable(Axis::Depth, group.depth);
  Index left =
      unflatten(axisVariable(Axis::Batch, group.batch), ArrayRef<Expr>(node.shape).drop_back(2));
  Index right = left;
  left.append({axisVariable(Axis::Row, group.rows), depth});
  right.append({depth, axisVariable(Axis::Column, group.columns)});
  return like(id, {.kind = Term::Fold,
                   .operands = {pull(node.operands[0], left), pull(node.operands[1], right)},
                   .expr = group.depth,
                   .approximate = node.approximate,
                   .axis = Axis::Depth,
                   .mayRoundTo = node.mayRoundTo,
                   .maskedSide = node.maskedSide});
}

/// A balanced tree of choices among `pieces`, which begin at `start` along the joined axis.
TermRef Inliner::concat(const Element &element, ArrayRef<NodeId> pieces, const Expr &start) {
  unsigned axis = graph[element.id].axes[0];
  if (pieces.size() == 1) {
    Element piece{pieces[0], element.index, element.conditions};
    piece.index[axis] = piece.index[axis] - start;
    return pull(std::move(piece));
  }
  ArrayRef<NodeId> low = pieces.take_front(pieces.size() / 2), high = pieces.drop_front(low.size());
  Expr middle = start;
  for (NodeId piece : low)
    middle += graph[piece].shape[axis];
  Condition isLow = less(element.index[axis], middle);
  if (std::optional<bool> known = isLow.prove())
    return *known ? concat(element, low, start) : concat(element, high, middle);

  Element below = element, above = element;
  below.conditions.push_back(isLow);
  above.conditions.push_back(isLow.negate());
  TermRef test = terms.test(isLow), chosen = concat(below, low, start),
          other = concat(above, high, middle);
  // However many sides a tensor is padded on, one test chooses between it and the padding.
  const bool padsLow = chosen->kind == Term::Constant;
  const TermRef inner = padsLow ? other : chosen, fill = padsLow ? chosen : other;
  if (fill->kind == Term::Constant && inner->is(Op::Select) &&
      inner->operands[0]->kind == Term::Test && inner->operands[2] == fill) {
    Term both = *inner->operands[0];
    both.conditions.insert(both.conditions.begin(), padsLow ? isLow.negate() : isLow);
    std::tie(test, chosen, other) =
        std::tuple(terms.get(std::move(both)), inner->operands[1], fill);
  } else if (padsLow) {
    std::tie(test, chosen, other) = std::tuple(terms.test(isLow.negate()), inner, fill);
  }
  return like(element.id,
              {.kind = Term::Apply, .operands = {test, chosen, other}, .op = Op::Select});
}

TermRef Inliner::locate(TermRef given, const Expr &extent) {
  TermRef zero = terms.position(0), size = terms.position(extent);
  TermRef wrapped = terms.apply(
      Op::Select, {terms.apply(Op::Lt, {given, zero}), terms.apply(Op::Add, {given, size}), given});
  TermRef inside = terms.apply(
      Op::And, {terms.apply(Op::Ge, {wrapped, zero}), terms.apply(Op::Lt, {wrapped, size})});
  return terms.apply(Op::Select, {inside, wrapped, terms.position(-1)});
}

TermRef Inliner::gather(const Element &element) {
  const Node &node = graph[element.id];
  const Expr &extent = graph[node.operands[0]].shape[node.axes[0]];
  TermRef given = pull({node.operands[1], element.index, element.conditions});
  TermRef at = terms.lookup(locate(given, extent), extent);

  Element source{node.operands[0], atIndex(node.map, element.index), element.conditions};
  Condition found = lessOrEqual(0, at->expr);
  source.index[node.axes[0]] = at->expr;
  source.conditions.push_back(found);
  TermRef fill = terms.constant(missingValue(node.type));
  return like(element.id, {.kind = Term::Apply,
                           .operands = {terms.test(found), pull(std::move(source)), fill},
                           .op = Op::Select});
}

} // namespace tcc
