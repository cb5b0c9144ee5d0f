// What a launcher calls, in pieces as those of device/Types.cuh are.

//: floorDiv
// A divisor is positive wherever the value matters.
inline int64_t floorDiv(int64_t a, int64_t b) { return b > 0 ? a / b - (a % b < 0) : 0; }

//: floorMod
inline int64_t floorMod(int64_t a, int64_t b) { return b > 0 ? a - floorDiv(a, b) * b : 0; }

//: least
inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

//: greatest
inline int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }

//: areSizes
// In floating point, since a product of wrong sizes may leave 64 bits.
inline bool areSizes(std::initializer_list<double> sizes) {
  for (double size : sizes)
    if (size < 0 || size > double(1LL << 48))
      return false;
  return true;
}

//: areUsable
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

//: areAligned
inline bool areAligned(std::initializer_list<const void *> all) {
  for (const void *data : all)
    if (uintptr_t(data) % 16 != 0)
      return false;
  return true;
}

//: optIn
inline cudaError_t optIn(const void *kernel, int cluster, int sharedBytes) {
  cudaError_t status = cudaSuccess;
  if (sharedBytes > 0)
    status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sharedBytes);
  if (status == cudaSuccess && cluster > 8)
    status = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  return status;
}

//: Queue
// Never launched. Its attributes tell which of this file's compilations a device has loaded.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__global__ void __launch_bounds__(64) marker() {}
#else
__global__ void __launch_bounds__(32) marker() {}
#endif

// Queues steps on a stream of the current device until one fails.
struct Queue {
  enum : unsigned { Cooperative = 1, DependentLaunch = 2 };
  cudaStream_t stream;
  cudaError_t status = cudaSuccess;
  void *allocated = nullptr;
  // What the device's code was compiled for. It is older than the device if that took the PTX.
  struct Code {
    int device = -1, sm = 0;
    bool isSm90a = false;
  } code;

  explicit Queue(cudaStream_t stream) : stream(stream) {
    static thread_local Code last;
    int device = 0;
    status = cudaGetDevice(&device);
    if (cudaFuncAttributes found; status == cudaSuccess && device != last.device &&
                                  (status = cudaFuncGetAttributes(&found, marker)) == cudaSuccess)
      last = {device, found.ptxVersion, found.maxThreadsPerBlock == 64};
    code = last;
  }

  // Each argument has the size and the bits of its parameter.
  template <typename Kernel, typename... Arguments>
  void launch(Kernel *kernel, int64_t blocks, int threads, int cluster, int sharedBytes,
              unsigned flags, const Arguments &...arguments) {
    if (status == cudaSuccess && blocks > INT32_MAX)
      status = cudaErrorInvalidConfiguration;
    if (status == cudaSuccess)
      status = optIn((const void *)kernel, cluster, sharedBytes);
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
    // Code for an older GPU does not wait for the kernel before it.
    if ((flags & DependentLaunch) && code.sm >= 90) {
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

//: getWorkspace
inline char *getWorkspace(Queue &queue, void *given, int64_t bytes) {
  if (queue.status == cudaSuccess && !given && bytes > 0)
    queue.status = cudaMallocAsync(&queue.allocated, bytes, queue.stream);
  return static_cast<char *>(given ? given : queue.allocated);
}

//: zero
inline void zero(Queue &queue, void *data, int64_t bytes) {
  if (queue.status == cudaSuccess && bytes > 0)
    queue.status = cudaMemsetAsync(data, 0, bytes, queue.stream);
}

//: hasRoom
// A smaller GPU, or a part of one, may refuse so large a cluster or so much shared memory.
template <auto Kernel>
bool hasRoom(const Queue &queue, int threads, int cluster, int sharedBytes) {
  static thread_local int device = -1, clusters = 0;
  if (queue.status != cudaSuccess || device == queue.code.device)
    return clusters > 0;
  device = queue.code.device;
  cudaLaunchAttribute size = {};
  size.id = cudaLaunchAttributeClusterDimension;
  size.val.clusterDim = {unsigned(cluster), 1, 1};
  const cudaLaunchConfig_t config = {
      dim3(cluster), dim3(threads), size_t(sharedBytes), queue.stream, &size, 1};
  clusters = 1;
  if (optIn((const void *)Kernel, cluster, sharedBytes) != cudaSuccess ||
      (cluster > 1 &&
       cudaOccupancyMaxActiveClusters(&clusters, (const void *)Kernel, &config) != cudaSuccess)) {
    clusters = 0;
    cudaGetLastError(); // The refusal is no error of the caller's.
  }
  return clusters > 0;
}

//: findInDriver
// Through the runtime, so that the program need not link the driver.
inline void *findInDriver(const char *name) {
  void *address = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint(name, &address, cudaEnableDefault);
#endif
  return address;
}

//: encodeWith
// Axes are innermost first. Strides are in bytes, and leave out the innermost.
template <typename Encode, typename... Box>
CUtensorMap encodeWith(Encode encode, Queue &queue, CUtensorMapDataType type, const void *origin,
                       std::initializer_list<int64_t> shape,
                       std::initializer_list<int64_t> strides, Box... box) {
  CUtensorMap map = {};
  if (queue.status == cudaSuccess && !encode)
    queue.status = cudaErrorInsufficientDriver;
  if (queue.status == cudaSuccess &&
      encode(&map, type, cuuint32_t(shape.size()), const_cast<void *>(origin),
             reinterpret_cast<const cuuint64_t *>(shape.begin()),
             reinterpret_cast<const cuuint64_t *>(strides.begin()), box...,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS)
    queue.status = cudaErrorInvalidValue;
  return map;
}

//: encodeTensorMap
inline CUtensorMap encodeTensorMap(Queue &queue, CUtensorMapDataType type, const void *origin,
                                   std::initializer_list<int64_t> shape,
                                   std::initializer_list<int64_t> strides,
                                   std::initializer_list<cuuint32_t> box) {
  static const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(findInDriver("cuTensorMapEncodeTiled"));
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  return encodeWith(encode, queue, type, origin, shape, strides, box.begin(), steps);
}

//: encodeWindowMap
// The windows start from `before` each axis's first element to `after` its last, `steps` apart.
inline CUtensorMap encodeWindowMap(Queue &queue, CUtensorMapDataType type, const void *origin,
                                   std::initializer_list<int64_t> shape,
                                   std::initializer_list<int64_t> strides,
                                   std::initializer_list<cuuint32_t> box,
                                   std::initializer_list<int> before,
                                   std::initializer_list<int> after,
                                   std::initializer_list<cuuint32_t> steps) {
  static const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeIm2col)>(findInDriver("cuTensorMapEncodeIm2col"));
  return encodeWith(encode, queue, type, origin, shape, strides, before.begin(), after.begin(),
                    box.begin()[0], box.begin()[1], steps.begin());
}

//: listJobs
template <typename Size, int Tensors>
struct JobRow {
  int blocks;
  Size size;
  const void *tensors[Tensors];
};

// The table of a kernel with jobs, in which each count of blocks has become the job's first block.
template <typename Size, int Tensors, int Count>
auto listJobs(const JobRow<Size, Tensors> (&rows)[Count]) {
  struct {
    JobRow<Size, Tensors> rows[Count];
  } table;
  for (int i = 0; i < Count; ++i) {
    table.rows[i] = rows[i];
    table.rows[i].blocks = i == 0 ? 0 : table.rows[i - 1].blocks + rows[i - 1].blocks;
  }
  return table;
}
