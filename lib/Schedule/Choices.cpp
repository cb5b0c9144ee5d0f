// Parses and checks the values of `--schedule`.

#include "tcc/Schedule/Choices.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

#include <set>

namespace tcc {

/// Decided before there are groups, or where they are still being merged.
static constexpr StringRef ProgramFields[] = {"fuse",           "fuse_attention", "fewest_elements",
                                              "row_parts",      "fold_results",   "online_softmax",
                                              "share_launches", "chunk_elements"};

static constexpr StringRef GroupFields[] = {
    // clang-format off
    "dependent_launch",
    // The memory-bound families.
    "vector", "threads", "unroll", "threads_per_row", "resident", "cluster", "peel", "loose_guards", "stack_rows", "stack_planes",
    "stage",
    "block_reduce", "min_blocks", "split", "combine", "lanes", "tiled", "tile", "pad",
    "bypass", "prefetch", "keep_exp", "write_out", "stack_phases", "look_back", "reorder",
    // Histogram.
    "private_bins", "copies",
    // Matmul.
    "loop", "tile_rows", "tile_columns", "tile_depth", "thread_rows", "thread_columns",
    "warp_rows", "warp_columns", "stages", "store_warps", "cluster_columns", "band", "split_depth",
    "blocks", "repack", "as_sums", "in_registers", "preload", "evict_first",
    // Attention.
    "tile_keys", "split_keys", "order", "hold_queries", "turns", "lazy", "sum_rounded",
    "scan_mask", "bound_scores", "pair", "overlap", "stage_keys", "head_warps", "keep_bytes",
    // clang-format on
};

/// The group, which is empty for all of them, and the name.
static std::pair<StringRef, StringRef> splitKey(StringRef key) {
  return key.contains(' ') ? key.split(' ') : std::pair(StringRef(), key);
}

static bool isGroupName(StringRef text) {
  auto isCount = [](StringRef digits) {
    unsigned count = 0;
    return !digits.getAsInteger(10, count) && digits.front() != '0';
  };
  auto [fused, added] = text.split('.');
  return isCount(fused) && (fused == text || isCount(added));
}

/// The words of a setting. Of a whole listing, only the lines that start with `schedule` count.
static SmallVector<StringRef> splitSetting(StringRef setting) {
  SmallVector<StringRef> lines, words;
  llvm::SplitString(setting, lines, "\r\n");
  auto isSchedule = [](StringRef line) { return llvm::getToken(line).first == "schedule"; };
  const bool isListing =
      llvm::getToken(setting).first == "target" || llvm::any_of(lines, isSchedule);
  for (StringRef line : lines)
    if (!isListing || isSchedule(line))
      llvm::SplitString(line.split('#').first, words);
  return words;
}

Expected<Overrides> parseOverrides(ArrayRef<StringRef> settings) {
  SmallVector<StringRef> words;
  for (StringRef setting : settings)
    words.append(splitSetting(setting));
  Overrides overrides;
  StringRef group;
  for (size_t i = 0; i < words.size(); ++i) {
    const StringRef word = words[i];
    auto [name, value] = word.split('=');
    const bool isFamily =
        name == word && ((i > 0 && words[i - 1] == "schedule") ||
                         (i + 1 < words.size() && words[i + 1].find("group=") == 0));
    if (word == "schedule" || word == "group=all") {
      group = "";
    } else if (isFamily) {
      continue;
    } else if (name.empty() || value.empty()) {
      return makeError("expected NAME=VALUE, not '" + word + "'");
    } else if (name != "group") {
      const bool isForAll = group.empty() || llvm::is_contained(ProgramFields, name);
      overrides[isForAll ? name.str() : getOverrideKey(group, name)] = value.str();
    } else if (group = value; !isGroupName(group)) {
      return makeError("expected group=all, or a number such as 2 or 2.1, not '" + word + "'");
    }
  }
  return overrides;
}

llvm::Error checkNames(const Overrides &overrides) {
  for (const auto &[key, value] : overrides)
    if (StringRef name = splitKey(key).second;
        !llvm::is_contained(ProgramFields, name) && !llvm::is_contained(GroupFields, name))
      return makeError("--schedule has no field '" + name + "'; the fields are " +
                       llvm::join(ArrayRef<StringRef>(ProgramFields), ", ") + ", " +
                       llvm::join(ArrayRef<StringRef>(GroupFields), ", "));
  return llvm::Error::success();
}

std::string printOverrides(const Overrides &overrides, bool onlyThose) {
  SmallVector<std::string> forAll, forOne;
  StringRef last;
  for (const auto &[key, value] : overrides) {
    auto [group, name] = splitKey(key);
    if (!group.empty() && group != std::exchange(last, group))
      forOne.push_back(("group=" + group).str());
    (group.empty() ? forAll : forOne).push_back((name + "=" + value).str());
  }
  if (!onlyThose)
    forAll.append(forOne);
  return llvm::join(forAll, " ");
}

Decisions Choices::forGroup(function_ref<void()> decide) {
  Decisions outer = std::exchange(current, {});
  if (outer.group.empty()) {
    current.group = std::to_string(++groups);
    added = 0;
  } else {
    current.group = std::to_string(groups) + "." + std::to_string(++added);
  }
  decide();
  return std::exchange(current, std::move(outer));
}

Overrides::const_iterator Choices::find(StringRef name) const {
  auto own = overrides.find(getOverrideKey(current.group, name));
  return own != overrides.end() ? own : overrides.find(name);
}

void Choices::record(StringRef name, const Twine &value) {
  current.fields += ((current.fields.empty() ? "" : " ") + name + "=" + value).str();
}

void Choices::refuse(StringRef name, const Twine &reason) {
  auto found = find(name);
  if (refusal.empty())
    refusal = ("--schedule " + (found == overrides.end() ? name.str() : printOverrides({*found})) +
               " is impossible: " + reason)
                  .str();
}

void Choices::refuseOtherGroups() {
  // An added group is not missed, so that one can paste a split's lines and then edit the split.
  for (const auto &[key, value] : overrides)
    if (unsigned group = 0;
        !splitKey(key).first.split('.').first.getAsInteger(10, group) && group > groups)
      refuse(key, "the program has " + Twine(groups) + (groups == 1 ? " group" : " groups"));
}

llvm::Error Choices::takeError() const {
  return refusal.empty() ? llvm::Error::success() : makeError(refusal);
}

int Choices::choose(StringRef name, int64_t preferred, int min, int max, int step,
                    function_ref<bool(int)> isAllowed, const Twine &rule) {
  max = std::max(min, max);
  int value = static_cast<int>(std::clamp<int64_t>(preferred, min, max));
  if (auto found = find(name); found != overrides.end()) {
    int given = 0;
    if (!StringRef(found->second).getAsInteger(10, given) && given >= min && given <= max)
      value = given;
    else if (min == max)
      refuse(name, "here it can only be " + Twine(min));
    else
      refuse(name, "here it must be a number from " + Twine(min) + " to " + Twine(max));
  }
  if (!isAllowed(value)) {
    refuse(name, rule);
    value = min;
  }
  record(name, Twine(value));

  // One step more or less makes a difference only among the first few.
  const int64_t taken = value, near = taken <= int64_t(8) * step ? step : 0;
  for (int64_t other : std::set{taken / 2, taken - near, taken + near, taken * 2})
    if (other != taken && other >= min && other <= max && isAllowed(int(other)))
      current.alternatives.emplace_back(name, std::to_string(other));
  return value;
}

int Choices::number(StringRef name, int64_t preferred, int min, int max) {
  return choose(
      name, preferred, min, max, 1, [](int) { return true; }, "");
}

int Choices::powerOfTwo(StringRef name, int64_t preferred, int min, int max) {
  return choose(name, preferred, min, max, 0, llvm::isPowerOf2_32, "it must be a power of two");
}

int Choices::multipleOf(int unit, StringRef name, int64_t preferred, int max) {
  return choose(
      name, preferred, unit, max, unit, [&](int value) { return value % unit == 0; },
      "here it must be a multiple of " + Twine(unit));
}

StringRef Choices::oneOf(StringRef name, StringRef preferred, ArrayRef<StringRef> allowed) {
  StringRef value = preferred;
  if (auto found = find(name); found != overrides.end()) {
    if (const StringRef *given = llvm::find(allowed, found->second); given != allowed.end())
      value = *given;
    else
      refuse(name, "here it must be " + llvm::join(allowed, " or "));
  }
  record(name, value);
  for (StringRef other : allowed)
    if (other != value)
      current.alternatives.emplace_back(name, other);
  return value;
}

} // namespace tcc
