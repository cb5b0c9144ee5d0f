// Turns the compiler's structures into bytes and back. Only the build that wrote the bytes may read
// them, so they have no version and are not checked.

#pragma once

#include "tcc/IR/Expr.h"

#include "llvm/ADT/DenseMap.h"

#include <map>
#include <variant>

namespace tcc::rt {

/// One description of a type, its `transfer`, serves to write it and to read it.
class Archive {
public:
  /// One to write to.
  Archive() = default;
  explicit Archive(std::string bytes) : bytes(std::move(bytes)), position(0) {}

  /// Writes the values, or reads into them.
  template <typename... T>
  void operator()(T &...values) {
    (transfer(*this, const_cast<std::remove_const_t<T> &>(values)), ...);
  }
  void transferBytes(void *address, size_t count);
  void transferExpr(Expr &expr);

  bool isReading() const { return position.has_value(); }
  StringRef getBytes() const { return bytes; }

private:
  void writeAtom(const AtomRef &atom);
  Expr readAtom();

  std::string bytes;
  std::optional<size_t> position;
  /// Expressions share atoms, so each is numbered, and spelled out only the first time.
  llvm::DenseMap<const Atom *, size_t> numbers;
  std::vector<Expr> atoms;
};

/// Describes a struct by all its fields, so that a new field does not compile until it is listed.
#define TCC_ARCHIVE_FIELDS(Type, ...)                                                              \
  static void transfer(Archive &archive, Type &whole) {                                            \
    auto &[__VA_ARGS__] = whole;                                                                   \
    archive(__VA_ARGS__);                                                                          \
  }

inline void transfer(Archive &archive, Expr &expr) { archive.transferExpr(expr); }

template <typename T>
requires std::is_arithmetic_v<T> || std::is_enum_v<T>
void transfer(Archive &archive, T &value) { archive.transferBytes(&value, sizeof value); }

template <typename List, typename = decltype(List().resize(0))>
void transfer(Archive &archive, List &list) {
  size_t size = list.size();
  archive(size);
  list.resize(size);
  for (auto &element : list)
    archive(element);
}

template <typename Key, typename Value, typename Less>
void transfer(Archive &archive, std::map<Key, Value, Less> &map) {
  std::vector<std::pair<Key, Value>> entries(map.begin(), map.end());
  archive(entries);
  map.insert(entries.begin(), entries.end());
}

template <typename First, typename Second>
void transfer(Archive &archive, std::pair<First, Second> &pair) {
  archive(pair.first, pair.second);
}

template <typename T>
void transfer(Archive &archive, std::optional<T> &optional) {
  bool isSet = optional.has_value();
  archive(isSet);
  if (isSet)
    archive(optional ? *optional : optional.emplace());
}

/// What was shared is read as copies.
template <typename T>
void transfer(Archive &archive, std::shared_ptr<const T> &pointer) {
  bool isSet = pointer != nullptr;
  archive(isSet);
  if (isSet)
    archive(*(pointer ? pointer : pointer = std::make_shared<T>()));
}

template <typename... T>
void transfer(Archive &archive, std::variant<T...> &variant) {
  size_t index = variant.index();
  archive(index);
  if (archive.isReading())
    variant = std::array{std::variant<T...>(T())...}[index];
  std::visit(std::ref(archive), variant);
}

} // namespace tcc::rt
