// Strides, alignment, large offsets and results that share memory with arguments.

#include "Testing.h"

#include <random>
#include <set>

using namespace tcc;
using namespace tcc::testing;

namespace {

/// A matrix within a flat array.
struct Window {
  int64_t offset, rows, columns, rowStride, columnStride;

  int64_t at(int64_t row, int64_t column) const {
    return offset + row * rowStride + column * columnStride;
  }
  TensorView in(const Tensor &flat) const {
    return viewOf(flat, offset, {rows, columns}, {rowStride, columnStride});
  }
  std::vector<int64_t> getOffsets() const {
    std::vector<int64_t> offsets;
    for (int64_t i = 0; i < rows * columns; ++i)
      offsets.push_back(at(i / columns, i % columns));
    return offsets;
  }
  Floats gather(const Floats &flat) const {
    Floats values;
    for (int64_t position : getOffsets())
      values.push_back(flat[position]);
    return values;
  }
};

constexpr int64_t M = 37, N = 72, Room = 8 * M * N;
constexpr Window Distinct[] = {
    {0, M, N, N, 1},      {0, M, N, 1, M},
    {3, M, N, N + 5, 1},  {0, M, N, N + 8, 1},
    {0, M, N, 2 * N, 2},  {M * N - 1, M, N, -N, -1},
    {N - 1, M, N, N, -1}, {Room - 1, M, N, -3, -150},
    {0, 1, N, 12345, 1},  {0, M, 1, 1, -98765},
};
constexpr Window Repeating[] = {{0, M, N, 0, 1}, {5, M, N, 1, 0}, {9, M, N, 0, 0}, {0, M, N, 1, 1}};

void expectEveryPassReads(const Function &f, const Window &window) {
  SCOPED_TRACE(::testing::Message()
               << "strides " << window.rowStride << ", " << window.columnStride);
  Tensor flat = patterned({Room});
  Floats x = window.gather(pattern(Room));
  int64_t rows = window.rows, columns = window.columns;
  Floats rowSums(rows), columnSums(columns), centred = x, gram(rows * rows);
  for (int64_t i = 0; i < rows * columns; ++i) {
    rowSums[i / columns] += x[i];
    columnSums[i % columns] += x[i];
    for (int64_t other = 0; other < rows; ++other)
      gram[i / columns * rows + other] += x[i] * x[other * columns + i % columns];
  }
  for (int64_t i = 0; i < rows * columns; ++i)
    centred[i] -= rowSums[i / columns];

  std::vector<Tensor> results = f({window.in(flat)});
  EXPECT_EQ(download(results[0]), centred);
  EXPECT_EQ(download(results[1]), columnSums);
  EXPECT_EQ(download(results[2]), gram);
}

TEST(Strides, AreFollowedInEveryPass) {
  for (bool specialize : {true, false}) {
    Function f = Function::fromSource("def f(x: f32[M, N]):\n  return x - sum(x, axis=1, "
                                      "keepdims=True), sum(x, axis=0), x @ x.T\n",
                                      {.specialize = specialize});
    for (const Window &window : Distinct)
      expectEveryPassReads(f, window);
    for (const Window &window : Repeating)
      expectEveryPassReads(f, window);
  }
}

TEST(Strides, OfAResultAreFollowedAndNothingElseIsWritten) {
  Function twice = Function::fromSource(Doubling);
  for (const Window &window : Distinct) {
    Tensor x = patterned({window.rows, window.columns}), flat = patterned({Room}, 1);
    Floats values = download(x), expected = download(flat);
    std::vector<int64_t> offsets = window.getOffsets();
    for (size_t i = 0; i < offsets.size(); ++i)
      expected[offsets[i]] = 2 * values[i];
    twice.run({x}, {window.in(flat)});
    EXPECT_EQ(download(flat), expected) << window.rowStride << ", " << window.columnStride;
  }
  for (const Window &window : Repeating)
    EXPECT_FAILS(TCC_ERROR_ARGUMENT, "make its elements overlap",
                 twice.run({blank({M, N})}, {window.in(blank({Room}))}));
}

TEST(Strides, MayPermuteManyAxes) {
  Function copy = Function::fromSource("def f(x: f32[A, B, C, D]):\n  return x + 0.5\n");
  Floats flat = pattern(120), expected;
  for (int i = 0; i < 120; ++i)
    expected.push_back(flat[i / 60 * 5 + i / 20 % 3 * 40 + i / 5 % 4 * 10 + i % 5] + 0.5F);
  EXPECT_EQ(download(copy({viewOf(patterned({120}), 0, {2, 3, 4, 5}, {5, 40, 10, 1})})[0]),
            expected);
}

TEST(Strides, MayReachPast32Bits) {
  constexpr int64_t Stride = int64_t(1) << 30;
  Tensor memory(DType::U8, {2 * Stride + 1}, testDevice());
  for (uint8_t i = 0; i < 3; ++i)
    ASSERT_EQ(tcc_copy(memory.device, viewOf(memory, i * Stride, {}).data, &i, 1, nullptr), TCC_OK);
  Function next = Function::fromSource("def f(x: u8[N]):\n  return x + 1\n");
  // A narrow call first, whose 32-bit kernel must not be reused.
  for (int64_t stride = 2; stride < 9; ++stride)
    next.prepare({viewOf(memory, 0, {3}, {stride})});
  EXPECT_EQ(download<uint8_t>(next({viewOf(memory, 0, {3}, {Stride})})[0]),
            (std::vector<uint8_t>{1, 2, 3}));
}

TEST(Alignment, IsCheckedOnEveryCall) {
  Function twice = Function::fromSource(Doubling);
  Tensor x = patterned({1028}), y = blank({1028});
  for (int64_t from : {0, 1, 2, 4})
    for (int64_t to : {0, 3}) {
      twice.run({viewOf(x, from, {1, 1024})}, {viewOf(y, to, {1, 1024})});
      EXPECT_EQ((Window{to, 1, 1024, 0, 1}.gather(download(y))),
                scaled(Window{from, 1, 1024, 0, 1}.gather(pattern(1028)), 2));
    }
}

TEST(Alignment, OfEachRowFollowsItsPitch) {
  Function widen = Function::fromSource("def f(x: f16[M, N]):\n  return x.float()\n");
  // The f16 with these bits is 1024 + i.
  std::vector<uint16_t> bits(1024);
  Floats values(1024);
  for (int i = 0; i < 1024; ++i) {
    bits[i] = 0x6400 + i;
    values[i] = float(1024 + i);
  }
  Tensor x = upload(bits, DType::F16, {1024});
  for (int64_t pitch : {8, 16, 24, 32, 40, 48, 5, 6, 12}) {
    Window window = {0, 16, 4, pitch, 1};
    EXPECT_EQ(download(widen({window.in(x)})[0]), window.gather(values)) << pitch;
  }
}

TEST(InPlace, Elementwise) {
  Tensor x = patterned({M, N});
  Function::fromSource(Doubling).run({x}, {x});
  EXPECT_EQ(download(x), scaled(pattern(M * N), 2));
}

TEST(InPlace, Transpose) {
  Function transpose = Function::fromSource("def f(x: f32[M, N]):\n  return x.T\n");
  int64_t side = testDevice().isCuda() ? 4096 : 130;
  for (auto [rows, columns] : {std::pair(side, side), std::pair(M, N)}) {
    Tensor x = patterned({rows, columns});
    transpose.run({x}, {viewOf(x, 0, {columns, rows})});
    EXPECT_TRUE(download(x) ==
                (Window{0, columns, rows, 1, columns}.gather(pattern(rows * columns))));
  }
}

TEST(InPlace, WithTwoResultsThatSwapTheirArguments) {
  Tensor a = patterned({Room}, 1), b = patterned({Room}, 2);
  Function::fromSource("def f(a: f32[N], b: f32[N]):\n  return b, a\n").run({a, b}, {a, b});
  EXPECT_EQ(download(a), pattern(Room, 2));
  EXPECT_EQ(download(b), pattern(Room, 1));
}

TEST(InPlace, WithTheMemoryAsSeveralArguments) {
  Function f = Function::fromSource("def f(a: f32[N, N], b: f32[N, N]):\n  return a * 32 + b\n");
  constexpr Window Views[] = {
      {0, N, N, N, 1}, {0, N, N, 1, N}, {N * N - 1, N, N, -N, -1}, {N - 1, N, N, -1, N}};
  for (const Window &first : Views)
    for (const Window &second : Views) {
      Tensor x = patterned({N, N});
      Floats expected = scaled(first.gather(download(x)), 32), b = second.gather(download(x));
      for (size_t i = 0; i < b.size(); ++i)
        expected[i] += b[i];
      f.run({first.in(x), second.in(x)}, {x});
      EXPECT_EQ(download(x), expected);
    }
}

TEST(Overlap, OfPartOfAnArgumentIsRefused) {
  Function twice = Function::fromSource(Doubling);
  Tensor x = patterned({Room});
  EXPECT_FAILS(TCC_ERROR_ARGUMENT, "result 0 of 'twice' overlaps argument 'x'",
               twice.run({viewOf(x, 0, {M, N})}, {viewOf(x, M * N - 1, {M, N})}));
  Function both = Function::fromSource("def f(x: f32[N]):\n  return x + 1, x + 2\n");
  Tensor y = blank({Room});
  EXPECT_FAILS(TCC_ERROR_ARGUMENT, "result 1 of 'f' overlaps result 0", both.run({x}, {y, y}));
  EXPECT_EQ(download(x), pattern(Room));
}

TEST(Overlap, IsNotAssumedOfViewsThatInterleave) {
  Tensor x = patterned({M, 2 * N});
  Window left = {0, M, N, 2 * N, 1}, right = {N, M, N, 2 * N, 1};
  Function::fromSource(Doubling).run({left.in(x)}, {right.in(x)});
  EXPECT_EQ(right.gather(download(x)), scaled(left.gather(pattern(2 * M * N)), 2));
}

TEST(Overlap, AgreesWithCountingTheElements) {
  Function twice = Function::fromSource(Doubling);
  Tensor flat(DType::F32, {1000}, Device::cpu());
  std::mt19937 engine(1);
  auto draw = [&] {
    int64_t inner = 1 + engine() % 4, outer = 3 * inner + 1 + engine() % 9;
    return Window{int64_t(400 + engine() % 30), 3, 4, engine() % 2 ? outer : -outer,
                  engine() % 2 ? inner : -inner};
  };
  int refusals = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    Window in = draw(), out = draw();
    std::set<int64_t> touched;
    for (const Window &window : {in, out})
      for (int64_t offset : window.getOffsets())
        touched.insert(offset);
    bool isRefused = failsWith(TCC_ERROR_ARGUMENT, "overlaps",
                               [&] { twice.prepare({in.in(flat)}, {out.in(flat)}); });
    EXPECT_EQ(isRefused, touched.size() != 12 && touched.size() != 24) << trial;
    refusals += isRefused;
  }
  EXPECT_GT(refusals, 200);
  EXPECT_LT(refusals, 1800);
}

} // namespace
