// Reverse-mode differentiation. The nodes that a function has made are its tape: they are walked
// backwards, and each passes its gradient on to its operands by a rule of Library/Gradients.tx.
//
// A function of the library may have a rule of its own, which then stands for all the nodes that it
// made. Its results pass through *marks*: views that change nothing, by which the walk knows them.

#pragma once

#include "../Value.h"

namespace tcc::frontend {

class GraphBuilder;

/// Calls the library's function of that name.
using LibraryCaller = function_ref<Value(StringRef name, Values arguments)>;

struct Tape {
  struct Entry {
    /// Called with the gradients of `result`, with `result`, and with the `arguments`. With no
    /// name, nothing is passed on.
    StringRef rule;
    Value result;
    Values arguments;
  };

  const Entry *find(NodeId mark) const { return entries.lookup(mark).get(); }

  /// How many of the functions that are running will be differentiated.
  unsigned depth = 0;
  llvm::DenseMap<NodeId, std::shared_ptr<const Entry>> entries;
};

// Tape.cpp

/// The same tensors and floats in nodes of their own, so that no other use of them counts as
/// theirs.
Value watch(GraphBuilder &b, const Value &tree);
/// The same `result`, with a rule for its gradient if it may come to need one.
Value attachRule(GraphBuilder &b, const Value &result, StringRef rule, Values arguments);
/// Of a function that gave `results` when it was called on `holes`: the other floats that it read,
/// and a *trace*, with which the library's `_replay` runs it on any values of both.
std::pair<Value, Value> closeOver(GraphBuilder &b, const Value &holes, const Value &results);
Value replay(GraphBuilder &b, const Value &trace, const Value &arguments);

// Backward.cpp

/// The gradients of the watched `inputs`, given those of the `outputs`. None stands for zeros.
Value pullBack(GraphBuilder &b, LibraryCaller library, const Value &inputs, const Value &outputs,
               const Value &gradients);

// Views.cpp

/// For each element of a View's operand, the sum of `gradient` over the places that show it.
NodeId transposeView(GraphBuilder &b, LibraryCaller library, NodeId view, NodeId gradient);
/// The same for a Gather's table.
NodeId transposeGather(GraphBuilder &b, LibraryCaller library, NodeId gather, NodeId gradient);
/// Those of slices that lie apart become one concatenation.
NodeId addGradients(GraphBuilder &b, NodeId x, NodeId y);

// Shifts.cpp

/// For each node, those that pass a gradient to it. An output is its own user.
using Users = llvm::DenseMap<NodeId, SmallVector<NodeId, 2>>;
/// Whether no output changes with this node, as a softmax does not with its maximum.
bool cancelsOut(const GraphBuilder &b, NodeId extreme, const Users &users);

/// Each element of `product` is proportional to `exp(rate * x)`, or if `x` is a factor to `x **
/// rate`.
struct ScaledProduct {
  NodeId product;
  double rate;
  bool isFactor;
  /// Which element of the view's operand `x` is, in the product's axes.
  Index at;
};
/// If that is all that a broadcast does.
std::optional<ScaledProduct> findScaledProduct(const GraphBuilder &b, NodeId view,
                                               const Users &users);

} // namespace tcc::frontend
