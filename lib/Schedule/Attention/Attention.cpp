// Chooses an attention's loop and tiles by table. The tile of keys and the split fix the order of
// the sums, so they look only at size classes.

#include "../Families.h"
#include "KeysAndValues.h"
#include "Scores.h"

#include "tcc/Group/Rewriter.h"
#include "tcc/Rewrites/Rewrites.h"
#include "tcc/Rewrites/Split.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

namespace tcc {
namespace {

/// The 16-bit elements in a row of a shared tile, and the rows that one wgmma multiplies.
constexpr int PanelWidth = 64, WarpgroupRows = 64;
/// What one instruction sums, and the rows of a warp.
constexpr int StepKeys = 16;
/// The largest head of which a warp holds 16 queries and their results in its registers.
constexpr int WarpHead = 256;

class AttentionScheduler {
public:
  AttentionScheduler(Group &group, ScheduleContext &context)
      : group(group), context(context), program(context.program), choices(context.choices),
        target(context.target), sizes(program.sizes),
        attend(group.getContractions(Axis::Key).front()) {}

  /// A part of the keys stores its maximum, which must then be the true one.
  AttentionSchedule run(bool takesAnyShift, bool isPart) {
    s.takesAnyShift = takesAnyShift;
    s.depth = static_cast<int>(*sizes.pin(ceilDiv(group.depth, StepKeys))) * StepKeys;
    s.columns = static_cast<int>(*sizes.pin(ceilDiv(group.columns, StepKeys))) * StepKeys;
    vector = choices.powerOfTwo("vector", VectorBytes, 1, VectorBytes);
    analyzeOperands();

    const bool small = std::max(s.depth, s.columns) <= 128;
    const bool usesTma = hasWgmma(target) && std::max(s.depth, s.columns) <= WarpHead &&
                         s.hasStrided(&ScoreProduct::keys) && s.values.strided;
    if (usesTma && !canHoldQueries() && !s.hasStridedQueries() &&
        !sizes.atMost(group.rows, WarpgroupRows))
      copyQueries();
    const bool fitsWgmma = usesTma && (canHoldQueries() || s.hasStridedQueries());
    SmallVector<StringRef> loops(countSums() == 1, "mma");
    if (fitsWgmma)
      loops.push_back("wgmma");
    // One small tile for each matrix leaves a persistent block nothing to overlap.
    const bool tiny = fitsWgmma && std::max(s.depth, s.columns) <= PanelWidth / 2 &&
                      sizes.atMost(group.keys, PanelWidth) &&
                      sizes.atMost(group.rows, WarpgroupRows);
    if (choices.oneOf("loop", tiny ? "mma" : loops.back(), loops) == "wgmma")
      shapeWgmma(small);
    else
      shapeMma(small);
    const bool mayLag = attend->reducer == Reducer::SumExp && attend->operands.size() == 2 &&
                        s.headWarps == 1 && takesAnyShift && !isPart;
    s.lazy = choices.number("lazy", !sizes.atMost(group.rows, StepKeys), 0, mayLag) != 0;
    const bool isNarrow = llvm::all_of(
        group.stores, [](const Store &store) { return isNarrowFloat(store.value->type); });
    s.sumRounded =
        choices.number("sum_rounded", 1, 0, s.lazy && isNarrow && s.weightTerms == 1) != 0;
    s.stopsAtEnd = attend->maskedSide && s.scores.hidden != 0 &&
                   s.scores.mask.may.end != group.keys &&
                   (s.loop == MatmulSchedule::Mma || canMoveTiles());
    if (s.loop == MatmulSchedule::Wgmma)
      shapeGrid();
    return std::move(s);
  }

private:
  /// Whether they fit in registers beside wgmma's accumulators.
  bool canHoldQueries() const {
    return countProducts() * getHeldDepth() + 2 * countSums() * s.columns <= 512;
  }
  int countSums() const { return int(group.getContractions(Axis::Key).size()); }
  int countProducts() const { return int(s.products.size()); }
  /// Of all the queries of a row.
  int getHeldDepth() const { return countProducts() * s.depth; }

