// Times a call and each of its kernels, and sets the times beside the roofline.

#pragma once

#include "Executable.h"
#include "SlowWork.h"

namespace tcc::rt {

struct BenchmarkText {
  std::string table, json, roofline;
};

/// Runs on copies of the call's tensors, which it leaves as they are.
BenchmarkText benchmark(const Call &call, CacheCounters &counters, CancelCheck check);

} // namespace tcc::rt
