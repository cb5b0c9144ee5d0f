// A program's text, and places in it.

#pragma once

#include "tcc/IR/LLVM.h"

namespace tcc {

/// Counted from 1; line 0 is nowhere. Code inlined from the library has its call's location.
struct Location {
  unsigned line = 0, column = 0;
};

struct Source {
  Source(std::string name, std::string text);

  std::string name;
  /// Valid UTF-8 with '\n' line ends, once parsed.
  std::string text;

  /// The line, without its indentation and line end.
  StringRef getLine(unsigned line) const;

private:
  /// Of `text` as the constructor got it.
  std::vector<size_t> lineStarts;
};

} // namespace tcc
