// The layouts that several families use.

#include "Layout.h"

namespace tcc {

void Window::limit(const Expr &position, const Expr &extent, int width, Sizes &sizes) {
  guard.push_back(less(position, extent));
  if (!sizes.divides(width, extent))
    last = extent - position;
}

Layout layOutTile(Generator &generator, const Point &origin, const Spread &rows,
                  const Spread &columns, int64_t vector) {
  const int width = std::min(vector, columns.width);
  auto place = [=, &generator](const Element &slot) {
    generator.moveTo(
        origin.moved(rows.axis, rows.at(slot.row)).moved(columns.axis, columns.at(slot.column)));
    Window window{{generator.isInside(rows.axis)}};
    window.limit(generator.get(columns.axis), generator.group.getExtent(columns.axis), width,
                 generator.program.sizes);
    return window;
  };
  Layout layout{{columns.axis, width}, columns.size() / width, place, rows.axis, rows.size()};
  const Generator::Scope scope(generator);
  layout.zeroOutside = !llvm::all_of(place(layout.at(rows.size() - 1, columns.size() - 1)).guard,
                                     [](const Condition &bound) { return bound.prove() == true; });
  return layout;
}

Spread accumulatorRows(const Expr &first, const Expr &lane) {
  return {Axis::Row, first + floorDiv(lane, 4), 2, 1, 8};
}

Spread accumulatorColumns(Axis axis, const Expr &first, int64_t count, const Expr &lane) {
  return {axis, first + floorMod(lane, 4) * 2, count / 8, 2, 8};
}

std::pair<Spread, Spread> shareAmong(const Expr &thread, int64_t threads, Axis slowAxis,
                                     int64_t slow, Axis fastAxis, int64_t fast, int64_t width) {
  const int64_t run = fast & -fast;
  width = std::min({width, run, slow * run / threads});
  const int64_t across = std::min(run / width, threads), down = threads / across;
  return {
      {slowAxis, floorDiv(thread, across), slow / down, 1, down},
      {fastAxis, floorMod(thread, across) * width, fast / width / across, width, across * width}};
}

} // namespace tcc
