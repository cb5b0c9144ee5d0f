// Chooses between 32-bit and 64-bit indices.

#pragma once

#include "tcc/Group/Group.h"

namespace tcc {

/// Whether some index of the group may not fit in 32 bits. Guards the answer if it is no.
bool needsWideIndices(const Group &group, Sizes &sizes);

} // namespace tcc
