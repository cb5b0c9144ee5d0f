// What the targets for tensor files share.

#pragma once

#include "../../tcc/Checkpoint.h"

#include <sys/mman.h>
#include <unistd.h>

namespace tcc::tool {

/// The path of a file in memory that holds these bytes until the next call.
inline std::string asFile(const uint8_t *data, size_t size) {
  static const int Descriptor = memfd_create("input", 0);
  if (ftruncate(Descriptor, off_t(size)) != 0 || pwrite(Descriptor, data, size, 0) != ssize_t(size))
    llvm::report_fatal_error("cannot write the input");
  return "/proc/self/fd/" + std::to_string(Descriptor);
}

/// A file may be refused, but not because it asked for more memory than there is.
inline void allowRefusal(function_ref<void()> read) {
  try {
    read();
  } catch (const Error &error) {
    if (error.status() != TCC_ERROR_ARGUMENT)
      throw;
  }
}

inline void loadAsSeveralTypes(const StoredTensor &stored) {
  for (DType type : {stored.encoding.type, DType::I32, DType::BF16})
    allowRefusal([&] { stored.load(type, "x"); });
}

} // namespace tcc::tool
