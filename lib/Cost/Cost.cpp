// Each resource takes its own time at a share of the target's peak, and the times overlap.

#include "tcc/Cost/Cost.h"

#include <cmath>

namespace tcc {

Work Work::operator+(const Work &other) const {
  return {bytes + other.bytes, cacheBytes + other.cacheBytes, instructions + other.instructions,
          tensorOperations + other.tensorOperations, std::min(fill, other.fill)};
}

Work Work::operator*(double times) const {
  return {bytes * times, cacheBytes * times, instructions * times, tensorOperations * times, fill};
}

Estimate estimate(const Work &work, const Target &target) {
  constexpr double MemoryShare = 0.92, InstructionShare = 0.8, TensorShare = 0.76;
  constexpr double CacheBytesPerSecond = 50e9;
  // The larger this is, the better the shorter times hide behind the longest.
  constexpr double Overlap = 5;
  const double times[] = {work.bytes / (MemoryShare * target.bandwidth),
                          work.cacheBytes /
                              (CacheBytesPerSecond * target.multiprocessors * work.fill),
                          work.instructions / (InstructionShare * target.f32Flops / 2 * work.fill),
                          work.tensorOperations / (TensorShare * target.tensorFlops16 * work.fill)};
  double sum = 0;
  for (double time : times)
    sum += std::pow(time, Overlap);
  return {std::pow(sum, 1 / Overlap),
          static_cast<Estimate::Bound>(std::ranges::max_element(times) - times)};
}

/// Of an f32. The special function unit has an eighth of the adders' rate.
static double countSingle(Op op, bool approximate) {
  // clang-format off
  switch (op) {
  case Op::Neg: case Op::Abs:     return 0;
  case Op::Rsqrt: case Op::Exp2:  return 5;
  case Op::Div: case Op::Sqrt: case Op::Exp:
                                  return approximate ? 4 : 10;
  case Op::Log: case Op::Log2:    return approximate ? 4 : 24;
  case Op::Tanh: case Op::Erf:    return 18;
  case Op::Expm1: case Op::Log10: case Op::Log1p: case Op::Sin: case Op::Cos:
  case Op::FloorDiv: case Op::Mod:
                                  return 28;
  case Op::Pow:                   return 70;
  default:                        return 1;
  }
  // clang-format on
}

double countInstructions(Op op, DType type, bool approximate, const Target &target) {
  const double single = countSingle(op, approximate);
  // The functions of an f64 are about twice as long.
  if (type == DType::F64)
    return single * (single > 1 ? 2 : 1) * target.f32Flops / target.f64Flops;
  return type == DType::I64 ? 2 * single : single;
}

} // namespace tcc
