// Lowers a tile that is read along one axis and written along the other.
//
// Both sides move vectors to and from global memory, and single elements to and from the tile. One
// word of padding shifts each line of the tile by a bank, and a warp covers a patch shaped so that
// its elements then fall in different banks.

#include "../Families.h"
#include "../Fragment.h"
#include "../TileWalk.h"

namespace tcc {

Expr countBlocks(const Group &group, const TransposeSchedule &schedule) {
  return TileWalk{group, schedule.tile, schedule.tile}.countBlocks();
}

void lowerBlock(const Group &group, const TransposeSchedule &schedule, const Expr &block,
                Generator &generator) {
  kir::Builder &builder = generator.builder;
  const int tile = schedule.tile, vector = schedule.vector;
  const Point origin = TileWalk{group, tile, tile}.locate(builder, block);
  const Expr &firstRow = origin[Axis::Row], &firstColumn = origin[Axis::Column];
  generator.moveTo(origin);

  // Vectors run along `axis`, and `side` threads of a warp lie next to each other on it.
  auto fragmentAlong = [&](Axis axis, int side) {
    side = std::clamp(side, 1, std::min(tile / vector, WarpSize));
    int slots = tile * tile / vector / schedule.threads;
    return Fragment(generator,
                    {{axis, vector}, slots, [&, axis, side](const Element &at) {
                       Index place = unflatten(at.slot * schedule.threads + builder.thread(),
                                               {tile / vector / side, tile, side});
                       Expr along = (place[0] * side + place[2]) * vector;
                       bool alongRows = axis == Axis::Row;
                       Expr row = firstRow + builder.letIndex("r", alongRows ? along : place[1]);
                       Expr column =
                           firstColumn + builder.letIndex("c", alongRows ? place[1] : along);
                       generator.bind(Axis::Row, row);
                       generator.bind(Axis::Column, column);
                       Window window;
                       Sizes &sizes = generator.program.sizes;
                       if (floorMod(group.rows, tile) != 0)
                         window.limit(row, group.rows, alongRows ? vector : 1, sizes);
                       if (floorMod(group.columns, tile) != 0)
                         window.limit(column, group.columns, alongRows ? 1 : vector, sizes);
                       return window;
                     }});
  };

  SmallVector<kir::ArrayPtr> tiles;
  int widest = 1;
  for (TermRef load : schedule.transposed) {
    int size = byteSize(load->type);
    widest = std::max(widest, size);
    tiles.push_back(builder.shared(generator.program.buffers[load->buffer].name + "_tile",
                                   load->type, {tile, tile},
                                   schedule.pad ? std::max(4 / size, 1) : 0));
  }
  auto current = [&](const kir::ArrayPtr &array) {
    return kir::Address{
        array, {generator.get(Axis::Column) - firstColumn, generator.get(Axis::Row) - firstRow}};
  };

  constexpr int BankBytes = 128;
  builder.comment("Read the tile in the order of the input.");
  Fragment reading = fragmentAlong(Axis::Row, BankBytes / widest / vector);
  reading.fetch(schedule.transposed);
  reading.compute(schedule.transposed, {}, [&](const Element &) {
    for (auto [load, array] : llvm::zip(schedule.transposed, tiles))
      builder.assign(current(array), generator.evaluate(load));
  });
  builder.call(kir::Intrinsic::BlockBarrier);

  SmallVector<TermRef> values = group.getStoredValues();
  builder.comment("Write it in the order of the output.", generator.linesOf(values));
  generator.hoist(values, RowsAndColumns);
  Fragment writing = fragmentAlong(Axis::Column, BankBytes / std::max(widest, 4) / vector);
  for (size_t i = 0; i < tiles.size(); ++i)
    writing.fetchFrom(schedule.transposed[i], [&] { return current(tiles[i]); });
  writing.fetch(loadsAlong(values, RowsAndColumns));
  writing.compute({}, group.stores);
}

} // namespace tcc
