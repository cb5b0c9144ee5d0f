// Shares what is known of a kernel with those that `findFirstAlike` finds to be like it.

#pragma once

#include "tcc/Explain/Explain.h"

namespace tcc::explaining {

/// The counters of `from`, in terms of the buffers of `to`.
Counters transferCounters(const Plan &plan, const KernelReport &from, const kir::Kernel &to);

} // namespace tcc::explaining
