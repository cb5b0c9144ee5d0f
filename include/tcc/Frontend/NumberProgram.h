// What a program does with the numbers that a call gives for parameters with no annotation.
//
// They mean what constants would, but the host works them out at each call and hands the results to
// the kernels as scalars. So one graph serves all numbers that lead the program the same way.

#pragma once

#include "tcc/IR/Scalar.h"

namespace tcc {

struct NumberProgram {
  struct Step {
    enum Kind : uint8_t {
      Argument,
      Constant,
      /// `op` in `type`, by the rules of compile time.
      Apply,
      /// To the integer type `type`, which must hold it.
      Truncate,
    };
    Kind kind;
    /// As Bool, I64 or F64, in the call that was compiled.
    Scalar value;
    /// Earlier steps; for an Argument, the position of its parameter.
    SmallVector<unsigned, 2> operands;
    DType type = DType::Bool;
    Op op = Op::Add;
    /// Whether the graph is right for no other value.
    bool isFixed = false;
  };

  /// Appends the value of each of `inputs` to `scalars`. False if the graph is wrong for these
  /// arguments, or the program is.
  bool run(function_ref<Scalar(unsigned parameter)> getArgument,
           SmallVectorImpl<Scalar> &scalars) const;

  std::vector<Step> steps;
  /// The step of each scalar input that follows the parameters among the graph's buffers.
  std::vector<unsigned> inputs;
};

} // namespace tcc
