// Decoding of source files, and the characters beyond ASCII that turn up in them.

#include "Encoding.h"

#include "../Diagnostic.h"
#include "../Limits.h"

#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Format.h"

namespace tcc::frontend {

static const llvm::UTF8 *bytesOf(const char *text) {
  return reinterpret_cast<const llvm::UTF8 *>(text);
}

std::string decode(StringRef bytes) {
  if (bytes.size() > MaxSourceBytes)
    fail(Location{1, 1}, "the file is too large: the source limit is 4 MiB");
  std::string converted;
  if (llvm::hasUTF16ByteOrderMark({bytes.data(), bytes.size()})) {
    // LLVM reads whole units, so it gets an aligned copy.
    if (!llvm::convertUTF16ToUTF8String(std::vector<char>(bytes.begin(), bytes.end()), converted))
      fail("the file looks like UTF-16, but is cut short or damaged", "save it as UTF-8");
    bytes = converted;
  }
  bytes.consume_front("\xEF\xBB\xBF");
  bytes.consume_back("\x1A"); // The end-of-file mark of DOS tools.
  if (bytes.find('\0') != StringRef::npos)
    fail("this is a binary file, or text in UTF-32 or in UTF-16 with no byte order mark: it holds "
         "a zero byte",
         "save TX source as UTF-8");

  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    if (bytes[0] == '\r') {
      bytes = bytes.drop_front();
      if (bytes.take_front() != "\n" && bytes.take_front(2) != "\r\n")
        text += '\n';
      continue;
    }
    bool valid = uint8_t(bytes[0]) < 0x80 ||
                 llvm::isLegalUTF8Sequence(bytesOf(bytes.begin()), bytesOf(bytes.end()));
    unsigned length = valid ? llvm::getNumBytesForUTF8(bytes[0]) : 1;
    text += valid ? bytes.take_front(length) : "\xEF\xBF\xBD";
    bytes = bytes.drop_front(length);
  }
  return text;
}

std::pair<char32_t, unsigned> firstCharacter(StringRef text) {
  const llvm::UTF8 *position = bytesOf(text.begin());
  llvm::UTF32 character = 0;
  llvm::convertUTF8Sequence(&position, bytesOf(text.end()), &character, llvm::strictConversion);
  return {character, llvm::getNumBytesForUTF8(text[0])};
}

bool isLetter(char32_t character) {
  // Everything but the blocks of punctuation, symbols and controls.
  constexpr std::pair<char32_t, char32_t> letters[] = {
      {0xAA, 0xAA},     {0xB5, 0xB5},     {0xBA, 0xBA},       {0xC0, 0xD6},      {0xD8, 0xF6},
      {0xF8, 0x1FFF},   {0x2100, 0x214F}, {0x2C00, 0x2DFF},   {0x3040, 0xD7FF},  {0xF900, 0xFDFF},
      {0xFE70, 0xFEFC}, {0xFF66, 0xFFDC}, {0x10000, 0x1EFFF}, {0x20000, 0x3FFFF}};
  return llvm::any_of(
      letters, [&](auto range) { return character >= range.first && character <= range.second; });
}

bool isBlank(char32_t character) {
  return character == ' ' || character == '\t' || character == '\f' || character == 0xA0 ||
         (character >= 0x2000 && character <= 0x200B) || character == 0x202F ||
         character == 0x2060 || character == 0x3000 || character == 0xFEFF;
}

/// The ASCII that a word processor or an input method replaced by `character`.
static std::string plainForm(char32_t character) {
  if (character > 0xFF00 && character < 0xFF5F)
    return std::string(1, char(character - 0xFEE0));
  constexpr std::pair<std::u32string_view, const char *> forms[] = {
      {U"‐‑‒–—−", "-"}, {U"×·⋅∗", "*"}, {U"÷∕", "/"},  {U"…", "..."}, {U"→", "->"}, {U"≤", "<="},
      {U"≥", ">="},     {U"≠", "!="},   {U"²", "**2"}, {U"³", "**3"}, {U"∞", "inf"}};
  for (auto [fancy, plain] : forms)
    if (fancy.find(character) != fancy.npos)
      return plain;
  return "";
}

std::pair<std::string, std::string> explainCharacter(StringRef text) {
  auto [character, length] = firstCharacter(text);
  std::string shown = "'" + text.take_front(length).str() + "'";
  std::string code = "U+" + printed(llvm::format_hex_no_prefix(character, 4, /*Upper=*/true));
  if (character == 0xFFFD)
    return {"this byte is not valid UTF-8", "save the file as UTF-8"};
  if (character >= 0x2018 && character <= 0x201F)
    return {shown + " is a smart quote (" + code + ")", "write a plain \" instead"};
  if (text.take_front(3) == "```")
    return {"'```' is a Markdown code fence", "keep only the lines between the fences"};
  if (character == 0x1B)
    return {"this is a terminal's colour code (U+001B)", "save the program as plain text"};
  if (character == '!')
    return {"unexpected '!'", "write '~mask' for a tensor, or 'not' for a compile-time value"};
  if (std::string plain = plainForm(character); !plain.empty())
    return {"unexpected character " + shown + " (" + code + ")", "write '" + plain + "' instead"};
  bool visible = (character > ' ' && character < 0x7F) ||
                 (character > 0xA0 && (character < 0x2000 || character > 0x206F));
  return {"unexpected character " + (visible ? shown + " (" + code + ")" : code), ""};
}

} // namespace tcc::frontend
