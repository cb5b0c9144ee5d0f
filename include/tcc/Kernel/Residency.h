// How many blocks of a kernel fit on a multiprocessor at once.

#pragma once

#include "tcc/IR/Target.h"
#include "tcc/Kernel/Kernel.h"

namespace tcc::kir {

struct Residency {
  int blocks;
  /// What there is not enough of for more: "threads", "blocks", "shared memory" or "registers".
  StringRef limit;
};

/// `registers` is a thread's; if it is not known, registers are taken not to be the limit.
Residency getResidency(const Kernel &kernel, const Target &target,
                       std::optional<int64_t> registers = std::nullopt);

} // namespace tcc::kir
