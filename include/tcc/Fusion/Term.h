// Terms: the scalar expressions that a fused group computes.
//
// Fusion dissolves tensors. What is left of a view is an offset in a Load, written in the axes of
// the group's iteration space. Terms are uniqued, so equal computations are one pointer, within a
// group and across groups.

#pragma once

#include "tcc/IR/Graph.h"

#include <deque>
#include <unordered_set>

namespace tcc {

/// The axes of an iteration space. A pointwise group has only Column. A reduction folds the
/// Columns of each Row. A matmul's result is Batch by Row by Column, summed over Depth. Part counts
/// the shares of a reduction that is split among blocks.
enum class Axis : uint8_t { Batch, Row, Column, Depth, Part };
constexpr unsigned AxisCount = 5;

using AxisSet = unsigned;
constexpr AxisSet setOf(Axis axis) { return 1U << static_cast<unsigned>(axis); }
constexpr AxisSet RowsAndColumns = setOf(Axis::Row) | setOf(Axis::Column);

/// The index along `axis`; the constant 0 if `extent` is 1.
Expr axisVariable(Axis axis, const Expr &extent);
std::optional<Axis> getAxis(const Atom &atom);
AxisSet axesIn(const Expr &expr);

struct Term;
using TermRef = const Term *;

struct Term {
  enum Kind : uint8_t {
    Constant,
    /// `expr`, as I64.
    Position,
    /// Whether all `conditions` hold.
    Test,
    /// The element of `buffer` at offset `expr`. Where a condition fails it touches no memory, and
    /// nothing uses its value.
    Load,
    /// Names the operand, an I64 read from data, as the variable `expr`. The terms whose
    /// expressions use that variable have this one as an operand.
    Lookup,
    Apply,
    Cast,
    /// `reducer` over the `expr` Columns of the row; in a split group, over this Part's share of
    /// them. ArgMax and ArgMin take each element's position as a second operand.
    Reduce,
    /// `reducer` over this Part's share of the Rows, for each Column. Only ever stored as it is.
    ReduceRows,
    /// The sum over Depth of operand 0, which does not vary with Column, times operand 1, which
    /// does not vary with Row.
    Contract,
    /// The sum over the `expr` keys of `exp(operand 0 - its maximum)`, times operand 2 if there is
    /// one, rounded to the type of operand 1, times operand 1. Operand 1 has the key as its Depth,
    /// and the others as their Column. 0 where the maximum is -inf; any value where it is +inf.
    Attend,
  };

  Kind kind;
  DType type;
  SmallVector<TermRef, 3> operands;
  Scalar value;
  Expr expr;
  SmallVector<Condition, 0> conditions;
  unsigned buffer = 0;
  Op op = Op::Add;
  bool approximate = false;
  Reducer reducer = Reducer::Sum;
  /// Of a Contract, as in the graph.
  std::optional<DType> mayRoundTo;

  // The rest is not part of a term's identity.
  Location location;
  std::string name;
  /// Larger than those of the operands.
  unsigned id = 0;
  /// The axes that the value varies with.
  AxisSet axes = 0;
  /// The length of the longest chain of Reduces that ends in this term.
  unsigned passes = 0;

  bool variesWith(Axis axis) const { return (axes & setOf(axis)) != 0; }
};

class TermPool {
public:
  /// The one term like `term`. Adds the Lookups that its expressions need to its operands.
  TermRef get(Term term);
  TermRef constant(Scalar value) {
    return get({.kind = Term::Constant, .type = value.type, .value = value});
  }
  TermRef zero(DType type) { return constant(Scalar::ofInteger(type, 0)); }
  TermRef f32(double value) { return constant(Scalar::ofReal(DType::F32, value)); }
  TermRef position(const Expr &expr);
  TermRef load(unsigned buffer, DType type, const Expr &offset) {
    return get({.kind = Term::Load, .type = type, .expr = offset, .buffer = buffer});
  }
  TermRef apply(Op op, ArrayRef<TermRef> operands);
  /// `value` itself if it has the type already.
  TermRef cast(TermRef value, DType type) {
    return value->type == type ? value
                               : get({.kind = Term::Cast, .type = type, .operands = {value}});
  }
  TermRef test(const Condition &condition) {
    return get({.kind = Term::Test, .type = DType::Bool, .conditions = {condition}});
  }
  /// `index` must lie in [-1, extent).
  TermRef lookup(TermRef index, const Expr &extent);
  /// The Max or Min that a SumExp, ArgMax or ArgMin finds on its way; null for other reductions.
  TermRef keyOf(TermRef reduce);

private:
  struct Identity {
    size_t operator()(TermRef term) const;
    bool operator()(TermRef a, TermRef b) const;
  };
  std::deque<Term> terms;
  std::unordered_set<TermRef, Identity, Identity> unique;
  std::map<std::string, TermRef> lookups;
};

/// `roots` and all that they use, operands first. Does not look inside terms that `isLeaf` accepts.
SmallVector<TermRef> collect(ArrayRef<TermRef> roots, function_ref<bool(TermRef)> isLeaf = nullptr);
/// Whether the term folds an axis of its operands.
inline bool isFold(TermRef term) { return term->kind >= Term::Reduce; }
/// Whether `term` reads an element that depends on the axes alone, with no condition.
inline bool isPlainLoad(TermRef term) {
  return term->kind == Term::Load && term->conditions.empty() && term->operands.empty() &&
         term->axes != 0;
}
/// The Loads under `roots` that are not inside a fold and vary with one of `axes`.
SmallVector<TermRef> loadsAlong(ArrayRef<TermRef> roots, AxisSet axes);

} // namespace tcc
