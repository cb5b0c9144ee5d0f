// The graph: SSA over whole tensors.
//
// Precision is explicit here. TX computes `f16` and `bf16` values in `f32`, so the front end widens
// them with a Cast, and narrows them with a Cast wherever the language says that they round. No
// later pass needs to know TX's promotion rules.

#pragma once

#include "tcc/IR/Scalar.h"
#include "tcc/IR/Shape.h"
#include "tcc/IR/Sizes.h"
#include "tcc/IR/Source.h"

namespace tcc {

/// A node's position in `Graph::nodes`. Operands come before their users.
using NodeId = unsigned;

enum class Reducer : uint8_t {
  Sum,
  Prod,
  /// On Bool these are `any` and `all`. Of nothing they give the type's lowest or highest value.
  Max,
  Min,
  /// The row-major position among the reduced axes, as I64: the first extreme, or first NaN.
  ArgMax,
  ArgMin,
  /// `sum(exp(a - max(a)))` in one sweep, with any value where `max(a)` is infinite. A second
  /// operand, if given, weighs each term. Only the online softmax pass makes it.
  SumExp,
  /// Folds that have a result for each element. Only terms have them: in a graph they are nodes.
  Scan,
  Sort,
};

StringRef nameOf(Reducer reducer);
constexpr bool findsPosition(Reducer reducer) {
  return reducer == Reducer::ArgMax || reducer == Reducer::ArgMin;
}
/// Whether it finds a maximum or a minimum on the way to its result. The others are plain folds.
constexpr bool hasKey(Reducer reducer) {
  return findsPosition(reducer) || reducer == Reducer::SumExp;
}

struct Graph;

/// How a Scan or a Sort takes the elements along its axis.
struct Ordering {
  /// The values that a Scan carries from one element to the next.
  unsigned states = 0;
  /// Whether its body is not known to be associative, and whether it starts at the end.
  bool serial = false, reverse = false;
  /// Of a Sort: whether each row already rises and then falls.
  bool bitonic = false;

  bool operator==(const Ordering &) const = default;
};

struct Node {
  enum Kind : uint8_t {
    /// The contents of `buffer`.
    Input,
    /// `value`, of rank 0.
    Constant,
    /// The I64 value of `map[0]` at each index: an `arange`, or at rank 0 a size as a number.
    Iota,
    /// `op` of operands that each have the node's shape or rank 0.
    Elementwise,
    /// `castTo` on each element.
    Cast,
    /// `reducer` over `axes` (ascending), which the result drops. Keeps the operand's type, which
    /// is no narrow float, except for ArgMax and ArgMin.
    Reduce,
    /// [batch..., M, K] times [batch..., K, N]. The operands share a type and their batch shape.
    /// Narrow floats accumulate in and give F32; I8 and U8 give I32.
    Contract,
    /// Element `index` is the operand's element `atIndex(map, index)`, always in range. It
    /// stands for any reshape, permutation, slice or broadcast.
    View,
    /// The operands joined along `axes[0]`.
    Concat,
    /// Operand 0, with each element of operand 1 written to its element `map`, in row-major order.
    /// If `op` is Select it replaces that. Otherwise it has the type in which they are combined.
    ///
    /// `map` is written in `axesOf(getDomain())`, whose last axis stands for the element of operand
    /// 2, if there is one: an I64 of operand 1's shape. A negative one counts from `limit`, and one
    /// out of range writes nothing. Operand 3, a Bool, picks the elements that are written. No two
    /// of them have one target, unless there is no operand 3: then they are integers to add.
    Scatter,
    /// Only fusion makes it: the writes of a Scatter, to `buffer`. It has the operands after the
    /// first, and their shape.
    Put,
    /// A view of operand 0 whose index along its axis `axes[0]` is the element of operand 1 (I64,
    /// of the node's shape) rather than `map`'s entry, which is 0. A negative one counts from the
    /// end; one out of range gives `missingValue`.
    Gather,
    /// Result number `buffer` of `body`, which runs at each element along `axes[0]`. Its inputs are
    /// the states and then the operands, which have the node's shape or rank 0, and its first
    /// results are the next states. The first operands are their seeds: a serial scan starts from
    /// those at its first element, and any other gives them there, without running the body.
    Scan,
    /// The least of the operand's I32 or I64 elements along `axes[0]`, in ascending order. There
    /// are at most LongestSorted to choose from.
    Sort,
  };

