// Prints a program at some stage of its compilation. None of this needs a GPU.

#include "Emit.h"

#include "Failure.h"
#include "Specialize.h"
#include "cuda/CudaExecutable.h"
#include "cuda/Gpu.h"

namespace tcc::rt {

static CompileOptions getOptions(const Call &call) {
  tcc_device device = call.getDevice();
  if (device.kind == TCC_DEVICE_CUDA && !call.definition.arch)
    return getOptionsFor(call.definition, describeGpu(device.index));
  return getOfflineOptions(call.definition);
}

std::string emit(const Call &call, tcc_output output, CacheCounters &counters) {
  Graph graph = specializeFirstCall(call);
  CompileOptions options = getOptions(call);
  std::string text;
  llvm::raw_string_ostream os(text);
  auto compilePlan = [&] { return unwrap(compile(std::move(graph), options)); };

  switch (output) {
  case TCC_OUTPUT_IR_GRAPH:
  case TCC_OUTPUT_IR_FUSED:
  case TCC_OUTPUT_IR_SCHEDULED:
  case TCC_OUTPUT_IR_KERNEL:
    check(printStage(std::move(graph), options, Stage(output - TCC_OUTPUT_IR_GRAPH), os));
    return text;
  case TCC_OUTPUT_CUDA:
    return emitCuda(compilePlan()).text;
  case TCC_OUTPUT_PTX:
    return compilePtx(emitCuda(compilePlan()));
  case TCC_OUTPUT_CUBIN:
    return compileCubins(emitCuda(compilePlan()), counters).front().code;
  default:
    break;
  }
  throw Failure(TCC_ERROR_OPTION, "unknown kind of output");
}

} // namespace tcc::rt
