// What only a GPU can show: streams, graphs, contexts, and tensors of more than 2^31 elements.

#include "CountAllocations.h"
#include "Testing.h"

#include <cuda.h>

#include <atomic>
#include <fstream>
#include <thread>

using namespace tcc;
using namespace tcc::testing;

#define EXPECT_CUDA(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace {

constexpr int64_t Rows = 6000, Columns = 72;

CUcontext primaryContext() {
  static CUcontext context = [] {
    CUcontext retained = nullptr;
    EXPECT_CUDA(cuInit(0));
    EXPECT_CUDA(cuDevicePrimaryCtxRetain(&retained, 0));
    return retained;
  }();
  return context;
}

/// A non-blocking stream. It makes the primary context current.
struct Stream {
  Stream() {
    EXPECT_CUDA(cuCtxSetCurrent(primaryContext()));
    EXPECT_CUDA(cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING));
  }
  ~Stream() { cuStreamDestroy(handle); }
  Stream(const Stream &) = delete;

  template <typename Body>
  CUgraphExec capture(Body body) {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    EXPECT_CUDA(cuStreamBeginCapture(handle, CU_STREAM_CAPTURE_MODE_GLOBAL));
    body();
    EXPECT_CUDA(cuStreamEndCapture(handle, &graph));
    EXPECT_CUDA(cuGraphInstantiate(&executable, graph, 0));
    cuGraphDestroy(graph);
    return executable;
  }

  CUstream handle = nullptr;
};

/// One stream's data for `Centring`.
struct Job {
  explicit Job(int salt) : salt(salt) {}
  void enqueue(const Function &centre) { centre.run({x}, {sums}, stream.handle); }
  void verify() {
    EXPECT_EQ(download(sums, stream.handle),
              centredRowSums(pattern(Rows * Columns, salt), Rows, Columns));
    sums.copyFrom(Floats(Rows).data(), stream.handle);
  }

  int salt;
  Stream stream;
  Tensor x = patterned({Rows, Columns}, salt), sums = blank({Rows});
};

CUdeviceptr addressOf(const TensorView &tensor) {
  return reinterpret_cast<CUdeviceptr>(tensor.data);
}

TEST(Gpu, IndexesMoreThan2To31Elements) {
  constexpr int64_t Height = 65537, Width = 32776, Count = Height * Width;
  Stream stream;
  Tensor x(DType::U8, {Height, Width}, testDevice());
  EXPECT_CUDA(cuMemsetD8Async(addressOf(x), 1, Count, stream.handle));
  EXPECT_CUDA(cuMemsetD8Async(addressOf(x) + Count - 1, 9, 1, stream.handle));
  Function f = Function::fromSource("def f(x: u8[M, N]):\n"
                                    "  return x + 1, x.T, sum(x, axis=1), sum(x, axis=0)\n");
  Function total = Function::fromSource("def f(x: u8[M, N]):\n  return sum(x), argmax(x)\n");
  std::vector<Tensor> results = f({x}, stream.handle);
  for (int i : {0, 1}) {
    std::vector<Tensor> totals = total({results[i]}, stream.handle);
    EXPECT_EQ(download<int64_t>(totals[0], stream.handle)[0], (2 - i) * Count + 8);
    EXPECT_EQ(download<int64_t>(totals[1], stream.handle)[0], Count - 1);
  }
  EXPECT_EQ(download<int64_t>(results[2], stream.handle).back(), Width + 8);
  EXPECT_EQ(download<int64_t>(results[3], stream.handle).back(), Height + 8);
}

