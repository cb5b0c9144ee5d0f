// Any bytes, as a .npy file, give a tensor or a refusal.

#include "Readers.h"

using namespace tcc::tool;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  allowRefusal([&] { loadAsSeveralTypes(openNpy(InputFile::open(asFile(data, size)))); });
  return 0;
}
