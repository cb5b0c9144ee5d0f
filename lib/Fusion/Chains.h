// Finds the chains of a graph: a contraction, elementwise work and perhaps a softmax on its result,
// and a second contraction of that. Their parts have the names that they have in attention.

#pragma once

#include "tcc/Group/Group.h"
#include "tcc/IR/Target.h"

namespace tcc {

struct Chain {
  /// The first contraction; the operand of the softmax, or else the weights; the last contraction.
  NodeId product, scores, result;
  /// Which operand of `product` holds the queries, and which of `result` the weights.
  unsigned querySide = 0, weightSide = 0;
  /// With no stores yet.
  Group group;
  /// The nodes from `product` to the weights that have an element for each score, and the index of
  /// the current one: in the group's axes.
  std::map<NodeId, Index> members;
  /// The Max and SumExp reductions of the scores.
  SmallVector<NodeId, 2> statistics;
  /// The position in those of the current row.
  Expr statisticRow;
  /// Why it is not one kernel; empty if it is.
  std::string refusal;

  bool isSoftmax() const { return !statistics.empty(); }
  SmallVector<NodeId> getNodes() const;
  /// The index into operand `side` of `result` with the current batch, `outer` and `key`.
  Index indexOperand(const Graph &graph, unsigned side, const Expr &outer, const Expr &key) const;
  /// Keeps the first reason.
  void refuse(const Twine &why) {
    if (refusal.empty())
      refusal = why.str();
  }
};

/// Softmaxes that are refused already are among them. The others share no node.
std::vector<Chain> findChains(const Graph &graph, Sizes &sizes, const Target &target);

} // namespace tcc
