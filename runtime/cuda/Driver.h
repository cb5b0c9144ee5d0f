// The part of CUDA's driver API that tcc uses, loaded at run time.
//
// The declarations are those of CUDA 12.0, which every later driver serves too. They are written
// out here so that tcc builds with no toolkit; a test compares them with <cuda.h>.

#pragma once

#include "tcc/IR/LLVM.h"

#include <atomic>

namespace tcc::rt::cu {

using Result = int;
using Device = int;
using Address = unsigned long long;
using Context = struct OpaqueContext *;
using Module = struct OpaqueModule *;
using Kernel = struct OpaqueKernel *;
using Pool = struct OpaquePool *;
using Event = struct OpaqueEvent *;
using Graph = struct OpaqueGraph *;
using GraphExec = struct OpaqueGraphExec *;
using Stream = void *;

enum : Result { Success = 0, OutOfMemory = 2, AlreadyRegistered = 712 };

enum class DeviceAttribute {
  Kilohertz = 13,
  Multiprocessors = 16,
  MemoryKilohertz = 36,
  MemoryBusBits = 37,
  L2Bytes = 38,
  ThreadsPerMultiprocessor = 39,
  Major = 75,
  Minor = 76,
  SharedPerMultiprocessor = 81,
  RegistersPerMultiprocessor = 82,
  SharedPerBlock = 97,
  UsesHostPageTables = 100,
  BlocksPerMultiprocessor = 106,
  HasPools = 115,
  HasClusters = 120,
};
enum class KernelAttribute { MaxDynamicShared = 8, NonPortableClusters = 14 };
enum class PointerAttribute { MemoryType = 2, IsManaged = 8, DeviceOrdinal = 9 };
enum class MemoryType : unsigned { Unknown = 0, Host = 1, Device = 2 };
enum class PoolAttribute { ReleaseThreshold = 4 };
enum class CaptureMode { ThreadLocal = 1, Relaxed = 2 };
enum class CaptureStatus { None = 0 };
constexpr unsigned NonBlockingStream = 1;

struct LaunchAttribute {
  enum Id { Cooperative = 2, ClusterDimension = 4, DependentLaunch = 6 } id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3], block[3], sharedBytes;
  Stream stream;
  LaunchAttribute *attributes;
  unsigned attributeCount;
};

enum class TensorMapType { U8 = 0, U16 = 1, TF32 = 11 };

struct alignas(128) TensorMap {
  static constexpr int NoInterleave = 0, Swizzle128 = 3, Promote128 = 2, FillWithZero = 0;
  uint64_t opaque[16];
};

struct PoolProperties {
  /// Pinned memory that is not exported, on a device.
  int allocationType = 1, handleTypes = 0, locationType = 1;
  Device device = 0;
  void *reserved[9] = {};
};

