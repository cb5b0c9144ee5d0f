// Finds lines in a program's text.

#include "tcc/IR/Source.h"

namespace tcc {

Source::Source(std::string name, std::string text) : name(std::move(name)), text(std::move(text)) {
  for (size_t start = 0; start < this->text.size();) {
    lineStarts.push_back(start);
    start = std::min(this->text.find('\n', start), this->text.size()) + 1;
  }
}

StringRef Source::getLine(unsigned line) const {
  if (line == 0 || line > lineStarts.size())
    return "";
  return StringRef(text).substr(lineStarts[line - 1]).split('\n').first.trim();
}

} // namespace tcc
