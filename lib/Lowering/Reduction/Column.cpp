// Lowers a reduction whose rows lie side by side in memory. Each lane of a thread's vector is a row
// of its own, with its own accumulators. Unless the block's tile stays in registers, every sweep
// reads it again.

#include "../Accumulators.h"
#include "../Families.h"
#include "../Sweeps.h"

#include "llvm/Support/MathExtras.h"

#include <deque>

namespace tcc {

static Expr countTiles(const Group &group, const ColumnSchedule &schedule) {
  return ceilDiv(group.rows, int64_t(schedule.lanes) * schedule.vector);
}

Expr countBlocks(const Group &group, const ColumnSchedule &schedule) {
  return countTiles(group, schedule) * group.parts;
}

void lowerBlock(const Group &group, const ColumnSchedule &schedule, const Expr &block,
                Generator &generator) {
  kir::Builder &builder = generator.builder;
  Sizes &sizes = generator.program.sizes;
  Index place = unflatten(block, {group.parts, countTiles(group, schedule)});
  Team team{.size = schedule.threads / schedule.lanes,
            .stride = schedule.lanes,
            .member = builder.letIndex("member", floorDiv(builder.thread(), schedule.lanes)),
            .number = builder.letIndex("lane", floorMod(builder.thread(), schedule.lanes)),
            .method = schedule.blockReduce};
  Expr part = builder.letIndex("part", place[0]), parts = builder.letIndex("parts", group.parts);
  Expr row = builder.letIndex("first", (place[1] * schedule.lanes + team.number) * schedule.vector);
  generator.bind(Axis::Part, part);
  Lanes lanes{Axis::Row, schedule.vector};
  auto placeRows = [&] {
    generator.bind(Axis::Row, row);
    Window window;
    window.limit(row, group.rows, schedule.vector, sizes);
    return window;
  };

  std::deque<Accumulators> finished;
  auto enter = [&](const Element &at) {
    for (Accumulators &accumulators : finished)
      accumulators.publish({at.lane});
    return Index{at.lane};
  };
  auto visit = [&](const Element &at) { enter(at); };

  auto fragmentFrom = [&](const Expr &base, int slots, const Expr &columns) {
    return Fragment(generator, {lanes, slots, [&, base, columns](const Element &at) {
                                  Expr column = builder.letIndex("k", base + at.slot * team.size +
                                                                          team.member);
                                  generator.bind(Axis::Column, column);
                                  Window window = placeRows();
                                  window.guard.push_back(less(column, columns));
                                  return window;
                                }});
  };
  std::optional<Fragment> tile;
  if (schedule.holds) {
    const Expr columns = group.getColumnExtents().front();
    const int64_t slots =
        llvm::divideCeil(std::max<int64_t>(sizes.upperBound(columns), 1), team.size);
    tile.emplace(
        fragmentFrom(0, static_cast<int>(std::min<int64_t>(slots, schedule.unroll)), columns));
    SmallVector<TermRef> loads = group.getTerms(Term::Load);
    llvm::erase_if(loads,
                   [](TermRef load) { return (load->axes & RowsAndColumns) != RowsAndColumns; });
    builder.comment("Load the tile, once.");
    tile->fetch(loads);
    builder.call(kir::Intrinsic::IssueLoads);
  }

  for (const Sweep &sweep : orderSweeps(group)) {
    SmallVector<TermRef> elements = sweep.getElements();
    builder.comment(sweep.reduces.empty() ? "Compute and store." : "Reduce this thread's share.",
                    generator.linesOf(sweep.reduces.empty() ? elements : sweep.reduces));
    generator.hoist(elements, RowsAndColumns);
    Accumulators accumulators(generator, sweep.reduces, {schedule.vector});
    auto sweepOver = [&](Fragment &fragment) {
      accumulators.add(fragment, enter);
      if (!sweep.stores.empty())
        fragment.compute({}, sweep.stores, visit);
    };
    int64_t step = int64_t(team.size) * schedule.unroll;
    if (tile)
      sweepOver(*tile);
    else
      builder.loop("base", part * step, sweep.columns, parts * step, [&](const Expr &base) {
        Fragment fragment = fragmentFrom(base, schedule.unroll, sweep.columns);
        fragment.fetch(loadsAlong(elements, setOf(Axis::Column)));
        sweepOver(fragment);
      });
    if (sweep.reduces.empty())
      continue;
    builder.comment("Join the shares.");
    accumulators.join(team);
    finished.push_back(std::move(accumulators));
  }

  SmallVector<Store, 2> stores = storesPerRow(group);
  if (stores.empty())
    return;
  builder.comment("Store the results.");
  Fragment(generator, {lanes, 1,
                       [&](const Element &) {
                         Window window = placeRows();
                         window.guard.push_back(equal(team.member, 0));
                         return window;
                       }})
      .compute({}, stores, visit);
}

} // namespace tcc