  bool hasRowForEachKey() const {
    return llvm::all_of(s.products, [](const ScoreProduct &p) { return p.keys.alongDepth; }) &&
           !s.values.alongDepth;
  }
  /// Whether tiles may start at any key, even a negative one.
  bool canMoveTiles() const {
    return hasRowForEachKey() && attend->operands.size() == 2 && s.scores.masked.empty() &&
           loadsAlong(s.scores.values, setOf(Axis::Key)).empty();
  }

  void analyzeOperands() {
    const TermRef values = attend->operands[1];
    s.products.clear();
    for (TermRef product : group.getContractions()) {
      const std::string prefix = s.products.empty() ? "" : "other_";
      s.products.push_back({product,
                            analyze(prefix + "query", product->operands[0], Axis::Row, Axis::Depth),
                            analyze(prefix + "key", product->operands[1], Axis::Key, Axis::Depth)});
    }
    s.values = analyze("value", beforeWidening(values), Axis::Column, Axis::Key);
    s.weightTerms = values->type == DType::F32 ? 2 : 1;
    // The least bf16 is 2^16 times the least f32. An overflow shows, where an underflow would not.
    const bool mayBeTiny = attend->reducer == Reducer::Sum || attend->operands.size() > 2;
    s.boost = s.weightTerms == 2 && s.values.value->type == DType::BF16 && mayBeTiny ? 0x1p16 : 1;
    s.storeVector = findStoreVector(group, program, vector);
  }

  MatmulOperand analyze(StringRef name, TermRef value, Axis outer, Axis inner) {
    MatmulOperand operand = analyzeOperand(value, outer, inner, group, program, vector);
    operand.name = name;
    return operand;
  }

  /// Computes the queries ahead, so that TMA can bring them to shared memory.
  void copyQueries() {
    Rewriter rewriter(*program.terms);
    for (const ScoreProduct &product : s.products)
      if (const TermRef value = product.queries.value; !product.queries.strided)
        rewriter.replace(
            value, copyOperand(group, value, Axis::Row, Axis::Depth, "query", s.preludes, program));
    rewriter.rewriteStores(group, group);
    attend = group.getContractions(Axis::Key).front();
    analyzeOperands();
  }

  /// Queries that are a function of one tensor, such as a multiple, can still come by TMA.
  void deferPrologue() {
    const TermRef value = s.products[0].queries.value;
    const AxisSet own = setOf(Axis::Row) | setOf(Axis::Depth);
    SmallVector<TermRef> sources = collect(value);
    llvm::erase_if(
        sources, [&](TermRef t) { return (axesIn(t->expr) & own) == 0 && t->conditions.empty(); });
    if (sources.size() != 1 || sources[0] == value || sources[0]->type != value->type ||
        group.depth != s.depth)
      return;
    if (MatmulOperand source = analyze("query", sources[0], Axis::Row, Axis::Depth);
        source.strided) {
      s.prologue = value;
      s.products[0].queries = std::move(source);
    }
  }

  void chooseTileKeys(int preferred) {
    s.scores = analyzeScores(group, s.tileRows, context, s.preludes);
    // A tensor with an element for each score takes as many registers again as the scores, and so
    // do two with one for each key.
    if (countProducts() > 1 || loadsAlong(s.scores.values, setOf(Axis::Key)).size() > 1 ||
        loadsEachScore(s.scores.values) ||
        loadsEachScore(ArrayRef<TermRef>(attend->operands).drop_front()) ||
        sizes.atMost(group.keys, 64))
      preferred = std::min(preferred, 64);
    const int unit = hasRowForEachKey() ? StepKeys : PanelWidth;
    s.tileKeys = s.loop == MatmulSchedule::Mma
                     ? choices.powerOfTwo("tile_keys", preferred, unit, 128)
                     : choices.multipleOf(unit, "tile_keys", preferred, 256);
  }

