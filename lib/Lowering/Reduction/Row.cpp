// Lowers a reduction along rows. The head of a row is loaded once and stays in registers for all
// sweeps; whatever lies beyond it is read by each sweep in a loop.

#include "../Families.h"
#include "../Ordered/Scanner.h"
#include "../Sweeps.h"
#include "RowTile.h"

namespace tcc {

Expr countBlocks(const Group &group, const RowSchedule &schedule) {
  int teams = schedule.threads / schedule.threadsPerRow;
  if (group.reduces(Axis::Row))
    return ceilDiv(group.parts, teams);
  return ceilDiv(group.rows, teams) * group.parts * schedule.cluster;
}

namespace {
class RowLowering {
public:
  RowLowering(const Group &group, const RowSchedule &schedule, Generator &generator)
      : group(group), schedule(schedule), generator(generator), builder(generator.builder),
        sizes(generator.program.sizes), sweeps(orderSweeps(group)),
        teams(schedule.threads / schedule.threadsPerRow),
        slotWidth(int64_t(schedule.threadsPerRow) * schedule.cluster * schedule.vector),
        lanes{Axis::Column, schedule.vector, schedule.peelTo},
        reverse(group.getOrdering().value_or(Ordering()).reverse) {}

  void lower(const Expr &block);

private:
  void startCluster();
  void lowerManyRows(const Expr &block);
  void lowerRowsViaShared(const Expr &block);
  void enterRow(const Expr &row, bool mayBeAbsent);
  bool lowerRow();
  void fetchHeads();
  void keepLongTerms();
  void prefetchLaterRow();
  void visit(const Sweep &sweep, Fragment &fragment, Sweeper::Use use);
  Window windowOf(const Expr &slot, const Expr &column, const Expr &columns, int64_t wholeSlots);
  Fragment fragmentFrom(const Expr &start, int slots, const Expr &columns);
  int64_t reach(const Expr &columns) const;
  int headSlots(const Expr &columns) const;
  int64_t narrowLength(const Expr &columns);

  const Group &group;
  const RowSchedule &schedule;
  Generator &generator;
  kir::Builder &builder;
  Sizes &sizes;
  SmallVector<Sweep, 2> sweeps;
  int teams;
  /// The elements that all of a row's threads cover with one vector each.
  int64_t slotWidth;
  Lanes lanes;
  const bool reverse;

