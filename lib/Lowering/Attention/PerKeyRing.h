// What a chain's scores need for each key, such as a softmax's sum in the backward pass. One warp
// computes it ahead into shared memory, so that those who multiply wait for no load from memory.

#pragma once

#include "AttentionBuilder.h"

namespace tcc::attention {

class PerKeyRing : public matmul::BarrierPipeline {
public:
  explicit PerKeyRing(AttentionBuilder &a);

  /// By a whole warp.
  void fill(const Expr &step, const Expr &firstKey) const;
  /// Waits for that step's values, and has `scores` read them.
  void bind(Fragment &scores, const Expr &step, const Expr &firstKey) const;

private:
  AttentionBuilder &a;
  /// Of each of the schedule's terms, by stage and key.
  SmallVector<kir::ArrayPtr> arrays;
};

} // namespace tcc::attention
