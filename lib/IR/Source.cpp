// Finds lines in a program's text.

#include "tcc/IR/Source.h"

namespace tcc {

StringRef Source::getLine(unsigned line) const {
  if (line == 0)
    return "";
  StringRef rest = text;
  for (; line > 1 && !rest.empty(); --line)
    rest = rest.split('\n').second;
  return rest.split('\n').first.trim();
}

} // namespace tcc
