// The model of the caches.

#include "BlockCache.h"

#include "tcc/Kernel/Residency.h"

#include "llvm/Support/MathExtras.h"

namespace tcc::sim {

BlockCache::BlockCache(const Launch &launch) : target(launch.device.plan.target) {
  // The L1 cache has what shared memory leaves of their array, which is never less than this.
  constexpr int64_t LeastL1Bytes = 28 << 10;
  const auto resident =
      std::clamp<int64_t>(llvm::divideCeil(launch.grid, target.multiprocessors), 1,
                          std::max(getResidency(launch.kernel, target).blocks, 1));
  const int64_t l1Bytes =
      LeastL1Bytes + target.sharedPerMultiprocessor - resident * launch.kernel.getSharedBytes();
  const double warps = launch.getWarpsPerBlock();
  timeInL1 = double(l1Bytes) / (warps * double(resident));
  timeInL2 = getCachedBytes(target) /
             (warps * double(std::min(launch.grid, resident * target.multiprocessors)));
}

void BlockCache::start(int64_t blockIndex) {
  block = blockIndex;
  entries.clear();
}

void BlockCache::load(Warp &warp, unsigned buffer, ArrayRef<Line> lines, GlobalTraffic &traffic) {
  const double now = warp.tally.loadedBytes;
  for (const Line &line : lines) {
    Entry &entry = entries[{buffer, line.number}];
    const double age = std::abs(now - entry.time);
    const int known = std::popcount(entry.sectors & line.sectors);
    const int hits = age <= timeInL1 ? known : 0;
    traffic.missedSectors -= hits;
    traffic.evictedSectors += age > std::max(timeInL1, timeInL2) ? known : 0;
    const int fresh = std::popcount(line.sectors) - (entry.warp == warp.number ? hits : 0);
    warp.tally.loadedBytes += fresh * SectorBytes;
    entry = {entry.sectors | line.sectors, warp.number, now};
  }
}

int64_t BlockCache::countRewinds(unsigned buffer) const {
  int64_t rewinds = 0, last = 0;
  for (const auto &[number, address] : starts.at(buffer))
    rewinds += double(std::exchange(last, address) - address) > getCachedBytes(target);
  return rewinds;
}

} // namespace tcc::sim
