// Writes a command's files whole or not at all.

#pragma once

#include "tcc/IR/LLVM.h"

namespace tcc::tool {

/// Each file is written beside its destination, and none takes its place until `commit`.
class OutputFiles {
public:
  OutputFiles() = default;
  ~OutputFiles();
  OutputFiles(const OutputFiles &) = delete;
  OutputFiles &operator=(const OutputFiles &) = delete;

  /// `-` is the standard output. It, devices and pipes are written at once.
  void write(const std::string &path, function_ref<void(raw_ostream &)> print);
  void write(const std::string &path, StringRef bytes) {
    write(path, [&](raw_ostream &os) { os << bytes; });
  }
  void commit();

private:
  struct Pending {
    std::string temporary, destination;
  };
  std::vector<Pending> pending;
};

} // namespace tcc::tool
