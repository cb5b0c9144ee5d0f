// The cards that tcc knows without asking a driver. Limits are those of each compute capability;
// peaks are dense data-sheet figures, with tensor cores accumulating in f32.

#include "tcc/IR/Target.h"

#include "llvm/ADT/StringExtras.h"

using namespace tcc;

namespace {

struct Card {
  const char *name;
  int sm, multiprocessors, threads, blocks, sharedKiB, maxCluster, l2MiB;
  double gigabytes, f64Teraflops, f32Teraflops, tensorTeraflops;
};

/// Ascending by compute capability; the first card of each is its typical one.
constexpr Card Cards[] = {
    // clang-format off
    // name      sm  SMs threads blocks shared cluster L2   GB/s   f64    f32  tensor
    {"T4",       75,  40,  1024,    16,    64,     1,   4,   320,  0.25,   8.1,   65},
    {"A100",     80, 108,  2048,    32,   164,     1,  40,  2039,  9.7,   19.5,  312},
    {"RTX3090",  86,  82,  1536,    16,   100,     1,   6,   936,  0.56,  35.6,   71.2},
    {"A10",      86,  72,  1536,    16,   100,     1,   6,   600,  0.49,  31.2,  125},
    {"RTX4090",  89, 128,  1536,    24,   100,     1,  72,  1008,  1.29,  82.6,  165.2},
    {"L4",       89,  58,  1536,    24,   100,     1,  48,   300,  0.47,  30.3,  121},
    {"L40S",     89, 142,  1536,    24,   100,     1,  96,   864,  1.43,  91.6,  362},
    {"H100",     90, 132,  2048,    32,   228,    16,  50,  3350, 33.5,   66.9,  989.4},
    {"H200",     90, 132,  2048,    32,   228,    16,  50,  4800, 33.5,   66.9,  989.4},
    {"B200",    100, 148,  2048,    32,   228,    16, 126,  7700, 37,     75,   2250},
    {"RTX5090", 120, 170,  1536,    24,   100,     8,  96,  1792,  1.64, 104.8,  209.5},
    // clang-format on
};

Target describe(const Card &card) {
  Target target;
  target.name = card.name;
  target.sm = card.sm;
  target.multiprocessors = card.multiprocessors;
  target.threadsPerMultiprocessor = card.threads;
  target.blocksPerMultiprocessor = card.blocks;
  target.sharedPerMultiprocessor = card.sharedKiB << 10;
  // From sm_80 on, the system keeps 1 KiB of each block's shared memory.
  target.sharedPerBlock = (card.sharedKiB - (card.sm >= 80)) << 10;
  target.maxCluster = card.maxCluster;
  target.l2Bytes = int64_t(card.l2MiB) << 20;
  target.bandwidth = card.gigabytes * 1e9;
  target.f64Flops = card.f64Teraflops * 1e12;
  target.f32Flops = card.f32Teraflops * 1e12;
  target.tensorFlops16 = card.tensorTeraflops * 1e12;
  return target;
}

/// The typical card of the latest known capability that is not later than `sm`.
Target describeCapability(int sm) {
  const Card *nearest = Cards;
  for (const Card &card : Cards)
    if (card.sm <= sm && card.sm > nearest->sm)
      nearest = &card;
  Target target = describe(*nearest);
  if (sm != nearest->sm)
    target.name = "sm_" + std::to_string(sm);
  target.sm = sm;
  return target;
}

} // namespace

Expected<Target> Target::lookup(StringRef name) {
  std::string key;
  for (char c : name)
    if (!StringRef("_- ").contains(c))
      key += llvm::toLower(c);

  for (const Card &card : Cards)
    if (StringRef(card.name).equals_insensitive(key))
      return describe(card);

  StringRef digits = key;
  bool isCapability = digits.consume_front("sm");
  digits.consume_back("a");
  if (unsigned sm = 0; isCapability && !digits.getAsInteger(10, sm) && sm < 1000) {
    if (int(sm) < Cards[0].sm)
      return makeError("'" + name + "' is too old: tcc supports sm_75 and later");
    return describeCapability(int(sm));
  }

  std::string known;
  for (const Card &card : Cards)
    known += ", " + StringRef(card.name).lower();
  return makeError("unknown target '" + name + "': expected sm_75 or later, or one of" +
                   known.substr(1));
}
