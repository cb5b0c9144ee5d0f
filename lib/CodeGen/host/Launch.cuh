#include <cuda_runtime.h>
#include <stdint.h>

#include <initializer_list>

namespace tcc_host {

// A divisor is positive wherever the value matters.
inline int64_t floorDiv(int64_t a, int64_t b) { return b > 0 ? a / b - (a % b < 0) : 0; }
inline int64_t floorMod(int64_t a, int64_t b) { return b > 0 ? a - floorDiv(a, b) * b : 0; }
inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }

// In floating point, since a product of wrong sizes may leave 64 bits.
inline bool areSizes(std::initializer_list<double> sizes) {
  for (double size : sizes)
    if (size < 0 || size > double(1LL << 48))
      return false;
  return true;
}

struct Memory {
  const void *data;
  int64_t bytes;
  int alignment;
  bool isWritten;

  bool overlaps(const Memory &other) const {
    const uintptr_t a = uintptr_t(data), b = uintptr_t(other.data);
    return bytes > 0 && other.bytes > 0 && a < b + other.bytes && b < a + bytes;
  }
};

// Whether each is there and aligned, and nothing overlaps what is written.
inline bool areUsable(std::initializer_list<Memory> all) {
  for (const Memory &memory : all) {
    if (memory.bytes > 0 && (!memory.data || uintptr_t(memory.data) % memory.alignment != 0))
      return false;
    for (const Memory &other : all)
      if (memory.isWritten && &other != &memory && memory.overlaps(other))
        return false;
  }
  return true;
}

// Queues steps on a stream until one fails.
struct Queue {
  enum : unsigned { Cooperative = 1, DependentLaunch = 2 };
  cudaStream_t stream;
  cudaError_t status = cudaSuccess;
  void *allocated = nullptr;

  explicit Queue(cudaStream_t stream) : stream(stream) {}

  char *getWorkspace(void *given, int64_t bytes) {
    if (!given && bytes > 0)
      status = cudaMallocAsync(&allocated, bytes, stream);
    return static_cast<char *>(given ? given : allocated);
  }

  void zero(void *data, int64_t bytes) {
    if (status == cudaSuccess && bytes > 0)
      status = cudaMemsetAsync(data, 0, bytes, stream);
  }

  // Each argument has the size and the bits of its parameter.
  template <typename Kernel, typename... Arguments>
  void launch(Kernel *kernel, int64_t blocks, int threads, int cluster, int sharedBytes,
              unsigned flags, const Arguments &...arguments) {
    if (status == cudaSuccess && blocks > INT32_MAX)
      status = cudaErrorInvalidConfiguration;
    if (status == cudaSuccess && sharedBytes > 0)
      status =
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sharedBytes);
    if (status == cudaSuccess && cluster > 8)
      status = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    if (status != cudaSuccess || blocks <= 0)
      return;

    cudaLaunchAttribute attributes[3] = {};
    unsigned count = 0;
    if (cluster > 1) {
      attributes[count].id = cudaLaunchAttributeClusterDimension;
      attributes[count++].val.clusterDim = {unsigned(cluster), 1, 1};
    }
    if (flags & Cooperative) {
      attributes[count].id = cudaLaunchAttributeCooperative;
      attributes[count++].val.cooperative = 1;
    }
    if (flags & DependentLaunch) {
      attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    const cudaLaunchConfig_t config = {
        dim3(unsigned(blocks)), dim3(threads), size_t(sharedBytes), stream, attributes, count};
    const void *addresses[] = {&arguments...};
    status = cudaLaunchKernelExC(&config, (const void *)kernel, const_cast<void **>(addresses));
  }

  int finish() {
    const cudaError_t freed = allocated ? cudaFreeAsync(allocated, stream) : cudaSuccess;
    return status != cudaSuccess ? status : freed;
  }
};

} // namespace tcc_host
