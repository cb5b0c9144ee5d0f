// Parses and checks the values of `--schedule`.

#include "tcc/Schedule/Choices.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

namespace tcc {

llvm::Error checkNames(const Overrides &overrides) {
  static const StringRef Names[] = {
      // clang-format off
      // Fusion and launch.
      "fuse", "fuse_attention", "fewest_elements", "row_parts", "dependent_launch",
      // The memory-bound families.
      "vector", "threads", "unroll", "threads_per_row", "resident", "cluster", "peel", "loose_guards", "stack_rows", "stage",
      "block_reduce", "min_blocks", "split", "combine", "lanes", "tiled", "tile", "pad",
      "bypass", "prefetch",
      // Matmul.
      "loop", "tile_rows", "tile_columns", "tile_depth", "thread_rows", "thread_columns",
      "warp_rows", "warp_columns", "stages", "store_warps", "cluster_columns", "band", "split_depth",
      "blocks", "repack", "as_sums", "fold_results", "in_registers",
      // Attention.
      "tile_keys", "split_keys", "order", "hold_queries", "turns", "lazy", "sum_rounded",
      "scan_mask", "bound_scores",
      // clang-format on
  };
  for (const auto &[name, value] : overrides)
    if (!llvm::is_contained(Names, name))
      return makeError("--schedule has no field '" + name + "'; the fields are " +
                       llvm::join(std::begin(Names), std::end(Names), ", "));
  return llvm::Error::success();
}

void Choices::record(StringRef name, const Twine &value) {
  fields += ((fields.empty() ? "" : " ") + name + "=" + value).str();
}

void Choices::refuse(StringRef name, const Twine &reason) {
  auto found = overrides.find(name);
  std::string value = found == overrides.end() ? "" : "=" + found->second;
  if (refusal.empty())
    refusal = ("--schedule " + name + value + " is impossible: " + reason).str();
}

llvm::Error Choices::takeError() const {
  return refusal.empty() ? llvm::Error::success() : makeError(refusal);
}

int Choices::number(StringRef name, int64_t preferred, int min, int max) {
  int value = static_cast<int>(std::clamp<int64_t>(preferred, min, std::max(min, max)));
  if (auto found = overrides.find(name); found != overrides.end()) {
    int given = 0;
    if (!StringRef(found->second).getAsInteger(10, given) && given >= min && given <= max)
      value = given;
    else if (min >= max)
      refuse(name, "here it can only be " + Twine(min));
    else
      refuse(name, "here it must be a number from " + Twine(min) + " to " + Twine(max));
  }
  record(name, Twine(value));
  return value;
}

int Choices::powerOfTwo(StringRef name, int64_t preferred, int min, int max) {
  int value = number(name, preferred, min, max);
  if (llvm::isPowerOf2_32(value))
    return value;
  refuse(name, "it must be a power of two");
  return min;
}

int Choices::multipleOf(int unit, StringRef name, int64_t preferred, int max) {
  int value = number(name, preferred, unit, max);
  if (value % unit == 0)
    return value;
  refuse(name, "here it must be a multiple of " + Twine(unit));
  return unit;
}

StringRef Choices::oneOf(StringRef name, StringRef preferred, ArrayRef<StringRef> allowed) {
  StringRef value = preferred;
  if (auto found = overrides.find(name); found != overrides.end()) {
    if (const StringRef *given = llvm::find(allowed, found->second); given != allowed.end())
      value = *given;
    else
      refuse(name, "here it must be " + llvm::join(allowed, " or "));
  }
  record(name, value);
  return value;
}

} // namespace tcc
