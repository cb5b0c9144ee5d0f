// Any bytes, as the index of a checkpoint, give keys or a refusal. No shard is opened.

#include "Readers.h"

using namespace tcc::tool;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  allowRefusal([&] { openShardIndex(asFile(data, size)).describeKeys(); });
  return 0;
}
