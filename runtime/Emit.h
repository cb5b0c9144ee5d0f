// Prints a program at some stage of its compilation.

#pragma once

#include "Executable.h"

namespace tcc::rt {

std::string emit(const Call &call, tcc_output output, CacheCounters &counters);

} // namespace tcc::rt