TEST(Gpu, WaitsForASlowProducerAndForNothingElse) {
  Function centre = Function::fromSource(Centring);
  Job held(1), free(2);
  held.enqueue(centre);
  held.verify();
  Tensor late = patterned({Rows, Columns}, 3);

  // The producer cannot finish until the other stream's result is back.
  std::atomic<bool> isReleased = false;
  auto wait = [](void *flag) {
    for (int i = 0; i < 5000 && !*static_cast<std::atomic<bool> *>(flag); ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  EXPECT_CUDA(cuLaunchHostFunc(held.stream.handle, wait, &isReleased));
  EXPECT_CUDA(
      cuMemcpyAsync(addressOf(held.x), addressOf(late), late.byteCount(), held.stream.handle));
  held.salt = 3;
  held.enqueue(centre);
  free.enqueue(centre);
  EXPECT_CUDA(cuStreamSynchronize(free.stream.handle));
  EXPECT_EQ(cuStreamQuery(held.stream.handle), CUDA_ERROR_NOT_READY);
  isReleased = true;
  free.verify();
  held.verify();
}

TEST(Gpu, SharesNoScratchBetweenStreamsOrWithAGraph) {
  for (const char *combine : {"combine=two_pass", "combine=cooperative", "combine=atomic"}) {
    SCOPED_TRACE(combine);
    Function centre = Function::fromSource(Centring, {.schedule = {combine}});
    Job first(1), second(2), captured(3);
    first.enqueue(centre);
    CUgraphExec graph = captured.stream.capture([&] { captured.enqueue(centre); });
    for (int round = 0; round < 10; ++round) {
      for (int call = 0; call < 20; ++call) {
        first.enqueue(centre);
        EXPECT_CUDA(cuGraphLaunch(graph, captured.stream.handle));
        second.enqueue(centre);
      }
      for (Job *job : {&first, &second, &captured})
        job->verify();
    }
    cuGraphExecDestroy(graph);
  }
}

TEST(Gpu, CompilesUnderCaptureAndTheGraphOutlivesTheFunction) {
  Job job(4);
  CUgraphExec graph = job.stream.capture([&] {
    // The results of `Centring`, from kernels that no other test has loaded.
    Function centre = Function::fromSource(
        "def f(x: f32[M, N]):\n  return sum(4 * x - sum(4 * x, axis=0), axis=1) * 0.25\n");
    job.enqueue(centre);
    EXPECT_GT(centre.counters().nvrtc_compiles + centre.counters().disk_hits, 0U);
  });
  for (int replay = 0; replay < 2; ++replay) {
    EXPECT_CUDA(cuGraphLaunch(graph, job.stream.handle));
    job.verify();
  }
  cuGraphExecDestroy(graph);
}

TEST(Gpu, UsesTheCallersContextOrBorrowsThePrimaryOne) {
  Function twice = Function::fromSource(Doubling);
  auto runUnder = [&](CUcontext context) {
    EXPECT_EQ(download(twice({patterned({3, 5})})[0]), scaled(pattern(15), 2));
    CUcontext after = nullptr;
    EXPECT_CUDA(cuCtxGetCurrent(&after));
    EXPECT_EQ(after, context);
  };
  primaryContext();
  std::jthread([&] {
    runUnder(nullptr);
    CUcontext own = nullptr;
#if CUDA_VERSION >= 13000
    EXPECT_CUDA(cuCtxCreate(&own, nullptr, 0, 0));
#else
    EXPECT_CUDA(cuCtxCreate(&own, 0, 0));
#endif
    runUnder(own);
    EXPECT_CUDA(cuCtxDestroy(own));
    runUnder(nullptr);
  }).join();
}

TEST(Gpu, WarmCallsLeaveTheHeapAlone) {
  Function twice = Function::fromSource(Doubling);
  Job job(0);
  auto countOver = [&](int calls) {
    size_t before = allocationCount;
    for (int call = 0; call < calls; ++call)
      twice.run({job.x}, {job.x}, job.stream.handle);
    size_t count = allocationCount - before;
    EXPECT_CUDA(cuStreamSynchronize(job.stream.handle));
    return count;
  };
  EXPECT_EQ(countOver(1000) > 0, CountsAllocations);
  EXPECT_EQ(countOver(100), 0U);
}

TEST(Gpu, RefusesAHostPointerAndGoesOn) {
  Function twice = Function::fromSource(Doubling);
  Floats host(15);
  EXPECT_FAILS(TCC_ERROR_ARGUMENT, "'x' of 'twice' is said to be on cuda:0, but points to host",
               twice({TensorView(host.data(), DType::F32, {3, 5}, testDevice())}));
  EXPECT_EQ(download(twice({patterned({3, 5})})[0]), scaled(pattern(15), 2));
}

TEST(Gpu, GoesOnAfterAWorkspaceThatDoesNotFit) {
  // Unfused, the outer product is stored: a terabyte, for the long vector.
  Function outer = Function::fromSource("def f(x: f32[N]):\n  return sum(x[:, None] * x)\n",
                                        {.schedule = {"fuse=0"}});
  EXPECT_FAILS(TCC_ERROR_OUT_OF_MEMORY, "bytes of workspace", outer({blank({1 << 19})}));
  EXPECT_EQ(download(outer({upload<float>({1, 2}, DType::F32, {2})})[0]), Floats{9});
}

TEST(Gpu, RunsMatmulsThroughCublas) {
  constexpr int64_t Batch = 3, M = 33, N = 20, K = 50;
  Function product = Function::fromSource("def f(a: f32[B, M, K], b: f32[B, N, K]):\n"
                                          "  return a @ b.mT\n",
                                          {.matmul = TCC_MATMUL_CUBLAS});
  Floats a = pattern(Batch * M * K), b = pattern(Batch * N * K, 1), expected(Batch * M * N);
  for (int64_t i = 0; i < Batch * M * N; ++i)
    for (int64_t k = 0; k < K; ++k)
      expected[i] += a[i / N * K + k] * b[(i / (M * N) * N + i % N) * K + k];
  EXPECT_EQ(download(product({patterned({Batch, M, K}), patterned({Batch, N, K}, 1)})[0]),
            expected);
  EXPECT_EQ(product.counters().nvrtc_compiles + product.counters().disk_hits, 0U);
}

struct MemoryUse {
  int64_t host = 0, device = 0;

  static MemoryUse now() {
    int64_t pages = 0, resident = 0;
    std::ifstream("/proc/self/statm") >> pages >> resident;
    size_t free = 0, total = 0;
    EXPECT_CUDA(cuMemGetInfo(&free, &total));
    return {resident * getpagesize(), int64_t(total - free)};
  }
};

TEST(Gpu, ServesAMillionCallsFromEightThreadsInFlatMemory) {
  Function increment = Function::fromSource("def f(x: f32[N]):\n  return x + 1\n");
  Function centre = Function::fromSource(Centring);
  auto serve = [&](int calls) {
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (int thread = 0; thread < 8; ++thread)
      threads.emplace_back([&, thread] {
        Job job(thread);
        Tensor count = upload(Floats(100, 0), DType::F32, {100});
        for (int call = 0; call < calls; ++call) {
          increment.run({count}, {count}, job.stream.handle);
          if (call % 25 == 0)
            job.enqueue(centre);
        }
        EXPECT_EQ(download(count, job.stream.handle), Floats(100, float(calls)));
        job.verify();
      });
  };
  Stream keepsTheContextCurrent;
  serve(10'000);
  MemoryUse before = MemoryUse::now();
  serve(125'000);
  MemoryUse after = MemoryUse::now();
  std::printf("host memory grew by %ld KiB, device memory by %ld KiB\n",
              (after.host - before.host) >> 10, (after.device - before.device) >> 10);
  // A leak of 16 bytes a call would show.
  EXPECT_LT(after.host - before.host, 15 << 20);
  EXPECT_LE(after.device - before.device, 0);
}

} // namespace
