// What the matmul main loops share: the tile of a block, its terms at a point, and the
// epilogue. A thread's part of a matrix is always a *patch*: a Spread of rows by one of columns.

#pragma once

#include "../Generator.h"

#include "tcc/Schedule/Matmul.h"

namespace tcc::matmul {

/// Positions along an axis: `runs` runs of `width` neighbours, each `stride` after the last.
struct Spread {
  Expr first;
  int64_t runs = 1, width = 1, stride = 0;

  int64_t size() const { return runs * width; }
  Expr at(const Expr &i) const { return first + floorDiv(i, width) * stride + floorMod(i, width); }
  Spread only(const Expr &run) const { return {first + run * stride, 1, width, 0}; }
};

/// Deals a `slow` by `fast` rectangle out to threads, neighbours getting neighbouring vectors of
/// at most `width`. All but `fast` are powers of two, and every thread gets an element.
std::pair<Spread, Spread> shareAmong(const Expr &thread, int64_t threads, int64_t slow,
                                     int64_t fast, int64_t width);

/// A value for each axis.
struct Point {
  std::array<Expr, AxisCount> at;

  const Expr &operator[](Axis axis) const { return at[static_cast<unsigned>(axis)]; }
  Point moved(Axis axis, const Expr &by) const {
    Point point = *this;
    point.at[static_cast<unsigned>(axis)] += by;
    return point;
  }
};

/// The first result of a tile, which may reach past the matrix.
struct Tile {
  Expr batch, row, column;
  /// Of a split depth: the part that is summed here, and where it starts.
  Expr part = 0, depth = 0;
  Point point() const { return {{batch, row, column, depth, part}}; }
};

/// A thread's patch of an operand, from the start of a slice.
struct Share {
  Spread outer, depth;
};

/// The values that some terms have at one point.
using Bindings = SmallVector<std::pair<TermRef, kir::Value>>;

class MatmulBuilder : public MatmulProblem {
public:
  MatmulBuilder(const Group &group, const MatmulSchedule &schedule, Generator &generator)
      : MatmulProblem(schedule.problem), group(group), schedule(schedule),
        program(generator.program), b(generator.builder), generator(generator) {}

  /// A cluster's tiles count as one.
  Expr countTiles() const { return schedule.countTiles(group); }
  /// In each part of the depth. The last parts may reach past it, where all is zero.
  Expr countSlices() const { return ceilDiv(group.depth, schedule.tileDepth * group.parts); }
  /// The tile with this number, for the cluster's block `rank`.
  Tile locateTile(const Expr &number, const Expr &rank = 0);

  int64_t tileExtent(const MatmulOperand &operand) const;
  /// This thread's part when the whole block loads a slice.
  Share shareOfSlice(const MatmulOperand &operand) const;
  /// The bytes of the widest product's sum.
  int widestSum() const;
  /// Zeroed accumulators for each product.
  SmallVector<kir::ArrayPtr> makeSums(ArrayRef<int64_t> shape, StringRef name = "sums");
  /// One Mma, which adds to the four sums at that address.
  void multiplyFragments(const kir::Address &sums, const kir::Address &left,
                         const kir::Address &right);

  /// An expression in the group's axes, at `point`.
  Expr evaluate(const Expr &expr, const Point &point) const;
  /// Emits the arithmetic of `roots` at `point`, and any loads that are not bound.
  SmallVector<kir::Value> evaluate(ArrayRef<TermRef> roots, const Point &point,
                                   const Bindings &bindings);
  /// That `point` is inside the matrix along each of `axes`.
  SmallVector<Condition, 2> boundsOf(const Point &point, ArrayRef<Axis> axes) const;
  kir::ArrayPtr arrayOf(TermRef load);
  kir::Address addressOf(TermRef load, const Point &point);
  /// Loads a vector that has conditions or lookups, which are the same for all its elements.
  void loadIfThere(const kir::Address &into, TermRef load, int width, const Point &point,
                   const Bindings &bindings);
  /// Starts to copy a vector of an operand that `chooses` to shared memory.
  void copyChosen(const kir::Address &into, TermRef value, int width, const Point &point);

  void labelProducts(const Twine &text);
  void labelEpilogue();
  /// Runs the epilogue on a patch of the tile. `sum(p, i, j)` is product `p` at its row `i` and
  /// column `j`.
  void storeResults(const Tile &tile, const Spread &rows, const Spread &columns,
                    function_ref<kir::Value(unsigned, const Expr &, const Expr &)> sum);
  /// The same, where `known(i, j)` gives the values of any terms. If `keep` is given, it gets each
  /// run of each store's values in place of memory, with the row and first column in the patch.
  using Keep = function_ref<void(size_t store, const Expr &, const Expr &, const kir::ArrayPtr &)>;
  void finishResults(const Tile &tile, const Spread &rows, const Spread &columns,
                     function_ref<Bindings(const Expr &, const Expr &)> known, Keep keep = nullptr);

  const Group &group;
  const MatmulSchedule &schedule;
  const FusedProgram &program;
  kir::Builder &b;
  /// Gives the values of the reductions at a row.
  std::function<Bindings(const Expr &)> bindReductions;

private:
  /// Needs a Generator::Scope.
  void moveTo(const Point &point, const Bindings &bindings);

  Generator &generator;
};

void buildUntiledLoop(MatmulBuilder &m);
void buildSimtLoop(MatmulBuilder &m);
void buildMmaLoop(MatmulBuilder &m);
void buildWgmmaLoop(MatmulBuilder &m);
void buildThinLoop(MatmulBuilder &m);
void buildThinMmaLoop(MatmulBuilder &m);

} // namespace tcc::matmul