  /// Gives what is left of `room` bytes of shared memory to the stages.
  void layOutTiles(int depth, int columns, int preferredStages, int room) {
    s.tileDepth = depth;
    s.tileColumns = columns;
    int stageBytes =
        s.tileKeys * (countProducts() * depth + (s.valuesFrom.empty() ? columns : 0)) * 2;
    for (TermRef term : s.perKey)
      stageBytes += s.tileKeys * byteSize(term->type);
    SmallVector<DType> types;
    bool areVectors = true;
    for (const Store &store : group.stores)
      if (store.columns != 1) {
        types.push_back(store.value->type);
        Group alone = group;
        alone.stores = {store};
        areVectors &= findStoreVector(alone, program, vector) == 8;
      }
    const MatmulOperand &queries = s.products[0].queries;
    const bool hasPlace = s.loop == MatmulSchedule::Mma && !s.holdQueries && queries.alongDepth &&
                          s.columns <= depth && llvm::is_contained(types, queries.value->type);
    const int resultBytes = hasPlace ? 0 : s.tileRows * (s.columns + 8) * 2;
    const bool fits = s.headWarps == 1 && !types.empty() &&
                      llvm::count(types, types[0]) == int(types.size()) && isHalf(types[0]) &&
                      areVectors && group.getTerms(Term::Put).empty() &&
                      room - resultBytes >= 2 * stageBytes;
    s.viaShared = choices.number("stage", !sizes.atMost(group.rows, StepKeys), 0, fits) != 0;
    s.overwritesQueries = s.viaShared && hasPlace;
    room -= s.viaShared ? resultBytes : 0;
    s.stages = choices.number("stages", preferredStages, 2, std::min(room / stageBytes, 16));
  }

  void shapeWgmma(bool small) {
    s.loop = MatmulSchedule::Wgmma;
    if (canHoldQueries() && countProducts() == 1)
      deferPrologue();
    const bool thin = sizes.atMost(group.rows, WarpgroupRows);
    const Expr tiles = group.batch * group.parts * ceilDiv(group.rows, 128);
    // Where tiles of 128 rows would leave half of the GPU idle, it does better with twice as many.
    const bool few = sizes.atMost(tiles, target.multiprocessors / 2);
    // With a small head the softmax takes longer than the products, and a third warpgroup fills the
    // gaps. Each then has only 160 registers.
    const bool three = std::max(s.depth, s.columns) <= PanelWidth && countProducts() == 1 &&
                       s.hasStridedQueries() && !s.prologue && !sizes.atMost(group.rows, 512) &&
                       !sizes.atMost(tiles, 4 * target.multiprocessors);
    s.tileRows = choices.multipleOf(WarpgroupRows, "tile_rows",
                                    thin || few ? 64
                                    : three     ? 192
                                                : 128,
                                    small ? 192 : 128);
    // Split weights take twice the registers.
    const bool roomy = s.weightTerms == 1 || (s.columns <= PanelWidth && s.tileRows <= 128);
    chooseTileKeys(small && roomy ? 128 : 64);
    const int warpgroups = s.tileRows / WarpgroupRows;
    s.holdQueries = choices.number("hold_queries", small && getHeldDepth() <= 128 && warpgroups < 3,
                                   !s.hasStridedQueries() || s.prologue, 1) != 0;
    // Of a thread's 240 registers: the sums, the scores, the weights and the queries.
    const int registers = countSums() * (s.columns / 2 + s.tileKeys / 4) +
                          countProducts() * (s.tileKeys / 2 + (s.holdQueries ? s.depth / 4 : 0));
    // On an H100 the plain loop gives wrong sums of queries in registers, for no known reason.
    s.overlaps =
        choices.number("overlap", registers <= 208 || countProducts() == 1, s.holdQueries, 1) != 0;
    s.turns = choices.number("turns", countProducts() == 1 || s.depth > PanelWidth, 0,
                             warpgroups > 1 && s.overlaps) != 0;
    s.valuesFrom = findValuesAmongKeys(group, program);
    // The loaders are four warps, one for each ring.
    constexpr size_t MostPerKey = 4;
    const SmallVector<TermRef> perKey = findPerKey(s.scores);
    if (choices.number("stage_keys", attend->reducer == Reducer::Sum, 0,
                       !perKey.empty() && perKey.size() <= MostPerKey &&
                           countProducts() + s.valuesFrom.empty() < 3) != 0)
      s.perKey = perKey;
    s.threads = (warpgroups + 1) * 4 * WarpSize;

    const auto depth = static_cast<int>(llvm::alignTo(s.depth, PanelWidth));
    constexpr int BarrierBytes = 1024;
    const int queryBytes = s.hasStridedQueries() ? countProducts() * s.tileRows * depth * 2 : 0;
    // Few queries wait for device memory, and want as much of it in flight as there is room for.
    layOutTiles(depth, static_cast<int>(llvm::alignTo(s.columns, PanelWidth)),
                thin                   ? 6
                : s.valuesFrom.empty() ? 3
                                       : 4,
                target.sharedPerBlock - queryBytes - BarrierBytes);
  }

