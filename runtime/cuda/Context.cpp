// Contexts, their kernels and their workspace pools.

#include "cuda/Context.h"

#include "Failure.h"
#include "SlowWork.h"
#include "cuda/Gpu.h"

namespace tcc::rt {

using cu::driver;

static bool hasFeature(int ordinal, cu::DeviceAttribute attribute) {
  int value = 0;
  driver().cuDeviceGetAttribute(&value, attribute, ordinal);
  return value != 0;
}

Context::Context(unsigned long long id, int ordinal)
    : id(id), ordinal(ordinal), target(describeGpu(ordinal)),
      readsHostMemory(hasFeature(ordinal, cu::DeviceAttribute::UsesHostPageTables)) {}

std::vector<LoadedKernel> Context::load(KernelCode &code, CacheCounters &counters) {
  std::vector<std::string> missingKeys;
  std::vector<CudaSource> missing;
  for (auto &[key, source] : code.sources) {
    std::lock_guard lock(mutex);
    source = sources.try_emplace(key, source).first->second;
    if (kernels.count(key) == 0) {
      missing.push_back(source);
      missingKeys.push_back(key);
    }
  }

  std::vector<Cubin> cubins = compileCubins(missing, counters, driver().majorVersion);

  // Loading may wait for the GPU, which a fork need not: its child cannot use the context.
  SlowWork::Pause pause;
  std::lock_guard lock(mutex);
  for (auto [source, key, cubin] : llvm::zip(missing, missingKeys, cubins)) {
    if (kernels.count(key) != 0)
      continue;
    const std::string &name = source.kernelNames.front();
    cu::Module module = nullptr;
    LoadedKernel kernel = {name, nullptr, cubin.getRegisters(), cubin.getSpillBytes()};
    cu::check(driver().cuModuleLoadData(&module, cubin.code.data()), "load the kernel " + name);
    cu::check(driver().cuModuleGetFunction(&kernel.handle, module, name.c_str()),
              "load the kernel " + name);
    kernels[key] = kernel;
  }
  std::vector<LoadedKernel> loaded;
  loaded.reserve(code.keys.size());
  for (const std::string &key : code.keys)
    loaded.push_back(kernels[key]);
  return loaded;
}

cu::Pool Context::getPool() {
  if (cu::Pool existing = pool.load(std::memory_order_acquire))
    return existing;
  std::lock_guard lock(mutex);
  if (cu::Pool existing = pool.load(std::memory_order_relaxed))
    return existing;
  if (!hasFeature(ordinal, cu::DeviceAttribute::HasPools))
    throw Failure(TCC_ERROR_UNAVAILABLE,
                  "this GPU has no stream-ordered allocator, so the call must supply a workspace");

  // A pool of its own, so as not to change the settings of the host's. By default a pool returns
  // all its memory at each synchronisation, and mapping it again costs more than most kernels.
  cu::Pool created = nullptr;
  cu::PoolProperties properties = {.device = ordinal};
  cu::check(driver().cuMemPoolCreate(&created, &properties), "create a memory pool");
  size_t total = 0;
  driver().cuDeviceTotalMem(&total, ordinal);
  uint64_t kept = total / 32;
  driver().cuMemPoolSetAttribute(created, cu::PoolAttribute::ReleaseThreshold, &kept);
  pool.store(created, std::memory_order_release);
  return created;
}

cu::Address Context::allocate(size_t bytes, cu::Stream stream) {
  cu::RelaxedCapture relaxed;
  cu::Address address = 0;
  cu::check(driver().cuMemAllocFromPoolAsync(&address, bytes, getPool(), stream),
            "allocate " + Twine(bytes) + " bytes of workspace");
  return address;
}

void Context::release(cu::Address address, cu::Stream stream) {
  cu::RelaxedCapture relaxed;
  driver().cuMemFreeAsync(address, stream);
}

namespace {

/// A list that only grows, so that a call can search it without a lock.
struct KnownContext {
  Context context;
  KnownContext *next;
};
std::atomic<KnownContext *> knownContexts = nullptr;
std::mutex registration;

Context *findKnown(unsigned long long id) {
  for (KnownContext *known = knownContexts.load(std::memory_order_acquire); known;
       known = known->next)
    if (known->context.id == id)
      return &known->context;
  return nullptr;
}

/// Contexts are told apart by id, since the driver reuses their handles.
Context &getOrRegister(unsigned long long id, int ordinal) {
  if (Context *known = findKnown(id))
    return *known;
  std::lock_guard lock(registration);
  if (Context *known = findKnown(id))
    return *known;
  auto *added = new KnownContext{Context(id, ordinal), knownContexts.load()};
  knownContexts.store(added, std::memory_order_release);
  return added->context;
}

/// The thread's current context, if it has a live one on the device.
Context *findCurrent(int ordinal) {
  cu::Context handle = nullptr;
  unsigned long long id = 0;
  if (driver().cuCtxGetCurrent(&handle) != cu::Success || !handle ||
      driver().cuCtxGetId(handle, &id) != cu::Success)
    return nullptr;
  if (Context *known = findKnown(id))
    return known->ordinal == ordinal ? known : nullptr;
  cu::Device device = 0;
  if (driver().cuCtxGetDevice(&device) != cu::Success || device != ordinal)
    return nullptr;
  return &getOrRegister(id, ordinal);
}

/// Retains the primary context the first time, and again if the host has reset it.
std::pair<cu::Context, unsigned long long> getPrimary(int ordinal) {
  auto &primaries = driver().primaries;
  cu::Context handle = primaries[ordinal].load(std::memory_order_acquire);
  unsigned long long id = 0;
  if (!handle || driver().cuCtxGetId(handle, &id) != cu::Success) {
    cu::check(driver().cuDevicePrimaryCtxRetain(&handle, ordinal), "open cuda:" + Twine(ordinal));
    cu::check(driver().cuCtxGetId(handle, &id), "open cuda:" + Twine(ordinal));
    primaries[ordinal].store(handle, std::memory_order_release);
  }
  return {handle, id};
}

} // namespace

ContextScope::ContextScope(int ordinal) {
  requireGpu(ordinal);
  context = findCurrent(ordinal);
  if (context)
    return;
  auto [handle, id] = getPrimary(ordinal);
  context = &getOrRegister(id, ordinal);
  cu::check(driver().cuCtxPushCurrent(handle), "switch to cuda:" + Twine(ordinal));
  pushed = true;
}

ContextScope::~ContextScope() {
  if (cu::Context popped = nullptr; pushed)
    driver().cuCtxPopCurrent(&popped);
}

} // namespace tcc::rt
