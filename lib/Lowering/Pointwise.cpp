// Lowers elementwise work: all of a thread's loads first, then its arithmetic and stores.

#include "Families.h"
#include "Strip.h"

namespace tcc {

static Expr vectorsPerRow(const Group &group, const PointwiseSchedule &schedule) {
  return ceilDiv(group.columns + (schedule.peelTo ? schedule.vector - 1 : 0), schedule.vector);
}

Expr countBlocks(const Group &group, const PointwiseSchedule &schedule) {
  Expr vectors = group.rows * vectorsPerRow(group, schedule);
  return ceilDiv(vectors, int64_t(schedule.threads) * schedule.unroll);
}

void lowerBlock(const Group &group, const PointwiseSchedule &schedule, const Expr &block,
                Generator &generator) {
  kir::Builder &builder = generator.builder;
  Expr perRow = builder.letIndex("vectors_per_row", vectorsPerRow(group, schedule));
  Strip strip(generator, {Axis::Column, schedule.vector, schedule.peelTo}, schedule.unroll,
              [&](const Expr &slot) {
                Expr vector =
                    (block * schedule.unroll + slot) * schedule.threads + builder.thread();
                Window window;
                if (group.rows != 1) {
                  Expr number = builder.letIndex("number", vector);
                  Expr row = builder.letIndex("row", floorDiv(number, perRow));
                  generator.bind(Axis::Row, row);
                  window.guard.push_back({row, Condition::Lt, group.rows});
                  vector = floorMod(number, perRow);
                }
                Expr shift =
                    schedule.peelTo ? floorMod(generator.at(*schedule.peelTo), schedule.vector) : 0;
                Expr column = builder.letIndex(group.rows == 1 ? "index" : "col",
                                               vector * schedule.vector - shift);
                generator.bind(Axis::Column, column);
                if (schedule.peelTo)
                  window.clip(column, group.columns);
                else
                  window.limit(column, group.columns, schedule.vector, generator.program.sizes);
                return window;
              });

  SmallVector<TermRef> values = group.getStoredValues();
  SmallVector<unsigned> lines = generator.linesOf(values);
  generator.hoist(values, RowsAndColumns);
  if (schedule.unroll > 1) {
    builder.comment("Start all loads before any is needed.");
    strip.fetch(loadsAlong(values, RowsAndColumns));
  }
  builder.comment("Compute and store.", lines);
  strip.compute({}, group.stores);
}

} // namespace tcc
