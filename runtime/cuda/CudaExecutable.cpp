// Loads a plan's kernels and launches them. A launch allocates nothing on the heap.

#include "cuda/CudaExecutable.h"

#include "Failure.h"

#include "llvm/ADT/ScopeExit.h"

namespace tcc::rt {

using cu::driver;

constexpr int LargestPortableCluster = 8;
constexpr size_t WorkspaceAlignment = 256;

static SmallVector<cu::LaunchAttribute, 0> getAttributes(const kir::Kernel &kernel) {
  SmallVector<cu::LaunchAttribute, 0> attributes;
  if (kernel.cluster > 1)
    attributes.push_back({cu::LaunchAttribute::ClusterDimension, {unsigned(kernel.cluster), 1, 1}});
  if (kernel.cooperative)
    attributes.push_back({cu::LaunchAttribute::Cooperative, {1}});
  if (kernel.dependentLaunch)
    attributes.push_back({cu::LaunchAttribute::DependentLaunch, {1}});
  return attributes;
}

/// The launch of a single cluster.
static cu::LaunchConfig getConfig(const kir::Kernel &kernel) {
  return {{unsigned(kernel.cluster), 1, 1},
          {unsigned(kernel.threads), 1, 1},
          unsigned(kernel.getDynamicSharedBytes())};
}

/// Opts the kernel into what it needs, and returns how many of its blocks the GPU holds at once.
static int64_t configure(const kir::Kernel &kernel, cu::Kernel handle, const Target &gpu) {
  const cu::Driver &api = driver();
  cu::LaunchConfig config = getConfig(kernel);
  auto allow = [&](cu::KernelAttribute attribute, unsigned value) {
    return value == 0 || api.cuFuncSetAttribute(handle, attribute, int(value)) == cu::Success;
  };
  if (!allow(cu::KernelAttribute::MaxDynamicShared, config.sharedBytes) ||
      !allow(cu::KernelAttribute::NonPortableClusters, kernel.cluster > LargestPortableCluster))
    return 0;

  int count = 0;
  if (kernel.cluster == 1) {
    cu::check(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, handle, kernel.threads,
                                                              config.sharedBytes),
              "find the occupancy of " + kernel.name);
    return int64_t(count) * gpu.multiprocessors;
  }
  SmallVector<cu::LaunchAttribute, 0> attributes = getAttributes(kernel);
  config.attributes = attributes.data();
  config.attributeCount = 1;
  bool isKnown = api.cuOccupancyMaxActiveClusters(&count, handle, &config) == cu::Success;
  return isKnown ? int64_t(count) * kernel.cluster : 0;
}

/// Changes the options so that they no longer give `kernel`. False if nothing is left to give up.
static bool retreatFrom(const kir::Kernel &kernel, CompileOptions &options) {
  Target &target = options.target;
  if (kernel.cooperative)
    return options.schedule.try_emplace("combine", "two_pass").second;
  if (kernel.cluster > 1 && target.maxCluster >= kernel.cluster) {
    target.maxCluster = kernel.cluster / 2;
    return true;
  }
  if (int64_t shared = kernel.getDynamicSharedBytes(); shared && target.sharedPerBlock >= shared) {
    target.sharedPerBlock = int(shared - 1);
    return true;
  }
  return false;
}

CompileOptions getOptionsFor(const Definition &definition, const Target &gpu) {
  CompileOptions options = definition.options;
  options.target = gpu;
  if (!definition.arch || definition.arch->sm == gpu.sm)
    return options;
  if (definition.arch->sm > gpu.sm)
    throw Failure(TCC_ERROR_OPTION, "kernels for sm_" + Twine(definition.arch->sm) +
                                        " cannot run on " + gpu.name + ", which is sm_" +
                                        Twine(gpu.sm));
  // An older target's schedules and instructions, within this GPU's means.
  options.target = *definition.arch;
  options.target.multiprocessors = gpu.multiprocessors;
  options.target.sharedPerBlock = std::min(options.target.sharedPerBlock, gpu.sharedPerBlock);
  return options;
}

static std::vector<LoadedKernel> loadKernels(const Plan &plan, Context &context,
                                             CacheCounters &counters) {
  std::vector<CudaSource> sources;
  for (const kir::Kernel *kernel : plan.getKernels()) {
    sources.push_back(emitCuda(plan, *kernel));
    if (plan.target.sm != context.target.sm)
      sources.back().arch = "sm_" + std::to_string(context.target.sm);
  }
  return context.load(sources, counters);
}

