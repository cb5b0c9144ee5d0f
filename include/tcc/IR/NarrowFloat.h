// Conversions between the bits of a narrow float and a real. The simulator converts in every lane,
// for which APFloat is too slow, and LLVM 14 has no 8-bit floats.

#pragma once

#include "tcc/IR/DType.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tcc {

template <DType Type>
struct NarrowFloat {
  static constexpr int Width = 8 * byteSize(Type);
  static constexpr int Fraction = Type == DType::BF16     ? 7
                                  : Type == DType::F16    ? 10
                                  : Type == DType::F8E4M3 ? 3
                                                          : 2;
  static constexpr int Bias = (1 << (Width - Fraction - 2)) - 1;
  static constexpr uint32_t Sign = 1U << (Width - 1), NaN = Sign - 1;
  /// E4M3 has no infinity: its last exponent holds numbers, and one NaN.
  static constexpr uint32_t Largest =
      Type == DType::F8E4M3 ? NaN - 1 : (NaN >> Fraction << Fraction) - 1;

  static constexpr double powerOfTwo(int exponent) {
    return std::bit_cast<double>(uint64_t(1023 + exponent) << 52);
  }
  static constexpr double Least = powerOfTwo(1 - Bias - Fraction);

  static float decode(uint32_t bits) {
    if constexpr (Type == DType::BF16)
      return std::bit_cast<float>(bits << 16);
    uint32_t magnitude = bits & NaN;
    float value = std::bit_cast<float>((magnitude << (23 - Fraction)) + ((127 - Bias) << 23));
    if (magnitude < 1U << Fraction)
      value = float(magnitude) * float(Least);
    else if (magnitude == Largest + 1 && Type != DType::F8E4M3)
      value = std::numeric_limits<float>::infinity();
    else if (magnitude > Largest)
      value = std::numeric_limits<float>::quiet_NaN();
    return bits & Sign ? -value : value;
  }

  /// To nearest even. The 8-bit types saturate, and the others overflow to infinity.
  static uint32_t encode(double value) {
    if (std::isnan(value))
      return NaN;
    uint32_t sign = std::signbit(value) ? Sign : 0;
    value = std::fabs(value);
    // A sum with 2^52 has no room for a fraction, so it rounds.
    if (value < powerOfTwo(1 - Bias))
      return sign | uint32_t(std::bit_cast<uint64_t>(value / Least + powerOfTwo(52)));
    constexpr int Dropped = 52 - Fraction;
    uint64_t bits = std::bit_cast<uint64_t>(value) - (uint64_t(1023 - Bias) << 52);
    bits += (uint64_t(1) << (Dropped - 1)) - 1 + (bits >> Dropped & 1);
    return sign | std::min<uint64_t>(bits >> Dropped, Largest + (Width > 8));
  }
};

} // namespace tcc
