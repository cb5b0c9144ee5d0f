// Cuts the embedded device code into pieces, and follows the mentions from one to another.

#include "Helpers.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

namespace tcc::cuda {
namespace {

constexpr const char *Files[] = {
// clang-format off
#include "Types.cuh.inc"
,
#include "Arithmetic.cuh.inc"
,
#include "Memory.cuh.inc"
,
#include "Synchronization.cuh.inc"
,
#include "Matrix.cuh.inc"
    // clang-format on
};

struct Piece {
  size_t position;
  StringRef text;
};

const llvm::StringMap<Piece> &getPieces() {
  static const llvm::StringMap<Piece> Pieces = [] {
    llvm::StringMap<Piece> pieces;
    for (StringRef file : Files) {
      SmallVector<StringRef> parts;
      file.split(parts, "\n//: ");
      for (StringRef part : llvm::drop_begin(parts)) {
        auto [name, text] = part.split('\n');
        pieces.try_emplace(name, Piece{pieces.size(), text.rtrim()});
      }
    }
    return pieces;
  }();
  return Pieces;
}

/// Visits the identifiers outside comments and strings.
void forEachIdentifier(StringRef code, function_ref<void(StringRef)> visit) {
  while (!code.empty()) {
    const StringRef word = code.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
    if (!word.empty())
      visit(word);
    if (code.consume_front("//"))
      code = code.split('\n').second;
    else if (code.consume_front("\""))
      code = code.split('"').second;
    else
      code = code.drop_front(std::max<size_t>(word.size(), 1));
  }
}

} // namespace

void Helpers::add(size_t position, const std::string &name, std::string text) {
  auto [entry, isNew] = used.try_emplace({position, name}, std::move(text));
  if (isNew)
    forEachIdentifier(entry->second, [&](StringRef word) { use(word); });
}

void Helpers::use(StringRef name) {
  auto found = getPieces().find(name);
  if (found == getPieces().end() || used.count({found->second.position, ""}))
    return;
  if (!found->second.text.contains("${"))
    add(found->second.position, "", found->second.text.str());
}

void Helpers::instantiate(StringRef pattern, const Holes &holes) {
  const Piece &piece = getPieces().find(pattern)->second;
  SmallVector<StringRef> parts;
  piece.text.split(parts, "${");
  std::string text = parts.front().str();
  for (StringRef part : llvm::drop_begin(parts)) {
    auto [hole, rest] = part.split('}');
    text.append(holes.at(hole.str())).append(rest);
  }
  add(piece.position, holes.at("name"), std::move(text));
}

std::string Helpers::print() const {
  std::string text;
  for (const auto &entry : used)
    text.append(entry.second).append("\n\n");
  return text;
}

} // namespace tcc::cuda
