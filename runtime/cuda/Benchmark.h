// Times a call and each of its kernels, and sets the times beside the roofline.

#pragma once

#include "Executable.h"

namespace tcc::rt {

struct BenchmarkText {
  std::string table, json, roofline;
};

/// Runs on copies of the call's tensors, which it leaves as they are.
BenchmarkText benchmark(const Call &call, CacheCounters &counters);

} // namespace tcc::rt
