// The reference: evaluates the graph node by node on the CPU, floats in f64.

#pragma once

#include "tcc/IR/Graph.h"

namespace tcc {

/// `buffers[i]` is the host address of the first element of `graph.buffers[i]`, in its memory
/// format and with its strides. All inputs are read before any result is written.
llvm::Error interpret(const Graph &graph, const SizeValues &sizes, ArrayRef<void *> buffers);

} // namespace tcc
