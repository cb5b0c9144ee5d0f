// What every kernel says about itself, whatever its family.

#pragma once

#include "tcc/Kernel/Kernel.h"
#include "tcc/Schedule/Schedule.h"

namespace tcc {

/// Adds the group to a kernel's description.
void describe(const ScheduledGroup &scheduled, kir::Description &description);

} // namespace tcc
