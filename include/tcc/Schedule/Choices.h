// The decisions of one schedule, each of which `--schedule NAME=VALUE` can override.

#pragma once

#include "tcc/IR/LLVM.h"

#include <map>

namespace tcc {

using Overrides = std::map<std::string, std::string, std::less<>>;

/// Refuses a name that no schedule has.
llvm::Error checkNames(const Overrides &overrides);

class Choices {
public:
  explicit Choices(const Overrides &overrides) : overrides(overrides) {}

  // Each gives the override if there is a valid one, else `preferred`, and records the field.
  int number(StringRef name, int64_t preferred, int min, int max);
  int powerOfTwo(StringRef name, int64_t preferred, int min, int max);
  int multipleOf(int unit, StringRef name, int64_t preferred, int max);
  bool flag(StringRef name, bool preferred) { return number(name, preferred, 0, 1) != 0; }
  StringRef oneOf(StringRef name, StringRef preferred, ArrayRef<StringRef> allowed);
  /// `names` has one for each enumerator; an empty one is not allowed here.
  template <typename Enum>
  Enum enumerator(StringRef name, Enum preferred, ArrayRef<StringRef> names) {
    SmallVector<StringRef> allowed(names.begin(), names.end());
    llvm::erase_if(allowed, [](StringRef each) { return each.empty(); });
    const StringRef chosen = oneOf(name, names[static_cast<size_t>(preferred)], allowed);
    return static_cast<Enum>(llvm::find(names, chosen) - names.begin());
  }

  bool isOverridden(StringRef name) const { return overrides.count(name) != 0; }
  /// Rejects the override of `name`. Only the first refusal is reported.
  void refuse(StringRef name, const Twine &reason);
  llvm::Error takeError() const;

  /// The fields recorded since the last call, as `name=value name=value`.
  std::string takeFields() { return std::exchange(fields, {}); }

private:
  void record(StringRef name, const Twine &value);

  const Overrides &overrides;
  std::string fields, refusal;
};

} // namespace tcc
