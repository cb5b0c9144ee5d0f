// Samples a launch: chooses blocks and loop iterations, weighs them, and counts their instructions.
// With no data to pass around, barriers do nothing, and each warp runs on its own.

#include "tcc/Simulator/Profile.h"

#include "Handlers.h"
#include "Intrinsics.h"
#include "Requests.h"

#include <numbers>
#include <numeric>

namespace tcc::sim {
namespace {

/// Pipelines fill and drain at a loop's ends, so those trips are all run. Those between are sampled
/// an odd distance apart, which meets every alignment and stage that repeats within 8 trips.
struct LoopSampling {
  static constexpr int64_t Edge = 4, Middle = 8, Samples = Edge + Middle + Edge;

  LoopSampling(int64_t trips, int64_t sample) {
    const int64_t between = trips - 2 * Edge;
    if (trips <= Samples || sample < Edge) {
      trip = sample;
    } else if (sample >= Edge + Middle) {
      trip = trips - (Samples - sample);
    } else {
      const int64_t stride = (between / Middle - 1) | 1;
      trip = Edge + (between - (Middle - 1) * stride) / 2 + (sample - Edge) * stride;
      weight = double(between) / Middle;
    }
  }

  int64_t trip;
  double weight = 1;
};

/// Sets the weight of the loop's present sample, and returns its trip.
int64_t chooseTrip(Warp &warp, const Loop &loop) {
  const int64_t trips = warp.scalar(loop.mostTrips);
  int64_t &sample = warp.scalar(loop.sample);
  LoopSampling chosen(trips, sample);
  const int64_t samples = std::min(trips, LoopSampling::Samples);
  // Out of time, this sample stands for all that remain.
  if (warp.steps > warp.stepLimit)
    while (sample + 1 < samples)
      chosen.weight += LoopSampling(trips, ++sample).weight;
  warp.counters->isSampled |= chosen.weight != 1;
  warp.weight = std::bit_cast<double>(warp.scalar(loop.outerWeight)) * chosen.weight;
  return chosen.trip;
}

void scale(Counters &counters, double factor) {
  for (auto *traffic : {&counters.loads, &counters.stores})
    for (auto &[buffer, global] : *traffic)
      global = {global.requests * factor, global.sectors * factor, global.usefulBytes * factor};
  for (SharedTraffic *shared : {&counters.sharedLoads, &counters.sharedStores})
    *shared = {shared->requests * factor, shared->wavefronts * factor,
               shared->idealWavefronts * factor};
  for (double *count : {&counters.barriers, &counters.shuffles, &counters.atomics, &counters.fmas,
                        &counters.tensorInstructions})
    *count *= factor;
}

constexpr int64_t MostBlocks = 512, FewestBlocks = 4;

/// The `sample`th of `count` blocks. Steps of the golden section spread any first few samples
/// evenly. A small grid is visited whole; in a large one, samples also take each of 16 alignments
/// in turn.
int64_t chooseBlock(int64_t sample, int64_t count) {
  constexpr int64_t Period = 16;
  auto stride = int64_t(double(count) / std::numbers::phi);
  while (std::gcd(stride, count) != 1)
    ++stride;
  const int64_t block = sample * stride % count;
  return count <= MostBlocks ? block : (block / Period * Period + sample % Period) % count;
}

/// The last block often does what no other does, so it is run apart from the sample.
void sampleBlocks(Launch &launch, Counters &counters, int64_t effort) {
  std::vector<Warp> warps;
  for (int number = 0; number < launch.getWarpsPerBlock(); ++number)
    warps.emplace_back(launch, number).counters = &counters;
  int64_t steps = 0;
  auto run = [&](int64_t block) {
    for (Warp &warp : warps) {
      warp.start(block);
      warp.steps = 0;
      warp.stepLimit = effort / FewestBlocks / int64_t(warps.size());
      warp.resume();
      steps += warp.steps;
    }
  };

  const int64_t others = launch.grid - 1;
  int64_t sampled = 0;
  for (; sampled < std::min(others, MostBlocks) && (steps < effort || !sampled); ++sampled)
    run(chooseBlock(sampled, others));
  if (sampled < others) {
    scale(counters, double(others) / double(sampled));
    counters.isSampled = true;
  }
  run(others);
}

/// Whether an index is made of something that was loaded from memory.
bool indexesWithData(const kir::Kernel &kernel) {
  llvm::SmallPtrSet<const kir::Array *, 32> holdData;
  bool found = false;
  kir::walk(kernel.body, [&](const kir::Stmt &stmt) {
    bool usesData = false;
    kir::walkOperands(stmt, nullptr, [&](const kir::Address &address) {
      const kir::Array *array = address.array.get();
      usesData |= array->space != kir::Array::Register || holdData.contains(array);
    });
    if (!usesData)
      return;
    if (const auto *let = std::get_if<kir::Let>(&stmt.node))
      holdData.insert(let->array.get());
    else if (const kir::Address *target = getTarget(stmt))
      holdData.insert(target->array.get());
    found |= std::holds_alternative<kir::LetIndex>(stmt.node);
  });
  return found;
}

void countTensorLoad(Warp &warp, const CallSite &site) {
  const kir::Array &array = *warp.launch.kernel.tensorMaps[site.getConstant(0)].origin.array;
  const int size = byteSize(array.type);
  forEachLane(warp.mask, [&](int lane) {
    Request request;
    for (auto [offset, first, last] : getBoxRows(warp, site, lane))
      if (first < last)
        request.push_back({lane, (offset + first) * size, (last - first) * size});
    countGlobalRequest(warp, array, request, false);
  });
}

/// What the active lanes touch of the call's address `address`.
Request getRequest(Warp &warp, const CallSite &site, unsigned address) {
  const Place &place = site.places[address];
  const int size = byteSize(place.array->type), bytes = getRunLength(*site.call, address) * size;
  Request request;
  forEachLane(warp.mask, [&](int lane) {
    request.push_back({lane, warp.at(place.offset, lane) * size, bytes});
  });
  return request;
}

void countAsyncCopy(Warp &warp, const CallSite &site) {
  countSharedRequest(warp, *site.places[0].array, getRequest(warp, site, 0), SharedUse::Store);
  Request request = getRequest(warp, site, 1);
  for (Piece &piece : request)
    piece.bytes = valueAt(warp, site, 1, piece.lane);
  llvm::erase_if(request, [](const Piece &piece) { return piece.bytes <= 0; });
  countGlobalRequest(warp, *site.places[1].array, request, false);
}

} // namespace

void enterSampledLoop(Warp &warp, const Instruction &instruction) {
  const auto &loop = instruction.get<Loop>();
  enterLoop(warp, instruction);
  warp.scalar(loop.outerWeight) = std::bit_cast<int64_t>(warp.weight);
  warp.scalar(loop.sample) = 0;
  if (warp.mask && warp.scalar(loop.mostTrips) > 0)
    chooseTrip(warp, loop);
}

void repeatSampledLoop(Warp &warp, const Instruction &instruction) {
  const auto &loop = instruction.get<Loop>();
  int64_t trip = warp.scalar(loop.mostTrips);
  if (++warp.scalar(loop.sample) < std::min(trip, LoopSampling::Samples) && warp.mask)
    trip = chooseTrip(warp, loop);
  else
    warp.weight = std::bit_cast<double>(warp.scalar(loop.outerWeight));
  warp.scalar(loop.counter) = trip - 1;
  repeatLoop(warp, instruction);
}

void countFma(Warp &warp, const Instruction &) {
  warp.counters->fmas += warp.mask ? warp.weight : 0;
}

void countShuffle(Warp &warp, const Instruction &) {
  warp.counters->shuffles += warp.mask ? warp.weight : 0;
}

void countCall(Warp &warp, const Instruction &instruction) {
  using kir::Intrinsic;
  const auto &site = instruction.get<CallSite>();
  Counters &counters = *warp.counters;
  auto countShared = [&](unsigned address, SharedUse use) {
    countSharedRequest(warp, *site.places[address].array, getRequest(warp, site, address), use);
  };
  if (!warp.mask)
    return;
  switch (site.call->intrinsic) {
  case Intrinsic::BlockBarrier:
  case Intrinsic::ClusterWait:
  case Intrinsic::GridBarrier:
  case Intrinsic::BarrierWait:
    counters.barriers += warp.weight;
    return;
  case Intrinsic::Mma:
  case Intrinsic::WarpgroupMma:
    counters.tensorInstructions += warp.weight;
    return;
  case Intrinsic::AtomicAdd:
    counters.atomics += warp.weight;
    return countGlobalRequest(warp, *site.places[0].array, getRequest(warp, site, 0), true);
  case Intrinsic::AsyncCopy:
    return countAsyncCopy(warp, site);
  case Intrinsic::TensorLoad:
    return countTensorLoad(warp, site);
  case Intrinsic::LoadMatrices:
    return countShared(1, SharedUse::LoadMatrices);
  case Intrinsic::StoreMatrices:
    return countShared(0, SharedUse::Store);
  default:
    return;
  }
}

} // namespace tcc::sim

namespace tcc {

GlobalTraffic &GlobalTraffic::operator+=(const GlobalTraffic &other) {
  requests += other.requests;
  sectors += other.sectors;
  usefulBytes += other.usefulBytes;
  return *this;
}

GlobalTraffic total(const std::map<unsigned, GlobalTraffic> &traffic) {
  GlobalTraffic sum;
  for (const auto &entry : traffic)
    sum += entry.second;
  return sum;
}

Expected<Counters> profile(const Plan &plan, const kir::Kernel &kernel, const SizeValues &sizes,
                           int64_t effort) {
  Counters counters;
  try {
    sim::Device device{plan, sizes};
    if (int64_t grid = device.evaluate(kernel.grid); grid > 0) {
      sim::Launch launch{device, kernel, translate(kernel, sizes, {}, sim::Purpose::Count), grid};
      counters.dependsOnData = sim::indexesWithData(kernel);
      sim::sampleBlocks(launch, counters, effort);
    }
  } catch (const sim::Fault &fault) {
    return makeError(fault.message);
  }
  return counters;
}

} // namespace tcc
