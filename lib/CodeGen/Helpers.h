// The device helpers: the pieces of device/*.cuh, of which a file gets only those that it uses.

#pragma once

#include "tcc/IR/LLVM.h"

#include <map>

namespace tcc::cuda {

class Helpers {
public:
  using Holes = std::map<std::string, std::string, std::less<>>;

  /// Notes that the kernels mention `name`, which need not be a helper.
  void use(StringRef name);
  /// Adds a copy of the piece `pattern` with its holes filled, once for each `${name}`.
  void instantiate(StringRef pattern, const Holes &holes);

  /// The pieces used and those that they need, in order, each followed by an empty line.
  std::string print() const;

private:
  /// By the piece's position, then by the name of the instance.
  std::map<std::pair<size_t, std::string>, std::string> used;

  void add(size_t position, const std::string &name, std::string text);
};

} // namespace tcc::cuda
