// Memory and waiting on any device.

#include "Memory.h"

#include "Binder.h"
#include "Failure.h"
#include "cuda/Context.h"
#include "cuda/Gpu.h"

#include <cstring>

namespace tcc::rt {

using cu::driver;

std::string getDeviceName(tcc_device device) {
  if (device.kind == TCC_DEVICE_CUDA)
    return describeGpu(device.index).name;
  return device.kind == TCC_DEVICE_SIM ? "GPU simulator" : "reference interpreter";
}

void *allocate(tcc_device device, size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  if (device.kind != TCC_DEVICE_CUDA) {
    void *data = nullptr;
    if (posix_memalign(&data, 256, bytes) != 0)
      throw Failure(TCC_ERROR_OUT_OF_MEMORY,
                    "cannot allocate " + Twine(bytes) + " bytes on the host: out of memory");
    return data;
  }
  ContextScope scope(device.index);
  cu::Address address = 0;
  cu::check(driver().cuMemAlloc(&address, bytes),
            "allocate " + Twine(bytes) + " bytes on " + describeDevice(device));
  return toPointer(address);
}

void deallocate(tcc_device device, void *data) noexcept {
  if (device.kind != TCC_DEVICE_CUDA || !data)
    return std::free(data);
  try {
    ContextScope scope(device.index);
    driver().cuMemFree(reinterpret_cast<uintptr_t>(data));
  } catch (const std::exception &) {
    // The context is lost or the driver has shut down, and the memory is gone with it.
  }
}

void copy(tcc_device device, void *to, const void *from, size_t bytes, void *stream) {
  if (bytes != 0 && device.kind != TCC_DEVICE_CUDA) {
    std::memmove(to, from, bytes);
  } else if (bytes != 0) {
    ContextScope scope(device.index);
    cu::check(driver().cuMemcpyAsync(reinterpret_cast<uintptr_t>(to),
                                     reinterpret_cast<uintptr_t>(from), bytes, stream),
              "copy " + Twine(bytes) + " bytes");
  }
  synchronize(device, stream);
}

void synchronize(tcc_device device, void *stream) {
  if (device.kind != TCC_DEVICE_CUDA)
    return;
  ContextScope scope(device.index);
  cu::check(driver().cuStreamSynchronize(stream), "finish the work on " + describeDevice(device));
}

} // namespace tcc::rt
