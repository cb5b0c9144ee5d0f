// Text as editors save it, made into the one form that the lexer reads.

#pragma once

#include "tcc/IR/LLVM.h"

namespace tcc::frontend {

/// UTF-8 with '\n' line ends and no byte order mark. A byte that is not UTF-8 becomes U+FFFD,
/// which does no harm in a comment.
std::string decode(StringRef bytes);

/// The character at the start of valid UTF-8, and its length in bytes.
std::pair<char32_t, unsigned> firstCharacter(StringRef text);

/// Whether a character beyond ASCII may be part of a name.
bool isLetter(char32_t character);
/// Whether it shows as a blank or as nothing, like the no-break spaces of pasted text.
bool isBlank(char32_t character);
/// Why a character that begins no token is refused, and what to write instead.
std::pair<std::string, std::string> explainCharacter(StringRef text);

} // namespace tcc::frontend
