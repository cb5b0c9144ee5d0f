// The keys that each tile of rows visits, and its queries.

#include "AttentionBuilder.h"

#include "../Families.h"

namespace tcc::attention {

using namespace kir;
using namespace matmul;

static TileWalk walkOf(const Group &group, const AttentionSchedule &s) {
  return {group, s.tileRows, 0, s.order, s.mostBlocks};
}

AttentionBuilder::AttentionBuilder(const AttentionSchedule &schedule, Generator &generator)
    : group(generator.group), s(schedule), generator(generator), b(generator.builder),
      walk(walkOf(group, s)), attend(group.getContractions(Axis::Key).front()) {}

static Expr amongKeys(const Expr &key, const Group &group) {
  return minOf(maxOf(key, 0), group.keys);
}

QueryTile AttentionBuilder::locate(const Expr &number) {
  const Point tile = walk.locate(b, number);
  generator.moveTo(tile);
  const AxisSet varying = setOf(Axis::Row) | setOf(Axis::Key);
  generator.hoist(s.scores.values, varying);
  generator.hoist(s.scores.masked, varying);
  if (s.scores.mask.test)
    generator.hoist(s.scores.mask.test, varying);
  auto key = [&](const Expr &end) {
    const Expr clamped = amongKeys(end, group);
    return generator.at(clamped, generator.program.terms->position(clamped));
  };
  const Expr end = key(s.scores.mask.may.end);
  Expr shift = 0;
  if (s.stopsAtEnd && s.loop == MatmulSchedule::Mma)
    generator.keysInUse = b.letIndex("end", end);
  else if (s.stopsAtEnd)
    shift = b.letIndex("shift", floorMod(-end, s.tileKeys));
  Expr first = b.letIndex("first", floorDiv(key(s.scores.mask.may.begin) + shift, s.tileKeys));
  Expr last = b.letIndex("last", ceilDiv(end, s.tileKeys));
  if (group.parts != 1) {
    const Expr count = b.letIndex("count", maxOf(last - first, 0));
    const Expr share = b.letIndex("share", ceilDiv(count, group.parts));
    first = b.letIndex("my_first", first + tile[Axis::Part] * share);
    last = b.letIndex("my_last", minOf(first + share, last));
  }
  return {tile,
          first,
          last,
          b.letIndex("clear_begin", key(s.scores.mask.must.begin)),
          b.letIndex("clear_end", key(s.scores.mask.must.end)),
          s.tileKeys,
          shift};
}

ArrayPtr AttentionBuilder::loadQueries(MatmulOperand operand, const QueryTile &at,
                                       const Expr &first, const Expr &lane) {
  // A thread's rows are not neighbours, so it can take vectors only along the depth.
  if (!operand.alongDepth || !operand.aligned)
    operand.vector = 1;
  OperandFragment fragment(
      generator, operand, at.tile,
      {accumulatorRows(first, lane), accumulatorColumns(Axis::Depth, 0, s.depth, lane)});
  const DType type = operand.value->type;
  const Registers values = fragment.compute(type);
  ArrayPtr fragments = b.registers("queries", type, {s.depth / 16, 8});
  unrolled(b, "k", s.depth / 16, "e", 8, [&](const Expr &k, const Expr &e) {
    const Index digits = unflatten(e, {2, 2, 2});
    b.assign({fragments, {k, e}},
             fragment.read(values, digits[1], k * 4 + digits[0] * 2 + digits[2]));
  });
  return fragments;
}

void AttentionBuilder::roundWeights(const ArrayPtr &weights, const Expr &k, const Address &exact) {
  auto weight = [&](const Expr &e) { return Address{exact.array, {exact.index[0] + e}}; };
  if (s.boost != 1)
    b.unrolled("e", 8, [&](const Expr &e) { update(b, weight(e), Op::Mul, f32(s.boost)); });
  b.copy({{weights, {k, 0}}, exact, 8});
  if (s.weightTerms == 1)
    return;
  const ArrayPtr rest = b.registers("rest", DType::F32, {8});
  b.unrolled("e", 8, [&](const Expr &e) {
    b.assign({rest, {e}},
             kir::apply(Op::Sub, {read(weight(e)), convert(read({weights, {k, e}}), DType::F32)}));
  });
  b.copy({{weights, {k + s.tileKeys / 16, 0}}, {rest, {0}}, 8});
}

/// The pairs of a query and a key in the tiles' reach; all pairs if that depends on the call.
static Expr countScores(const Group &group, const AttentionSchedule &s) {
  constexpr int64_t MostRows = 1 << 20;
  const Expr reach =
      amongKeys(s.scores.mask.may.end, group) - amongKeys(s.scores.mask.may.begin, group);
  const int64_t rows = group.rows.getConstant().value_or(INT64_MAX);
  int64_t total = 0;
  for (int64_t row = 0; row < rows; row += s.tileRows) {
    const std::optional<int64_t> keys = reach.evaluate([&](const Atom &leaf) {
      return getAxis(leaf) == Axis::Row ? std::optional(row) : std::nullopt;
    });
    if (!keys || rows > MostRows)
      return group.rows * group.keys;
    total += std::max<int64_t>(*keys, 0) * std::min<int64_t>(s.tileRows, rows - row);
  }
  return total;
}

} // namespace tcc::attention

tcc::Expr tcc::countBlocks(const Group &group, const AttentionSchedule &schedule) {
  return attention::walkOf(group, schedule).countBlocks();
}

// An attention never shares its kernel, so its block is the kernel's.
void tcc::lowerBlock(const Group &group, const AttentionSchedule &schedule, const Expr &,
                     Generator &generator) {
  attention::AttentionBuilder a(schedule, generator);
  kir::Kernel &kernel = a.b.getKernel();
  kernel.minBlocks = schedule.minBlocks;
  kernel.description.tensorCoreType = schedule.values.value->type;
  kernel.description.flops =
      group.batch * 2 * attention::countScores(group, schedule) *
      (group.depth * int64_t(schedule.products.size()) +
       group.columns * schedule.weightTerms * int64_t(schedule.scores.values.size()));
  // Padding by 8 elements keeps the writes of a warp's eight rows in different banks.
  for (const Store &store : group.stores)
    if (schedule.viaShared && !schedule.overwritesQueries && store.columns != 1 && !a.finished)
      a.finished = [tile = a.b.shared("finished", store.value->type,
                                      {schedule.tileRows, schedule.columns},
                                      8)](const Expr &row, const Expr &column) {
        return kir::Address{tile, {row, column}};
      };
  if (schedule.loop == MatmulSchedule::Wgmma)
    attention::buildWgmmaLoop(a);
  else
    attention::buildMmaLoop(a);
}
