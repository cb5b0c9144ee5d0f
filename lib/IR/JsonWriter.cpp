// The calls to LLVM's JSON stream. This file is compiled as C++17.

#include "tcc/IR/JsonWriter.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/JSON.h"

#include <cmath>

namespace tcc {

template <typename T>
static llvm::json::Value orNull(const std::optional<T> &value) {
  return value ? llvm::json::Value(*value) : nullptr;
}

JsonWriter::JsonWriter(raw_ostream &os)
    : stream(std::make_unique<llvm::json::OStream>(os, /*IndentSize=*/2)) {}
JsonWriter::~JsonWriter() = default;

void JsonWriter::put(StringRef key, function_ref<void()> value) {
  if (key.empty())
    return value();
  stream->attributeBegin(key);
  value();
  stream->attributeEnd();
}

void JsonWriter::object(StringRef key, function_ref<void()> fields) {
  put(key, [&] { stream->object(fields); });
}
void JsonWriter::array(StringRef key, function_ref<void()> items) {
  put(key, [&] { stream->array(items); });
}
void JsonWriter::text(StringRef key, std::optional<StringRef> value) {
  put(key, [&] { stream->value(orNull(value)); });
}
void JsonWriter::boolean(StringRef key, std::optional<bool> value) {
  put(key, [&] { stream->value(orNull(value)); });
}
void JsonWriter::integer(StringRef key, std::optional<int64_t> value) {
  put(key, [&] { stream->value(orNull(value)); });
}
void JsonWriter::real(StringRef key, std::optional<double> value, const char *format) {
  raw(key, value && std::isfinite(*value) ? printed(llvm::format(format, *value)) : "null");
}
void JsonWriter::raw(StringRef key, StringRef value) {
  put(key, [&] { stream->rawValue(value); });
}

} // namespace tcc
