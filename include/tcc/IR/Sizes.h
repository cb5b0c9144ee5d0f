// What a compilation knows about its symbols, and what it has come to rely on.
//
// A symbol may have an example value and still stay a run-time value. A pass never reads that
// value; it asks questions, and each answer that does not hold for all sizes is recorded as a
// guard. So the compiled plan is right for every call that passes the guards, and a pass decides
// the same whether a size is a constant or only an example.
//
// To be right, a pass may rely on an equality, a divisor, an upper bound, or on something not being
// empty. That a size is large, and any answer of "false", may only tell it what pays.

#pragma once

#include "tcc/IR/Expr.h"

#include <map>

namespace tcc {

using SizeValues = std::map<std::string, int64_t, std::less<>>;

std::optional<int64_t> evaluate(const Expr &expr, const SizeValues &values);

/// What those of the `known` conditions that compare `leaf` with a constant say of it, within
/// [0, MaxElements].
Range findRange(const Expr &leaf, ArrayRef<Condition> known);

/// How a call's arguments give a symbol its value: an extent of a buffer, or the magnitude of one
/// of its strides, divided by `divisor`, which uses only earlier symbols.
struct Symbol {
  std::string name;
  unsigned buffer = 0, axis = 0;
  bool isStride = false;
  Expr divisor = 1;
};

struct Guard {
  Condition condition;
  /// Why the program needs it, for the user. Empty if it only selects among specialisations.
  std::string reason;
  /// Whether the plan is right without it, and may only be slow.
  bool isAdvice = false;
};

class Sizes {
public:
  /// The symbols that are still run-time values.
  std::vector<Symbol> symbols;
  SizeValues examples;
  std::vector<Guard> guards;
  /// The symbols that have been replaced by their values.
  SizeValues constants;
  /// Whether the plan is to serve all sizes that it is right for, not only those that would get the
  /// same one. Of what only tells what pays, just upper bounds and odd sizes are kept, as advice.
  bool servesOthers = false;
  /// Set while the answers only feed an estimate.
  bool isEstimating = false;

  /// Whether every symbol in `expr` has an example.
  bool knows(const Expr &expr) const;
  /// Records `condition` as a guard unless it is proved or recorded already.
  void require(const Condition &condition, StringRef reason = "");
  /// The truth of `condition`: by proof, by a guard, or by the examples, adding a guard.
  std::optional<bool> decide(const Condition &condition);
  /// The value of `expr`, guarded to stay so.
  std::optional<int64_t> pin(const Expr &expr);

  // Each of these is false where the answer is not known.
  bool equal(const Expr &a, const Expr &b);
  bool atMost(const Expr &a, const Expr &b);
  bool divides(int64_t divisor, const Expr &expr);

  /// The least power of two that is >= `expr`, guarded to stay so.
  std::optional<int64_t> sizeClass(const Expr &expr);
  /// The least bound on `expr` that its own range and the guards give. Adds no guard.
  int64_t upperBound(const Expr &expr) const;
  /// Removes the guards with no reason that follow from the others.
  void dropImpliedGuards();

private:
  bool follows(const Condition &condition, bool heedsAdvice = false) const;
  std::optional<bool> decide(const Condition &condition, bool reliesOnFalse);
  void record(const Condition &answer, bool isReliedOn);
};

} // namespace tcc
