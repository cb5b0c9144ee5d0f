// Measures what libtccrt costs the host: the first call, a warm call beside a bare launch, and the
// compilations that changing sizes cause. Run it twice on one empty TCC_CACHE_DIR to see the first
// call both with and without the disk cache.

#include "tcc/Runtime.h"

#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace {

constexpr const char *RmsNorm =
    "def rmsnorm(x: bf16[M, N], w: bf16[N], eps: f32 = 1e-6) -> bf16[M, N]:\n"
    "  return x * rsqrt(mean(x * x, axis=-1, keepdims=True) + eps) * w\n";
/// A kernel with the same parameters that does nothing.
constexpr const char *BarePtx =
    ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry bare("
    ".param .u64 x, .param .u64 w, .param .f32 eps, .param .u64 y) {ret;}";

void check(CUresult result) {
  if (result != CUDA_SUCCESS)
    throw std::runtime_error("CUDA error " + std::to_string(result));
}

template <typename Body>
double microseconds(Body body) {
  auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

/// Of one call, in a batch that is too short to fill the stream's queue.
template <typename Call>
double timeBatch(CUstream stream, Call call) {
  constexpr int Calls = 200;
  check(cuStreamSynchronize(stream));
  return microseconds([&] {
           for (int i = 0; i < Calls; ++i)
             call();
         }) /
         Calls;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

void timeCalls(CUstream stream) {
  tcc::Device gpu = tcc::Device::cuda();
  tcc::Tensor x(tcc::DType::BF16, {16, 4096}, gpu), y(tcc::DType::BF16, {16, 4096}, gpu);
  tcc::Tensor w(tcc::DType::BF16, {4096}, gpu);
  float eps = 1e-5F;
  CUmodule module = nullptr;
  CUfunction bare = nullptr;
  check(cuModuleLoadData(&module, BarePtx));
  check(cuModuleGetFunction(&bare, module, "bare"));

  std::optional<tcc::Function> rmsnorm;
  auto run = [&] { rmsnorm->run({x, w, eps}, {y}, stream); };
  double first = microseconds([&] {
    rmsnorm = tcc::Function::fromSource(RmsNorm);
    run();
  });
  std::printf("source to launch, %s: %.1f ms\n",
              rmsnorm->counters().disk_hits ? "from the disk cache" : "through NVRTC", first / 1e3);

  std::vector<double> bareTimes, warmTimes;
  for (int round = 0; round < 101; ++round) {
    bareTimes.push_back(timeBatch(stream, [&] {
      void *parameters[] = {&x.data, &w.data, &eps, &y.data};
      check(cuLaunchKernel(bare, 16, 1, 1, 256, 1, 1, 0, stream, parameters, nullptr));
    }));
    warmTimes.push_back(timeBatch(stream, run));
  }
  std::printf("warm run: %.2f us; bare cuLaunchKernel: %.2f us\n", median(warmTimes),
              median(bareTimes));
  check(cuStreamSynchronize(stream));
}

void countCompiles(bool varyRows) {
  auto rmsnorm = tcc::Function::fromSource(RmsNorm);
  for (int64_t size = 1; size <= 1000; ++size) {
    int64_t rows = varyRows ? size : 16, columns = varyRows ? 4096 : size;
    rmsnorm.prepare(
        {tcc::TensorView(nullptr, tcc::DType::BF16, {rows, columns}, tcc::Device::cuda()),
         tcc::TensorView(nullptr, tcc::DType::BF16, {columns}, tcc::Device::cuda())});
  }
  std::printf("row %s 1 to 1000: %d compiles\n", varyRows ? "counts" : "lengths",
              int(rmsnorm.counters().compiles));
}

} // namespace

int main() try {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  timeCalls(stream);
  countCompiles(/*varyRows=*/true);
  countCompiles(/*varyRows=*/false);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
