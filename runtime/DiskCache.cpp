// The disk cache. Entries are spread over sixteen folders by their key's first digit, each with its
// share of the capacity, so that a store looks at only a sixteenth of them.

#include "DiskCache.h"

#include "Environment.h"
#include "tcc/IR/AtomicFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SHA256.h"

#include <sys/time.h>

namespace fs = llvm::sys::fs;

namespace tcc::rt {

constexpr unsigned Shards = 16, DigestLength = 64;

static std::string digest(ArrayRef<StringRef> parts) {
  std::string joined;
  for (StringRef part : parts)
    joined += (Twine(part.size()) + ":" + part).str();
  return llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(joined)), /*LowerCase=*/true);
}

std::string makeCacheKey(ArrayRef<StringRef> parts) {
  SmallVector<StringRef> all = {"tcc " TCC_VERSION};
  llvm::append_range(all, parts);
  return digest(all);
}

DiskCache DiskCache::fromEnvironment() {
  uint32_t megabytes = 0;
  if (getVariable("TCC_CACHE_MAX_MB").getAsInteger(10, megabytes))
    megabytes = 512;
  std::string folder = getVariable("TCC_CACHE_DIR").str();
  if (StringRef base = getVariable("XDG_CACHE_HOME"); folder.empty() && !base.empty())
    folder = base.str() + "/tcc";
  if (StringRef home = getVariable("HOME"); folder.empty() && !home.empty())
    folder = home.str() + "/.cache/tcc";
  return {folder, uint64_t(megabytes) << 20};
}

std::string DiskCache::getShard(StringRef key) const { return folder + "/" + key.front(); }

std::optional<std::string> DiskCache::load(StringRef key) const {
  std::string path = getShard(key) + "/" + key.str();
  if (!isEnabled() || !fs::is_regular_file(path))
    return std::nullopt;
  // Volatile, so that it is read and not mapped: a mapping faults if the file is cut short.
  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/true,
                                          /*IsVolatile=*/true);
  if (!file)
    return std::nullopt;
  StringRef bytes = (*file)->getBuffer(), contents = bytes.substr(DigestLength);
  if (bytes.take_front(DigestLength) != digest({key, contents}))
    return std::nullopt;
  utimes(path.c_str(), nullptr);
  return contents.str();
}

/// Whether the file is an entry, or one that is being written. Nothing else is ever removed.
static bool isOurs(StringRef path) {
  StringRef name = llvm::sys::path::filename(path);
  return name.consume_front(AtomicFile::Prefix) ||
         (name.size() == DigestLength && llvm::all_of(name, llvm::isHexDigit));
}

/// A file that a killed writer left behind ages out like any entry.
static void trim(const std::string &shard, uint64_t capacity) {
  std::vector<std::tuple<llvm::sys::TimePoint<>, uint64_t, std::string>> files;
  uint64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator it(shard, error), end; !error && it != end; it.increment(error)) {
    if (auto status = it->status(); status && isOurs(it->path())) {
      files.emplace_back(status->getLastModificationTime(), status->getSize(), it->path());
      total += status->getSize();
    }
  }
  if (total <= capacity)
    return;
  llvm::sort(files);
  for (const auto &[used, size, path] : files)
    if (total > capacity && !fs::remove(path))
      total -= size;
}

void DiskCache::store(StringRef key, StringRef contents) const {
  // Entries are code that this user's GPU will run, so a new folder is private.
  std::string shard = getShard(key), path = shard + "/" + key.str();
  if (!isEnabled() || fs::create_directories(shard, /*IgnoreExisting=*/true, fs::owner_all))
    return;

  if (AtomicFile file(path); !file.write([&](raw_ostream &os) {
        os << digest({key, contents}) << contents;
      }))
    file.commit();
  trim(shard, capacity / Shards);
}

} // namespace tcc::rt