  void shapeGrid() {
    auto moves = [&](const Expr &end) {
      return program.terms->position(end)->variesWith(Axis::Row);
    };
    // Most masks that are scanned are causal too.
    const bool first = moves(s.scores.mask.may.begin), last = moves(s.scores.mask.may.end),
               uneven = s.scores.masked.empty() ? first != last : first || last;
    s.mostBlocks = choices.number("blocks", target.multiprocessors, 1, INT32_MAX);
    // Pairs keep few heads in the L2 cache at a time, but balance only over several rounds.
    const bool many = !sizes.atMost(group.batch * group.parts * ceilDiv(group.rows, s.tileRows),
                                    6 * s.mostBlocks);
    s.order = choices.enumerator("order",
                                 !uneven ? TileOrder::Backwards
                                 : many  ? TileOrder::Paired
                                         : TileOrder::Longest,
                                 {"", "plain", "longest", "paired"});
  }

  /// An operand that runs along the keys needs a whole panel of them in each stage. Where there is
  /// no room for that, it is read element by element.
  static void readAlongHead(MatmulOperand &operand) {
    if (operand.getFastAxis() == Axis::Key)
      operand = {operand.value, operand.outer, operand.inner, operand.name, !operand.alongDepth};
  }

  /// Where each key goes to one warp only, that warp can as well convert it.
  bool keepBytes() {
    const auto keys = findBytes(s.products[0].keys, group, program, vector),
               values = findBytes(s.values, group, program, vector);
    if (choices.number("keep_bytes", sizes.atMost(group.rows, StepKeys), 0,
                       keys && values && s.valuesFrom.empty()) == 0)
      return false;
    s.products[0].keys.bytes = keys;
    s.values.bytes = values;
    return true;
  }

