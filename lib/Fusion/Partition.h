// Decides in which kernel's iteration space each value can be computed.

#pragma once

#include "Chains.h"
#include "tcc/IR/Placement.h"

#include "tcc/Fusion/Fuse.h"

namespace tcc {

/// Kernels run in order of level, and load only what lower levels store.
using Level = int64_t;

/// What a value in an attention's space has one of for each element: a result, a query's row, or
/// a score. In other spaces it is always the first.
enum class Grain : uint8_t { Result, Statistic, Score };

/// The iteration space of one or more anchors: reductions of the same rows, contractions of the
/// same extents, or one attention. Each element of a contraction's result counts as a row.
struct Space {
  Group::Kind kind;
  /// With no stores yet.
  Group group;
  Level level = 0;
  /// Whether a later level loads from it, so that it can no longer be put off.
  bool sealed = false;
  bool strided = false;
  /// Scans and sorts do not count.
  unsigned anchors = 1;
  /// That of its scans and sorts, if it has any.
  std::optional<Ordering> ordering;
  /// The space that this one was merged into, or itself.
  unsigned leader = 0;
  /// Of a matmul: its first contraction.
  NodeId product = 0;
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
  /// Of a node with no home: the first level at which all that it loads is there, or that of the
  /// kernel that stores it.
  Level level = 0;
  /// The first level at which a kernel computes it.
  Level firstUse = INT64_MAX;
  /// Whether it is written to a result's buffer, as it is or rearranged.
  bool isResult = false;
  /// If that only permutes it: its axes, from the slowest to the fastest there.
  Index resultAxes;
  /// Whether later levels load it, and why they cannot have it from its own kernel.
  bool isStored = false;
  std::string why;
  /// Of a stored contraction, or a gather from one: the narrower type that it is stored in, and
  /// rounded to for all uses.
  std::optional<DType> storedAs;
  /// In the workspace: its axes from the slowest to the fastest, and whether it moves in tiles
  /// and so gains from aligned rows.
  Order order;
  bool isTiled = false;
  /// Of a reduction over the rows of another space: its operand's home there. That space leaves
  /// partial results, and the node's own space combines them.
  std::optional<Home> partialsFrom;
  /// Of a Put, and of an Input that is no parameter: the node that writes its buffer.
  std::optional<NodeId> follows;
};

struct Partition {
  std::vector<NodePlan> nodes;
  std::vector<Space> spaces;

  unsigned leaderOf(unsigned space) const;
  const Space &spaceOf(const Home &home) const { return spaces[leaderOf(home.space)]; }
  Space &spaceOf(const Home &home) { return spaces[leaderOf(home.space)]; }
  /// The level of the kernel that would store the node.
  Level levelOf(NodeId id) const;
  bool isInEpilogue(NodeId id) const;
  /// Whether a kernel of `level` loads the node rather than computes it.
  bool isLoaded(NodeId id, Level level) const { return nodes[id].isStored && levelOf(id) < level; }
};

/// `given` says which nodes are results, and which must be stored. Gives a refusal to each of
/// `chains` that turns out not to fit a kernel, and is then of no use.
Partition partition(const Graph &graph, std::vector<NodePlan> given,
                    llvm::MutableArrayRef<Chain> chains, Sizes &sizes, const Target &target,
                    const FusionOptions &options);

/// Refuses the chains whose scores are stored or returned.
void reviewChains(const Graph &graph, Partition &partition, llvm::MutableArrayRef<Chain> chains);

} // namespace tcc
