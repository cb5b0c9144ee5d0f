// What a counted block finds in the caches of what it has loaded before.
//
// Its warps are run one after another, but on a GPU all resident warps advance together. So the
// bytes that pass through a cache between two loads of a line are those that one warp loads in that
// time, times the warps that share the cache.

#pragma once

#include "Machine.h"

#include "tcc/Simulator/Profile.h"

#include "llvm/ADT/DenseMap.h"

namespace tcc::sim {

/// 128 bytes of a buffer.
struct Line {
  static constexpr int Sectors = 4;
  int64_t number;
  /// A bit for each that is wanted.
  unsigned sectors;
};

class BlockCache {
public:
  explicit BlockCache(const Launch &launch);

  /// Forgets the block before.
  void start(int64_t blockIndex);
  /// Takes the hits from the `traffic` of one request, and adds what was evicted.
  void load(Warp &warp, unsigned buffer, ArrayRef<Line> lines, GlobalTraffic &traffic);

  /// The block reads at `address`.
  void noteAddress(unsigned buffer, int64_t address) { starts[buffer].try_emplace(block, address); }
  /// For `GlobalTraffic::rewinds`.
  int64_t countRewinds(unsigned buffer) const;

private:
  struct Entry {
    unsigned sectors = 0;
    /// Who loaded it last, and its `loadedBytes` then.
    int warp = 0;
    double time = 0;
  };

  const Target &target;
  /// How long a line stays in each cache, in the bytes that one warp loads.
  double timeInL1, timeInL2;
  int64_t block = 0;
  llvm::DenseMap<std::pair<unsigned, int64_t>, Entry> entries;
  /// By buffer and block: where it first read.
  std::map<unsigned, std::map<int64_t, int64_t>> starts;
};

} // namespace tcc::sim
