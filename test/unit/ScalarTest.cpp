// Checks casts against APFloat, and operations against values worked out from NumPy's rules.

#include "tcc/IR/Scalar.h"

#include "llvm/ADT/APFloat.h"

#include <cmath>
#include <gtest/gtest.h>

namespace tcc {
namespace {

double rounded(DType type, double value) { return Scalar::ofReal(type, value).real; }

double viaAPFloat(llvm::APFloat value, const llvm::fltSemantics &format) {
  bool losesInfo = false;
  value.convert(format, llvm::APFloat::rmNearestTiesToEven, &losesInfo);
  value.convert(llvm::APFloat::IEEEdouble(), llvm::APFloat::rmNearestTiesToEven, &losesInfo);
  return value.convertToDouble();
}

int64_t onIntegers(Op op, DType type, int64_t a, int64_t b) {
  return evaluate(op, {Scalar::ofInteger(type, a), Scalar::ofInteger(type, b)}).integer;
}

double onDoubles(Op op, double a, double b) {
  return evaluate(op, {Scalar::ofReal(DType::F64, a), Scalar::ofReal(DType::F64, b)}).real;
}

TEST(Scalar, SixteenBitFloatsAgreeWithAPFloatAtEveryValueAndTie) {
  for (DType type : {DType::F16, DType::BF16}) {
    const auto &format = type == DType::F16 ? llvm::APFloat::IEEEhalf() : llvm::APFloat::BFloat();
    for (unsigned bits = 0; bits < 0xffff; ++bits) {
      const uint16_t code = bits, next = bits + 1;
      const Scalar value = Scalar::load(type, &code);
      ASSERT_TRUE((value == Scalar{type, viaAPFloat({format, llvm::APInt(16, code)}, format)}));
      const double tie = (value.real + Scalar::load(type, &next).real) / 2;
      if (std::isnan(tie))
        continue;
      uint16_t stored = 0;
      value.store(&stored);
      ASSERT_EQ(stored, code);
      for (double x : {tie, std::nextafter(tie, 0.0), std::nextafter(tie, 2 * tie)})
        ASSERT_EQ(rounded(type, x), viaAPFloat(llvm::APFloat(x), format)) << x;
    }
  }
}

TEST(Scalar, EightBitFloatsFollowTheirDefinitionAtEveryValueAndTie) {
  for (auto [type, fraction, bias, largest] :
       {std::tuple(DType::F8E4M3, 3, 7, 0x7e), std::tuple(DType::F8E5M2, 2, 15, 0x7b)}) {
    double below = 0;
    for (int code = 1; code <= largest; ++code) {
      const int exponent = code >> fraction, one = 1 << fraction;
      const double value =
          std::ldexp(code % one + (exponent ? one : 0), std::max(exponent, 1) - bias - fraction);
      const double tie = (below + value) / 2;
      const uint8_t negated = code | 0x80;
      ASSERT_EQ(Scalar::load(type, &negated).real, -value);
      ASSERT_EQ(rounded(type, tie), code % 2 ? below : value);
      ASSERT_EQ(rounded(type, std::nextafter(tie, below)), below);
      ASSERT_EQ(rounded(type, -std::nextafter(tie, value)), -value);
      below = value;
    }
  }
}

TEST(Scalar, OverflowGivesInfinityButSaturatesToF8) {
  EXPECT_EQ(rounded(DType::F16, 65519.9), 65504);
  EXPECT_EQ(rounded(DType::F16, 65520), INFINITY);
  EXPECT_EQ(rounded(DType::BF16, -1e300), -INFINITY);
  EXPECT_EQ(rounded(DType::F8E4M3, 470), 448);
  EXPECT_EQ(rounded(DType::F8E4M3, -INFINITY), -448);
  EXPECT_EQ(rounded(DType::F8E5M2, INFINITY), 57344);
  EXPECT_TRUE(std::isnan(rounded(DType::F8E4M3, NAN)));
}

TEST(Scalar, EveryF8ValueSurvivesAMove) {
  for (DType type : {DType::F8E4M3, DType::F8E5M2})
    for (unsigned bits = 0; bits < 256; ++bits) {
      const uint8_t code = bits;
      uint8_t stored = 0;
      Scalar::load(type, &code).store(&stored);
      EXPECT_TRUE(Scalar::load(type, &stored) == Scalar::load(type, &code)) << bits;
    }
  const uint8_t smallest = 1;
  EXPECT_EQ(Scalar::load(DType::F8E4M3, &smallest).real, 0x1p-9);
  EXPECT_EQ(Scalar::load(DType::F8E5M2, &smallest).real, 0x1p-16);
}

TEST(Scalar, IntegerCasts) {
  EXPECT_EQ(Scalar::ofReal(DType::I8, -1.9).integer, -1);
  EXPECT_EQ(Scalar::ofReal(DType::U8, -3).integer, 0);
  EXPECT_EQ(Scalar::ofReal(DType::I32, NAN).integer, 0);
  EXPECT_EQ(Scalar::ofReal(DType::I64, 0x1p63).integer, INT64_MAX);
  EXPECT_EQ(Scalar::ofReal(DType::Bool, NAN).integer, 1);
  EXPECT_EQ(Scalar::ofInteger(DType::I8, 200).integer, -56);
  // Just above a tie of f32, by less than an f64 can hold.
  const int64_t aboveTie = (int64_t(1) << 60) + (int64_t(1) << 36) + 1;
  EXPECT_EQ(Scalar::ofInteger(DType::F32, aboveTie).real, 0x1p60 + 0x1p37);
  EXPECT_EQ(Scalar::ofInteger(DType::F32, -aboveTie).real, -0x1p60 - 0x1p37);
}

TEST(Scalar, IntegerOperationsFollowNumPy) {
  EXPECT_EQ(onIntegers(Op::FloorDiv, DType::I32, -7, 2), -4);
  EXPECT_EQ(onIntegers(Op::Mod, DType::I32, 7, -2), -1);
  EXPECT_EQ(onIntegers(Op::FloorDiv, DType::I32, 7, 0), 0);
  EXPECT_EQ(onIntegers(Op::FloorDiv, DType::I64, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(onIntegers(Op::Pow, DType::I8, 3, 5), -13);
  EXPECT_EQ(onIntegers(Op::Pow, DType::I32, -1, -3), -1);
  EXPECT_EQ(onIntegers(Op::Pow, DType::I32, 2, -1), 0);
  EXPECT_EQ(onIntegers(Op::Shl, DType::I32, 1, 32), 0);
  EXPECT_EQ(onIntegers(Op::Shr, DType::I8, -5, -1), -1);
  EXPECT_EQ(evaluate(Op::Not, Scalar::ofInteger(DType::Bool, 1)).integer, 0);
}

TEST(Scalar, FloatOperationsFollowNumPy) {
  EXPECT_EQ(onDoubles(Op::FloorDiv, 1, 0.1), 9);
  EXPECT_EQ(onDoubles(Op::FloorDiv, -1, INFINITY), -1);
  EXPECT_EQ(onDoubles(Op::Mod, -1, 3), 2);
  EXPECT_TRUE(std::isnan(onDoubles(Op::Mod, 1, 0)));
  EXPECT_TRUE(std::isnan(onDoubles(Op::Max, NAN, 1)));
  EXPECT_TRUE(std::isnan(onDoubles(Op::Min, 1, NAN)));
  EXPECT_EQ(evaluate(Op::Round, Scalar::ofReal(DType::F32, 2.5)).real, 2);
}

TEST(Scalar, PrintsTheShortestDigits) {
  EXPECT_EQ(printed(Scalar::ofReal(DType::F32, 0.1)), "0.1");
  EXPECT_EQ(printed(Scalar::ofReal(DType::F32, 2)), "2.0");
  EXPECT_EQ(printed(Scalar::ofReal(DType::F64, -INFINITY)), "-inf");
}

} // namespace
} // namespace tcc
