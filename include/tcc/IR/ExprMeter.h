// A bound on the time that Expr's simplifier and prover may take. They search, so what one
// operation costs cannot be told from its operands; they count their steps instead.

#pragma once

#include <cstddef>
#include <functional>

namespace tcc {

/// While it lives, it is told of this thread's work on Exprs. The same operations always give the
/// same count. A thread has at most one at a time.
class ExprMeter {
public:
  /// A step is about one comparison of two atoms.
  static constexpr size_t StepsPerTick = 1024;

  /// `tick` may throw, which abandons the operation in progress and harms no Expr.
  explicit ExprMeter(std::function<void()> tick);
  ~ExprMeter();
  ExprMeter(const ExprMeter &) = delete;
  ExprMeter &operator=(const ExprMeter &) = delete;

private:
  std::function<void()> tick;
};

} // namespace tcc