LoadedPlan compileAndLoad(const Call &call, const Graph &graph, Context &context,
                          CacheCounters &counters) {
  cu::RelaxedCapture relaxed;
  CompileOptions options = getOptionsFor(call.definition, context.target);
  // A GPU that is partitioned or shared may have less room than its attributes say.
  while (true) {
    Plan plan = unwrap(compile(graph, options));
    Binder binder(call.definition, plan.buffers, plan.symbols, plan.guards);
    Frame frame;
    binder.requireSizes(call, frame);
    SizeValues sizes = binder.getSymbolValues(frame);

    std::vector<LoadedKernel> kernels = loadKernels(plan, context, counters);
    const kir::Kernel *tooLarge = nullptr;
    for (auto [kernel, loaded] : llvm::zip(plan.getKernels(), kernels)) {
      int64_t needed = kernel->cooperative ? evaluate(kernel->grid, sizes).value_or(1) : 1;
      if (configure(*kernel, loaded.handle, context.target) < needed)
        tooLarge = kernel;
    }
    if (!tooLarge)
      return {std::move(plan), std::move(kernels)};
    if (!retreatFrom(*tooLarge, options))
      throw Failure(TCC_ERROR_DEVICE, context.target.name + " has no room for the kernel " +
                                          tooLarge->name + " (" + tooLarge->description.fields +
                                          ")");
  }
}

std::unique_ptr<Executable> buildForCuda(const Call &call, const Graph &graph, Context &context,
                                         CacheCounters &counters) {
  LoadedPlan loaded = compileAndLoad(call, graph, context, counters);
  return std::make_unique<CudaExecutable>(call.definition, loaded.plan, context, loaded.kernels);
}

CudaExecutable::CudaExecutable(const Definition &definition, const Plan &plan, Context &context,
                               ArrayRef<LoadedKernel> kernels)
    : Executable(definition, plan), context(context),
      workspaceBytes(binder.addSize(plan.workspaceBytes)) {
  for (unsigned id = 0; id < plan.buffers.size(); ++id)
    if (plan.buffers[id].role == Buffer::Workspace)
      workspace.push_back({id, binder.addSize(plan.workspaceOffsets[id])});

  const LoadedKernel *loaded = kernels.begin();
  for (const Step &step : plan.steps) {
    if (const auto *kernel = std::get_if<kir::Kernel>(&step)) {
      steps.emplace_back(prepare(*kernel, loaded++->handle));
    } else {
      unsigned id = std::get<ZeroFill>(step).buffer;
      const Buffer &buffer = plan.buffers[id];
      steps.emplace_back(
          Fill{id, binder.addSize(elementCount(buffer.shape) * byteSize(buffer.type))});
    }
  }
}

CudaExecutable::Launch CudaExecutable::prepare(const kir::Kernel &kernel, cu::Kernel handle) {
  Launch launch = {kernel.name, handle, getConfig(kernel), getAttributes(kernel),
                   binder.addSize(kernel.grid)};
  launch.config.attributeCount = launch.attributes.size();
  for (const kir::ArrayPtr &parameter : kernel.parameters)
    launch.buffers.push_back(parameter->buffer);
  for (const std::string &symbol : kernel.symbols)
    launch.symbols.push_back(binder.addSize(Expr::symbol(symbol)));
  return launch;
}

void CudaExecutable::enqueue(const Launch &launch, Frame &frame, cu::Stream stream) const {
  int64_t blocks = frame.sizes[launch.grid];
  if (blocks <= 0)
    return;
  if (blocks > INT32_MAX)
    throw Failure(TCC_ERROR_ARGUMENT, "the kernel " + launch.name + " would need " + Twine(blocks) +
                                          " blocks, which is more than a grid holds");

  // The driver copies as many bytes as each parameter has: the low ones, on a little-endian host.
  SmallVector<void *, 2 * InlineOperands> parameters;
  for (unsigned buffer : launch.buffers)
    parameters.push_back(&frame.buffers[buffer]);
  for (Slot symbol : launch.symbols)
    parameters.push_back(&frame.sizes[symbol]);

  cu::LaunchConfig config = launch.config;
  config.grid[0] = blocks;
  config.stream = stream;
  config.attributes = const_cast<cu::LaunchAttribute *>(launch.attributes.data());
  cu::check(driver().cuLaunchKernelEx(&config, launch.kernel, parameters.data(), nullptr),
            Twine("launch ") + launch.name);
}

