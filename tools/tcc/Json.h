// JSON from a file that may be anything. Whatever includes this is compiled as C++17.

#pragma once

#include "InputFile.h"

#include "llvm/Support/JSON.h"

namespace tcc::tool {

namespace json = llvm::json;

constexpr uint64_t LongestJson = 100'000'000;

/// The parser recurses, so the depth is bounded before it sees a text.
inline bool isShallow(StringRef text) {
  int depth = 0;
  bool inString = false;
  for (size_t i = 0; i < text.size() && depth < 32; ++i) {
    if (text[i] == '"')
      inString = !inString;
    else if (inString)
      i += text[i] == '\\';
    else
      depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
  }
  return depth < 32;
}

/// `what` is how errors call the text, which came from `file`.
inline json::Object parseObject(const InputFile &file, StringRef text, StringRef what) {
  if (!isShallow(text))
    file.fail(what + " is nested too deeply");
  Expected<json::Value> value = json::parse(text);
  if (!value)
    file.fail(what + " is not JSON: " + llvm::toString(value.takeError()));
  if (!value->getAsObject())
    file.fail(what + " is not a JSON object");
  return std::move(*value->getAsObject());
}

} // namespace tcc::tool
