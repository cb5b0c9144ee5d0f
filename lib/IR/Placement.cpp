// Two kinds of map are inverted: consecutive runs of the tensor, which covers every reshape, and a
// mixed-radix number made of digits of its axes, which covers permutations and broadcasts.

#include "tcc/IR/Placement.h"

#include "tcc/IR/Digits.h"

namespace tcc {

static Expr columnOf(const Expr &columns) {
  return columns == 1 ? 0 : Expr::index(ColumnName, columns);
}

static std::optional<Placement> placeRuns(const Expr &rowOf, ArrayRef<Expr> shape, const Expr &row,
                                          const Expr &rows, const Expr &columns, Sizes &sizes) {
  Expr expected = rows == 1 ? Expr(0) : floorDiv(flatten(axesOf(shape), shape), columns);
  if (rowOf != expected || !sizes.equal(rows * columns, elementCount(shape)))
    return std::nullopt;
  return Placement{unflatten(row * columns + columnOf(columns), shape), columns};
}

/// Whether the digits' weights are 1, then each the one before times its extent, up to `total`.
static bool spellNumber(SmallVector<Digit> digits, const Expr &total) {
  Expr weight = 1;
  while (!digits.empty()) {
    Digit *next = llvm::find_if(digits, [&](const Digit &d) { return d.weight == weight; });
    if (next == digits.end())
      return false;
    weight *= next->extent;
    digits.erase(next);
  }
  return weight == total;
}

/// Appends the digits of `axis` that `used` leaves out, highest first.
static bool findGaps(const Expr &axis, const Expr &extent, SmallVector<Digit> used,
                     SmallVectorImpl<Digit> &gaps) {
  llvm::erase_if(used, [&](const Digit &digit) { return digit.variable != axis; });
  for (Expr top = extent; top != 1 || !used.empty();) {
    auto isHighest = [&](const Digit &digit) {
      return llvm::all_of(used, [&](const Digit &other) {
        return &other == &digit || exactDiv(digit.stride, other.stride * other.extent);
      });
    };
    Digit *next = llvm::find_if(used, isHighest);
    if (next == used.end() && !used.empty())
      return false;
    Expr stride = used.empty() ? Expr(1) : next->stride * next->extent;
    std::optional<Expr> gap = exactDiv(top, stride);
    if (!gap)
      return false;
    if (*gap != 1)
      gaps.push_back({axis, stride, *gap, 0});
    top = used.empty() ? Expr(1) : next->stride;
    if (!used.empty())
      used.erase(next);
  }
  return true;
}

static std::optional<Placement> placeDigits(const Expr &rowOf, ArrayRef<Expr> shape,
                                            const Expr &row, const Expr &rows) {
  SmallVector<Digit> digits = findDigits(rowOf), gaps;
  Expr spelled;
  for (const Digit &digit : digits)
    spelled += digit.weight * digit.getValue();
  if (spelled != rowOf || !spellNumber(digits, rows))
    return std::nullopt;

  Index axes = axesOf(shape);
  for (auto [axis, extent] : llvm::zip(axes, shape))
    if (extent != 1 && !findGaps(axis, extent, digits, gaps))
      return std::nullopt;
  Shape gapShape;
  for (const Digit &gap : gaps)
    gapShape.push_back(gap.extent);

  Placement placement{Index(shape.size()), elementCount(gapShape)};
  auto set = [&](const Digit &digit, const Expr &value) {
    placement.index[llvm::find(axes, digit.variable) - axes.begin()] += digit.stride * value;
  };
  for (const Digit &digit : digits)
    set(digit, floorMod(floorDiv(row, digit.weight), digit.extent));
  Index column = unflatten(columnOf(placement.columns), gapShape);
  for (auto [gap, value] : llvm::zip(gaps, column))
    set(gap, value);
  return placement;
}

std::optional<Placement> place(const Expr &rowOf, ArrayRef<Expr> shape, const Expr &row,
                               const Expr &rows, const Expr &likelyColumns, Sizes &sizes) {
  Expr columns = exactDiv(elementCount(shape), rows).value_or(likelyColumns);
  if (std::optional<Placement> runs = placeRuns(rowOf, shape, row, rows, columns, sizes))
    return runs;
  return placeDigits(rowOf, shape, row, rows);
}

std::optional<Index> invert(ArrayRef<Expr> map, ArrayRef<Expr> from, ArrayRef<Expr> to) {
  const Expr count = elementCount(from);
  if (count != elementCount(to))
    return std::nullopt;
  Sizes unknown;
  const std::optional<Placement> placement =
      place(flatten(map, from), to, flatten(axesOf(from), from), count, 1, unknown);
  return placement ? std::optional(placement->index) : std::nullopt;
}

} // namespace tcc
