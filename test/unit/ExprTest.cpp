// Expr's simplifier against plain integer arithmetic.

#include "tcc/IR/ExprMeter.h"
#include "tcc/IR/Shape.h"
#include "tcc/IR/Sizes.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace tcc {
namespace {

const Expr M = Expr::symbol("M"), N = Expr::symbol("N");

TEST(Expr, DividesWithSymbolicBounds) {
  Expr i = Expr::index("i", M), j = Expr::index("j", N), k = Expr::index("k", N - 1);
  EXPECT_EQ(printed(floorDiv(i * N + j, N)), "i");
  EXPECT_EQ(printed(floorMod(i * N + j, N)), "j");
  EXPECT_EQ(printed(floorDiv(i * (N - 1) + k, N - 1)), "i");
  EXPECT_EQ(printed(floorDiv(i * N + j, 16 * N)), "i // 16");
  EXPECT_EQ(printed(floorMod(i * N + (N - 1 - j), N)), "N - j - 1");
}

TEST(Expr, ReshapeAndBackIsTheIdentity) {
  for (const Shape &shape : {Shape{3, 5, 7}, Shape{M, 4, N}, Shape{M, 1, N - 1, 2}}) {
    Expr position = Expr::index("p", elementCount(shape));
    EXPECT_EQ(printed(flatten(unflatten(position, shape), shape)), "p");
    EXPECT_EQ(unflatten(flatten(axesOf(shape), shape), shape), axesOf(shape));
  }
}

TEST(Expr, OverflowIsInvalid) {
  EXPECT_FALSE((Expr(INT64_MAX) + 1).isValid());
  EXPECT_FALSE((N * MaxElements * MaxElements + M).isValid());
}

Index reverseSixAxes() {
  Shape shape{M, N, M + 1, N + 2, M + 3, N + 4};
  return reshapeMap(shape, Shape(shape.rbegin(), shape.rend()));
}

TEST(ExprMeter, CountsTheSameWhateverCameBefore) {
  auto measure = [] {
    size_t ticks = 0;
    ExprMeter meter([&] { ++ticks; });
    reverseSixAxes();
    return ticks;
  };
  const size_t first = measure();
  EXPECT_GT(first, 0U);
  EXPECT_EQ(measure(), first);
}

TEST(ExprMeter, CanAbandonAnOperation) {
  const Index expected = reverseSixAxes();
  {
    ExprMeter meter([] { throw std::range_error("enough"); });
    EXPECT_THROW(reverseSixAxes(), std::range_error);
  }
  EXPECT_EQ(reverseSixAxes(), expected);
}

// Each guard is read for each later question, so a long program would take quadratic time.
TEST(Sizes, KeepsEachPieceOfAdviceOnce) {
  Sizes sizes{.examples = {{"N", 769}}, .servesOthers = true, .isEstimating = true};
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(sizes.atMost(N, 1024));
    EXPECT_FALSE(sizes.divides(8, N));
  }
  EXPECT_EQ(sizes.guards.size(), 2U);
}

TEST(Sizes, GuardsWhatItReadsFromExamples) {
  Sizes sizes;
  sizes.examples["N"] = 768;
  EXPECT_EQ(sizes.sizeClass(N), 1024);
  EXPECT_TRUE(sizes.divides(8, N));
  EXPECT_FALSE(sizes.divides(8, M));
  EXPECT_EQ(sizes.upperBound(N + 7), 1031);
  auto admits = [&](int64_t n) {
    return llvm::all_of(sizes.guards, [&](const Guard &guard) {
      return *guard.condition.evaluate([&](const Atom &) { return n; });
    });
  };
  EXPECT_TRUE(admits(520) && admits(1024));
  EXPECT_FALSE(admits(512) || admits(1032) || admits(769));
}

/// A random expression beside the value that it must have.
struct Sample {
  Expr expr;
  int64_t value;
};

class Sampler {
public:
  explicit Sampler(unsigned seed) : random(seed) {
    int64_t m = between(1, 6), n = between(1, 9);
    leaves = {{M, m},
              {N, n},
              {Expr::index("i", M), between(0, m - 1)},
              {Expr::index("j", N), between(0, n - 1)},
              {Expr::index("k", 8), between(0, 7)},
              {Expr::index("p", 12 * M * N), between(0, 12 * m * n - 1)}};
  }

  int64_t valueOf(const Atom &atom) const {
    return llvm::find_if(leaves, [&](const Sample &s) { return *s.expr.getAtom() == atom; })->value;
  }

  Sample draw(int depth) {
    if (depth == 0)
      return between(0, 3) == 0 ? number(-8, 8) : leaves[between(0, 5)];
    Sample a = draw(depth - 1), b = draw(static_cast<int>(between(0, depth - 1))), d = divisor();
    auto quotient = static_cast<int64_t>(
        std::floor(static_cast<double>(a.value) / static_cast<double>(d.value)));
    const Sample choices[] = {
        {a.expr * d.expr + b.expr, a.value * d.value + b.value},
        {a.expr - b.expr, a.value - b.value},
        {floorDiv(a.expr, d.expr), quotient},
        {floorMod(a.expr, d.expr), a.value - quotient * d.value},
        {floorDiv(a.expr, d.expr) * d.expr + floorMod(a.expr, d.expr), a.value},
        {minOf(a.expr, b.expr), std::min(a.value, b.value)},
        {maxOf(a.expr, b.expr), std::max(a.value, b.value)}};
    return choices[between(0, 11) % 7];
  }

private:
  int64_t between(int64_t min, int64_t max) {
    return std::uniform_int_distribution<int64_t>(min, max)(random);
  }
  Sample number(int64_t min, int64_t max) {
    int64_t value = between(min, max);
    return {value, value};
  }
  Sample divisor() {
    Sample scale = number(1, 8), symbol = between(0, 1) == 0 ? Sample{1, 1} : leaves[between(0, 1)];
    return {scale.expr * symbol.expr, scale.value * symbol.value};
  }

  std::mt19937 random;
  std::vector<Sample> leaves;
};

TEST(Expr, KeepsTheValueOfRandomExpressions) {
  for (unsigned seed = 0; seed < 10000; ++seed) {
    Sampler sampler(seed);
    Sample sample = sampler.draw(4);
    SCOPED_TRACE(printed(sample.expr) + ", seed " + std::to_string(seed));
    ASSERT_EQ(sample.expr.evaluate([&](const Atom &atom) { return sampler.valueOf(atom); }),
              sample.value);
    Range range = sample.expr.getRange();
    ASSERT_TRUE(range.min <= sample.value && sample.value <= range.max);
    ASSERT_FALSE((sample.expr - sample.value - 1).isNonNegative());
    ASSERT_FALSE((sample.value - 1 - sample.expr).isNonNegative());
  }
}

} // namespace
} // namespace tcc
