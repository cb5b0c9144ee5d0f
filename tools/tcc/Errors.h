// The two ways in which the tool fails.

#pragma once

#include "tcc/IR/LLVM.h"
#include "tcc/Runtime.h"

namespace tcc::tool {

/// Exit status 2.
[[noreturn]] inline void failUsage(const Twine &message) {
  throw Error(TCC_ERROR_OPTION, message.str());
}

/// Exit status 1.
[[noreturn]] inline void failData(const Twine &message) {
  throw Error(TCC_ERROR_ARGUMENT, message.str());
}

} // namespace tcc::tool
