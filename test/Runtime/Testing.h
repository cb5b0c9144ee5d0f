// What the runtime's tests share. TCC_TEST_DEVICE chooses where they run: cpu, sim or cuda.

#pragma once

#include "tcc/Runtime.h"

#include <gtest/gtest.h>

#include <cstdlib>

namespace tcc::testing {

using Floats = std::vector<float>;

inline Device testDevice() {
  const char *chosen = std::getenv("TCC_TEST_DEVICE");
  std::string name = chosen ? chosen : "sim";
  return name == "cuda" ? Device::cuda() : name == "cpu" ? Device::cpu() : Device::sim();
}

template <typename T>
Tensor upload(const std::vector<T> &values, DType type, Span<int64_t> shape,
              Device device = testDevice()) {
  Tensor tensor(type, shape, device);
  EXPECT_EQ(tensor.byteCount(), values.size() * sizeof(T));
  tensor.copyFrom(values.data());
  return tensor;
}

template <typename T = float>
std::vector<T> download(const Tensor &tensor, void *stream = nullptr) {
  std::vector<T> values(tensor.elementCount());
  tensor.copyTo(values.data(), stream);
  return values;
}

/// Small integers in no short cycle, so that their sums and products are exact in any order.
inline Floats pattern(int64_t count, int salt = 0) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i)
    values[i] = float((i * 7919 + salt) % 1009 % 17 - 8);
  return values;
}

inline Tensor patterned(Span<int64_t> shape, int salt = 0, Device device = testDevice()) {
  Tensor tensor(DType::F32, shape, device);
  tensor.copyFrom(pattern(tensor.elementCount(), salt).data());
  return tensor;
}

inline Tensor blank(Span<int64_t> shape) { return {DType::F32, shape, testDevice()}; }

/// Part of `tensor`, starting `offset` elements in.
inline TensorView viewOf(const TensorView &tensor, int64_t offset, Span<int64_t> shape,
                         Span<int64_t> strides = {}) {
  return {static_cast<char *>(tensor.data) + offset * byteSize(tensor.type()), tensor.type(), shape,
          strides, tensor.device};
}

inline Floats scaled(Floats values, float factor) {
  for (float &value : values)
    value *= factor;
  return values;
}

template <typename Body>
::testing::AssertionResult failsWith(tcc_status status, std::string_view text, Body body) {
  try {
    body();
  } catch (const Error &error) {
    if (error.status() == status && std::string_view(error.what()).find(text) != text.npos)
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "status " << error.status() << ": " << error.what();
  }
  return ::testing::AssertionFailure() << "it succeeded";
}

#define EXPECT_FAILS(status, text, ...)                                                            \
  EXPECT_TRUE(tcc::testing::failsWith(status, text, [&] { __VA_ARGS__; }))

inline constexpr const char *Doubling = "def twice(x: f32[M, N]):\n  return x * 2\n";
inline constexpr const char *RmsNorm =
    "def rmsnorm(x: T[M, N], w: T[N], eps: f32 = 1e-6) -> T[M, N]:\n"
    "  return x * rsqrt(mean(x * x, axis=-1, keepdims=True) + eps) * w\n";
/// Its sums are needed along the other axis, so it takes several kernels and a workspace.
inline constexpr const char *Centring = "def centre(x: f32[M, N]):\n"
                                        "  return sum(x - sum(x, axis=0), axis=1)\n";

inline Floats centredRowSums(const Floats &x, int64_t rows, int64_t columns) {
  Floats sums(rows);
  float total = 0;
  for (int64_t i = 0; i < rows * columns; ++i) {
    sums[i / columns] += x[i];
    total += x[i];
  }
  for (float &sum : sums)
    sum -= total;
  return sums;
}

} // namespace tcc::testing
