// Turns scheduled groups into kernels.

#pragma once

#include "tcc/Kernel/Plan.h"
#include "tcc/Schedule/Schedule.h"

namespace tcc {

Plan lower(ScheduledProgram program);

} // namespace tcc
