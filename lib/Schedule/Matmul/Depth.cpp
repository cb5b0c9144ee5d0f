// Into how many parts a matmul's depth is split. A split fixes the order of the sum, so it looks
// only at size classes.

#include "Preparation.h"

#include "WgmmaCost.h"

#include "tcc/Rewrites/Rewrites.h"

#include "llvm/Support/SaveAndRestore.h"

namespace tcc {

/// TX promises a sum of a million terms 32 partial sums. From here on, a split or a thin loop
/// provides them.
static constexpr int64_t LongSum = 1 << 19, PartialSums = 32;

bool isLongSum(const Group &group, Sizes &sizes) {
  const int64_t parts = *group.parts.getConstant();
  return sizes.atMost(LongSum * (parts < PartialSums ? 1 : parts), group.depth);
}

/// Asks the model about problems in the middle of this one's size classes, and with the most rows
/// of its class, a power of two.
static int64_t preferredWgmmaParts(const Group &group, const MatmulProblem &problem,
                                   ScheduleContext &context) {
  Sizes &sizes = context.program.sizes;
  if (!sizes.knows(group.batch * group.rows * group.columns * group.depth) ||
      sizes.atMost(group.depth, 512))
    return 1;
  auto middle = [&](const Expr &extent, int64_t least, int64_t most) {
    const int64_t bound = classOf(extent, least, most, most, sizes);
    return bound <= 2 * least ? bound : bound / 4 * 3;
  };
  const SmallVector<TermRef> products = group.getContractions();
  const int64_t count = int64_t(products.size()), bytes = byteSize(products[0]->operands[0]->type);
  auto finely = [&](const Expr &extent, int64_t most) {
    int64_t bound = classOf(extent, 64, most, most, sizes);
    for (const int64_t step = bound / 8, least = bound / 2;
         step >= 32 && bound - step > least && sizes.atMost(extent, bound - step);)
      bound -= step;
    return bound;
  };
  WgmmaProblem typical = describeForWgmma(group, problem, sizes);
  typical.batch = middle(group.batch, 1, 128);
  typical.rows = middle(group.rows, 64, 16384);
  // The columns seldom change from call to call, so their classes can be finer.
  typical.columns = finely(group.columns, 32768) * count;
  typical.slices = middle(group.depth, 256, 1 << 20) * bytes / SliceBytes;
  // These are known only where a size is a constant, which must not change the bits.
  typical.left.pitch = typical.right.pitch = 0;
  // In the gradient of a convolution's weight only the depth changes, and one wave takes it all.
  if (llvm::any_of(problem.operands, [&](const MatmulOperand &operand) {
        return !operand.alongDepth && readsWindows(operand.value, sizes);
      })) {
    typical.rows = *sizes.pin(group.rows);
    typical.columns = *sizes.pin(group.columns) * count;
    return chooseWgmmaParts(typical, context.target);
  }
  // With a few deep tiles, a poor split can cost half as much again, which is worth more classes.
  if (typical.slices >= 96 && typical.batch * typical.rows * typical.columns <= 1 << 22) {
    typical.rows = finely(group.rows, 16384);
    return chooseWgmmaParts(typical, context.target);
  }
  WgmmaProblem tallest = typical;
  tallest.rows = classOf(group.rows, 64, 16384, 16384, sizes);
  return chooseWgmmaParts({typical, tallest}, context.target);
}

/// Splitting costs a second kernel, so it is for a GPU left mostly idle through a long depth.
static int64_t preferredDepthParts(const Group &group, ScheduleContext &context) {
  Sizes &sizes = context.program.sizes;
  const llvm::SaveAndRestore estimating(sizes.isEstimating, true);
  const bool tensorCores = fitsTensorCores(group, context);
  const bool across = runsAcrossDepth(group, Axis::Column);
  const bool thin =
      sizes.atMost(group.rows, tensorCores && !across ? ThinRows : mostStreamedRows(tensorCores));
  // Windows that `wgmma` cannot read run on `mma`, where several blocks share a multiprocessor.
  const bool slides = llvm::any_of(group.getContractions().front()->operands,
                                   [&](TermRef value) { return readsWindows(value, sizes); });
  constexpr int64_t VeryDeep = 1 << 16;
  const bool isVeryDeep = !thin && sizes.atMost(VeryDeep, group.depth);
  if (!thin && context.target.sm == 90 && tensorCores)
    if (const MatmulProblem problem = analyzeMatmul(group, context.program, VectorBytes);
        !(slides || isVeryDeep) ||
        llvm::all_of(problem.operands, std::mem_fn(&MatmulOperand::suitsWgmma)))
      return preferredWgmmaParts(group, problem, context);
  // The few blocks of a router, or of a low-rank factor, would only wait for one load after
  // another.
  auto isNarrow = [&] {
    return tensorCores && group.batch == 1 && !sizes.atMost(group.rows, 2) &&
           sizes.atMost(group.columns, 32);
  };
  const int64_t leastDepth = !thin ? 256 : isNarrow() ? 512 : across ? 2048 : 8192;
  // A thin block takes a line of an operand that lies across the depth.
  const int64_t tileColumns = !thin ? 128 : !across ? 16 : tensorCores ? 64 : 32;
  const int64_t depth = classOf(group.depth, 2 * leastDepth, 64 * leastDepth, 1, sizes);
  if (depth < 4 * leastDepth)
    return 1;
  auto count = [&](const Expr &extent, int64_t tile) {
    return classOf(extent, tile, 256 * tile, 256 * tile, sizes) / tile;
  };
  const int64_t tiles =
      count(group.batch, 1) * count(group.rows, 128) * count(group.columns, tileColumns);
  // A few such tiles wait for memory, and it takes several on each multiprocessor to keep it busy.
  if (isVeryDeep && 4 * tiles <= context.target.multiprocessors)
    return std::min<int64_t>(floorPowerOfTwo(2 * context.target.multiprocessors / tiles),
                             classOf(group.depth, VeryDeep, 1 << 19, 1, sizes) / 2048);
  // Two blocks of `mma` share a multiprocessor, and three parts spread more evenly than one.
  if (tensorCores && !thin && !slides && tiles * 4 > context.target.multiprocessors &&
      tiles <= 2 * context.target.multiprocessors &&
      depth >= (2 * tiles <= context.target.multiprocessors ? 8 : 32) * leastDepth)
    return 3;
  int64_t parts = 1;
  while ((slides ? 1 : 2) * parts * tiles <= context.target.multiprocessors &&
         2 * parts * leastDepth <= depth)
    parts *= 2;
  // A tiled block waits at its barriers, unless a second shares its multiprocessor.
  if (parts < 4 && !thin && tiles <= context.target.multiprocessors && depth >= 16 * leastDepth)
    return 2 * parts;
  return parts >= 4 ? parts : 1;
}

int chooseDepthParts(const Group &group, ScheduleContext &context) {
  if (group.reduces(Axis::Depth) || group.reduces(Axis::Column) || group.reduces(Axis::Batch))
    return 1;
  Sizes &sizes = context.program.sizes;
  int64_t preferred = preferredDepthParts(group, context);
  if (isLongSum(group, sizes) && (preferred > 1 || !sizes.atMost(group.rows, ThinRows)))
    preferred = std::max(preferred, PartialSums);
  return context.choices.number("split_depth", preferred, 1, 256);
}

} // namespace tcc
