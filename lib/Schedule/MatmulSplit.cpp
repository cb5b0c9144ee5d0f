// A split fixes the order of the sum, so it looks only at size classes.

#include "MatmulSplit.h"

#include "WgmmaCost.h"

namespace tcc {

/// TX promises a sum of a million terms 32 partial sums. From here on, a split or a thin loop
/// provides them.
static constexpr int64_t LongSum = 1 << 19, PartialSums = 32;

bool isLongSum(const Group &group, Sizes &sizes) {
  return sizes.atMost(LongSum * group.parts, group.depth);
}

bool fitsTensorCores(const Group &group, const ScheduleContext &context) {
  const SmallVector<TermRef> products = group.getTerms(Term::Contract);
  const DType type = products.front()->operands[0]->type;
  if (llvm::any_of(products, [&](TermRef product) { return product->operands[0]->type != type; }))
    return false;
  if (type == DType::F8E4M3 || type == DType::F8E5M2)
    return context.target.sm >= 89;
  return context.target.sm >= 80 && (byteSize(type) <= 2 || (type == DType::F32 && context.tf32));
}

/// Asks the model about a problem in the middle of this one's size classes.
static int64_t preferredWgmmaParts(const Group &group, ScheduleContext &context) {
  Sizes &sizes = context.program.sizes;
  if (!sizes.knows(group.batch * group.rows * group.columns * group.depth) ||
      sizes.atMost(group.depth, 512))
    return 1;
  auto middle = [&](const Expr &extent, int64_t least, int64_t most) {
    const int64_t bound = classOf(extent, least, most, most, sizes);
    return bound <= 2 * least ? bound : bound / 4 * 3;
  };
  const SmallVector<TermRef> products = group.getTerms(Term::Contract);
  const int64_t count = int64_t(products.size()), bytes = byteSize(products[0]->operands[0]->type);
  // The columns seldom change from call to call, so their classes can be finer.
  int64_t columns = classOf(group.columns, 64, 32768, 32768, sizes);
  for (const int64_t step = columns / 8, least = columns / 2;
       step >= 32 && columns - step > least && sizes.atMost(group.columns, columns - step);)
    columns -= step;
  return chooseWgmmaParts({.batch = middle(group.batch, 1, 128),
                           .rows = middle(group.rows, 64, 16384),
                           .columns = columns * count,
                           .slices = middle(group.depth, 256, 65536) * bytes / SliceBytes,
                           .fewestColumns = 64 * int(count)},
                          context.target);
}

/// Splitting costs a second kernel, so it is for a GPU left mostly idle through a long depth.
static int64_t preferredDepthParts(const Group &group, ScheduleContext &context) {
  Sizes &sizes = context.program.sizes;
  const bool thin = sizes.atMost(group.rows, ThinRows);
  if (!thin && context.target.sm == 90 && fitsTensorCores(group, context))
    return preferredWgmmaParts(group, context);
  const int64_t leastDepth = thin ? 8192 : fitsTensorCores(group, context) ? 1024 : 256;
  const int64_t depth = classOf(group.depth, 2 * leastDepth, 64 * leastDepth, 1, sizes);
  if (depth < 4 * leastDepth)
    return 1;
  auto count = [&](const Expr &extent, int64_t tile) {
    return classOf(extent, tile, 256 * tile, 256 * tile, sizes) / tile;
  };
  const int64_t tiles =
      count(group.batch, 1) * count(group.rows, 128) * count(group.columns, thin ? 16 : 128);
  int64_t parts = 1;
  while (2 * parts * tiles <= context.target.multiprocessors && 2 * parts * leastDepth <= depth)
    parts *= 2;
  return parts >= 4 ? parts : 1;
}

int chooseDepthParts(const Group &group, ScheduleContext &context) {
  if (!group.getTerms(Term::Reduce).empty())
    return 1;
  Sizes &sizes = context.program.sizes;
  int64_t preferred = preferredDepthParts(group, context);
  if (isLongSum(group, sizes) && !sizes.atMost(group.rows, ThinRows))
    preferred = std::max(preferred, PartialSums);
  return context.choices.number("split_depth", preferred, 1, 64);
}

} // namespace tcc
