// Takes an attention's weights apart, so that a part of them can be applied after the contraction.

#pragma once

#include "tcc/Group/Term.h"

namespace tcc {

/// The weights as `round(exp(score - max) * perKey) * perRow`, and 0 in the rows that are `zeroed`.
struct WeightFactors {
  TermRef perRow;
  /// Either may be null.
  TermRef perKey = nullptr, zeroed = nullptr;
  /// Whether the scores were lowered by something other than just their maximum.
  bool shifted = false;
  /// Why that form would not give the weights' values; null if it does.
  const char *refusal = nullptr;
};

/// `max` is the fold of the scores. The kernel rounds the weights to `narrow`, or if they are F32
/// splits each into two terms of that type.
WeightFactors factorWeights(TermRef weights, TermRef max, DType narrow, TermPool &terms);

} // namespace tcc
