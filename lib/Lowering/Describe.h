// What every kernel says about itself, whatever its family.

#pragma once

#include "tcc/Kernel/Kernel.h"
#include "tcc/Schedule/Schedule.h"

namespace tcc {

/// Whether some index of the group may not fit in 32 bits. Guards the answer if it is no.
bool needsWideIndices(const Group &group, Sizes &sizes);

/// Adds the group to a kernel's description.
void describe(const ScheduledGroup &scheduled, kir::Description &description);

} // namespace tcc
