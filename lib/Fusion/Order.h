// Orders the groups so that little of the workspace is live at a time.

#pragma once

#include "tcc/Group/Group.h"

namespace tcc {

/// The groups must already be in an order in which they can run.
void orderGroups(FusedProgram &program);

} // namespace tcc
