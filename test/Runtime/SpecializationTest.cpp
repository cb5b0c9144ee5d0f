// How many compilations a stream of calls costs, from one thread and from many.

#include "Testing.h"

#include <cmath>
#include <thread>

using namespace tcc;
using namespace tcc::testing;

namespace {

/// Runs RMSNorm with weights of 1 on the start of `x`, checks its last row, and returns it.
Floats normalize(const Function &rmsnorm, const Floats &values, int64_t rows, int64_t columns) {
  Floats x(values.begin(), values.begin() + rows * columns);
  Floats y = download(rmsnorm({upload(x, DType::F32, {rows, columns}),
                               upload(Floats(columns, 1), DType::F32, {columns})})[0]);
  double squares = 0;
  for (int64_t i = (rows - 1) * columns; i < rows * columns; ++i)
    squares += x[i] * x[i];
  EXPECT_NEAR(y.back(), x.back() / std::sqrt(squares / double(columns) + 1e-6), 1e-4)
      << rows << " by " << columns;
  return y;
}

/// Their sums round, so their bits tell the order of the arithmetic.
Floats inexactValues(int64_t count) { return scaled(pattern(count), 0.37F); }

TEST(Specialization, AThousandRowCountsCostSixCompiles) {
  Function rmsnorm = Function::fromSource(RmsNorm);
  Floats values = inexactValues(64'000);
  for (int64_t rows = 1; rows <= 1000; ++rows)
    normalize(rmsnorm, values, rows, 64);
  EXPECT_LE(rmsnorm.counters().compiles, 6U);
}

TEST(Specialization, AThousandRowLengthsCostThirtyCompiles) {
  Function rmsnorm = Function::fromSource(RmsNorm);
  Floats values = inexactValues(4000);
  for (int64_t columns = 1; columns <= 1000; ++columns)
    normalize(rmsnorm, values, 4, columns);
  EXPECT_LE(rmsnorm.counters().compiles, 30U);
}

TEST(Specialization, CountsHoldFor16BitRows) {
  Function byCount = Function::fromSource(RmsNorm), byLength = Function::fromSource(RmsNorm);
  auto prepare = [](const Function &rmsnorm, int64_t rows, int64_t columns) {
    rmsnorm.prepare({TensorView(nullptr, DType::BF16, {rows, columns}, testDevice()),
                     TensorView(nullptr, DType::BF16, {columns}, testDevice())});
  };
  for (int64_t size = 1; size <= 1000; ++size) {
    prepare(byCount, size, 4096);
    prepare(byLength, 16, size);
  }
  EXPECT_LE(byCount.counters().compiles, 6U);
  EXPECT_LE(byLength.counters().compiles, 30U);
}

TEST(Specialization, ChangingNumbersCostOneCompileForEachOutcome) {
  Function update = Function::fromSource("def update(x, rate, step, decay):\n"
                                         "  x = x * decay if decay > 0 else x\n"
                                         "  return x * (rate / (1 - 0.999**step))\n");
  Tensor x = patterned({8});
  for (int step = 1; step <= 100; ++step) {
    double rate = 1.0 / step, decay = step % 2 ? 0 : step;
    Floats expected = scaled(pattern(8), decay > 0 ? float(decay) : 1);
    expected = scaled(expected, float(rate / (1 - std::pow(0.999, step))));
    EXPECT_EQ(download(update({x, rate, step, decay})[0]), expected) << step;
  }
  EXPECT_EQ(update.counters().compiles, 2U);
}

TEST(Specialization, ALauncherHasItsCallsNumbersAsConstants) {
  Function f = Function::fromSource("def f(x, rate):\n  return x * (rate + 1)\n");
  EXPECT_NE(f.emit(TCC_OUTPUT_LAUNCHER, {patterned({8}), 76.5}).find("77.5f"), std::string::npos);
}

TEST(Specialization, KeepsOnlyTheLatestForTheHost) {
  Function f = Function::fromSource("def f(x, n: int):\n  return x + n\n");
  TensorView x(nullptr, DType::F32, {4}, Device::cpu());
  for (int n = 0; n <= 256; ++n)
    f.prepare({x, n});
  f.prepare({x, 1});
  EXPECT_EQ(f.counters().compiles, 257U);
  f.prepare({x, 0});
  EXPECT_EQ(f.counters().compiles, 258U);
}

TEST(Specialization, ACancelledCompileLeavesTheFunctionUsable) {
  Function f = Function::fromSource("def f(x, n: int):\n  for i in range(n):\n"
                                    "    x = softmax(x, i % 2)\n  return x * 2\n");
  bool cancels = true;
  f.setCancelCheck([](void *flag) -> int32_t { return *static_cast<bool *>(flag); }, &cancels);
  Tensor x = patterned({8, 8}, 0, Device::sim());
  EXPECT_FAILS(TCC_ERROR_CANCELLED, "cancelled", f.prepare({x, 3000}));
  cancels = false;
  EXPECT_EQ(download(f({x, 0})[0]), scaled(pattern(64), 2));
}

TEST(Specialization, LeavesTheBitsAsAFirstCallGivesThem) {
  Function seasoned = Function::fromSource(RmsNorm);
  Floats values = inexactValues(100'000);
  for (int64_t size = 2; size < 9; ++size)
    normalize(seasoned, values, size, size + 600);
  for (auto [rows, columns] : {std::pair(7, 777), {9, 1000}, {1, 1024}, {20, 4100}, {33, 3}})
    EXPECT_EQ(normalize(seasoned, values, rows, columns),
              normalize(Function::fromSource(RmsNorm), values, rows, columns));
}

TEST(Specialization, FollowsASizeThatShapesTheProgram) {
  Function doubling = Function::fromSource("def f(x: f32[N]):\n  for i in range(N):\n"
                                           "    x = x * 2\n  return x\n");
  for (int length : {2, 3, 4, 3, 2})
    EXPECT_EQ(download(doubling({patterned({length})})[0]), scaled(pattern(length), 1 << length));
  EXPECT_EQ(doubling.counters().compiles, 3U);
}

TEST(Specialization, CanBeTurnedOff) {
  Function rmsnorm = Function::fromSource(RmsNorm, {.specialize = false});
  Floats values = inexactValues(20'000);
  for (auto [rows, columns] : {std::pair(1, 1), {3, 4097}, {64, 128}, {2, 7}})
    normalize(rmsnorm, values, rows, columns);
  EXPECT_EQ(rmsnorm.counters().compiles, 1U);
  EXPECT_FAILS(TCC_ERROR_ARGUMENT, "'w' of 'rmsnorm' must be f32[8], not f32[9]",
               rmsnorm({blank({2, 8}), blank({9})}));

  Function halves = Function::fromSource("def f(x: f32[2 * N]):\n  return x[:N] + x[N:]\n",
                                         {.specialize = false});
  EXPECT_EQ(download(halves({upload<float>({1, 2, 3, 4}, DType::F32, {4})})[0]), (Floats{4, 6}));
  EXPECT_FAILS(TCC_ERROR_ARGUMENT, "'x' of 'f' must be", halves({blank({5})}));
}

TEST(Specialization, HasAScheduleForRowsOfFourMillion) {
  constexpr int64_t Length = 1 << 22;
  Function centre = Function::fromSource("def f(x: f32[M, N]):\n"
                                         "  return x - max(x, axis=1, keepdims=True)\n");
  Floats x = pattern(Length);
  x[Length - 3] = 100;
  Floats y = download(centre({upload(x, DType::F32, {1, Length})})[0]);
  for (float &value : x)
    value -= 100;
  EXPECT_TRUE(y == x);
}

template <typename Work>
void onEightThreads(Work work) {
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int thread = 0; thread < 8; ++thread)
    threads.emplace_back(work, thread);
}

TEST(Threads, ThatMissTogetherCompileOnce) {
  Function twice = Function::fromSource(Doubling);
  onEightThreads([&](int thread) {
    EXPECT_EQ(download(twice({patterned({5, 9}, thread)})[0]), scaled(pattern(45, thread), 2));
  });
  EXPECT_EQ(twice.counters().compiles, 1U);
  EXPECT_EQ(twice.counters().hits, 7U);
}

TEST(Threads, ShareAFunctionWhileItSpecializes) {
  Function centre = Function::fromSource(Centring);
  onEightThreads([&](int thread) {
    for (int64_t call = 0; call < 12; ++call) {
      int64_t rows = 17 + (call + thread) % 12, columns = 16 << thread % 2;
      EXPECT_EQ(download(centre({patterned({rows, columns}, thread)})[0]),
                centredRowSums(pattern(rows * columns, thread), rows, columns));
    }
  });
}

TEST(Threads, CompileTheirOwnFunctions) {
  Floats values = inexactValues(1000);
  onEightThreads(
      [&](int thread) { normalize(Function::fromSource(RmsNorm), values, 3, 40 + thread); });
}

} // namespace