  Team team{};
  /// This thread's place among all those of its row.
  Expr member;
  /// Which of the group's parts of a row this block takes.
  Expr share, shares = 1;
  /// How far before its first column the row's first vector starts.
  Expr shift;
  /// Whether this thread has a row. If not, it still takes part in shuffles and barriers.
  SmallVector<Condition> present;
  std::deque<std::pair<Expr, Fragment>> heads;
  std::optional<Accumulators> columnTotals;
  std::optional<RowTiles> tiles;
  Expr rowInTile;
};
} // namespace

int64_t RowLowering::reach(const Expr &columns) const {
  return sizes.upperBound(columns + (schedule.peelTo ? schedule.vector - 1 : 0));
}

int RowLowering::headSlots(const Expr &columns) const {
  return static_cast<int>(std::min<int64_t>(
      schedule.resident, (std::max<int64_t>(reach(columns), 1) - 1) / slotWidth + 1));
}

/// An odd row needs a mask for each element of a slot that may be partial, and registers for slots
/// that may be empty. So its kernel takes only some lengths, and this returns the least.
int64_t RowLowering::narrowLength(const Expr &columns) {
  if (columns.getConstant() || !(schedule.peelTo || schedule.viaShared) || schedule.unroll != 0)
    return columns.getConstant().value_or(0);
  const int64_t overhang = schedule.peelTo ? schedule.vector - 1 : 0;
  const int64_t most = sizes.sizeClass(columns + overhang).value_or(0), least = most / 2 - overhang;
  if (least <= 0)
    return 0;
  // In the lower quarter of the class, this guard leaves out the last slots.
  if (sizes.servesOthers)
    sizes.atMost(columns, most / 8 * 5);
  // A lower bound that is asked for would not be kept.
  sizes.require(less(least, columns));
  return least + 1;
}

/// Only the slots at a row's ends can be partial. Saying so in terms of the slot's number lets the
/// masks of all others fold away when the loop is unrolled.
Window RowLowering::windowOf(const Expr &slot, const Expr &column, const Expr &columns,
                             int64_t wholeSlots) {
  Window window{present};
  window.limit(column, columns, schedule.vector, sizes);
  if (schedule.peelTo)
    window.first = chooseIndex(builder, "first", less(0, slot), 0, maxOf(-column, 0));
  // In a small team every warp has a vector at one of the row's ends, and would go both ways.
  if (schedule.peelTo && slotWidth > 2 * WarpSize * schedule.vector) {
    int64_t twice = 2 * schedule.vector;
    int64_t roomySlots = wholeSlots - (columns.getConstant().value_or(0) % slotWidth < twice / 2);
    window.room = chooseIndex(builder, "room", less(slot, roomySlots), twice, columns - column);
  }
  bool hasTail = window.last || schedule.peelTo;
  if (hasTail || (wholeSlots > 0 && window.guard.back().prove() != true)) {
    Expr left = columns - column;
    if (!columns.getConstant())
      left = maxOf(minOf(left, schedule.vector), 0);
    Expr count = chooseIndex(builder, "count", less(slot, wholeSlots), schedule.vector, left);
    window.guard.back() = less(0, count);
    if (hasTail)
      window.last = count;
  }
  return window;
}

Fragment RowLowering::fragmentFrom(const Expr &start, int slots, const Expr &columns) {
  int64_t wholeSlots = start == 0 ? narrowLength(columns) / slotWidth : 0;
  return {generator, {lanes, slots, [this, start, columns, wholeSlots](const Element &at) {
                        Expr column = builder.letIndex("col", start + at.slot * slotWidth +
                                                                  member * schedule.vector - shift);
                        generator.bind(Axis::Column,
                                       reverse ? columns - schedule.vector - column : column);
                        return windowOf(at.slot, column, columns, wholeSlots);
                      }}};
}

void RowLowering::enterRow(const Expr &row, bool mayBeAbsent) {
  Expr index = builder.letIndex(mayBeAbsent ? "wanted" : "row", row);
  if (index == builder.block())
    index = builder.letIndex("row", kir::integer(index), 0, index.getRange().max);
  if (mayBeAbsent) {
    present.push_back(less(index, group.rows));
    index = builder.letIndex("row", minOf(index, group.rows - 1));
  }
  generator.bind(Axis::Row, index);
  if (schedule.peelTo)
    shift = builder.letIndex("shift",
                             floorMod(generator.atRowStart(*schedule.peelTo), schedule.vector));
}

void RowLowering::fetchHeads() {
  // What all rows share comes from the cache, and is loaded early only while registers are plenty.
  constexpr int FewSlots = 2;
  for (const Expr &columns : group.getColumnExtents()) {
    int slots = headSlots(columns);
    if (slots == 0)
      continue;
    SmallVector<TermRef> elements;
    for (const Sweep &sweep : sweeps)
      if (sweep.columns == columns)
        elements.append(sweep.getElements());
    SmallVector<TermRef> loads = loadsAlong(elements, setOf(Axis::Column));
    if (group.rows != 1 && (schedule.resident > FewSlots || tiles || columnTotals))
      llvm::erase_if(loads, [&](TermRef load) {
        return !load->variesWith(Axis::Row) ||
               (schedule.vector > 1 &&
                LaneAnalysis(lanes, generator.program).patternOf(load) == Pattern::Uniform);
      });

    // What a row looks up once need not be looked up again for each slot.
    for (TermRef load : llvm::make_filter_range(loads, std::not_fn(needsFold)))
      generator.hoist(load->operands, setOf(Axis::Column));
    Fragment &head = heads.emplace_back(columns, fragmentFrom(0, slots, columns)).second;
    if (tiles)
      tiles->read(loads);
    if (!loads.empty())
      builder.comment(schedule.unroll == 0 ? "Load the row, once."
                                           : "Load the head of the row, once.");
    if (tiles) {
      head.redirect = [this](unsigned buffer) { return tiles->at(buffer, rowInTile); };
      for (TermRef load : loads)
        head.fetchFrom(load, [&] { return head.redirect(load->buffer); });
      continue;
    }
    head.fetch(loads);
    // It is a conditional load that the assembler puts off.
    if (slots > 1 && sizes.knows(columns) && floorMod(columns, slotWidth) != 0)
      builder.call(kir::Intrinsic::IssueLoads);
  }
}

void RowLowering::keepLongTerms() {
  constexpr int FewElements = 32;
  for (auto &[columns, head] : heads) {
    SmallVector<SmallVector<TermRef>> elements;
    for (const Sweep &sweep : sweeps)
      if (sweep.columns == columns)
        elements.push_back(sweep.getElements());
    const SmallVector<TermRef> terms =
        findSweepShares(elements, head.layout.slots * schedule.vector <= FewElements);
    if (terms.empty())
      continue;
    builder.comment("Compute once what several sweeps need.", generator.linesOf(terms));
    generator.hoist(terms, setOf(Axis::Column));
    head.keep(terms);
  }
}

/// While a few large blocks compute, none of them has a load in flight. This keeps memory busy.
void RowLowering::prefetchLaterRow() {
  constexpr int LineBytes = 128;
  builder.comment("Ask the L2 cache for a row that a later block will take.");
  Generator::Scope scope(generator);
  Expr later = generator.get(Axis::Row) + schedule.rowsAhead;
  Expr columns = group.getColumnExtents().front();
  int64_t threads = slotWidth / schedule.vector;
  builder.when(less(later, group.rows), [&] {
    generator.bind(Axis::Row, builder.letIndex("later", minOf(later, group.rows - 1)));
    for (const Access &access : accessesAlong(group, RowsAndColumns)) {
      if (!access.load || !isPlainLoad(access.load) || !isDense(access.offset, Axis::Column))
        continue;
      int64_t line = LineBytes / byteSize(access.load->type);
      builder.loop("col", member * line, columns, threads * line, [&](const Expr &column) {
        generator.bind(Axis::Column, column);
        builder.call(kir::Intrinsic::Prefetch,
                     generator.addressOf(access.buffer, access.offset, access.load));
      });
    }
  });
}

void RowLowering::visit(const Sweep &sweep, Fragment &fragment, Sweeper::Use use) {
  if (!sweep.acrossRows.empty())
    columnTotals->add(fragment, [](const Element &at) { return Index{at.slot, at.lane}; });
  if (schedule.keepsExponentials)
    for (TermRef fold : sweep.reduces)
      if (const TermRef term = fold->operands[0]; term->is(Op::Exp) && !generator.hasOneUse(term))
        fragment.keep(term);
  use(fragment);
}

/// Returns whether the threads met in shared memory exactly once.
bool RowLowering::lowerRow() {
  fetchHeads();
  keepLongTerms();
  Sweeper sweeper(generator, team);
  const int64_t start = schedule.resident * slotWidth, step = schedule.unroll * slotWidth;
  for (const Sweep &sweep : sweeps)
    sweeper.run(sweep, ~setOf(Axis::Column), [&](Sweeper::Use use) {
      for (auto &[columns, head] : heads)
        if (columns == sweep.columns)
          visit(sweep, head, use);
      auto stream = [&](const Expr &base) {
        Fragment fragment = fragmentFrom(base, schedule.unroll, sweep.columns);
        if (schedule.unroll > 1 || !sweep.reduces.empty())
          fragment.fetch(loadsAlong(sweep.getElements(), setOf(Axis::Column)));
        visit(sweep, fragment, use);
      };
      // With one element at a time, a thread's loop can run over its own columns.
      auto streamOne = [&](const Expr &column) {
        Fragment fragment(generator, {lanes, 1, [&](const Element &) {
                                        generator.bind(Axis::Column, column);
                                        return Window{present};
                                      }});
        visit(sweep, fragment, use);
      };
      if (team.board)
        stream(share * step);
      else if (schedule.resident == 0 && schedule.vector * schedule.unroll == 1 &&
               !group.getOrdering())
        builder.loop("col", share * step + member, sweep.columns, shares * step, streamOne,
                     /*mayUnroll=*/true);
      else if (reach(sweep.columns) > start && step != 0)
        builder.loop("base", start + share * step, sweep.columns + shift, shares * step, stream);
      if (schedule.rowsAhead > 0 && &sweep == sweeps.begin() && !sweep.reduces.empty())
        prefetchLaterRow();
    });
  if (tiles)
    tiles->write(sweeps.back().stores);
  sweeper.finish({{}, 1, [&](const Element &) { return Window{present}; }});
  if (schedule.cluster > 1 && sweeper.meetings == 0)
    builder.call(kir::Intrinsic::ClusterWait);
  return sweeper.meetings == 1 || (sweeper.meetings > 1 && team.method == BlockReduce::Tree);
}

/// Each team walks down its share of the rows, with a running total for each of its columns.
void RowLowering::lowerManyRows(const Expr &block) {
  SmallVector<Store, 2> partials;
  for (const Store &store : group.stores)
    if (isFold(store.value) && store.value->axis == Axis::Row)
      partials.push_back(store);
  const Expr &columns = partials[0].columns;
  Expr part = builder.letIndex("part", block * teams + team.number);
  Expr parts = builder.letIndex("parts", group.parts);
  generator.bind(Axis::Part, part);
  if (floorMod(group.parts, teams) != 0)
    present.push_back(less(part, parts));
  SmallVector<Condition> hasPart = present;

  int slots = headSlots(columns);
  columnTotals.emplace(generator, valuesOf(partials), ArrayRef<int64_t>{slots, schedule.vector});
  builder.loop("first", block * teams, group.rows, parts, [&](const Expr &first) {
    Generator::Scope scope(generator);
    enterRow(first + team.number, teams > 1);
    // Two meetings each keep the other's scratch from being reused too early.
    if (lowerRow())
      builder.call(kir::Intrinsic::BlockBarrier);
  });

  builder.comment("Store this part of each column's total.");
  present = hasPart;
  fragmentFrom(0, slots, columns).compute({}, partials, [&](const Element &at) {
    columnTotals->publish({at.slot, at.lane});
  });
}

void RowLowering::lowerRowsViaShared(const Expr &block) {
  // The teams of a warp take rows `size` apart, which for an odd length start in different banks.
  rowInTile = team.number;
  if (teams >= WarpSize && team.size < WarpSize) {
    Index digits = unflatten(team.number, {teams / WarpSize, team.size, WarpSize / team.size});
    rowInTile = builder.letIndex("local", digits[0] * WarpSize + digits[2] * team.size + digits[1]);
  }
  tiles.emplace(generator, group, block * teams, teams, group.getColumnExtents().front());
  enterRow(block * teams + rowInTile, floorMod(group.rows, teams) != 0);
  lowerRow();
}

void RowLowering::startCluster() {
  const int64_t joins =
      llvm::count_if(sweeps, [](const Sweep &sweep) { return !sweep.reduces.empty(); });
  team.arrivals = builder.shared("arrivals", DType::I64, {std::max<int64_t>(joins, 1)});
  builder.when(equal(builder.thread(), 0), [&] {
    builder.unrolled("i", joins, [&](const Expr &join) {
      builder.call(kir::Intrinsic::BarrierInit, kir::Address{team.arrivals, {join}},
                   kir::integer(1));
    });
  });
  builder.call(kir::Intrinsic::ClusterStart);
}

void RowLowering::lower(const Expr &block) {
  for (const Expr &columns : group.getColumnExtents())
    narrowLength(columns);
  const Expr &thread = builder.thread();
  team = {.size = schedule.threadsPerRow,
          .stride = 1,
          .member = builder.letIndex("lane", floorMod(thread, schedule.threadsPerRow)),
          .number = builder.letIndex("team", floorDiv(thread, schedule.threadsPerRow)),
          .cluster = schedule.cluster,
          .rank = builder.letIndex("rank", floorMod(block, schedule.cluster)),
          .method = schedule.blockReduce};
  member = team.rank * team.size + team.member;
  if (schedule.cluster > 1)
    startCluster();
  if (group.reduces(Axis::Row))
    return lowerManyRows(block);
  if (schedule.viaShared)
    return lowerRowsViaShared(block);

  if (group.parts != 1 && group.getOrdering()) {
    Board board(generator);
    team.board = &board;
    share = board.part;
    enterRow(board.row, /*mayBeAbsent=*/false);
    lowerRow();
    return;
  }
  shares = builder.letIndex("parts", group.parts);
  Index place = unflatten(floorDiv(block, schedule.cluster), {ceilDiv(group.rows, teams), shares});
  share = builder.letIndex("part", place[1]);
  generator.bind(Axis::Part, share);
  enterRow(place[0] * teams + team.number, floorMod(group.rows, teams) != 0);
  lowerRow();
}

void lowerBlock(const Group &group, const RowSchedule &schedule, const Expr &block,
                Generator &generator) {
  kir::Kernel &kernel = generator.builder.getKernel();
  kernel.cluster = schedule.cluster;
  kernel.minBlocks = std::max(kernel.minBlocks, schedule.minBlocks);
  RowLowering(group, schedule, generator).lower(block);
}

} // namespace tcc
