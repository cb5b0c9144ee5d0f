// Prints JSON through llvm::json::OStream. Clang cannot compile LLVM 14's JSON.h as C++20, so one
// file that is compiled as C++17 includes it for the others.

#pragma once

#include "tcc/IR/LLVM.h"

#include <memory>

namespace llvm::json {
class OStream;
} // namespace llvm::json

namespace tcc {

/// Each call prints one value. Its `key` is empty in an array and at the top. An absent value, or a
/// number that is not finite, is `null`.
class JsonWriter {
public:
  explicit JsonWriter(raw_ostream &os);
  ~JsonWriter();

  void object(StringRef key, function_ref<void()> fields);
  void array(StringRef key, function_ref<void()> items);
  /// `value` must be UTF-8.
  void text(StringRef key, std::optional<StringRef> value);
  void boolean(StringRef key, std::optional<bool> value);
  void integer(StringRef key, std::optional<int64_t> value);
  void real(StringRef key, std::optional<double> value, const char *format = "%g");
  /// A value that is JSON already.
  void raw(StringRef key, StringRef value);

private:
  void put(StringRef key, function_ref<void()> value);

  std::unique_ptr<llvm::json::OStream> stream;
};

} // namespace tcc
