// What the kernels ask of a node, from which the planner decides whether and how to store it.

#pragma once

#include "Recomputation.h"

namespace tcc {

/// One index at which one kernel needs a node.
struct Use {
  enum Place : uint8_t {
    /// In a pointwise kernel or a reduction, which could also store the node as it goes.
    Stream,
    /// In the epilogue of a matmul or a chain.
    Epilogue,
    /// On its way to a contraction.
    Operand,
    /// In the loop of a chain, for each score.
    Score,
  };
  Level level;
  Place place;
  /// Equal for uses that share a kernel, and for those that also share their elements.
  size_t kernel, elements = 0;
  /// The kernel's elements, and the evaluations of the node that each of them costs.
  Expr count;
  double weight = 1;
  /// The element that it needs, in the `axes` of what the kernel stores or folds.
  Index index, axes;
  /// Whether it needs each element once, and whether neighbours need different ones.
  bool isWhole = true, varies = true;
  /// Whether it goes to a contraction with no arithmetic on the way.
  bool feedsMatrix = false;
  /// Whether that contraction is no part of a chain.
  bool isOfMatmul = false;
  /// Of one with many rows on `wgmma`, which can gather: the axis of its depth.
  std::optional<Expr> gatheredDepth;
  /// Whether it is for windows that overlap.
  bool slides = false;
  /// The instructions that an evaluation costs more, unless it is a plain load.
  double penalty = 0;
  /// What the kernel does for each element anyway, behind which more work can hide.
  Work base;
  /// The sentence that says why the kernel is another one.
  StringRef why;

  /// The axis along which the kernel's neighbouring elements lie.
  Expr getFastAxis() const;
  auto getKey() const { return std::tie(level, kernel, elements); }
};

/// The use of a node by the kernel that stores it.
Use useOfStore(NodeId id, const Planning &planning, const Recipes &recipes);
/// The use of a fold's operand number `side` by the fold's kernel.
Use useOfFolded(NodeId fold, unsigned side, const Planning &planning, const Recipes &recipes);
/// Whether the node only pads a tensor for the windows of a `use`, whose loads can do that.
bool padsWindows(const Use &use, NodeId id, const Graph &graph);
/// Whether the windows of a `use` have channels enough for vectors, which lie apart in `buffer`.
bool hasScatteredChannels(const Use &use, const Buffer &buffer, Sizes &sizes);
/// What a `use` of node `id` asks of its operand number `side`, if the node is computed there.
Use useOfOperand(Use use, NodeId id, unsigned side, const Planning &planning);

/// Whether a matmul's `use` of node `id` is of a Gather that picks whole matrices, as `w[expert]`
/// does, or whole rows along the depth. The matmul reads those where they lie.
bool picksMatrices(const Use &use, NodeId id, const Graph &graph);

/// Whether a `use` streams across the rows in which a Gather looks up single elements. Each then
/// lies in a sector of its own, whatever the order of the table. A tile would use the rest of that.
bool crossesLookups(const Use &use, NodeId id, const Graph &graph);

/// Whether a matmul's `use` of a View shuffles its operand's rows in a way that no order of axes
/// can undo, as the windows of an image do.
bool needsShuffle(const Use &use, NodeId view, const Planning &planning);

/// The order in memory of a stored node's axes that costs its own kernel and the `uses` that load
/// it the least.
Order chooseOrder(NodeId id, ArrayRef<Use> uses, const Planning &planning, const Recipes &recipes);

} // namespace tcc
