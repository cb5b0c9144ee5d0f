// What the elaborator may conclude about sizes. With examples, every answer comes from them and is
// guarded. Without, it assumes what any program of this form must mean (`x[-1]` means that x is not
// empty) and guards that; for the rest it names the -D to give.

#pragma once

#include "tcc/IR/Sizes.h"

#include "llvm/ADT/StringSet.h"

namespace tcc::frontend {

class SizeRules {
public:
  explicit SizeRules(Sizes &sizes) : sizes(sizes) {}

  bool knows(const Expr &expr) const { return sizes.knows(expr); }
  std::optional<int64_t> example(const Expr &expr) const { return evaluate(expr, sizes.examples); }
  std::optional<bool> decide(const Condition &condition);
  /// The truth of a condition that `user` needs at compile time.
  bool answer(const Condition &condition, const Twine &user);

  /// Guards a condition that the program needs. False if it is known not to hold.
  bool need(const Condition &condition, const Twine &reason);
  /// Like `need`, but with no examples only if it holds for large, round, unrelated sizes.
  bool assume(const Condition &condition, const Twine &reason);
  /// Whether two extents that `user` needs to be equal can be taken to be.
  bool same(const Expr &a, const Expr &b, const Twine &user);
  /// The value of `expr`, which `user` needs at compile time.
  int64_t pin(const Expr &expr, const Twine &user);

  /// "N", or "N = 5" with an example.
  std::string describe(const Expr &expr) const;
  /// The advice to bind those symbols in `exprs` that have no example; "" if all have one.
  std::string adviseDefines(ArrayRef<Expr> exprs) const;

  /// The symbols that stand for the extents of parameters with no annotation. The program says
  /// nothing of them, so they may equal anything.
  llvm::StringSet<> anonymous;

private:
  /// The truth of `condition`, if it needs no guard of its own.
  std::optional<bool> settle(const Condition &condition);
  [[noreturn]] void failUnknown(ArrayRef<Expr> exprs, const Twine &user) const;

  Sizes &sizes;
  /// The symbols that a guard holds to their examples.
  SizeValues pinned;
};

/// How many atoms `expr` has, at all depths.
size_t complexityOf(const Expr &expr);

} // namespace tcc::frontend
