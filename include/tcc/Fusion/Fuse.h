// Divides a graph among as few kernels as can run it well.

#pragma once

#include "tcc/Group/Group.h"
#include "tcc/IR/Target.h"

namespace tcc {

struct FusionOptions {
  /// If false, every operation gets a kernel of its own.
  bool enabled = true;
  /// If not 0, the parts per multiprocessor among which a row kernel shares out column sums.
  int partsPerMultiprocessor = 0;
  /// If false, attention is a matmul, a softmax and a matmul.
  bool attention = true;
  /// A kernel of fewer elements takes as long, since the GPU waits for each thread's instructions
  /// in turn. Tests raise it, so that small tensors get the plans of large ones.
  int fewestElements = 1 << 16;
};

FusedProgram fuse(Graph graph, const Target &target, const FusionOptions &options);

} // namespace tcc
