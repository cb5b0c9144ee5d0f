// Runs jobs that cannot poll, as NVRTC's cannot, on threads that their caller may walk away from.

#pragma once

#include <atomic>
#include <functional>
#include <vector>

namespace tcc::rt {

/// It must own all that it uses. `isAbandoned` tells that nobody waits for it any more.
using Job = std::function<void(const std::atomic<bool> &isAbandoned)>;

/// Runs the jobs side by side, each under a ForkGuard, and polls until all have ended. If a poll or
/// a job throws, so does this, at once: those that are running end later, and no other starts.
void runInBackground(std::vector<Job> jobs);

} // namespace tcc::rt
