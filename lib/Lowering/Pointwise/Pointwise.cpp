// Lowers elementwise work: all of a thread's loads first, then its arithmetic and stores.

#include "../Families.h"
#include "../Fragment.h"

namespace tcc {

static Expr vectorsPerRow(const Group &group, const PointwiseSchedule &schedule) {
  return ceilDiv(group.columns + (schedule.peelTo ? schedule.vector - 1 : 0), schedule.vector);
}

Expr countBlocks(const Group &group, const PointwiseSchedule &schedule) {
  Expr vectors = group.rows * vectorsPerRow(group, schedule);
  return ceilDiv(vectors, int64_t(schedule.threads) * schedule.unroll);
}

/// If the block `isFull`, all its vectors are known to lie within the columns.
static void lowerVectors(const Group &group, const PointwiseSchedule &schedule, const Expr &block,
                         bool isFull, Generator &generator) {
  const Generator::Scope scope(generator);
  kir::Builder &builder = generator.builder;
  Expr perRow = builder.letIndex("vectors_per_row", vectorsPerRow(group, schedule));
  // A test shows that it is the same for all lanes only if the column is seen to be a multiple.
  const bool hasTests =
      group.rows == 1 &&
      llvm::any_of(group.getTerms(Term::Test), [](TermRef test) { return test->operands.empty(); });
  Expr first = block * schedule.unroll * schedule.threads + builder.thread();
  if (hasTests)
    first = builder.letIndex("first", first);
  auto place = [&](const Element &at) {
    Expr vector = first + at.slot * schedule.threads;
    Window window;
    if (group.rows != 1) {
      Expr number = builder.letIndex("number", vector);
      generator.bind(Axis::Row, builder.letIndex("row", floorDiv(number, perRow)));
      window.guard.push_back(generator.isInside(Axis::Row));
      vector = floorMod(number, perRow);
    }
    Expr shift =
        schedule.peelTo ? floorMod(generator.atRowStart(*schedule.peelTo), schedule.vector) : 0;
    const Expr column = hasTests ? builder.letIndex("vector", vector) * schedule.vector
                                 : builder.letIndex(group.rows == 1 ? "index" : "col",
                                                    vector * schedule.vector - shift);
    generator.bind(Axis::Column, column);
    if (!isFull)
      window.limit(column, group.columns, schedule.vector, generator.program.sizes);
    // Such a vector may start anywhere, even before the row.
    if (schedule.peelTo) {
      window.first = -column;
      window.last = group.columns - column;
    }
    return window;
  };
  Fragment fragment(generator,
                    {{Axis::Column, schedule.vector, schedule.peelTo}, schedule.unroll, place});

  SmallVector<TermRef> values = group.getStoredValues();
  SmallVector<unsigned> lines = generator.linesOf(values);
  generator.hoist(values, RowsAndColumns);
  if (schedule.unroll > 1)
    builder.comment("Start all loads before any is needed.");
  fragment.fetchTaps(values, /*all=*/schedule.unroll > 1);
  builder.comment("Compute and store.", lines);
  fragment.compute({}, group.stores);
}

void lowerBlock(const Group &group, const PointwiseSchedule &schedule, const Expr &block,
                Generator &generator) {
  kir::Builder &builder = generator.builder;
  auto lowerAny = [&] { lowerVectors(group, schedule, block, /*isFull=*/false, generator); };
  auto isInPlace = [&](const Store &store) {
    return store.changes || generator.program.buffers[store.buffer].aliasOf;
  };
  if (!group.jobs.empty()) {
    // A job may have any length, but only its last block pays for that with a branch at each load.
    const int64_t perBlock = int64_t(schedule.threads) * schedule.unroll * schedule.vector;
    builder.when(
        less((block + 1) * perBlock - 1, group.columns),
        [&] { lowerVectors(group, schedule, block, /*isFull=*/true, generator); }, lowerAny);
  } else if (group.rows == 1 && group.columns == 1 && llvm::any_of(group.stores, isInPlace)) {
    // The other threads must not even load the element.
    builder.when(equal(builder.thread(), 0), lowerAny);
  } else {
    lowerAny();
  }
}

} // namespace tcc
