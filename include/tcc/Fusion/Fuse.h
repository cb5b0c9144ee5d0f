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
};

FusedProgram fuse(Graph graph, const Target &target, const FusionOptions &options);

} // namespace tcc
