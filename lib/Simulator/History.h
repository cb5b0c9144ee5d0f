// Memory, and who last touched each element of it: what the detectors of races and of unwritten
// reads work from.
//
// Order is happens-before, by vector clocks. Time is one counter that steps at each release. Each
// warp of a cluster knows, for every other, a time before which all of that warp's accesses are
// ordered before its own. So a race is found however the warps happened to be interleaved.

#pragma once

#include "Program.h"

namespace tcc::sim {

using Time = uint32_t;
/// The time of a copy that has started and not been waited for. Nothing is ordered after it.
constexpr Time InFlight = UINT32_MAX;

/// An entry for each warp of the cluster, then for each mbarrier, which stands for the copy engine.
using Clock = std::vector<Time>;

inline void merge(Clock &into, const Clock &from) {
  into.resize(std::max(into.size(), from.size()));
  for (size_t i = 0; i < from.size(); ++i)
    into[i] = std::max(into[i], from[i]);
}

/// One access. Time 0 is never.
struct Stamp {
  Time time;
  /// The warp's number in the grid, times 32, plus the lane.
  uint32_t thread;
  uint32_t line : 20;
  /// Of an asynchronous copy: the entry in a clock of the mbarrier that it reports to.
  uint32_t engine : 10;
  /// Whether TMA made it.
  uint32_t byTma : 1;
  /// Whether other lanes of the warp made it too.
  uint32_t byMany : 1;
};

/// An array that starts as zeros, and takes memory only for the pages in use.
template <typename T>
class SparseArray {
public:
  T &operator[](uint64_t index) {
    uint64_t page = index / PageSize;
    if (page >= pages.size())
      pages.resize(page + 1);
    if (!pages[page])
      pages[page] = std::make_unique<T[]>(PageSize);
    return pages[page][index % PageSize];
  }
  bool empty() const { return pages.empty(); }

private:
  static constexpr uint64_t PageSize = 1024;
  std::vector<std::unique_ptr<T[]>> pages;
};

/// Two accesses that need not be ordered with each other. Whoever writes is not both of them.
using Witnesses = std::array<Stamp, 2>;

/// Shared by a result and the input that it aliases. Indexed from the start of the span.
struct GlobalHistory {
  SparseArray<Stamp> writes;
  SparseArray<Witnesses> reads, atomics;
  /// Of a result whose strides leave gaps: which offsets are elements.
  SparseArray<bool> isElement;
  /// Whether the present kernel writes it at all; if not, its reads cannot race.
  bool isBeingWritten = false;
};

struct GlobalMemory {
  const Buffer *buffer;
  std::byte *data;
  /// The offsets of its elements lie in [begin, end).
  int64_t begin, end;
  /// Null for an input that nothing aliases.
  std::shared_ptr<GlobalHistory> history;
};

/// One shared array of one block. It is reused by later blocks, to which its stamps are stale.
struct SharedMemory {
  SharedMemory(const kir::Array &array, int warps)
      : elements(array.getBytes() / byteSize(array.type)), data(array.getBytes()), writes(elements),
        readers(elements), unfenced(array.swizzled ? elements : 0),
        reads(new Stamp[elements * warps]) {}

  int64_t elements;
  std::vector<std::byte> data;
  std::vector<Stamp> writes;
  /// For each element, a bit for each warp that has read it since it was written.
  std::vector<uint32_t> readers;
  /// Of an array that TMA can fill: for each element, a bit for each warp whose threads have read
  /// or written it themselves since their last ProxyFence.
  std::vector<uint32_t> unfenced;
  /// By warp, then by element. Valid only where `readers` says so.
  std::unique_ptr<Stamp[]> reads;
  SparseArray<Witnesses> atomics;
};

} // namespace tcc::sim
