// What the formats of named tensors share.

#include "Checkpoint.h"

#include "Errors.h"

#include "llvm/ADT/StringExtras.h"

namespace tcc::tool {

StoredTensor Checkpoint::get(const std::string &key) const {
  auto found = tensors.find(key);
  if (found == tensors.end())
    failData("'" + path + "' has no tensor '" + key + "'; " + describeKeys());
  return found->second();
}

std::string Checkpoint::describeKeys() const {
  constexpr size_t MostListed = 5;
  if (tensors.empty())
    return "it has none";
  auto keys = llvm::make_first_range(tensors);
  size_t listed = std::min(tensors.size(), MostListed);
  return "it has " + llvm::join(keys.begin(), std::next(keys.begin(), ptrdiff_t(listed)), ", ") +
         (listed == tensors.size() ? ""
                                   : " and " + std::to_string(tensors.size() - listed) + " more");
}

static decltype(&openNpz) findOpener(StringRef path) {
  return hasSuffix(path, ".safetensors") ? openSafetensors
         : hasSuffix(path, ".npz")       ? openNpz
         : hasSuffix(path, ".json")      ? openShardIndex
                                         : nullptr;
}

bool isCheckpoint(StringRef path) { return findOpener(path) != nullptr; }

Checkpoint openCheckpoint(const std::string &path) { return findOpener(path)(path); }

} // namespace tcc::tool
