// Which GPUs can run a plan, whatever it was compiled for.

#include "Signatures.h"

#include "tcc/Kernel/Plan.h"

namespace tcc {

Needs findNeeds(const kir::Kernel &kernel) {
  Needs needs{.sm = kernel.cluster > 1 ? 90 : 75,
              .room = kernel.cluster > PortableCluster ||
                      kernel.getSharedBytes() > PortableSharedBytes};
  kir::walk(kernel.body, [&](const kir::Stmt &stmt) {
    // An older GPU starts no kernel early, and so has nothing to wait for.
    if (const auto *call = std::get_if<kir::Call>(&stmt.node);
        call && call->intrinsic != kir::Intrinsic::AwaitPriorKernel &&
        call->intrinsic != kir::Intrinsic::AwaitCaller) {
      needs.sm = std::max(needs.sm, findFirstTarget(*call));
      needs.warpgroups |= needsWarpgroups(call->intrinsic);
    }
  });
  return needs;
}

Needs findNeeds(const Plan &plan) {
  Needs all;
  for (const kir::Kernel *kernel : plan.getKernels()) {
    const Needs one = findNeeds(*kernel);
    all = {std::max(all.sm, one.sm), all.warpgroups || one.warpgroups, all.room || one.room};
  }
  return all;
}

} // namespace tcc
