// A plan whose kernels are loaded in a CUDA context.

#pragma once

#include "Executable.h"
#include "cuda/Context.h"

namespace tcc::rt {

/// The methods need the context to be current.
class CudaExecutable : public Executable {
public:
  /// `kernels` are the plan's, in order.
  CudaExecutable(const Definition &definition, const Plan &plan, Context &context,
                 ArrayRef<LoadedKernel> kernels);

  size_t getWorkspaceBytes(const Frame &frame) const override {
    return frame.sizes[workspaceBytes];
  }
  void run(const Call &call, Frame &frame) const override;

  /// The parts of `run`, so that steps can be timed one by one.
  void placeWorkspace(cu::Address address, Frame &frame) const;
  size_t getStepCount() const { return steps.size(); }
  void enqueue(size_t step, Frame &frame, cu::Stream stream) const;

private:
  struct Launch {
    std::string name;
    cu::Kernel kernel;
    /// Lacks the grid, the stream and the address of the attributes.
    cu::LaunchConfig config;
    SmallVector<cu::LaunchAttribute, 0> attributes;
    Slot grid;
    /// The kernel's parameters.
    std::vector<unsigned> buffers;
    std::vector<Slot> symbols;
  };
  struct Fill {
    unsigned buffer;
    Slot bytes;
  };
  struct Placement {
    unsigned buffer;
    Slot offset;
  };

  Launch prepare(const kir::Kernel &kernel, cu::Kernel handle);
  void enqueue(const Launch &launch, Frame &frame, cu::Stream stream) const;
  void enqueue(const Fill &fill, Frame &frame, cu::Stream stream) const;
  /// Null if kernels in this context can reach the address.
  const char *findMemoryProblem(const void *address, cu::Stream stream) const;

  Context &context;
  std::vector<std::variant<Launch, Fill>> steps;
  std::vector<Placement> workspace;
  Slot workspaceBytes;
};

/// A plan that the context has room for, and its kernels.
struct LoadedPlan {
  Plan plan;
  std::vector<LoadedKernel> kernels;
};
LoadedPlan compileAndLoad(const Call &call, const Graph &graph, Context &context,
                          CacheCounters &counters);

std::unique_ptr<Executable> buildForCuda(const Call &call, const Graph &graph, Context &context,
                                         CacheCounters &counters);

/// The definition's options, with the target to compile for when `gpu` is to run the kernels.
CompileOptions getOptionsFor(const Definition &definition, const Target &gpu);

} // namespace tcc::rt
