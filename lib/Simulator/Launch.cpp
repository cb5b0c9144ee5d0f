// Runs a grid one cluster at a time, or all at once if it is cooperative. The resident warps take
// turns, each running until it must wait.

#include "Launch.h"

#include "tcc/IR/Poll.h"
#include "tcc/Kernel/Residency.h"

#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/Support/MathExtras.h"

namespace tcc::sim {
namespace {

void checkLaunch(const Device &device, const kir::Kernel &kernel, int64_t grid) {
  auto require = [&](bool holds, const Twine &what) {
    if (!holds)
      throw Fault{("cannot launch kernel '" + kernel.name + "': " + what).str()};
  };
  require(grid > 0 && grid <= INT32_MAX && grid % kernel.cluster == 0,
          "a grid of " + Twine(grid) + " blocks in clusters of " + Twine(kernel.cluster));
  require(grid * int64_t(llvm::alignTo(kernel.threads, WarpSize)) <= UINT32_MAX,
          "too many threads to simulate");
  const Target &target = device.plan.target;
  int64_t room = int64_t(getResidency(kernel, target).blocks) * target.multiprocessors;
  require(!kernel.cooperative || grid <= room,
          "a cooperative grid of " + Twine(grid) + " blocks, where " + Twine(room) + " fit");
  for (const std::string &symbol : kernel.symbols)
    require(device.evaluate(Expr::symbol(symbol)) <= INT32_MAX || kernel.wideIndices,
            "'" + symbol + "' does not fit in 32 bits");

  for (const kir::TensorMap &map : kernel.tensorMaps) {
    const int size = byteSize(map.origin.array->type);
    for (size_t axis = 0; axis < map.shape.size(); ++axis) {
      int64_t extent = device.evaluate(map.shape[axis]);
      int64_t bytes = device.evaluate(map.strides[axis]) * size;
      bool isLast = axis + 1 == map.shape.size();
      require(extent > 0 && extent <= int64_t(1) << 32 &&
                  (isLast ? bytes == size
                          : bytes > 0 && bytes % VectorBytes == 0 && bytes < int64_t(1) << 40),
              "tensor map '" + map.name + "' has an axis of " + Twine(extent) + " elements " +
                  Twine(bytes) + " bytes apart");
    }
  }
}

/// Notes which buffers the kernel may write; only their reads need be remembered.
void markWrittenBuffers(Device &device, const kir::Kernel &kernel) {
  llvm::SmallPtrSet<const kir::Array *, 8> targets;
  kir::walk(kernel.body, [&](const kir::Stmt &stmt) {
    if (const kir::Address *target = getTarget(stmt))
      targets.insert(target->array.get());
  });
  const SmallVector<unsigned> buffers = kernel.getBuffers();
  for (bool isWritten : {false, true})
    for (size_t i = 0; i < buffers.size(); ++i)
      if (const auto &history = device.memories[buffers[i]].history;
          history &&
          isWritten == targets.contains(kernel.parameters[i % kernel.parameters.size()].get()))
        history->isBeingWritten = isWritten;
}

void allocate(Launch &launch, Cluster &cluster) {
  const int warps = launch.getWarpsPerBlock();
  cluster.blocks.resize(launch.kernel.cluster);
  cluster.warps.reserve(cluster.blocks.size() * warps);
  for (ThreadBlock &block : cluster.blocks) {
    block.cluster = &cluster;
    for (const kir::ArrayPtr &array : launch.kernel.shared)
      block.shared.emplace_back(*array, warps);
    for (int number = 0; number < warps; ++number) {
      Warp &warp = cluster.warps.emplace_back(launch, number);
      warp.block = &block;
      warp.clock.resize(cluster.blocks.size() * warps);
    }
    block.warps = llvm::MutableArrayRef<Warp>(cluster.warps).take_back(warps);
  }
}

void start(Launch &launch, Cluster &cluster, int64_t firstBlock) {
  cluster.firstWarp = firstBlock * launch.getWarpsPerBlock();
  cluster.start = ++launch.device.now;
  cluster.barrier.arrivals = 0;
  cluster.engines = 0;
  for (ThreadBlock &block : cluster.blocks) {
    block.index = firstBlock++;
    block.liveWarps = int(block.warps.size());
    block.mbarriers.clear();
    block.visitors.clear();
    for (Warp &warp : block.warps)
      warp.start(block.index);
  }
}

void retire(Warp &warp) {
  ThreadBlock &block = *warp.block;
  if (!warp.pending.accumulators.empty())
    warp.fail(fault::Protocol, 0, "ends before waiting for a wgmma");
  if (--block.liveWarps > 0)
    return;
  if (std::exchange(block.registersOwed, 0) > 0)
    warp.fail(fault::Deadlock, 0, "the warps take more registers than the others give up");
  for (const auto &entry : block.visitors) {
    const Stamp &visit = entry.second;
    if (llvm::none_of(block.warps, [&](const Warp &host) { return host.follows(visit, 0); }))
      warp.fail(fault::SharedRace, 0,
                "the block may end before an access to its shared memory by " +
                    warp.describe(visit));
  }
  // Copies that nobody waited for must not seem to be in flight to the next block.
  for (Warp &issuer : block.warps)
    for (const PendingRun &copy : std::exchange(issuer.pending.copies, {}))
      std::fill_n(&block.shared[copy.place->sharedId].writes[copy.offset], copy.count, Stamp{});
}

/// A warp that has ended shows whom the others wait for; else they wait for each other.
[[noreturn]] void reportDeadlock(std::vector<Cluster> &clusters) {
  Warp *blocked = nullptr;
  const Warp *ended = nullptr;
  for (Cluster &cluster : clusters) {
    for (Warp &warp : cluster.warps) {
      if (warp.state == Warp::Ended && !ended)
        ended = &warp;
      else if (warp.state == Warp::Blocked && !blocked)
        blocked = &warp;
    }
  }
  kir::Intrinsic intrinsic = blocked->next++->get<CallSite>().call->intrinsic;
  std::string what = ("waits for ever at " + nameOf(intrinsic)).str();
  if (ended && intrinsic != kir::Intrinsic::BarrierWait)
    blocked->fail(fault::Divergent, blocked->getFirstLane(),
                  what + "; " + ended->describe({0, ended->firstThread}) + " has ended");
  blocked->fail(fault::Deadlock, blocked->getFirstLane(), what);
}

void runToEnd(std::vector<Cluster> &clusters) {
  for (bool isWaiting = true; isWaiting;) {
    isWaiting = false;
    bool hasMoved = false;
    for (Cluster &cluster : clusters) {
      for (Warp &warp : cluster.warps) {
        if (warp.state == Warp::Ended)
          continue;
        pollCaller();
        hasMoved |= warp.resume();
        if (warp.state == Warp::Ended)
          retire(warp);
        else
          isWaiting = true;
      }
    }
    if (!hasMoved)
      reportDeadlock(clusters);
  }
}

void runGrid(Device &device, const kir::Kernel &kernel, const SizeValues &sizes, int64_t grid,
             ArrayRef<void *> buffers) {
  if (grid == 0)
    return;
  Launch launch{device, kernel, translate(kernel, sizes, buffers), grid};
  std::vector<Cluster> resident(kernel.cooperative ? grid / kernel.cluster : 1);
  for (Cluster &cluster : resident)
    allocate(launch, cluster);
  for (int64_t block = 0; block < grid;) {
    for (Cluster &cluster : resident) {
      start(launch, cluster, block);
      block += kernel.cluster;
    }
    runToEnd(resident);
  }
}

/// Nothing orders one job after another, so their races are found as those of blocks are.
void runJobs(Device &device, const kir::Kernel &kernel, ArrayRef<void *> buffers) {
  SizeValues sizes = device.sizes;
  for (const kir::Jobs::Job &job : kernel.jobs.list) {
    std::vector<GlobalMemory> own;
    for (unsigned buffer : job.buffers)
      own.push_back(device.memories[buffer]);
    auto swapMemories = [&] {
      for (auto [array, memory] : llvm::zip(kernel.parameters, own))
        std::swap(device.memories[array->buffer], memory);
    };
    sizes[kernel.jobs.size] = device.evaluate(job.size);
    swapMemories();
    runGrid(device, kernel, sizes, device.evaluate(job.blocks), buffers);
    swapMemories();
  }
}

} // namespace

void runKernel(Device &device, const kir::Kernel &kernel, ArrayRef<void *> buffers) {
  const int64_t grid = device.evaluate(kernel.grid);
  if (grid == 0)
    return;
  checkLaunch(device, kernel, grid);
  markWrittenBuffers(device, kernel);
  if (kernel.jobs.list.empty())
    runGrid(device, kernel, device.sizes, grid, buffers);
  else
    runJobs(device, kernel, buffers);
  device.followsCaller |=
      !kernel.dependentLaunch || llvm::any_of(kernel.body, [](const kir::Stmt &stmt) {
        const auto *call = std::get_if<kir::Call>(&stmt.node);
        return call && call->intrinsic == kir::Intrinsic::AwaitCaller;
      });
}

} // namespace tcc::sim
