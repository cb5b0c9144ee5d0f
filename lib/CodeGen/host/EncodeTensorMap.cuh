#include <cuda.h>

namespace tcc_host {

// Axes are innermost first. Strides are in bytes, and leave out the innermost.
inline CUtensorMap encodeTensorMap(Queue &queue, CUtensorMapDataType type, const void *origin,
                                   std::initializer_list<int64_t> shape,
                                   std::initializer_list<int64_t> strides,
                                   std::initializer_list<cuuint32_t> box) {
  // Through the runtime, so that the program need not link the driver.
  static const auto encode = [] {
    void *address = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &address, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &address, cudaEnableDefault);
#endif
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(address);
  }();

  CUtensorMap map = {};
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  if (queue.status == cudaSuccess && !encode)
    queue.status = cudaErrorInsufficientDriver;
  if (queue.status == cudaSuccess &&
      encode(&map, type, cuuint32_t(shape.size()), const_cast<void *>(origin),
             reinterpret_cast<const cuuint64_t *>(shape.begin()),
             reinterpret_cast<const cuuint64_t *>(strides.begin()), box.begin(), steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS)
    queue.status = cudaErrorInvalidValue;
  return map;
}

} // namespace tcc_host
