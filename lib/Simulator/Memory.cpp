// Loads and stores, and the detectors of bad addresses, unwritten memory and races.

#include "Memory.h"

#include "Handlers.h"
#include "Lanes.h"

#include "llvm/ADT/StringExtras.h"

namespace tcc::sim {

std::string Run::name(int64_t element) const {
  const kir::Array &array = *place.array;
  SmallVector<std::string> index;
  for (size_t axis = array.shape.size(); axis-- > 1;) {
    int64_t extent = array.shape[axis] + (index.empty() ? array.padding : 0);
    index.push_back(std::to_string(element % extent));
    element /= extent;
  }
  index.push_back(std::to_string(element));
  return array.name + "[" + llvm::join(llvm::reverse(index), ", ") + "]";
}

namespace {

const char *verbOf(Use use) {
  return use == Use::Write ? "writes " : use == Use::Atomic ? "adds to " : "reads ";
}

[[noreturn]] void reportRace(const Warp &warp, const Run &run, int64_t element, Use use,
                             const Stamp &earlier, const char *deed) {
  bool isShared = run.place.array->space == kir::Array::Shared;
  std::string other = warp.describe(earlier);
  if (earlier.engine || earlier.time == InFlight)
    other = "is the target of a copy by " + other + ", that it has not waited for";
  else
    other = std::string("was ") + deed + " by " + (earlier.byMany ? "several lanes, last " : "") +
            other + ", with no barrier between";
  warp.fail(isShared ? fault::SharedRace : fault::GlobalRace, run.lane,
            verbOf(use) + run.name(element) + ", which " + other);
}

[[noreturn]] void reportUnwritten(const Warp &warp, const Run &run, int64_t element, Use use) {
  warp.fail(fault::Unwritten, run.lane,
            verbOf(use) + run.name(element) + ", which nothing has written");
}

/// Keeps `stamp` in place of a witness that it makes redundant; else keeps the one that fewer
/// barriers can order, which is one from another cluster.
void addWitness(const Warp &warp, int lane, Witnesses &witnesses, const Stamp &stamp) {
  const Cluster &cluster = *warp.block->cluster;
  bool secondIsNear = witnesses[1].thread / WarpSize - cluster.firstWarp < cluster.warps.size();
  if (warp.follows(witnesses[0], lane))
    witnesses[0] = stamp;
  else if (secondIsNear || warp.follows(witnesses[1], lane))
    witnesses[1] = stamp;
}

void checkAndRecord(Warp &warp, const Run &run, Use use, const GlobalMemory &memory) {
  GlobalHistory &history = *memory.history;
  const Stamp stamp = warp.stamp(run.lane);
  int unwritten = 0;
  for (int64_t element = run.offset; element < run.offset + run.count; ++element) {
    const int64_t cell = element - memory.begin;
    auto follow = [&](ArrayRef<Stamp> accesses, const char *deed) {
      for (const Stamp &earlier : accesses)
        if (!warp.follows(earlier, run.lane))
          reportRace(warp, run, element, use, earlier, deed);
    };
    Stamp &write = history.writes[cell];
    follow(write, "written");
    if (use != Use::Atomic && !history.atomics.empty())
      follow(history.atomics[cell], "added to");
    if (use >= Use::Write && !history.reads.empty())
      follow(history.reads[cell], "read");

    if (use == Use::Write) {
      if (!history.isElement.empty() && !history.isElement[cell])
        warp.fail(fault::OutOfBounds, run.lane,
                  "writes " + run.name(element) + ", which lies between its elements");
      write = stamp;
      continue;
    }
    if (memory.buffer->role == Buffer::Input) {
      if (write.time)
        warp.fail(fault::Overwritten, run.lane,
                  "reads " + run.name(element) + ", where a result has been written");
    } else if (!write.time && !memory.buffer->startsAsInput() &&
               (use != Use::ReadWindow || ++unwritten == run.count)) {
      reportUnwritten(warp, run, element, use);
    }
    if (history.isBeingWritten)
      addWitness(warp, run.lane, (use == Use::Atomic ? history.atomics : history.reads)[cell],
                 stamp);
  }
}

[[noreturn]] void reportOutOfBounds(const Warp &warp, const Run &run, Use use,
                                    const GlobalMemory &memory) {
  int64_t element = run.offset < memory.begin ? run.offset : std::max(run.offset, memory.end);
  warp.fail(fault::OutOfBounds, run.lane,
            verbOf(use) + run.name(element) + ", outside [" + Twine(memory.begin) + ", " +
                Twine(memory.end) + ")");
}

} // namespace

std::byte *accessGlobal(Warp &warp, const Run &run, Use use) {
  const GlobalMemory &memory = warp.launch.device.memories[run.place.array->buffer];
  if (run.offset < memory.begin || run.offset > memory.end - run.count)
    reportOutOfBounds(warp, run, use, memory);
  if (!(warp.awaited >> run.lane & 1) &&
      !(warp.launch.device.followsCaller && memory.buffer->role == Buffer::Input &&
        !memory.buffer->overwritten))
    warp.fail(fault::GlobalRace, run.lane,
              verbOf(use) + run.name(run.offset) + " before it has waited for the prior kernel");
  if (memory.history)
    checkAndRecord(warp, run, use, memory);
  return memory.data + run.offset * byteSize(run.place.array->type);
}

void checkSharedIsReady(Warp &warp, const Run &run, ThreadBlock &owner) {
  const SharedMemory &memory = owner.shared[run.place.sharedId];
  for (int64_t element = run.offset; element < run.offset + run.count; ++element) {
    const Stamp &write = memory.writes[element];
    if (write.time < owner.cluster->start)
      reportUnwritten(warp, run, element, Use::Read);
    if (!warp.follows(write, run.lane))
      reportRace(warp, run, element, Use::Read, write, "written");
  }
}

static std::byte *recordRead(Warp &warp, const Run &run, bool byTensorCores) {
  checkSharedIsReady(warp, run, *warp.block);
  SharedMemory &memory = warp.block->shared[run.place.sharedId];
  const Stamp stamp = warp.stamp(run.lane);
  const Time lanesMet = warp.clock[warp.getClockEntry()];
  const uint32_t reader = uint32_t(1) << warp.number;
  warp.pending.hasTouchedTiles |= !byTensorCores && !memory.unfenced.empty();
  Stamp *reads = &memory.reads[warp.number * memory.elements];
  for (int64_t element = run.offset; element < run.offset + run.count; ++element) {
    Stamp &read = reads[element];
    Stamp latest = stamp;
    latest.byMany = (memory.readers[element] & reader) && read.time >= lanesMet &&
                    (read.byMany || read.thread != stamp.thread);
    read = latest;
    memory.readers[element] |= reader;
    if (!byTensorCores && !memory.unfenced.empty())
      memory.unfenced[element] |= reader;
  }
  return &memory.data[run.offset * byteSize(run.place.array->type)];
}

std::byte *readShared(Warp &warp, const Run &run, bool byTensorCores) {
  if (auto &atomics = warp.block->shared[run.place.sharedId].atomics; !atomics.empty())
    for (int64_t element = run.offset; element < run.offset + run.count; ++element)
      for (const Stamp &earlier : atomics[element])
        if (earlier.time >= warp.block->cluster->start && !warp.follows(earlier, run.lane))
          reportRace(warp, run, element, Use::Read, earlier, "added to");
  return recordRead(warp, run, byTensorCores);
}

/// To writes and to other additions it is like a read.
std::byte *addToShared(Warp &warp, const Run &run) {
  addWitness(warp, run.lane, warp.block->shared[run.place.sharedId].atomics[run.offset],
             warp.stamp(run.lane));
  return recordRead(warp, run, /*byTensorCores=*/false);
}

std::byte *writeShared(Warp &warp, const Run &run, ThreadBlock &owner, const Stamp &stamp) {
  SharedMemory &memory = owner.shared[run.place.sharedId];
  for (int64_t element = run.offset; element < run.offset + run.count; ++element) {
    auto follow = [&](const Stamp &earlier, const char *deed) {
      if (earlier.time >= owner.cluster->start && !warp.follows(earlier, run.lane))
        reportRace(warp, run, element, Use::Write, earlier, deed);
    };
    const bool isStale = memory.writes[element].time < owner.cluster->start;
    follow(memory.writes[element], "written");
    forEachLane(std::exchange(memory.readers[element], 0), [&](int reader) {
      follow(memory.reads[reader * memory.elements + element], "read");
    });
    memory.writes[element] = stamp;
    if (memory.unfenced.empty())
      continue;
    uint32_t &unfenced = memory.unfenced[element];
    if (stamp.engine && unfenced && !isStale)
      warp.fail(fault::SharedRace, run.lane,
                "has TMA write " + run.name(element) + ", which warp " +
                    Twine(std::countr_zero(unfenced)) + " has used with no proxy fence since");
    unfenced = stamp.engine ? 0 : uint32_t(1) << warp.number;
    warp.pending.hasTouchedTiles |= !stamp.engine;
  }
  return &memory.data[run.offset * byteSize(run.place.array->type)];
}

void checkAlignment(Warp &warp, const Run &run) {
  const kir::Array &array = *run.place.array;
  int size = byteSize(array.type), needed = std::min(VectorBytes, run.count * size);
  int known = array.space == kir::Array::Shared
                  ? array.alignment
                  : std::max(size, warp.launch.device.plan.buffers[array.buffer].alignment);
  if (known < needed)
    warp.fail(fault::Misaligned, run.lane,
              "accesses " + Twine(needed) + " bytes at " + run.name(run.offset) + ", but '" +
                  array.name + "' is only known to be aligned to " + Twine(known));
  if ((run.offset * size & (needed - 1)) != 0)
    warp.fail(fault::Misaligned, run.lane,
              "accesses " + Twine(needed) + " bytes at " + run.name(run.offset));
}

ThreadBlock &findPeer(Warp &warp, int lane, int64_t rank) {
  std::vector<ThreadBlock> &blocks = warp.block->cluster->blocks;
  if (rank < 0 || rank >= int64_t(blocks.size()))
    warp.fail(fault::OutOfBounds, lane,
              "accesses rank " + Twine(rank) + " of a cluster of " + Twine(blocks.size()));
  ThreadBlock &peer = blocks[rank];
  if (&peer != warp.block && !warp.clusterPhaseSeen)
    warp.fail(fault::SharedRace, lane,
              "accesses the shared memory of block " + Twine(peer.index) +
                  ", which may not have started");
  if (peer.liveWarps == 0)
    warp.fail(fault::SharedRace, lane,
              "accesses the shared memory of block " + Twine(peer.index) + ", which has ended");
  return peer;
}

ThreadBlock &visit(Warp &warp, int lane, int64_t rank) {
  ThreadBlock &peer = findPeer(warp, lane, rank);
  if (&peer != warp.block)
    peer.visitors[warp.getClockEntry()] = warp.stamp(lane);
  return peer;
}

namespace {

template <DType Type, bool IsStore>
void runAccess(Warp &warp, const Instruction &instruction) {
  const auto &access = instruction.get<Access>();
  const bool isGlobal = access.memory.array->space == kir::Array::Global;
  const Use use = IsStore ? Use::Write : access.hasWindow ? Use::ReadWindow : Use::Read;
  auto *registers = warp.lanes<Lane<Type>>(instruction.a);

  forEachLane(warp.mask, [&](int lane) {
    const Run whole = Run::at(warp, access.memory, lane, access.width);
    auto [first, last] = getWindow(warp, access, lane);
    if (!IsStore && last - first < access.width)
      for (int e = 0; e < access.width; ++e)
        registers[e * WarpSize + lane] = 0;
    if (first == last)
      return;
    if (access.aligned && access.width > 1)
      checkAlignment(warp, whole);
    if (readsAcross(warp, access, lane))
      for (int64_t end : {whole.offset, whole.offset + access.width - 1})
        accessGlobal(warp, {access.memory, lane, end & -access.width, access.width}, use);

    const Run run{access.memory, lane, whole.offset + first, last - first};
    std::byte *data = isGlobal  ? accessGlobal(warp, run, use)
                      : IsStore ? writeShared(warp, run, *warp.block, warp.stamp(lane))
                                : readShared(warp, run);
    for (int e = first; e < last; ++e, data += byteSize(Type)) {
      if constexpr (IsStore)
        storeElement<Type>(data, registers[e * WarpSize + lane]);
      else
        registers[e * WarpSize + lane] = loadElement<Type>(data);
    }
  });
}

template <DType Type>
Handler accessOf(bool isStore) {
  return isStore ? runAccess<Type, true> : runAccess<Type, false>;
}

} // namespace

/// Only the size matters, but for how a narrow integer is widened.
Handler accessHandler(DType type, bool isStore) {
  switch (byteSize(type)) {
  case 1:
    if (type == DType::Bool)
      return accessOf<DType::Bool>(isStore);
    return type == DType::I8 ? accessOf<DType::I8>(isStore) : accessOf<DType::U8>(isStore);
  case 2:
    return type == DType::I16 ? accessOf<DType::I16>(isStore) : accessOf<DType::U16>(isStore);
  case 4:
    return accessOf<DType::I32>(isStore);
  default:
    return accessOf<DType::I64>(isStore);
  }
}

} // namespace tcc::sim
