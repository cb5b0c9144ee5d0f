// A split fixes the order of the sum, so it looks only at size classes.

#include "MatmulParts.h"

#include "Reindexer.h"
#include "WgmmaCost.h"

#include "tcc/Schedule/Lanes.h"

namespace tcc {

/// TX promises a sum of a million terms 32 partial sums. From here on, a split or a thin loop
/// provides them.
static constexpr int64_t LongSum = 1 << 19, PartialSums = 32;

bool isLongSum(const Group &group, Sizes &sizes) {
  const int64_t parts = *group.parts.getConstant();
  return sizes.atMost(LongSum * (parts < PartialSums ? 1 : parts), group.depth);
}

bool fitsTensorCores(const Group &group, const ScheduleContext &context) {
  const SmallVector<TermRef> products = group.getTerms(Term::Contract);
  const DType type = products.front()->operands[0]->type;
  if (llvm::any_of(products, [&](TermRef product) { return product->operands[0]->type != type; }))
    return false;
  if (isF8(type))
    return context.target.sm >= 89;
  return context.target.sm >= 80 && (byteSize(type) <= 2 || (type == DType::F32 && context.tf32));
}

bool runsAcrossDepth(const Group &group, Axis outer) {
  const TermRef operand = group.getTerms(Term::Contract).front()->operands[outer == Axis::Column];
  return llvm::any_of(loadsAlong(operand, setOf(Axis::Depth)),
                      [&](TermRef load) { return runsAlong(load->expr, outer); });
}

/// Asks the model about problems in the middle of this one's size classes, and with the most rows
/// of its class, a power of two.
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
  const WgmmaProblem typical{.batch = middle(group.batch, 1, 128),
                             .rows = middle(group.rows, 64, 16384),
                             .columns = columns * count,
                             .slices = middle(group.depth, 256, 65536) * bytes / SliceBytes,
                             .fewestColumns = 64 * int(count),
                             .allowsThreePanels = count == 1};
  WgmmaProblem tallest = typical;
  tallest.rows = classOf(group.rows, 64, 16384, 16384, sizes);
  return chooseWgmmaParts({typical, tallest}, context.target);
}

/// Splitting costs a second kernel, so it is for a GPU left mostly idle through a long depth.
static int64_t preferredDepthParts(const Group &group, ScheduleContext &context) {
  Sizes &sizes = context.program.sizes;
  const bool tensorCores = fitsTensorCores(group, context);
  const bool across = runsAcrossDepth(group, Axis::Column);
  const bool thin =
      sizes.atMost(group.rows, tensorCores && !across ? ThinRows : mostStreamedRows(tensorCores));
  if (!thin && context.target.sm == 90 && tensorCores)
    return preferredWgmmaParts(group, context);
  const int64_t leastDepth = !thin ? (tensorCores ? 1024 : 256) : across ? 2048 : 8192;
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
  int64_t parts = 1;
  while (2 * parts * tiles <= context.target.multiprocessors && 2 * parts * leastDepth <= depth)
    parts *= 2;
  return parts >= 4 ? parts : 1;
}

int chooseDepthParts(const Group &group, ScheduleContext &context) {
  if (group.has(Term::Reduce))
    return 1;
  Sizes &sizes = context.program.sizes;
  int64_t preferred = preferredDepthParts(group, context);
  if (isLongSum(group, sizes) && (preferred > 1 || !sizes.atMost(group.rows, ThinRows)))
    preferred = std::max(preferred, PartialSums);
  return context.choices.number("split_depth", preferred, 1, 64);
}

std::pair<Group, Group> splitDepth(const Group &group, int64_t parts, FusedProgram &program) {
  TermPool &pool = *program.terms;
  const Shape results = {group.batch, group.rows, group.columns};
  Group first = group, second{.kind = Group::Pointwise, .notFused = group.notFused};
  first.parts = parts;
  first.stores.clear();
  first.notFused = {"It has too few tiles to fill the GPU, so each block sums one of " +
                    std::to_string(parts) + " parts of the depth and the next kernel adds them."};
  second.columns = elementCount(results);

  const auto [batch, row, column, depth] = variablesOf(first);
  const Expr part = axisVariable(Axis::Part, parts);
  const Expr position = axisVariable(Axis::Column, second.columns);
  const Index at = unflatten(position, results);
  Reindexer combined(group, {at[0], at[1], at[2], 0}, pool);

  for (TermRef product : group.getTerms(Term::Contract)) {
    const unsigned buffer = program.addWorkspace("partial", product->type, {parts, second.columns});
    Term partial = *product;
    partial.mayRoundTo.reset();
    first.stores.push_back({buffer, part * second.columns + flatten({batch, row, column}, results),
                            pool.get(std::move(partial)), first.columns});
    TermRef sum = nullptr;
    for (int64_t i = 0; i < parts; ++i) {
      const TermRef load = pool.get({.kind = Term::Load,
                                     .type = product->type,
                                     .expr = i * second.columns + position,
                                     .buffer = buffer,
                                     .location = product->location});
      sum = sum ? pool.apply(Op::Add, {sum, load}) : load;
    }
    combined.replace(product, sum);
  }
  combined.rewriteStores(second);
  return {std::move(first), std::move(second)};
}

} // namespace tcc