  void shapeMma(bool small) {
    auto padded = [](int head) {
      return int(head > WarpHead ? llvm::alignTo(head, PanelWidth)
                                 : llvm::PowerOf2Ceil(std::max(head, PanelWidth)));
    };
    const int depth = padded(s.depth), columns = padded(s.columns);
    const bool large = std::max(depth, columns) > WarpHead;
    s.valuesFrom = findValuesAmongKeys(group, program, /*byTma=*/false);
    // Keys and values that need arithmetic take registers on their way to shared memory.
    auto moves = [](const MatmulOperand &one) { return one.isPlain() || one.chooses || one.bytes; };
    const bool converts = keepBytes();
    const bool copies = moves(s.values) && llvm::all_of(s.products, [&](const ScoreProduct &each) {
                          return moves(each.keys);
                        });
    // With 16 rows a warp, reading the keys from shared memory takes longer than multiplying them.
    const bool tall =
        small && copies && countProducts() == 1 && s.weightTerms == 1 &&
        !sizes.atMost(group.rows, 64) && !loadsEachScore(attend->operands) &&
        !sizes.atMost(group.batch * group.parts * ceilDiv(group.rows, 128), target.multiprocessors);
    s.tileRows =
        choices.powerOfTwo("tile_rows", tall ? 128 : classOf(group.rows, StepKeys, 64, 64, sizes),
                           StepKeys, large ? 32 : 128);
    // One warp would hold all of 16 rows, in so many registers that few blocks fit.
    const bool streams =
        s.tileRows == StepKeys && depth > PanelWidth && sizes.atMost(1024, group.keys);
    // Each of those repeats the softmax, which warps that convert have no time for on a full GPU.
    const bool isFull = !sizes.atMost(group.batch * group.parts, 4 * target.multiprocessors);
    const int sharers = converts ? depth / (isFull ? 64 : 32) : streams ? 4 : 1;
    s.headWarps = choices.powerOfTwo("head_warps", sharers, large ? 4 : 1,
                                     countProducts() == 1 && s.tileRows <= 32 ? 4 : 1);
    s.warpRows =
        choices.powerOfTwo("warp_rows", tall ? 32 : 16, 16, small && s.tileRows > 64 ? 32 : 16);
    s.holdQueries =
        choices.number("hold_queries", s.warpRows == 16 || s.depth + s.columns <= 2 * PanelWidth,
                       s.tileRows < 64 || !small, 1) != 0;
    // Warps that have no rows still help to load.
    const int threads = s.tileRows / s.warpRows * s.headWarps * WarpSize;
    s.threads = choices.powerOfTwo("threads", converts ? threads : 4 * WarpSize, threads,
                                   s.headWarps > 1 ? threads : 8 * WarpSize);
    s.minBlocks = choices.number(
        "min_blocks", small && s.headWarps > 1 ? 512 / s.threads : 1, 1,
        std::min(target.threadsPerMultiprocessor / s.threads, target.blocksPerMultiprocessor));
    for (MatmulOperand *operand : {&s.products[0].keys, &s.values})
      operand->bypasses = s.headWarps > 1 && s.tileRows == StepKeys;
    if (2 * PanelWidth * (countProducts() * depth + columns) * 2 > target.sharedPerBlock) {
      for (ScoreProduct &product : s.products)
        readAlongHead(product.keys);
      readAlongHead(s.values);
    }
    chooseTileKeys(s.headWarps > 1 ? (small ? 2 : 1) * StepKeys
                                   : (small && getHeldDepth() <= 128 ? 64 : 32) / (copies ? 1 : 2));
    for (int *head : {&s.depth, &s.columns})
      *head = int(llvm::alignTo(*head / s.headWarps, StepKeys));
    layOutTiles(depth, columns, large && copies && !s.valuesFrom.empty() ? 4 : 2,
                target.sharedPerBlock - (s.headWarps > 1 ? s.threads * s.tileKeys * 2 : 0) -
                    (s.holdQueries ? 0 : countProducts() * s.tileRows * depth * 2));
  }

