// Runs a plan on a GPU. A call allocates nothing on the heap.

#include "cuda/CudaExecutable.h"

#include "Failure.h"
#include "cuda/PlanCache.h"
#include "cuda/Tuner.h"

#include "llvm/ADT/ScopeExit.h"

namespace tcc::rt {

using cu::driver;

CudaExecutable::CudaExecutable(const Definition &definition, const LoadedPlan &loaded,
                               Context &context)
    : Executable(definition, loaded.plan), context(context) {
  const Plan &plan = loaded.plan;
  for (unsigned id = binder.getOperandCount(); id < plan.buffers.size(); ++id) {
    Expr bytes = elementCount(plan.buffers[id].shape) * byteSize(plan.buffers[id].type);
    temporaries.push_back({binder.addSize(plan.workspaceOffsets[id]), binder.addSize(bytes)});
  }

  const Expr packed = ceilDiv(plan.workspaceBytes, WorkspaceAlignment) * WorkspaceAlignment;
  Expr bytes = packed;
  auto loadedKernel = loaded.kernels.begin();
  for (const Step &step : plan.steps) {
    if (const auto *kernel = std::get_if<kir::Kernel>(&step)) {
      steps.emplace_back(LaunchStep(*kernel, loadedKernel++->handle, binder));
    } else if (const auto *fill = std::get_if<ZeroFill>(&step)) {
      steps.emplace_back(FillStep(*fill, plan, binder));
    } else {
      steps.emplace_back(MatmulStep(std::get<LibraryMatmul>(step), plan, binder, context.cublas));
      bytes = packed + int64_t(Cublas::WorkspaceBytes);
    }
  }
  temporaryBytes = binder.addSize(packed);
  workspaceBytes = binder.addSize(bytes);
  if (const unsigned id = findStatus(plan.buffers); id != plan.buffers.size())
    status = {id, definition.status->map()};
  findTurnovers(plan.buffers.size());
}

void CudaExecutable::findTurnovers(size_t bufferCount) {
  turnovers.resize(steps.size());
  std::vector<Turnover *> lastUse(bufferCount);
  for (auto [step, turnover] : llvm::zip(steps, turnovers))
    for (unsigned buffer : std::visit([](const auto &s) { return s.getBuffers(); }, step))
      if (!std::exchange(lastUse[buffer], &turnover))
        turnover.born.push_back(buffer);
  // A parameter that is written has two buffers, and its caller wants it anyway.
  auto isWritten = [&](unsigned buffer) {
    return buffer < binder.getOperandCount() &&
           std::binary_search(binder.getWritten().begin(), binder.getWritten().end(),
                              binder.getOperand(buffer));
  };
  for (unsigned buffer = 0; buffer < bufferCount; ++buffer)
    if (lastUse[buffer] && !isWritten(buffer))
      lastUse[buffer]->dying.push_back(buffer);
}

void CudaExecutable::enqueue(size_t step, Frame &frame, cu::Stream stream) const {
  if (status)
    frame.buffers[status->first] = status->second;
  std::visit([&](const auto &prepared) { prepared.enqueue(frame, stream); }, steps[step]);
}

void CudaExecutable::placeTemporaries(cu::Address address, Frame &frame) const {
  unsigned buffer = binder.getOperandCount();
  for (const Placement &placement : temporaries)
    frame.buffers[buffer++] = address + frame.sizes[placement.offset];
}

void CudaExecutable::placeWorkspace(cu::Address address, Frame &frame) const {
  placeTemporaries(address, frame);
  frame.libraryWorkspace = address + frame.sizes[temporaryBytes];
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

/// A kernel that follows a bad pointer ruins the caller's context, so each one is looked up.
void CudaExecutable::checkOperands(const Call &call) const {
  for (unsigned operand = 0; operand < call.getOperandCount(); ++operand)
    if (const tcc_tensor *tensor = call.getTensor(operand);
        tensor && tensor->data && !isEmpty(*tensor))
      if (const char *problem = findMemoryProblem(tensor->data, call.raw.stream))
        call.refuse(operand,
                    "is said to be on " + describeDevice(tensor->device) + ", but " + problem);
}

void CudaExecutable::run(const Call &call, Frame &frame) const {
  checkOperands(call);
  cu::Stream stream = call.raw.stream;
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

void CudaExecutable::runAllocating(const Call &call, Frame &frame, Loans &loans) const {
  // Kernels on less than this are over sooner than the host could allocate for each.
  constexpr int64_t MostInOnePiece = 4 << 20;

  checkOperands(call);
  bool isOnePiece = frame.sizes[temporaryBytes] <= MostInOnePiece;
  if (isOnePiece)
    placeTemporaries(loans.borrow(frame.sizes[temporaryBytes]), frame);
  unsigned operands = binder.getOperandCount();
  for (size_t step = 0; step < steps.size(); ++step) {
    for (unsigned buffer : turnovers[step].born) {
      if (buffer < operands)
        loans.supply(binder.getOperand(buffer), frame.buffers[buffer]);
      else if (!isOnePiece)
        frame.buffers[buffer] = loans.borrow(frame.sizes[temporaries[buffer - operands].bytes]);
    }
    bool callsLibrary = std::holds_alternative<MatmulStep>(steps[step]);
    frame.libraryWorkspace = loans.borrow(callsLibrary ? Cublas::WorkspaceBytes : 0);
    enqueue(step, frame, call.raw.stream);
    loans.giveBack(frame.libraryWorkspace);
    for (unsigned buffer : turnovers[step].dying) {
      if (buffer < operands)
        loans.finish(binder.getOperand(buffer));
      else if (!isOnePiece)
        loans.giveBack(frame.buffers[buffer]);
    }
  }
}

std::unique_ptr<Executable> buildForGpu(const Call &call, const NumberProgram &numbers, Graph graph,
                                        Context &context, CacheCounters &counters) {
  const cu::RelaxedCapture relaxed;
  const CompileOptions options = getTunedOptions(call, numbers, graph, context, counters);
  return std::make_unique<CudaExecutable>(
      call.definition, loadThroughCache(call, graph, options, context, counters), context);
}

} // namespace tcc::rt
