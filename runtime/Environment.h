// Reads the process's environment.

#pragma once

#include "tcc/IR/LLVM.h"

#include <cstdlib>

namespace tcc::rt {

/// Empty if it is not set.
inline StringRef getVariable(const char *name) {
  const char *value = std::getenv(name); // NOLINT(concurrency-mt-unsafe)
  return value ? value : "";
}

} // namespace tcc::rt
