// Facts about reducers that several phases share.

#pragma once

#include "tcc/IR/Graph.h"

#include <cmath>

namespace tcc {

/// What `reducer` gives for no elements. `type` is the result's.
inline Scalar identityOf(Reducer reducer, DType type) {
  if (reducer == Reducer::Min)
    return Scalar::ofReal(type, INFINITY);
  if (reducer == Reducer::Max && type != DType::Bool)
    return Scalar::ofReal(type, -INFINITY);
  return Scalar::ofInteger(type, reducer == Reducer::Prod);
}

/// The operation with which a plain fold takes in an element.
inline Op foldingOp(Reducer reducer) {
  return reducer == Reducer::Prod  ? Op::Mul
         : reducer == Reducer::Max ? Op::Max
         : reducer == Reducer::Min ? Op::Min
                                   : Op::Add;
}

} // namespace tcc