  Group &group;
  ScheduleContext &context;
  FusedProgram &program;
  Choices &choices;
  const Target &target;
  Sizes &sizes;
  TermRef attend;
  int vector = 0;
  AttentionSchedule s;
};

/// A split costs a second kernel, so it is for a GPU left idle through many keys.
int chooseKeyParts(const Group &group, ScheduleContext &context) {
  Sizes &sizes = context.program.sizes;
  // Fewer keys are read in less time than the second kernel takes.
  constexpr int64_t ShortestShare = 256, MostParts = 128;
  int64_t parts = 1;
  if (sizes.atMost(group.rows, 2 * WarpgroupRows) && sizes.atMost(4 * ShortestShare, group.keys)) {
    // Blocks on mma.sync are small, and it takes several to keep a multiprocessor's loads going.
    const bool large = !sizes.atMost(maxOf(group.depth, group.columns), WarpHead);
    const bool usesTma =
        context.target.sm == 90 && !large && llvm::all_of(group.getTerms(), [](TermRef term) {
          return !isContraction(term) || isPlainLoad(beforeWidening(term->operands[1]));
        });
    const bool converts = findQuantised(group.getContractions(Axis::Key).front()->operands[1]);
    const int64_t wanted = context.target.multiprocessors * (usesTma    ? 1
                                                             : large    ? 2
                                                             : converts ? 8
                                                                        : 4);
    const int64_t tiles = classOf(group.batch, 1, 1024, 1024, sizes);
    const int64_t keys =
        classOf(group.keys, 4 * ShortestShare, MostParts * ShortestShare, 1, sizes);
    while (2 * parts * tiles <= wanted && 2 * parts * ShortestShare <= keys)
      parts *= 2;
    // A last round of few tiles cannot draw on all of the memory's bandwidth; smaller ones end
    // sooner.
    if (usesTma && keys >= 16 * ShortestShare && sizes.atMost(group.batch, 4 * wanted) &&
        sizes.atMost(wanted + 1, group.batch) &&
        sizes.atMost(floorMod(group.batch - 1, wanted), wanted / 4))
      parts = 8;
  }
  return context.choices.number("split_keys", parts, 1, 2 * MostParts);
}

std::string describeAttention(const AttentionSchedule &s) {
  std::string text =
      llvm::formatv("{0} queries against {1} keys at a time{2}; on {3} through {4} stages",
                    s.tileRows, s.tileKeys, s.scores.hidden != 0 ? ", with an online softmax" : "",
                    s.loop == MatmulSchedule::Wgmma ? "wgmma" : "mma.sync", s.stages);
  if (s.loop == MatmulSchedule::Wgmma)
    text += " that TMA fills; persistent";
  return text + (s.scores.mask.test || !s.scores.masked.empty()
                     ? ". Tiles that the mask hides are skipped."
                     : ".");
}

/// Only the wgmma loop runs a pair, and only if it has nothing to load but the two products.
bool canRunPair(const Group &pair, ScheduleContext &context) {
  auto hasStridedQueries = [&](TermRef product) {
    return analyzeOperand(product->operands[0], Axis::Row, Axis::Depth, pair, context.program,
                          VectorBytes)
        .strided.has_value();
  };
  const SmallVector<size_t, 2> from = findValuesAmongKeys(pair, context.program);
  return hasWgmma(context.target) && !context.choices.isOverridden("loop") &&
         !context.choices.isOverridden("vector") &&
         !context.program.sizes.atMost(pair.rows, WarpgroupRows) &&
         llvm::all_of(pair.getContractions(), hasStridedQueries) && from.size() == 2 &&
         from[0] != from[1];
}

} // namespace

void scheduleAttention(Group group, ScheduleContext &context,
                       std::vector<ScheduledGroup> &scheduled) {
  if (const SmallVector<TermRef> sums = group.getContractions(Axis::Key);
      sums.size() == 2 && context.choices.number("pair", 1, 0, canRunPair(group, context)) == 0) {
    Group first = group;
    auto needsFirst = [&](const Store &store) {
      return llvm::is_contained(collect(store.value, isFold), sums[0]);
    };
    llvm::erase_if(first.stores, std::not_fn(needsFirst));
    llvm::erase_if(group.stores, needsFirst);
    scheduleGroup(std::move(first), context, scheduled);
  }
  if (context.program.sizes.atMost(group.rows, WarpgroupRows))
    group = shareKeys(group, *context.program.terms);
  const int parts = chooseKeyParts(group, context);
  const bool takesAnyShift = !needsTrueMaximum(group);
  SmallVector<Group, 2> combining;
  if (parts > 1)
    combining = splitAxis(group, Axis::Key, parts, context.program);
  AttentionSchedule schedule = AttentionScheduler(group, context).run(takesAnyShift, parts > 1);
  std::string summary = describeAttention(schedule);
  std::string fields = context.choices.takeFields();
  for (Group &prelude : schedule.preludes)
    scheduleGroup(std::move(prelude), context, scheduled);
  scheduled.push_back(
      {std::move(group), std::move(schedule), "attention", std::move(summary), std::move(fields)});
  for (Group &combine : combining)
    scheduleGroup(std::move(combine), context, scheduled);
}

} // namespace tcc
