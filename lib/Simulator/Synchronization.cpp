// The barriers. Each arrival releases the warp's clock into the barrier, and whoever passes merges
// what was released into its own.
//
// Clocks are kept by warp. So an mbarrier that one lane arrives at or waits for orders the accesses
// of all that warp's lanes, which is more than the hardware promises.

#include "Intrinsics.h"
#include "Lanes.h"

namespace tcc::sim {

/// Arrives on the first try. Returns whether all `count` warps have, and the phase has ended.
static bool meet(Warp &warp, Barrier &barrier, int64_t count, StringRef name) {
  if (!warp.waitsFor) {
    warp.requireAllLanes(name);
    const Instruction *site = warp.next - 1;
    if (barrier.arrivals > 0 && barrier.site != site)
      warp.fail(fault::Divergent, 0,
                "reaches " + name + " while other warps wait at another, on line " +
                    Twine(barrier.site->line));
    barrier.site = site;
    warp.waitsFor = barrier.phase;
    warp.release(barrier.gathered);
    if (++barrier.arrivals == count)
      barrier.endPhase();
  }
  if (*warp.waitsFor == barrier.phase) {
    warp.stall();
    return false;
  }
  warp.waitsFor.reset();
  return true;
}

void blockBarrier(Warp &warp, const CallSite &) {
  ThreadBlock &block = *warp.block;
  if (meet(warp, block.barrier, int64_t(block.warps.size()), "a block barrier"))
    merge(warp.clock, block.barrier.released);
}

void warpBarrier(Warp &warp, const CallSite &) {
  warp.requireAllLanes("a warp barrier");
  warp.release(warp.clock);
}

void warpAny(Warp &warp, const CallSite &site) {
  warp.requireAllLanes("a vote");
  auto *votes = warp.lanes<Lane<DType::Bool>>(site.places[0].registers);
  std::fill_n(votes, WarpSize, lanesWhere([&](int lane) { return votes[lane]; }) != 0);
}

/// Clocks do not reach across clusters, so the last warp to arrive moves the device's fence.
void gridBarrier(Warp &warp, const CallSite &site) {
  Launch &launch = warp.launch;
  Barrier &barrier = launch.gridBarrier;
  const bool isArriving = !warp.waitsFor;
  const Run counter = Run::at(warp, site.places[0], warp.getFirstLane(), 1);
  std::byte *data = isArriving ? accessGlobal(warp, counter, Use::Atomic) : nullptr;
  if (int32_t zero = 0; isArriving && std::memcmp(data, &zero, sizeof(zero)) != 0)
    warp.fail(fault::Protocol, counter.lane,
              "the counter of a grid barrier, " + counter.name(counter.offset) + ", is not zero");
  if (meet(warp, barrier, launch.grid * launch.getWarpsPerBlock(), "a grid barrier") &&
      isArriving) {
    launch.device.fence = ++launch.device.now;
    auto blocks = int32_t(launch.grid);
    std::memcpy(data, &blocks, sizeof(blocks));
  }
}

void clusterStart(Warp &warp, const CallSite &) {
  warp.requireAllLanes("a cluster barrier");
  if (warp.clusterPhase)
    warp.fail(fault::Protocol, 0, "arrives at the cluster barrier twice with no wait between");
  Cluster &cluster = *warp.block->cluster;
  warp.clusterPhase = cluster.barrier.phase;
  for (auto &[where, barrier] : warp.block->mbarriers)
    if (barrier.maker == warp.number && !barrier.announced)
      barrier.announced = warp.clusterPhase;
  if (++cluster.barrier.arrivals == int64_t(cluster.warps.size()))
    cluster.barrier.endPhase();
}

void clusterWait(Warp &warp, const CallSite &) {
  warp.requireAllLanes("a cluster barrier");
  if (!warp.clusterPhase)
    warp.fail(fault::Protocol, 0, "waits at the cluster barrier without having arrived");
  if (*warp.clusterPhase == warp.block->cluster->barrier.phase)
    return warp.stall();
  warp.clusterPhaseSeen = std::exchange(warp.clusterPhase, std::nullopt);
}

void awaitPriorKernel(Warp &warp, const CallSite &) { warp.awaited |= warp.mask; }

/// The most arrivals or bytes that an mbarrier can count.
constexpr int64_t MostAwaited = (1 << 20) - 1;
constexpr unsigned MostClockEntries = 1 << 10;

void barrierInit(Warp &warp, const CallSite &site) {
  Cluster &cluster = *warp.block->cluster;
  forEachLane(warp.mask, [&](int lane) {
    const Run run = Run::at(warp, site.places[0], lane, 1);
    writeShared(warp, run, *warp.block, warp.stamp(lane));
    MBarrier &barrier = warp.block->mbarriers[{run.place.sharedId, run.offset}] = {};
    barrier.count = valueAt(warp, site, 0, lane);
    barrier.maker = warp.number;
    barrier.engine = cluster.warps.size() + cluster.engines++;
    if (barrier.count < 1 || barrier.count > MostAwaited)
      warp.fail(fault::Protocol, lane, "an mbarrier cannot count to " + Twine(barrier.count));
    if (barrier.engine >= MostClockEntries)
      warp.fail(fault::Protocol, lane, "more mbarriers than the simulator can follow");
  });
  for (Warp &other : cluster.warps)
    other.clock.resize(std::max(other.clock.size(), cluster.warps.size() + cluster.engines));
}

MBarrier &findBarrier(Warp &warp, const Place &place, int lane, ThreadBlock &owner) {
  const Run run = Run::at(warp, place, lane, 1);
  auto found = owner.mbarriers.find({place.sharedId, run.offset});
  if (found == owner.mbarriers.end() || !found->second.announced ||
      warp.clusterPhaseSeen < found->second.announced)
    checkSharedIsReady(warp, run, owner);
  if (found == owner.mbarriers.end())
    warp.fail(fault::Protocol, lane, run.name(run.offset) + " is not an initialised mbarrier");
  return found->second;
}

void advance(Warp &warp, MBarrier &barrier) {
  if (barrier.arrivals < barrier.count || barrier.awaitedBytes != 0)
    return;
  barrier.gathered.resize(warp.clock.size());
  barrier.gathered[barrier.engine] = ++warp.launch.device.now;
  barrier.endPhase();
}

static void countArrival(Warp &warp, int lane, MBarrier &barrier) {
  if (++barrier.arrivals > barrier.count)
    warp.fail(fault::Protocol, lane,
              "more than " + Twine(barrier.count) + " arrivals in one phase of an mbarrier");
  advance(warp, barrier);
}

static void arrive(Warp &warp, int lane, MBarrier &barrier) {
  warp.release(barrier.gathered);
  countArrival(warp, lane, barrier);
}

/// The copies then report to the barrier, as TMA's do.
void barrierArriveAfterCopies(Warp &warp, const CallSite &site) {
  forEachLane(warp.mask, [&](int lane) {
    MBarrier &barrier = findBarrier(warp, site.places[0], lane, *warp.block);
    llvm::erase_if(warp.pending.copies, [&](const PendingRun &copy) {
      if (copy.start.thread != warp.firstThread + lane)
        return false;
      Stamp done = copy.start;
      done.time = warp.launch.device.now;
      done.engine = barrier.engine;
      std::fill_n(&warp.block->shared[copy.place->sharedId].writes[copy.offset], copy.count, done);
      return true;
    });
    countArrival(warp, lane, barrier);
  });
}

void barrierArrive(Warp &warp, const CallSite &site) {
  forEachLane(warp.mask, [&](int lane) {
    ThreadBlock &owner =
        site.values.empty() ? *warp.block : visit(warp, lane, valueAt(warp, site, 0, lane));
    arrive(warp, lane, findBarrier(warp, site.places[0], lane, owner));
  });
}

void barrierExpect(Warp &warp, const CallSite &site) {
  forEachLane(warp.mask, [&](int lane) {
    MBarrier &barrier = findBarrier(warp, site.places[0], lane, *warp.block);
    int64_t bytes = valueAt(warp, site, 0, lane);
    if (bytes < 0 || bytes > MostAwaited)
      warp.fail(fault::Protocol, lane, "an mbarrier cannot expect " + Twine(bytes) + " bytes");
    barrier.awaitedBytes += bytes;
    arrive(warp, lane, barrier);
  });
}

void barrierWait(Warp &warp, const CallSite &site) {
  llvm::SmallPtrSet<const MBarrier *, 1> passed;
  bool mustWait = false;
  forEachLane(warp.mask, [&](int lane) {
    const MBarrier &barrier = findBarrier(warp, site.places[0], lane, *warp.block);
    int32_t parity = valueAt(warp, site, 0, lane);
    if (parity != 0 && parity != 1)
      warp.fail(fault::Protocol, lane, "waits for the parity " + Twine(parity));
    mustWait |= int32_t(barrier.phase % 2) == parity;
    passed.insert(&barrier);
  });
  if (mustWait)
    return warp.stall();
  for (const MBarrier *barrier : passed)
    merge(warp.clock, barrier->released);
}

} // namespace tcc::sim
