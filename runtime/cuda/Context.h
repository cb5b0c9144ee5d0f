// What tcc keeps for each CUDA context that it meets, and how it borrows one for a call.

#pragma once

#include "cuda/Cublas.h"
#include "cuda/Nvrtc.h"

#include <atomic>
#include <map>
#include <mutex>

namespace tcc::rt {

struct LoadedKernel {
  std::string name;
  cu::Kernel handle = nullptr;
  std::optional<int> registers, spillBytes;
};

struct KernelCode {
  /// For each kernel. Those that differ only in names have the same.
  std::vector<std::string> keys;
  std::map<std::string, CudaSource> sources;
};

/// Lives as long as the process, and so do its kernels: a CUDA graph may outlive the function that
/// it captured. Its methods need the context to be current.
class Context {
public:
  Context(unsigned long long id, int ordinal);

  const unsigned long long id;
  const int ordinal;
  const Target target;
  /// Whether kernels can read ordinary host memory at full coherence, as on Grace Hopper.
  const bool readsHostMemory;
  Cublas cublas;

  /// The kernel of each key. Compiles and loads those that are new to the context. A key's source
  /// becomes the first that the context saw, since only that one is compiled and cached.
  std::vector<LoadedKernel> load(KernelCode &code, CacheCounters &counters);

  /// Memory that is ready in the order of `stream`.
  cu::Address allocate(size_t bytes, cu::Stream stream);
  static void release(cu::Address address, cu::Stream stream);

private:
  cu::Pool getPool();

  std::mutex mutex;
  /// By key.
  std::map<std::string, CudaSource> sources;
  std::map<std::string, LoadedKernel> kernels;
  std::atomic<cu::Pool> pool = nullptr;
};

/// Makes a context of device `ordinal` current, and puts back the one before: the caller's own if
/// that is on the device, else the device's primary context.
class ContextScope {
public:
  explicit ContextScope(int ordinal);
  ~ContextScope();
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;

  Context &get() const { return *context; }

private:
  Context *context = nullptr;
  bool pushed = false;
};

} // namespace tcc::rt
