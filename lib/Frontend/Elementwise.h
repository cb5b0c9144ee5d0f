// Elementwise operations on any mix of numbers, sizes and tensors: promotion, broadcasting and
// precision. `what` names the operation in messages, such as "'+'" or "exp".

#pragma once

#include "Convert.h"

namespace tcc::frontend {

/// The type of an operation on these numbers and tensors. Weak floats alone give `f32`.
DType promote(ArrayRef<Value> values);
/// Fails if `value` is a literal that the integer type `type` cannot hold.
void checkFits(GraphBuilder &b, const Value &value, DType type);
/// Fails on the `f8` types, which have no arithmetic.
void checkComputable(DType type, const Twine &what);

/// NumPy's broadcast of two shapes. Else nothing, and `clash` is why not.
std::optional<Shape> broadcastShapes(GraphBuilder &b, ArrayRef<Expr> x, ArrayRef<Expr> y,
                                     const Twine &what, std::string &clash);
/// "N and K differ", with what else helps to see why.
std::string describeClash(const GraphBuilder &b, const Expr &x, const Expr &y);

/// Any `op` but Select and Fma.
Value applyOp(GraphBuilder &b, Op op, ArrayRef<Value> operands, const Twine &what);
Tensor select(GraphBuilder &b, const Value &condition, const Value &chosen, const Value &otherwise);

// Numbers.cpp

/// `op` on compile-time numbers, by Python's rules. `type` is their promoted type.
Value foldNumbers(Op op, ArrayRef<Value> operands, DType type);
/// The same where the operands and the result are integers. A unary `op` ignores `b`.
Value foldIntegers(Op op, int64_t a, int64_t b);
/// `op` on integers and sizes, if that is a size again or is known for all sizes.
std::optional<Value> foldSizes(Op op, ArrayRef<Value> operands);

} // namespace tcc::frontend
