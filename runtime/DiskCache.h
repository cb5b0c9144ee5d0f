// A cache of byte strings on disk, which any number of processes may share.
//
// It takes no locks: an entry appears by an atomic rename, and carries a checksum of its key and
// contents. Nothing here ever fails; whatever goes wrong is a miss.

#pragma once

#include "tcc/IR/LLVM.h"

namespace tcc::rt {

/// A key for the parts, and for this version of tcc.
std::string makeCacheKey(ArrayRef<StringRef> parts);

class DiskCache {
public:
  /// With no folder or no capacity it holds nothing.
  DiskCache(std::string folder, uint64_t capacity)
      : folder(std::move(folder)), capacity(capacity) {}
  /// In TCC_CACHE_DIR, else $XDG_CACHE_HOME/tcc, else ~/.cache/tcc; of TCC_CACHE_MAX_MB.
  static DiskCache fromEnvironment();

  std::optional<std::string> load(StringRef key) const;
  /// Makes room by dropping the entries that were used longest ago.
  void store(StringRef key, StringRef contents) const;

private:
  bool isEnabled() const { return !folder.empty() && capacity != 0; }
  std::string getShard(StringRef key) const;

  std::string folder;
  uint64_t capacity;
};

} // namespace tcc::rt
