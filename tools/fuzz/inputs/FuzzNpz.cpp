// Any bytes, as an .npz file, give the tensor `x` or a refusal.

#include "Readers.h"

using namespace tcc::tool;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  allowRefusal([&] { loadAsSeveralTypes(openNpz(asFile(data, size)).get("x")); });
  return 0;
}
