// Integer expressions: the sizes of tensors and the indices into them.
//
// An Expr is an immutable polynomial over atoms, always in canonical form, so that `==` decides
// most equalities. Every variable carries its own bounds, and the constructors simplify with
// them: `(i * N + j) // N` is `i` when `j` lies in [0, N).

#pragma once

#include "tcc/IR/LLVM.h"

#include "llvm/ADT/Hashing.h"

#include <memory>

namespace tcc {

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

/// The most elements in a tensor, and so the largest value of a symbol.
constexpr int64_t MaxElements = int64_t(1) << 48;

/// Inclusive numeric bounds. The ends of int64_t stand for "unbounded".
struct Range {
  int64_t min, max;
};

/// A coefficient times a sorted, non-empty product of atoms.
struct Monomial {
  int64_t coefficient;
  SmallVector<AtomRef, 2> factors;
};

class Expr {
public:
  Expr(int64_t value = 0) : offset(value) {} // NOLINT(google-explicit-constructor)
  explicit Expr(AtomRef atom);

  /// A size that is known at launch, in [0, MaxElements]. Its identity is its name.
  static Expr symbol(StringRef name);
  /// An index in [min, max]. Its identity is its name and bounds.
  static Expr variable(StringRef name, Expr min, Expr max);
  /// An index in [0, extent).
  static Expr index(StringRef name, const Expr &extent);
  /// The canonical form of `offset` plus the sum of `terms`.
  static Expr sum(std::vector<Monomial> terms, int64_t offset);
  /// What arithmetic gives when it leaves int64_t. It spreads like NaN.
  static Expr invalid();

  bool isValid() const { return valid; }
  std::optional<int64_t> getConstant() const;
  /// The atom, if the expression is exactly one.
  const Atom *getAtom() const;
  ArrayRef<Monomial> getTerms() const;
  int64_t getOffset() const { return offset; }

  /// The sum with a constant, which shares this one's terms.
  Expr plus(int64_t constant) const;

  Range getRange() const;
  /// Whether the expression is provably >= 0.
  bool isNonNegative() const;
  /// Whether `leaf`, a symbol or a variable, occurs in the expression.
  bool uses(const Expr &leaf) const;
  /// Visits every atom, operands first. A variable's bounds are not entered.
  void walk(function_ref<void(const AtomRef &)> visit) const;

  /// Replaces at once each symbol or variable for which `replace` answers, and simplifies.
  /// The bounds of the variables that stay are rewritten too.
  Expr substitute(function_ref<std::optional<Expr>(const AtomRef &)> replace) const;
  Expr substitute(ArrayRef<Expr> leaves, ArrayRef<Expr> replacements) const;
  /// The value, or nothing if a leaf has none or the arithmetic overflows. Division by zero gives
  /// 0, since it only arises in an index into an empty tensor. Allocates nothing.
  std::optional<int64_t> evaluate(function_ref<std::optional<int64_t>(const Atom &)> leaf) const;

  bool operator==(const Expr &other) const;
  Expr &operator+=(const Expr &other);
  Expr &operator*=(const Expr &other);

private:
  std::shared_ptr<const std::vector<Monomial>> terms;
  int64_t offset = 0;
  bool valid = true;
};

struct Atom {
  enum Kind : uint8_t { Variable, Symbol, Div, Mod, Min, Max };
  Kind kind;
  /// Of a symbol or variable.
  std::string name;
  /// The operands; for a variable, its inclusive bounds. Div and Mod floor, and `rhs` is positive
  /// wherever the value matters.
  Expr lhs, rhs;
  Range range;
  size_t hash;

  bool isLeaf() const { return kind <= Symbol; }
  bool operator==(const Atom &other) const;
};

Expr operator+(const Expr &a, const Expr &b);
Expr operator-(const Expr &a, const Expr &b);
Expr operator-(const Expr &a);
Expr operator*(const Expr &a, const Expr &b);
/// A divisor that is not constant must not be negative.
Expr floorDiv(const Expr &a, const Expr &b);
Expr ceilDiv(const Expr &a, const Expr &b);
Expr floorMod(const Expr &a, const Expr &b);
Expr minOf(const Expr &a, const Expr &b);
Expr maxOf(const Expr &a, const Expr &b);
/// `a / b`, if `b` divides `a` as a polynomial.
std::optional<Expr> exactDiv(const Expr &a, const Expr &b);

/// A variable that runs from `first` to `last`.
struct VariableRange {
  Expr variable, first, last;
};
/// A bound on `expr` over the ranges of all its variables, or over `only` that one; invalid if
/// none can be seen. No divisor may vary.
Expr boundOf(const Expr &expr, bool upper, const VariableRange *only = nullptr);

/// A total order that is the same on every run.
int compare(const Expr &a, const Expr &b);
llvm::hash_code hash_value(const Expr &expr); // NOLINT(readability-identifier-naming)
/// In TX syntax.
raw_ostream &operator<<(raw_ostream &os, const Expr &expr);

/// A comparison of two expressions.
struct Condition {
  enum Relation : uint8_t { Eq, Ne, Lt, Le };
  Expr lhs;
  Relation relation;
  Expr rhs;

  /// The truth value, if it is the same for all values of the symbols and variables.
  std::optional<bool> prove() const;
  std::optional<bool> evaluate(function_ref<std::optional<int64_t>(const Atom &)> leaf) const;
  Condition negate() const;
  Condition substitute(ArrayRef<Expr> leaves, ArrayRef<Expr> replacements) const;
  bool operator==(const Condition &other) const = default;
};

inline Condition equal(const Expr &a, const Expr &b) { return {a, Condition::Eq, b}; }
inline Condition less(const Expr &a, const Expr &b) { return {a, Condition::Lt, b}; }
inline Condition lessOrEqual(const Expr &a, const Expr &b) { return {a, Condition::Le, b}; }

raw_ostream &operator<<(raw_ostream &os, const Condition &condition);

} // namespace tcc
