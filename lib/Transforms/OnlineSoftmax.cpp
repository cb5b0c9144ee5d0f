// Finds sums of `exp(a - max(a))`, however they were spelled, and frees them from the maximum.
//
// As written, such a sum needs a sweep over `a` for the maximum and then another. A SumExp keeps a
// running maximum instead, so fusion can compute it in the sweep of the Max. Shifts that are only
// made from the maximum, such as one kept finite for rows that are all masked, scale that sum
// afterwards. The match is on SSA identity, and relies on `simplify` having merged the two
// spellings of `a`.

#include "Rules.h"

#include "tcc/IR/Reducers.h"
#include "tcc/Transforms/Passes.h"

#include "llvm/ADT/DenseSet.h"

#include <cmath>

namespace tcc {
namespace {

/// `values - shift`, with one shift for each result of a reduction.
struct Shifted {
  NodeId values, shift;
  /// Of the shift, in the axes of the reduction.
  Index index;
};

/// Errs towards yes after a bounded search, which keeps the pass linear.
bool mayDependOn(const Graph &graph, NodeId user, NodeId used) {
  constexpr size_t MaxVisits = 1024;
  llvm::DenseSet<NodeId> seen;
  for (SmallVector<NodeId> work{user}; !work.empty();) {
    const NodeId id = work.pop_back_val();
    if (id == used || seen.size() == MaxVisits)
      return true;
    if (id > used && seen.insert(id).second)
      work.append(graph[id].operands);
  }
  return false;
}

/// Each rule gives the node that replaces the reduction `fold`, if it applies.
class SoftmaxRules {
public:
  SoftmaxRules(Graph &graph, const Node &fold) : graph(graph), fold(fold) {}

  /// `max(a - c)` is `max(a) - c`, as in a softmax of scores that were shifted already. Only a `c`
  /// of -inf below larger elements would tell them apart, by a NaN.
  Replacement lowerMaximum() {
    const std::optional<Shifted> terms = matchShifted(fold.operands[0]);
    if (!terms || terms->index != axesOf(fold.shape))
      return std::nullopt;
    Capture max, floor;
    if (match(graph, terms->shift, elementwise(Op::Max, max, floor) | max,
              [&] { return isMaximumOf(max, terms->values); }))
      return unlessEmpty(apply(Op::Sub, {max, terms->shift}));
    return std::nullopt;
  }

  /// `sum(exp(a - c - d))` is `sum(exp(a - max(a))) * exp(max(a) - c - d)`.
  Replacement sumExponentials() {
    constexpr size_t MostShifts = 3;
    SmallVector<Shifted, MostShifts> shifts;
    for (std::optional<Shifted> terms = matchShiftedExp(fold.operands[0]);
         terms && shifts.size() < MostShifts; terms = matchShifted(terms->values)) {
      if (shifts.empty() && isByMaximum(*terms))
        return addSumExpAsWritten(*terms, std::nullopt);
      shifts.push_back(*terms);
      if (const std::optional<NodeId> max = findMaximum(*terms))
        return addScaledSumExp(*max, shifts);
    }
    return std::nullopt;
  }

  /// `sum(exp(a - max(a)) * weight)`.
  Replacement sumWeightedExponentials() {
    Capture power, weight;
    std::optional<Shifted> terms;
    const bool matches = match(graph, fold.operands[0], power * weight, [&] {
      terms = matchShiftedExp(power);
      return terms && isByMaximum(*terms) && !mayDependOn(graph, weight, terms->shift);
    });
    return matches ? addSumExpAsWritten(*terms, weight) : Replacement();
  }

private:
  std::optional<Shifted> matchShifted(NodeId id) const {
    Capture values, subtracted;
    if (!match(graph, id, values - subtracted) ||
        graph[id].shape.size() != fold.shape.size() + fold.axes.size())
      return std::nullopt;
    const Index axes = axesOf(graph[id].shape);
    NodeId shift = subtracted;
    Index index = graph[shift].shape.empty() ? Index() : axes;
    for (; graph[shift].kind == Node::View; shift = graph[shift].operands[0])
      index = atIndex(graph[shift].map, index);
    for (const Expr &axis : selectAxes(axes, fold, /*reduced=*/true))
      if (axis != 0 && llvm::any_of(index, [&](const Expr &at) { return at.uses(axis); }))
        return std::nullopt;
    return Shifted{values, shift,
                   atIndex(index, joinAxes(axesOf(fold.shape), Index(fold.axes.size()), fold))};
  }

  std::optional<Shifted> matchShiftedExp(NodeId id) const {
    Capture x;
    return match(graph, id, elementwise(Op::Exp, x)) ? matchShifted(x) : std::nullopt;
  }

