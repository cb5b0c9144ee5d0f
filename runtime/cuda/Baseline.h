// What cuBLAS takes for a program's matmuls, as a yardstick.

#pragma once

#include "cuda/Stopwatch.h"
#include "tcc/IR/Graph.h"

namespace tcc::rt {

struct Baseline {
  double seconds = 0, flops = 0;
};

/// Times each of the graph's contractions alone, on random operands of its type and orientation.
/// Nothing if the graph has none, or if cuBLAS is missing or cannot run one of them.
std::optional<Baseline> timeCublas(const Graph &graph, const SizeValues &sizes, bool tf32,
                                   Context &context, Stopwatch &stopwatch);

} // namespace tcc::rt
