// Decides which values go through memory, and in which kernel's iteration space the others live.

#pragma once

#include "Chains.h"
#include "tcc/IR/Placement.h"

#include "tcc/Fusion/Fuse.h"

namespace tcc {

/// What a value in an attention's space has one of for each element: a result, a query's row, or
/// a score. In other spaces it is always the first.
enum class Grain : uint8_t { Result, Statistic, Score };

/// The iteration space of one or more anchors: reductions of the same rows, contractions of the
/// same extents, or one attention. Each element of a contraction's result counts as a row.
struct Space {
  Group::Kind kind;
  /// With no stores yet.
  Group group;
  /// Kernels run in order of level.
  unsigned level = 0;
  /// Whether a later level loads from it, so that it can no longer be put off.
  bool sealed = false;
  bool strided = false;
  unsigned anchors = 1;
  /// The space that this one was merged into, or itself.
  unsigned leader = 0;
  /// Of an attention.
  Chain *chain = nullptr;

  /// Where a tensor with this map from its indices to rows lies in the space.
  std::optional<Placement> place(const Expr &rowOf, ArrayRef<Expr> shape, Sizes &sizes,
                                 Grain grain = Grain::Result) const;
};

/// Where a node can be computed without a trip through memory.
struct Home {
  unsigned space;
  /// The row whose anchors each element needs, in `axesOf` the node's shape.
  Expr rowOf;
  /// Whether a row has several of the node's elements.
  bool spread = false;
  Grain grain = Grain::Result;
};

struct NodePlan {
  /// None for a value that any kernel can compute, at any index, from what is in memory.
  std::optional<Home> home;
  /// Of a node with no home: the first level at which all that it loads is there.
  unsigned level = 0;
  /// Why it is written to memory for later levels; empty if it is not.
  std::string cut;
  /// Of a contraction that is cut: the narrower type that it is stored in, and rounded to for all
  /// uses.
  std::optional<DType> storedAs;
  /// Of a reduction over the rows of another space: its operand's home there. That space leaves
  /// partial results, and the node's own space combines them.
  std::optional<Home> partialsFrom;
};

struct Partition {
  std::vector<NodePlan> nodes;
  std::vector<Space> spaces;

  unsigned leaderOf(unsigned space) const;
  const Space &spaceOf(const Home &home) const { return spaces[leaderOf(home.space)]; }
  Space &spaceOf(const Home &home) { return spaces[leaderOf(home.space)]; }
  /// The level of the kernel that would store the node.
  unsigned levelOf(NodeId id) const;
};

/// Gives a refusal to each of `chains` that turns out not to fit a kernel, and is then of no use.
Partition partition(const Graph &graph, llvm::MutableArrayRef<Chain> chains, Sizes &sizes,
                    const Target &target, const FusionOptions &options);

} // namespace tcc
