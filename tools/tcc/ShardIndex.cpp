// The index of a sharded checkpoint: JSON whose `weight_map` names, for each tensor, the
// .safetensors file beside it that holds it. A shard is opened when one of its tensors is.

#include "Checkpoint.h"
#include "Errors.h"
#include "Json.h"

#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Path.h"

namespace tcc::tool {

static json::Object readIndex(const InputFile &file) {
  if (file.getSize() > LongestJson)
    file.fail("it is too large for the index of a checkpoint");
  std::string bytes = file.read(0, file.getSize()), converted;
  ArrayRef<char> units(bytes.data(), bytes.size());
  bool isWide =
      llvm::hasUTF16ByteOrderMark(units) && llvm::convertUTF16ToUTF8String(units, converted);
  StringRef text = isWide ? converted : bytes;
  text.consume_front("\xEF\xBB\xBF");
  if (!text.contains('{'))
    file.failFormat("JSON");
  return parseObject(file, text, "it");
}

Checkpoint openShardIndex(const std::string &path) {
  std::shared_ptr<const InputFile> file = InputFile::open(path);
  json::Object index = readIndex(*file);
  const json::Object *weights = index.getObject("weight_map");
  if (!weights)
    file->fail("it has no 'weight_map', so it is not the index of a checkpoint");

  Checkpoint checkpoint = {path};
  std::map<std::string, std::shared_ptr<std::optional<Checkpoint>>> shards;
  for (const auto &weight : *weights) {
    std::string key = weight.first.str();
    auto name = weight.second.getAsString();
    if (!name)
      file->fail("its 'weight_map' names no file for '" + key + "'");
    llvm::SmallString<128> beside(
        llvm::sys::path::is_absolute(*name) ? "" : llvm::sys::path::parent_path(path));
    llvm::sys::path::append(beside, *name);
    std::string shardPath(beside);
    auto &shard = shards[shardPath];
    if (!shard) {
      shard = std::make_shared<std::optional<Checkpoint>>();
      checkpoint.shards.push_back(shardPath);
    }
    checkpoint.tensors[key] = [path, shardPath, shard, key] {
      try {
        if (!*shard)
          *shard = openSafetensors(shardPath);
        return (*shard)->get(key);
      } catch (const Error &error) {
        failData("'" + path + "' names a shard for '" + key + "', but " + error.what());
      }
    };
  }
  return checkpoint;
}

} // namespace tcc::tool
