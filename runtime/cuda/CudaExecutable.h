// A plan whose kernels are loaded in a CUDA context.

#pragma once

#include "cuda/Loader.h"
#include "cuda/Steps.h"

namespace tcc::rt {

/// The methods need the context to be current.
class CudaExecutable : public Executable {
public:
  CudaExecutable(const Definition &definition, const LoadedPlan &loaded, Context &context);

  size_t getWorkspaceBytes(const Frame &frame) const override {
    return frame.sizes[workspaceBytes];
  }
  void run(const Call &call, Frame &frame) const override;
  void runAllocating(const Call &call, Frame &frame, Loans &loans) const override;

  /// The parts of `run`, so that the plan's steps can be timed one by one.
  void placeWorkspace(cu::Address address, Frame &frame) const;
  void enqueue(size_t step, Frame &frame, cu::Stream stream) const;
  /// Has writes that are out of range set this word instead of the function's.
  void reportTo(cu::Address word) {
    if (status)
      status->second = word;
  }

private:
  struct Placement {
    Slot offset, bytes;
  };
  /// The buffers that a step is the first to use, and those that it is the last to use.
  struct Turnover {
    SmallVector<unsigned, 2> born, dying;
  };

  void findTurnovers(size_t bufferCount);
  void placeTemporaries(cu::Address address, Frame &frame) const;
  void checkOperands(const Call &call) const;
  /// Null if kernels in this context can reach the address.
  const char *findMemoryProblem(const void *address, cu::Stream stream) const;

  Context &context;
  std::vector<std::variant<LaunchStep, FillStep, MatmulStep>> steps;
  std::vector<Turnover> turnovers;
  /// The buffer of the status word, and its address.
  std::optional<std::pair<unsigned, cu::Address>> status;
  /// Of the buffers that follow the operands.
  std::vector<Placement> temporaries;
  /// The workspace has the temporaries, and then what cuBLAS needs.
  Slot temporaryBytes = 0, workspaceBytes = 0;
};

std::unique_ptr<Executable> buildForGpu(const Call &call, const NumberProgram &numbers, Graph graph,
                                        Context &context, CacheCounters &counters);

} // namespace tcc::rt
