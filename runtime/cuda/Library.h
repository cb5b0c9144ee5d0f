// Finds and loads the libraries of CUDA 12 and 13, in a toolkit or in NVIDIA's Python wheels.

#pragma once

#include "tcc/IR/LLVM.h"

namespace tcc::rt {

constexpr int OldestCuda = 12, NewestCuda = 13;

struct LibrarySpec {
  /// As in `NVRTC`, `nvrtc` and `nvidia-cuda-nvrtc`.
  const char *title, *stem, *wheel;
  /// The stem of a library beside it that it needs and may not find by itself.
  const char *companion;
  /// A copy of CUDA 12 whose companion's name has a lower minor version is the last choice.
  int oldestMinor = 0;
};

class Library {
public:
  /// Locates the library without loading it where it can. Throws, saying how to get it, if there is
  /// none of CUDA `newestMajor` or older.
  Library(const LibrarySpec &spec, int newestMajor);

  const std::string &getPath() const { return path; }
  /// Changes whenever the file is replaced by another version.
  const std::string &getIdentity() const { return identity; }
  /// It stays loaded for the life of the process.
  void load();
  template <typename Pointer>
  void resolve(const char *name, Pointer &pointer) const {
    pointer = reinterpret_cast<Pointer>(getAddress(name));
  }

private:
  void *getAddress(const char *name) const;

  LibrarySpec spec;
  std::string path, identity;
  void *handle = nullptr;
};

} // namespace tcc::rt
