// CUB's device-wide sum behind a C function, as a peer for the benchmark.

#include <cub/device/device_reduce.cuh>

// With no scratch memory it only reports how much it needs.
extern "C" int cubSum(void *scratch, size_t *bytes, const float *in, float *out, int count,
                      cudaStream_t stream) {
  return cub::DeviceReduce::Sum(scratch, *bytes, in, out, count, stream);
}
