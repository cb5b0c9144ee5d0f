// Loads the CUDA driver.

#include "cuda/Driver.h"

#include "Failure.h"

#include <dlfcn.h>

namespace tcc::rt::cu {

static std::string describe(const Driver &api, Result result) {
  const char *name = nullptr, *meaning = nullptr;
  if (api.cuGetErrorName(result, &name) != Success ||
      api.cuGetErrorString(result, &meaning) != Success)
    return "CUDA error " + std::to_string(result);
  return std::string(meaning) + " (" + name + ")";
}

/// Returns what went wrong, if anything.
static std::string load(Driver &api) {
  void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (!library)
    return "the NVIDIA driver (libcuda.so.1) is not installed";

  // Entry points have versions, so each is asked for as CUDA 12.0 declared it.
  constexpr int Version = 12000;
  constexpr uint64_t LegacyDefaultStream = 1;
  using Lookup = Result (*)(const char *, void **, int, uint64_t, int *);
  auto lookup = reinterpret_cast<Lookup>(dlsym(library, "cuGetProcAddress_v2"));
  if (!lookup)
    return "the NVIDIA driver is older than CUDA 12";
  auto resolve = [&]<typename Pointer>(const char *name, Pointer &pointer) {
    void *address = nullptr;
    int status = 0;
    lookup(name, &address, Version, LegacyDefaultStream, &status);
    pointer = reinterpret_cast<Pointer>(address);
    return address != nullptr;
  };
#define TCC_RESOLVE(name, ...)                                                                     \
  if (!resolve(#name, api.name))                                                                   \
    return "the NVIDIA driver has no " #name;
  TCC_DRIVER_FUNCTIONS(TCC_RESOLVE)
#undef TCC_RESOLVE

  if (Result result = api.cuInit(0); result != Success)
    return "the NVIDIA driver reports: " + describe(api, result);
  int version = 0;
  api.cuDriverGetVersion(&version);
  api.majorVersion = version / 1000;
  api.cuDeviceGetCount(&api.deviceCount);
  api.primaries = std::vector<std::atomic<Context>>(api.deviceCount);
  return api.deviceCount == 0 ? "the NVIDIA driver sees no GPU" : "";
}

const Driver &driver() {
  // Never destroyed: a host's static objects may still call at exit. Threads that come first
  // together each load it, so that a fork finds no lock held.
  static std::atomic<const Driver *> loaded = nullptr;
  const Driver *api = loaded.load(std::memory_order_acquire);
  if (api)
    return *api;
  auto fresh = std::make_unique<Driver>();
  fresh->problem = load(*fresh);
  return loaded.compare_exchange_strong(api, fresh.get()) ? *fresh.release() : *api;
}

bool isDriverStarted() {
  void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
  void *countDevices = library ? dlsym(library, "cuDeviceGetCount") : nullptr;
  int count = 0;
  return countDevices && reinterpret_cast<Result (*)(int *)>(countDevices)(&count) == Success;
}

void fail(Result result, const Twine &action) {
  throw Failure(result == OutOfMemory ? TCC_ERROR_OUT_OF_MEMORY : TCC_ERROR_DEVICE,
                "cannot " + action + ": " + describe(driver(), result));
}

} // namespace tcc::rt::cu
