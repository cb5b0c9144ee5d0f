// The order of the tiles of rows, the keys that each visits, and its queries.

#include "AttentionBuilder.h"

#include "../Families.h"

namespace tcc::attention {

using namespace kir;
using namespace matmul;

AttentionBuilder::AttentionBuilder(const Group &group, const AttentionSchedule &schedule,
                                   Generator &generator)
    : group(group), s(schedule), generator(generator), b(generator.builder),
      scoring(s.scoring.group, s.scoring.schedule, generator),
      mixing(s.mixing.group, s.mixing.schedule, generator),
      attend(group.getTerms(Term::Attend).front()) {}

static Expr asExpr(TermRef position) {
  return position->kind == Term::Constant ? Expr(position->value.integer) : position->expr;
}

QueryTile AttentionBuilder::locate(const Expr &number) {
  const Expr down = s.countRowTiles(group);
  const bool across = s.order == AttentionSchedule::Longest;
  const Expr batch = letBelow(
      b, "batch", across ? floorMod(number, group.batch) : floorDiv(number, down), group.batch);
  const Expr place =
      letBelow(b, "place", across ? floorDiv(number, group.batch) : floorMod(number, down), down);
  // Under a causal mask the last rows have the most keys, so they go first.
  Expr row = down - 1 - place;
  if (s.order == AttentionSchedule::Paired) {
    const Expr pair = floorDiv(place, 2);
    row = down - 1 - pair + floorMod(place, 2) * (2 * pair + 1 - down);
  }
  row = letBelow(b, "tile_row", row, down) * s.tileRows;

  generator.bind(Axis::Batch, batch);
  generator.bind(Axis::Row, row);
  generator.hoist(s.scores.value, RowsAndColumns);
  if (s.scores.mask)
    generator.hoist(s.scores.mask, RowsAndColumns);
  auto key = [&](TermRef position) { return generator.at(asExpr(position), position); };
  Expr first = b.letIndex("first", floorDiv(key(s.scores.reach.begin), s.tileKeys));
  Expr last = b.letIndex("last", ceilDiv(key(s.scores.reach.end), s.tileKeys));
  if (s.parts > 1) {
    const Expr count = b.letIndex("count", maxOf(last - first, 0)), part = floorMod(batch, s.parts);
    const Expr share = b.letIndex("share", ceilDiv(count, s.parts));
    first = b.letIndex("my_first", first + part * share);
    last = b.letIndex("my_last", minOf(first + share, last));
  }
  return {{batch, row, 0},
          first,
          last,
          b.letIndex("clear_begin", key(s.scores.clear.begin)),
          b.letIndex("clear_end", key(s.scores.clear.end))};
}

ArrayPtr AttentionBuilder::loadQueries(const QueryTile &at, const Expr &first, const Expr &lane) {
  MatmulOperand operand = s.scoring.getOperand(Axis::Row);
  // A thread's rows are not neighbours, so it can take vectors only along the depth.
  if (!operand.alongDepth || !operand.aligned) {
    operand.vector = 1;
    operand.aligned = true;
  }
  const Share share{{first + floorDiv(lane, 4), 2, 1, 8},
                    {floorMod(lane, 4) * 2, s.depth / 8, 2, 8}};
  const OperandPatch patch(scoring, operand, at.tile, 0, share);
  const DType type = operand.value->type;
  const ArrayPtr values = patch.compute(type);
  ArrayPtr fragments = b.registers("queries", type, {s.depth / 16, 8});
  unrolled(b, "k", s.depth / 16, "e", 8, [&](const Expr &k, const Expr &e) {
    const Index digits = unflatten(e, {2, 2, 2});
    b.assign({fragments, {k, e}},
             read(patch.at(values, digits[1], k * 4 + digits[0] * 2 + digits[2])));
  });
  return fragments;
}

/// The pairs of a query and a key in the tiles' reach; all pairs if that depends on the call.
static Expr countScores(const Group &group, const AttentionSchedule &s) {
  constexpr int64_t MostRows = 1 << 20;
  const Expr reach = asExpr(s.scores.reach.end) - asExpr(s.scores.reach.begin);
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
  const Expr tiles = group.batch * schedule.countRowTiles(group);
  return schedule.mostBlocks == 0 ? tiles : minOf(tiles, schedule.mostBlocks);
}

// An attention never shares its kernel, so its block is the kernel's.
void tcc::lowerBlock(const Group &group, const AttentionSchedule &schedule, const Expr &,
                     Generator &generator) {
  attention::AttentionBuilder a(group, schedule, generator);
  kir::Kernel &kernel = a.b.getKernel();
  kernel.minBlocks = 1;
  kernel.description.tensorCoreType = a.attend->operands[1]->type;
  kernel.description.flops = floorDiv(group.batch, schedule.parts) * 2 *
                             attention::countScores(group, schedule) *
                             (group.depth + group.columns);
  // Padding by 8 elements keeps the writes of a warp's eight rows in different banks.
  if (schedule.stage)
    a.turning = a.b.shared("turning", schedule.mixing.group.stores[0].value->type,
                           {schedule.tileRows, schedule.columns}, 8);
  if (schedule.loop == MatmulSchedule::Wgmma)
    attention::buildWgmmaLoop(a);
  else
    attention::buildMmaLoop(a);
}