  /// Whether the node is the maximum of the very elements of `values` that are folded.
  bool isMaximumOf(NodeId id, NodeId values) const {
    Capture x;
    return match(graph, id, reduce(Reducer::Max, x)) && x == values && graph[id].axes == fold.axes;
  }

  bool isByMaximum(const Shifted &terms) const {
    return isMaximumOf(terms.shift, terms.values) && terms.index == axesOf(fold.shape);
  }

  /// The maximum that the shift is a few steps from, if it is.
  std::optional<NodeId> findMaximum(const Shifted &terms) const {
    constexpr int MostVisits = 32;
    SmallVector<NodeId> work{terms.shift};
    for (int visits = 0; !work.empty() && visits < MostVisits; ++visits) {
      const NodeId id = work.pop_back_val();
      if (isMaximumOf(id, terms.values))
        return id;
      if (const Node &node = graph[id];
          node.kind == Node::Elementwise || node.kind == Node::Cast || node.kind == Node::View)
        work.append(node.operands);
    }
    return std::nullopt;
  }

  NodeId apply(Op op, ArrayRef<NodeId> operands) {
    return graph.add(makeElementwise(op, fold, operands));
  }

  NodeId constant(const Scalar &value) { return graph.add(makeConstant(value, fold.location)); }

  NodeId addSumExp(ArrayRef<NodeId> operands) {
    Node sum = fold;
    sum.reducer = Reducer::SumExp;
    sum.operands.assign(operands.begin(), operands.end());
    return graph.add(std::move(sum));
  }

  /// Until the maximum is met, terms count in full that will hardly count in the end, such as those
  /// that a huge finite mask hides. So the weights are first divided by a power of two that keeps
  /// any sum of them finite.
  NodeId addWeightedSumExp(NodeId values, NodeId weights) {
    Node real = makeNode(Node::Cast, fold, countTerms());
    real.shape.clear();
    auto once = [&](Op op, ArrayRef<NodeId> operands) {
      return graph.add(makeElementwise(op, real, operands));
    };
    const NodeId bits = once(Op::Ceil, once(Op::Log2, graph.add(real)));
    const NodeId shrink =
        once(Op::Exp2, once(Op::Sub, {constant(Scalar::ofReal(fold.type, -1)), bits}));
    const NodeId shrunk = graph.add(makeElementwise(Op::Mul, graph[values], {weights, shrink}));
    return apply(Op::Div, {addSumExp({values, shrunk}), shrink});
  }

  NodeId addSumExpAsWritten(const Shifted &terms, std::optional<NodeId> weight) {
    const NodeId sum = weight ? addWeightedSumExp(terms.values, *weight) : addSumExp(terms.values);
    // An infinite maximum is subtracted from itself, and the sum is NaN.
    return apply(Op::Select,
                 {apply(Op::IsInf, terms.shift), constant(Scalar::ofReal(fold.type, NAN)), sum});
  }

  /// `shifts` has the last to be subtracted first.
  NodeId addScaledSumExp(NodeId max, ArrayRef<Shifted> shifts) {
    NodeId exponent = max;
    for (const Shifted &by : llvm::reverse(shifts))
      exponent =
          apply(Op::Sub, {exponent, graph.add(makeView(graph, by.shift, fold.shape, by.index))});
    const NodeId largest = apply(Op::Exp, exponent);
    const NodeId scaled = apply(Op::Mul, {addSumExp(shifts.back().values), largest});
    // The term of an infinite maximum is 0, infinite or NaN, and so is the sum.
    return unlessEmpty(apply(Op::Select, {apply(Op::IsInf, max), largest, scaled}));
  }

  NodeId countTerms() {
    Node count{Node::Iota, DType::I64};
    count.map = {elementCount(selectAxes(graph[fold.operands[0]].shape, fold, /*reduced=*/true))};
    return graph.add(std::move(count));
  }

  NodeId unlessEmpty(NodeId result) {
    const NodeId count = countTerms(), zero = constant(Scalar::ofInteger(DType::I64, 0));
    const NodeId hasNone = graph.add(makeElementwise(Op::Eq, graph[count], {count, zero}));
    return apply(Op::Select, {hasNone, constant(identityOf(fold.reducer, fold.type)), result});
  }

  Graph &graph;
  const Node &fold;
};

} // namespace

void formOnlineSoftmax(Graph &graph) {
  applyRule(graph, [&](const Node &node, NodeId) -> Replacement {
    SoftmaxRules rules(graph, node);
    Capture x;
    if (isFloat(node.type) && match(graph, node, reduce(Reducer::Max, x)))
      return rules.lowerMaximum();
    if (!isFloat(node.type) || !match(graph, node, reduce(Reducer::Sum, x)))
      return std::nullopt;
    const Replacement sum = rules.sumExponentials();
    return sum ? sum : rules.sumWeightedExponentials();
  });
}

} // namespace tcc