// clang-format off
#define TCC_DRIVER_FUNCTIONS(F)                                                                    \
  F(cuInit, unsigned)                                                                              \
  F(cuDriverGetVersion, int *)                                                                     \
  F(cuGetErrorName, Result, const char **)                                                         \
  F(cuGetErrorString, Result, const char **)                                                       \
  F(cuDeviceGetCount, int *)                                                                       \
  F(cuDeviceGet, Device *, int)                                                                    \
  F(cuDeviceGetName, char *, int, Device)                                                          \
  F(cuDeviceGetAttribute, int *, DeviceAttribute, Device)                                          \
  F(cuDeviceTotalMem, size_t *, Device)                                                            \
  F(cuDevicePrimaryCtxRetain, Context *, Device)                                                   \
  F(cuCtxGetCurrent, Context *)                                                                    \
  F(cuCtxGetDevice, Device *)                                                                      \
  F(cuCtxGetId, Context, unsigned long long *)                                                     \
  F(cuCtxPushCurrent, Context)                                                                     \
  F(cuCtxPopCurrent, Context *)                                                                    \
  F(cuCtxSynchronize, void)                                                                        \
  F(cuModuleLoadData, Module *, const void *)                                                      \
  F(cuModuleGetFunction, Kernel *, Module, const char *)                                           \
  F(cuFuncSetAttribute, Kernel, KernelAttribute, int)                                              \
  F(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, Kernel, int, size_t)                       \
  F(cuOccupancyMaxActiveClusters, int *, Kernel, const LaunchConfig *)                             \
  F(cuLaunchKernelEx, const LaunchConfig *, Kernel, void **, void **)                              \
  F(cuTensorMapEncodeTiled, TensorMap *, TensorMapType, unsigned, void *, const uint64_t *,        \
    const uint64_t *, const unsigned *, const unsigned *, int, int, int, int)                      \
  F(cuTensorMapEncodeIm2col, TensorMap *, TensorMapType, unsigned, void *, const uint64_t *,       \
    const uint64_t *, const int *, const int *, unsigned, unsigned, const unsigned *, int, int,    \
    int, int)                                                                                      \
  F(cuMemAlloc, Address *, size_t)                                                                 \
  F(cuMemFree, Address)                                                                            \
  F(cuMemHostRegister, void *, size_t, unsigned)                                                   \
  F(cuMemHostGetDevicePointer, Address *, void *, unsigned)                                        \
  F(cuMemcpyAsync, Address, Address, size_t, Stream)                                               \
  F(cuMemsetD8Async, Address, unsigned char, size_t, Stream)                                       \
  F(cuMemPoolCreate, Pool *, const PoolProperties *)                                               \
  F(cuMemPoolSetAttribute, Pool, PoolAttribute, void *)                                            \
  F(cuMemAllocFromPoolAsync, Address *, size_t, Pool, Stream)                                      \
  F(cuMemFreeAsync, Address, Stream)                                                               \
  F(cuPointerGetAttributes, unsigned, PointerAttribute *, void **, Address)                        \
  F(cuStreamCreate, Stream *, unsigned)                                                            \
  F(cuStreamDestroy, Stream)                                                                       \
  F(cuStreamSynchronize, Stream)                                                                   \
  F(cuStreamIsCapturing, Stream, CaptureStatus *)                                                  \
  F(cuStreamBeginCapture, Stream, CaptureMode)                                                     \
  F(cuStreamEndCapture, Stream, Graph *)                                                           \
  F(cuThreadExchangeStreamCaptureMode, CaptureMode *)                                              \
  F(cuGraphInstantiateWithFlags, GraphExec *, Graph, unsigned long long)                           \
  F(cuGraphLaunch, GraphExec, Stream)                                                              \
  F(cuGraphExecDestroy, GraphExec)                                                                 \
  F(cuGraphDestroy, Graph)                                                                         \
  F(cuEventCreate, Event *, unsigned)                                                              \
  F(cuEventRecord, Event, Stream)                                                                  \
  F(cuEventElapsedTime, float *, Event, Event)                                                     \
  F(cuEventDestroy, Event)
// clang-format on

struct Driver {
#define TCC_DECLARE(name, ...) Result (*name)(__VA_ARGS__) = nullptr;
  TCC_DRIVER_FUNCTIONS(TCC_DECLARE)
#undef TCC_DECLARE

  /// Of the newest CUDA that it runs, as in 13.
  int majorVersion = 0;
  int deviceCount = 0;
  /// Why there are no devices.
  std::string problem;
  /// Each device's primary context, once tcc has retained it.
  mutable std::vector<std::atomic<Context>> primaries;
};

/// Loads and initialises the driver the first time. Where that fails it has no devices.
const Driver &driver();
/// Whether anyone in this process has initialised it. Once that is so, no child can use CUDA.
bool isDriverStarted();

/// Throws what `result` means, as in "cannot `action`: out of memory".
[[noreturn]] void fail(Result result, const Twine &action);
inline void check(Result result, const Twine &action) {
  if (result != Success)
    fail(result, action);
}

/// While it lives, this thread may load code and allocate although a stream is being captured.
class RelaxedCapture {
public:
  RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode); }
  ~RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode); }
  RelaxedCapture(const RelaxedCapture &) = delete;
  RelaxedCapture &operator=(const RelaxedCapture &) = delete;

private:
  CaptureMode mode = CaptureMode::Relaxed;
};

} // namespace tcc::rt::cu
