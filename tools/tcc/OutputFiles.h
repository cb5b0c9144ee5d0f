// Writes a command's files whole or not at all, and never over its inputs or over each other.

#pragma once

#include "tcc/IR/AtomicFile.h"

#include <map>

namespace tcc::tool {

/// Each file is written beside its destination, and none takes its place until `commit`. Streams
/// are written at once, where they stand: `-`, descriptors such as /dev/stderr, devices and pipes.
class OutputFiles {
public:
  /// Every output is added before the command opens anything, which would take a descriptor.
  void add(const std::string &path);
  bool isStream(const std::string &path) const { return outputs.at(path).isStream; }
  /// Fails if an output is the file `input`, by whatever name.
  void protect(const std::string &input) const;

  void write(const std::string &path, function_ref<void(raw_ostream &)> print);
  void write(const std::string &path, StringRef bytes) {
    write(path, [&](raw_ostream &os) { os << bytes; });
  }
  void commit();

private:
  struct Output {
    /// How errors call it.
    std::string name;
    /// Where its links lead.
    std::string destination;
    llvm::sys::fs::file_status status;
    bool isStream = false;
    std::optional<int> descriptor;
    std::unique_ptr<AtomicFile> file;
  };
  static Output resolve(const std::string &path);

  std::map<std::string, Output> outputs;
};

} // namespace tcc::tool
