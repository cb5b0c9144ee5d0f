// A tile's number is its matrix and then its place in that, or the reverse if the longest go first.

#include "TileWalk.h"

namespace tcc {

Expr TileWalk::countBlocks() const {
  const int64_t cluster = clusterRows * clusterColumns;
  return mostBlocks == 0 ? countTiles() : minOf(countTiles(), mostBlocks / cluster) * cluster;
}

Point TileWalk::locate(kir::Builder &b, const Expr &number, const Expr &rank) const {
  const Expr down = countDown(), across = countAcross();
  Expr batch = 0, part = 0, place = number;
  if (countMatrices() != 1) {
    const bool byPlace = order == TileOrder::Longest;
    const Expr minor = byPlace ? countMatrices() : down * across;
    const Expr high = floorDiv(number, minor), low = floorMod(number, minor);
    const Index at = unflatten(byPlace ? low : high, {group.batch, countParts()});
    batch = letBelow(b, "batch", at[0], group.batch);
    part = letBelow(b, "part", at[1], countParts());
    place = letBelow(b, "place", byPlace ? high : low, down * across);
  }
  const int64_t rows = std::max<int64_t>(band / clusterRows, 1);
  Expr top = 0, height = down;
  if (!(rows - down).isNonNegative() && across != 1) {
    top = b.letIndex("band", floorDiv(place, across * rows)) * rows;
    height = floorMod(down, rows) == 0 ? Expr(rows) : b.letIndex("height", minOf(down - top, rows));
    place = floorMod(place, across * rows);
  }
  Expr row = top + (across == 1 ? place : floorMod(place, height));
  if (const Expr pair = floorDiv(row, 2); order == TileOrder::Paired)
    row = down - 1 - pair + floorMod(row, 2) * (2 * pair + 1 - down);
  else if (order != TileOrder::Forwards)
    row = down - 1 - row;
  row = letBelow(b, "tile_row", row, down) * clusterRows + floorMod(rank, clusterRows);
  const Expr column = letBelow(b, "tile_column", floorDiv(place, height), across);
  return {{batch, row * tileRows,
           (column * clusterColumns + floorDiv(rank, clusterRows)) * tileColumns, 0, 0, part}};
}

void TileWalk::forEach(kir::Builder &b, function_ref<void(const Expr &, const Expr &)> body) const {
  const int64_t cluster = clusterRows * clusterColumns, run = order == TileOrder::Paired ? 2 : 1;
  const Expr seats = floorDiv(b.getKernel().grid, cluster), own = floorDiv(b.block(), cluster);
  if (order < TileOrder::Longest)
    return b.loop("number", own, countTiles(), seats, [&](const Expr &number) {
      body(b.letIndex("round", floorDiv(number, seats)), number);
    });
  b.loop("round", 0, ceilDiv(countTiles(), seats * run) * run, 1, [&](const Expr &round) {
    // Tiles that shrink are dealt out back and forth, so that no block gets all the longest.
    const Expr back = order == TileOrder::Longest ? floorMod(round, 2) : 0;
    const Expr seat = own + back * (seats - 1 - 2 * own);
    const Expr wanted =
        b.letIndex("number", (floorDiv(round, run) * seats + seat) * run + floorMod(round, run));
    b.when(less(wanted, countTiles()),
           [&] { body(round, letBelow(b, "tile", wanted, countTiles())); });
  });
}

} // namespace tcc
