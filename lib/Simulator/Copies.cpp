// The intrinsics that move data. An asynchronous copy moves it at once, but stamps its target so
// that nothing is ordered after the write until the copy has been waited for.

#include "Intrinsics.h"
#include "Lanes.h"

namespace tcc::sim {

/// Writes `bytes` in the cluster's block `rank`, and counts them at its twin of `barrierPlace`.
static void deliver(Warp &warp, const Run &target, const Place &barrierPlace, int64_t rank,
                    ArrayRef<std::byte> bytes) {
  Stamp stamp = warp.stamp(target.lane);
  ThreadBlock &owner = findPeer(warp, target.lane, rank);
  MBarrier &barrier = findBarrier(warp, barrierPlace, target.lane, owner);
  stamp.engine = barrier.engine;
  stamp.byTma = true;
  owner.visitors[barrier.engine] = stamp;
  llvm::copy(bytes, writeShared(warp, target, owner, stamp));
  barrier.awaitedBytes -= int64_t(bytes.size());
  advance(warp, barrier);
}

void clusterStore(Warp &warp, const CallSite &site) {
  withType(site.places[0].array->type, [&]<DType Type>() {
    forEachLane(warp.mask, [&](int lane) {
      std::array<std::byte, byteSize(Type)> element;
      storeElement<Type>(element.data(), warp.lanes<Lane<Type>>(site.values[0])[lane]);
      deliver(warp, Run::at(warp, site.places[0], lane, 1), site.places[1],
              valueAt(warp, site, 1, lane), element);
    });
  });
}

void atomicAdd(Warp &warp, const CallSite &site) {
  withType(site.places[0].array->type, [&]<DType Type>() {
    using Wrapping = std::conditional_t<isFloat(Type), Lane<Type>, uint64_t>;
    const auto *values = warp.lanes<Lane<Type>>(site.values[0]);
    forEachLane(warp.mask, [&](int lane) {
      const Run run = Run::at(warp, site.places[0], lane, 1);
      std::byte *data = run.place.array->space == kir::Array::Shared
                            ? addToShared(warp, run)
                            : accessGlobal(warp, run, Use::Atomic);
      storeElement<Type>(data,
                         Lane<Type>(Wrapping(loadElement<Type>(data)) + Wrapping(values[lane])));
    });
  });
}

void asyncCopy(Warp &warp, const CallSite &site) {
  const int size = byteSize(site.places[0].array->type), count = getRunLength(*site.call, 0);
  forEachLane(warp.mask, [&](int lane) {
    const int valid = valueAt(warp, site, 1, lane);
    if (valid < 0 || valid > count * size || valid % size != 0)
      warp.fail(fault::Protocol, lane,
                "copies " + Twine(valid) + " bytes into a run of " + Twine(count * size));
    const Run target = Run::at(warp, site.places[0], lane, count);
    checkAlignment(warp, target);
    Stamp stamp = warp.stamp(lane);
    stamp.time = InFlight;
    std::byte *data = writeShared(warp, target, *warp.block, stamp);
    warp.pending.copies.push_back(
        {&target.place, target.offset, count, warp.pending.copyCommits[lane], stamp});

    std::memset(data, 0, size_t(count) * size);
    if (valid == 0)
      return;
    checkAlignment(warp, Run::at(warp, site.places[1], lane, count));
    const Run source = Run::at(warp, site.places[1], lane, valid / size);
    std::memcpy(data, accessGlobal(warp, source, Use::Read), valid);
  });
}

void asyncCommit(Warp &warp, const CallSite &) {
  forEachLane(warp.mask, [&](int lane) { ++warp.pending.copyCommits[lane]; });
}

void asyncWait(Warp &warp, const CallSite &site) {
  llvm::erase_if(warp.pending.copies, [&](const PendingRun &copy) {
    int lane = int(copy.start.thread % WarpSize);
    if (!(warp.mask >> lane & 1) ||
        copy.group + site.getConstant(0) >= warp.pending.copyCommits[lane])
      return false;
    Stamp done = copy.start;
    done.time = warp.launch.device.now;
    std::fill_n(&warp.block->shared[copy.place->sharedId].writes[copy.offset], copy.count, done);
    return true;
  });
}

static const kir::TensorMap &getMap(const Warp &warp, const CallSite &site) {
  return warp.launch.kernel.tensorMaps[site.getConstant(0)];
}

SmallVector<BoxRow> getBoxRows(Warp &warp, const CallSite &site, int lane) {
  const Device &device = warp.launch.device;
  const kir::TensorMap &map = getMap(warp, site);
  const size_t rank = map.shape.size(), rowAxis = rank - 2;
  SmallVector<int64_t, 5> at, taps(rank), shape, strides;
  for (size_t axis = 0; axis < rank; ++axis) {
    at.push_back(valueAt(warp, site, 2 + axis, lane));
    shape.push_back(device.evaluate(map.shape[axis]));
    strides.push_back(device.evaluate(map.strides[axis]));
  }
  auto endOf = [&](size_t axis) { return shape[axis] + map.slides[axis - 1].after; };
  for (size_t axis = 1; axis <= map.slides.size(); ++axis) {
    taps[axis] = valueAt(warp, site, 1 + rank + axis, lane);
    if (at[axis] < map.slides[axis - 1].before || at[axis] >= endOf(axis) || taps[axis] < 0)
      warp.fail(fault::OutOfBounds, lane, "loads a window that " + map.name + " does not have");
  }
  auto advance = [&] {
    size_t axis = rowAxis;
    for (; !map.slides.empty() && axis > 0; --axis) {
      if ((at[axis] += map.slides[axis - 1].step) < endOf(axis))
        return;
      at[axis] = map.slides[axis - 1].before;
    }
    ++at[axis];
  };
  auto clip = [&](int64_t column) {
    return int(std::clamp<int64_t>(column - at.back(), 0, map.box.back()));
  };

  const int64_t origin = device.evaluate(map.origin.index[0]) + at.back();
  SmallVector<BoxRow> rows;
  for (int64_t i = 0; i < map.box[rowAxis]; ++i, advance()) {
    BoxRow &row = rows.emplace_back(BoxRow{origin, clip(0), clip(shape.back())});
    for (size_t axis = 0; axis <= rowAxis; ++axis) {
      const int64_t position = at[axis] + taps[axis];
      row.offset += position * strides[axis];
      if (position < 0 || position >= shape[axis])
        row.last = row.first;
    }
  }
  return rows;
}

/// The box, row by row, with zeros for what lies outside the tensor.
static std::vector<std::byte> readBox(Warp &warp, const CallSite &site, int lane) {
  const Place source{getMap(warp, site).origin.array.get()};
  const int size = byteSize(source.array->type);
  std::vector<std::byte> box;
  for (auto [offset, first, last] : getBoxRows(warp, site, lane)) {
    checkAlignment(warp, {source, lane, offset, SwizzleBytes / size});
    size_t row = box.size();
    box.resize(row + SwizzleBytes);
    if (first < last)
      std::memcpy(&box[row + size_t(first) * size],
                  accessGlobal(warp, {source, lane, offset + first, last - first}, Use::Read),
                  size_t(last - first) * size);
  }
  for (size_t i = 0; source.array->type == DType::F32 && i < box.size(); i += size) {
    const float element = loadElement<DType::F32>(&box[i]);
    const auto bits = std::bit_cast<uint32_t>(element), isOdd = bits / (BelowTf32 + 1) % 2;
    if (!std::isnan(element))
      storeElement<DType::I32>(&box[i], int32_t((bits + BelowTf32 / 2 + isOdd) & ~BelowTf32));
  }
  return box;
}

void tensorLoad(Warp &warp, const CallSite &site) {
  const kir::Array &array = *site.places[0].array;
  const int size = byteSize(array.type);
  const auto &blocks = warp.block->cluster->blocks;
  forEachLane(warp.mask, [&](int lane) {
    const std::vector<std::byte> box = readBox(warp, site, lane);
    const Run target = Run::at(warp, site.places[0], lane, int(box.size()) / size);
    if (target.offset * size % (SwizzleRows * SwizzleBytes) != 0)
      warp.fail(fault::Misaligned, lane, "loads a box to " + target.name(target.offset));
    if ((target.offset + target.count) * size > array.getBytes())
      warp.fail(fault::OutOfBounds, lane,
                "loads a box to " + target.name(target.offset) + " that passes the array's end");

    bool isMulticast =
        site.call->values[1]->kind != kir::ValueNode::Constant || site.getConstant(1);
    Mask ranks = isMulticast ? valueAt(warp, site, 1, lane) : 1 << (warp.block - blocks.data());
    forEachLane(ranks, [&](int rank) { deliver(warp, target, site.places[1], rank, box); });
  });
}

/// To TMA, the warp's accesses happen here, so that a barrier has to follow the fence.
void proxyFence(Warp &warp, const CallSite &) {
  warp.pending.fenced = warp.clock;
  if (!std::exchange(warp.pending.hasTouchedTiles, false))
    return;
  const uint32_t bit = uint32_t(1) << warp.number;
  for (SharedMemory &memory : warp.block->shared)
    for (size_t element = 0; element < memory.unfenced.size(); ++element) {
      if ((memory.unfenced[element] & bit) == 0)
        continue;
      memory.unfenced[element] ^= bit;
      memory.reads[warp.number * memory.elements + element] = warp.stamp(warp.getFirstLane());
      memory.readers[element] |= bit;
    }
}

} // namespace tcc::sim