void CudaExecutable::enqueue(const Fill &fill, Frame &frame, cu::Stream stream) const {
  if (int64_t bytes = frame.sizes[fill.bytes]; bytes > 0)
    cu::check(driver().cuMemsetD8Async(frame.buffers[fill.buffer], 0, bytes, stream),
              "clear the workspace");
}

void CudaExecutable::enqueue(size_t step, Frame &frame, cu::Stream stream) const {
  std::visit([&](const auto &prepared) { enqueue(prepared, frame, stream); }, steps[step]);
}

void CudaExecutable::placeWorkspace(cu::Address address, Frame &frame) const {
  for (const Placement &placement : workspace)
    frame.buffers[placement.buffer] = address + frame.sizes[placement.offset];
}

const char *CudaExecutable::findMemoryProblem(const void *address, cu::Stream stream) const {
  cu::MemoryType type = cu::MemoryType::Unknown;
  int ordinal = 0;
  unsigned isManaged = 0;
  cu::PointerAttribute attributes[] = {cu::PointerAttribute::MemoryType,
                                       cu::PointerAttribute::DeviceOrdinal,
                                       cu::PointerAttribute::IsManaged};
  void *values[] = {&type, &ordinal, &isManaged};
  if (driver().cuPointerGetAttributes(std::size(attributes), attributes, values,
                                      reinterpret_cast<uintptr_t>(address)) != cu::Success)
    return nullptr;
  if (type == cu::MemoryType::Device && ordinal != context.ordinal && !isManaged)
    return "points to the memory of another GPU";
  if (type != cu::MemoryType::Unknown || context.readsHostMemory)
    return nullptr;
  // What a graph allocates has no memory behind it until the graph is launched.
  cu::CaptureStatus capture = cu::CaptureStatus::None;
  driver().cuStreamIsCapturing(stream, &capture);
  return capture == cu::CaptureStatus::None ? "points to host memory, or to memory that was freed"
                                            : nullptr;
}

/// Checks the caller's workspace against all that it must not touch.
static void checkWorkspace(const Call &call, size_t needed) {
  auto address = reinterpret_cast<uintptr_t>(call.raw.workspace);
  if (call.raw.workspace_bytes < needed)
    throw Failure(TCC_ERROR_ARGUMENT, "the workspace has " + Twine(call.raw.workspace_bytes) +
                                          " bytes, but this call needs " + Twine(needed));
  if (address % WorkspaceAlignment != 0)
    throw Failure(TCC_ERROR_ARGUMENT, "the workspace must be aligned to 256 bytes");
  for (unsigned operand = 0; operand < call.getOperandCount(); ++operand)
    if (const tcc_tensor *tensor = call.getTensor(operand))
      if (spanOf(*tensor).intersects({address, address + needed}))
        call.refuse(operand, "overlaps the workspace");
}

void CudaExecutable::run(const Call &call, Frame &frame) const {
  // A kernel that follows a bad pointer ruins the caller's context, so each one is looked up.
  cu::Stream stream = call.raw.stream;
  for (unsigned operand = 0; operand < call.getOperandCount(); ++operand)
    if (const tcc_tensor *tensor = call.getTensor(operand); tensor && !isEmpty(*tensor))
      if (const char *problem = findMemoryProblem(tensor->data, stream))
        call.refuse(operand,
                    "is said to be on " + describeDevice(tensor->device) + ", but " + problem);

  size_t bytes = getWorkspaceBytes(frame);
  cu::Address pooled = 0;
  if (bytes != 0 && call.raw.workspace) {
    checkWorkspace(call, bytes);
    if (const char *problem = findMemoryProblem(call.raw.workspace, stream))
      throw Failure(TCC_ERROR_ARGUMENT, Twine("the workspace ") + problem);
  } else if (bytes != 0) {
    pooled = context.allocate(bytes, stream);
  }
  auto release = llvm::make_scope_exit([&] {
    if (pooled)
      Context::release(pooled, stream);
  });

  placeWorkspace(pooled ? pooled : reinterpret_cast<uintptr_t>(call.raw.workspace), frame);
  for (size_t step = 0; step < steps.size(); ++step)
    enqueue(step, frame, stream);
}

} // namespace tcc::rt
