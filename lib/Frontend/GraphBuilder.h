// Makes the nodes of one graph. It knows the graph's rules and the limits, and nothing of TX's
// types: callers check their operands first.

#pragma once

#include "Diagnostic.h"
#include "Gradients/Tape.h"
#include "SizeRules.h"
#include "Value.h"
#include "Varyings.h"

#include "tcc/IR/ExprMeter.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/Support/Allocator.h"

#include <deque>

namespace tcc::frontend {

using Axes = SmallVector<unsigned, 4>;

class GraphBuilder {
public:
  GraphBuilder();

  /// Everything but the nodes, until `finish`.
  Graph graph;
  SizeRules sizes{graph.sizes};
  /// The results of `argsort` and `topk`, which all differ along their last axis. Each is from 0 to
  /// below two to this power.
  llvm::DenseMap<NodeId, int64_t> positionBits;
  Varyings varyings;
  Tape tape;
  /// The place in the user's file that is being evaluated.
  Location location;
  /// The scalar buffers that are f32 only by default: a `float` parameter's, or a Varying's.
  SmallVector<unsigned> pythonFloats;

  /// References to nodes stay valid as more are made.
  Node &operator[](NodeId id) { return nodes[notice(id)]; }
  const Node &operator[](NodeId id) const { return nodes[notice(id)]; }
  NodeId size() const { return nodes.size(); }
  const Shape &shapeOf(const Tensor &tensor) const { return nodes[notice(tensor.node)].shape; }

  /// From now on, notes which of the present nodes are looked at or become operands.
  void watchNodes() { isNoticed.assign(nodes.size(), false); }
  /// By buffer: whether that has happened to its Input node.
  std::vector<bool> findNoticedInputs() const;
  /// This is no look at the node.
  Node::Kind kindOf(NodeId id) const { return nodes[id].kind; }

  NodeId add(Node node);
  NodeId input(Buffer buffer);
  NodeId constant(Scalar value);
  /// An F32 keeps all the digits of `value` until `finish`, since it may yet become an F64.
  NodeId constant(Scalar value, DType type);
  NodeId iota(Shape shape, Expr value);
  NodeId cast(NodeId operand, DType type);
  /// To a type of the same size.
  NodeId bitcast(NodeId operand, DType type);
  /// The same value, of a type that the user has named. An F32 gets a Cast to F32 to show that.
  NodeId fixType(NodeId operand);
  /// Makes `cast(operand, type of result)` give `result`.
  void setCast(NodeId operand, NodeId result);
  /// Each operand has one shape or rank 0.
  NodeId apply(Op op, ArrayRef<NodeId> operands);
  NodeId reduce(Reducer reducer, NodeId operand, ArrayRef<unsigned> axes);
  NodeId contract(NodeId a, NodeId b);
  NodeId concat(ArrayRef<NodeId> pieces, unsigned axis);
  NodeId gather(NodeId table, NodeId indices, unsigned axis, Index map);
  /// The same I64 values, but out of range where they come from a read that was.
  NodeId markIndex(NodeId index);
  /// Of operands, op, map, limit and reports as a Node has them.
  NodeId scatter(ArrayRef<NodeId> operands, Op op, Index map, Expr limit, bool reports);

  NodeId view(NodeId operand, Shape shape, Index map);
  NodeId reshape(NodeId operand, const Shape &shape);
  bool isReshape(NodeId view) const { return reshapes.contains(view); }
  NodeId permute(NodeId operand, ArrayRef<unsigned> order);
  /// Aligns the last axes. Each extent of the operand is 1, or known to equal that in `shape`.
  NodeId broadcast(NodeId operand, const Shape &shape);
  /// Puts a new axis of size 1 at each of `axes` of the result.
  NodeId unsqueeze(NodeId operand, ArrayRef<unsigned> axes);
  NodeId squeeze(NodeId operand, ArrayRef<unsigned> axes);

  /// Fails if a tensor of this shape would pass a limit.
  void checkShape(ArrayRef<Expr> shape) const;
  /// Counts the work of compile-time evaluation, in units of one simple expression.
  void spend(size_t steps);
  /// Counts one pass over a name or a string, which may be as long as the file.
  void spendOn(StringRef text) { spend(text.size() / 32 * 8); }
  /// A string that lasts until the graph is finished.
  StringRef keep(StringRef text) {
    spendOn(text);
    return text.copy(strings);
  }
  /// Counts an operation of the program, if nodes were made since there were `before` of them.
  void countOperation(NodeId before);

  /// The graph, with only what its results need, and the rules of WholeGraph.h applied.
  Graph finish();

private:
  NodeId notice(NodeId id) const {
    if (id < isNoticed.size())
      isNoticed[id] = true;
    return id;
  }

  std::deque<Node> nodes;
  mutable std::vector<bool> isNoticed;
  llvm::DenseMap<std::pair<NodeId, unsigned>, NodeId> casts;
  llvm::DenseMap<std::pair<unsigned, uint64_t>, NodeId> constants;
  llvm::DenseSet<NodeId> reshapes;
  llvm::BumpPtrAllocator strings;
  size_t operations = 0, work = 0;
  /// Reasoning about sizes is work too.
  ExprMeter meter;
};

/// Fails if a tensor cannot have so many axes.
void checkRank(size_t rank);

} // namespace tcc::frontend
