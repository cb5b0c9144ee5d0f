// Bytes to read, from a file or from a member of an archive.

#pragma once

#include "tcc/IR/LLVM.h"

#include <memory>

namespace tcc::tool {

/// Every read is checked against the size.
class InputFile {
public:
  /// A regular file.
  static std::shared_ptr<const InputFile> open(const std::string &path);

  virtual ~InputFile() = default;
  InputFile(const InputFile &) = delete;
  InputFile &operator=(const InputFile &) = delete;

  const std::string &getPath() const { return path; }
  uint64_t getSize() const { return size; }
  void requireRange(uint64_t offset, uint64_t count) const;
  void read(uint64_t offset, uint64_t count, void *to) const;
  std::string read(uint64_t offset, uint64_t count) const;
  /// A little-endian number of `bytes` bytes.
  uint64_t readNumber(uint64_t offset, unsigned bytes) const;
  [[noreturn]] void fail(const Twine &problem) const;
  /// Says that it is not of `format`, and what it seems to be instead.
  [[noreturn]] void failFormat(StringRef format) const;

protected:
  InputFile(std::string path, uint64_t size) : path(std::move(path)), size(size) {}

private:
  /// The range is within the size, and not empty.
  virtual void fetch(uint64_t offset, uint64_t count, char *to) const = 0;

  std::string path;
  uint64_t size;
};

/// `suffix` is in lower case, and `path` in any.
inline bool hasSuffix(StringRef path, StringRef suffix) {
  return path.take_back(suffix.size()).equals_insensitive(suffix);
}

} // namespace tcc::tool
