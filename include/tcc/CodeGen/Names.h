// The user's names may be any text. These make identifiers of them, and text that is safe to show.

#pragma once

#include "tcc/IR/LLVM.h"

#include "llvm/ADT/StringMap.h"

namespace tcc {

/// Valid UTF-8 on one line. A tab becomes a space; any other control character, invisible
/// character or broken byte becomes `substitute`, by default U+FFFD.
std::string makePrintable(StringRef text, StringRef substitute = "\xef\xbf\xbd");

/// The identifiers in scope. None hides another, but a name is free again once its block ends.
class NameScope {
public:
  /// If `anonymous`, it numbers the identifiers and ignores the wishes.
  explicit NameScope(bool anonymous = false) : anonymous(anonymous) {}

  /// An identifier as near to `wish` as possible that is no keyword, macro or type, and not taken.
  std::string declare(StringRef wish);
  bool contains(StringRef name) const { return nextSuffix.count(name) != 0; }

  /// Runs `body`, then forgets what it declared.
  void nested(function_ref<void()> body);

private:
  bool anonymous;
  /// For each name in scope, the number from which to look for a free variant of it.
  llvm::StringMap<unsigned> nextSuffix;
  struct Declaration {
    std::string name, stem;
    unsigned stemSuffix;
  };
  std::vector<Declaration> declarations;
};

} // namespace tcc