  Kind kind;
  DType type;
  Shape shape;
  SmallVector<NodeId, 3> operands;

  unsigned buffer = 0;
  Scalar value;
  Op op = Op::Add;
  Reducer reducer = Reducer::Sum;
  SmallVector<unsigned, 2> axes;
  /// Written in `axesOf(shape)`.
  Index map;
  /// Of a Scatter: the extent of its index, and whether one out of range sets the status word.
  Expr limit = 1;
  bool reports = false;
  /// Of a Scatter: it sets all that will be read, so operand 0 is not needed. One of the front end
  /// sets every row whole, by an index that is never negative.
  bool covers = false;
  /// Of an Elementwise, or a Contract of 8-bit floats: it feeds only results of 16 bits or fewer,
  /// so the GPU's approximate instructions will do.
  bool approximate = false;
  /// Of a Contract: the narrow type to which its result may be rounded before use. The front end
  /// sets it only where that loses no range, and no precision that was asked for.
  std::optional<DType> mayRoundTo;
  /// Of a Contract: the operand, if any, that is the weights of a masked softmax. Where that is 0,
  /// the other adds nothing, even if it is NaN.
  std::optional<uint8_t> maskedSide;
  Ordering ordering;
  /// Elementwise work and casts on values of rank 0.
  std::shared_ptr<const Graph> body;

  Location location;
  /// The user's variable that first held the value, if any.
  std::string name;

  /// Whether each element is made of the operands' elements at the same index.
  bool keepsIndex() const { return kind == Elementwise || kind == Cast || kind == Put; }
  bool isOrdered() const { return kind == Scan || kind == Sort; }
  /// Of a Scan: where along its axis it ends.
  Expr getFinalIndex() const { return ordering.reverse ? 0 : shape[axes[0]] - 1; }
  /// Whether it is a View of windows that may overlap.
  bool slides() const;
  bool isFold() const { return kind == Reduce || kind == Contract || isOrdered(); }
};

/// What a read out of range gives: NaN, false, or the integer that is farthest from 0.
Scalar missingValue(DType type);

/// The extents of the operand's axes that a Reduce folds, or of those that it keeps.
Shape selectAxes(ArrayRef<Expr> values, const Node &reduce, bool reduced);
/// Whether a Reduce folds elements that are not neighbours, because of the axes that it keeps last.
bool isStrided(ArrayRef<Expr> operandShape, const Node &reduce);
/// The longest strided rows of which a block can hold enough to fill its sectors.
constexpr int64_t LongestStrided = 1024;
/// The longest row that a block can sort in its registers.
constexpr int64_t LongestSorted = 4096;
/// The index into a Reduce's operand with these entries on the kept and on the reduced axes.
Index joinAxes(ArrayRef<Expr> kept, ArrayRef<Expr> reduced, const Node &reduce);

struct Graph {
  /// The entry function's.
  std::string name;
  std::shared_ptr<const Source> source;
  /// The entry's tensor and scalar parameters in order, any status word, then one buffer for each
  /// result.
  std::vector<Buffer> buffers;
  std::vector<Node> nodes;
  /// `results[i]` has the type and shape of buffer `resultBuffer(i)`.
  SmallVector<NodeId> results;
  Sizes sizes;

  const Node &operator[](NodeId id) const { return nodes[id]; }
  unsigned resultBuffer(unsigned i) const { return buffers.size() - results.size() + i; }
  /// The shape in whose axes the node's map is written.
  Shape getDomain(const Node &node) const;
  /// Whether the node is a View that repeats elements, other than in windows.
  bool broadcasts(const Node &view) const;
  /// Whether it is one that takes each element once.
  bool rearranges(const Node &view) const;
  /// Whether it is a Cast from a narrow float to F32.
  bool widens(const Node &cast) const {
    return cast.kind == Node::Cast && cast.type == DType::F32 &&
           isNarrowFloat(nodes[cast.operands[0]].type);
  }
  NodeId add(Node node) {
    nodes.push_back(std::move(node));
    return nodes.size() - 1;
  }
};

raw_ostream &operator<<(raw_ostream &os, const Ordering &ordering);
raw_ostream &operator<<(raw_ostream &os, const Graph &graph);

/// Checks every rule stated on this page.
llvm::Error verify(const Graph &graph);

} // namespace tcc
