// How the front end reports a fault in a program. The first one ends the work, so it is thrown;
// the functions of Frontend.h catch it and return its text as an llvm::Error.

#pragma once

#include "tcc/IR/Source.h"

namespace tcc::frontend {

struct Note {
  std::string message;
  /// Nowhere, for advice on the error itself.
  Location location;
};

struct Diagnostic {
  /// Nowhere, until the elaborator fills in the place that it has reached.
  Location location;
  std::string message;
  std::vector<Note> notes;
};

/// Empty `advice` is left out.
[[noreturn]] void fail(const Twine &message, const Twine &advice = "");
[[noreturn]] void fail(Location location, const Twine &message, const Twine &advice = "");

/// `file:line:column: error: ...`, then the line with a caret, then the notes.
llvm::Error render(const Diagnostic &diagnostic, const Source &source);

/// "did you mean 'x'?" for the candidate nearest to `name`, or "" if none is near.
std::string suggest(StringRef name, ArrayRef<StringRef> candidates);

/// "1 axis", "2 axes". The plural defaults to `noun` and an s.
std::string counted(size_t count, StringRef noun, StringRef plural = "");

} // namespace tcc::frontend
