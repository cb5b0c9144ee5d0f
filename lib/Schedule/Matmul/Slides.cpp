// Both of the operand's axes are first split into their digits, in which its offset and the tests
// of its padding are linear. Each digit of the slow axis then counts the windows along one axis of
// the tensor, and the tests that mention it give that axis's ends.

#include "Slides.h"

#include "tcc/Group/Lanes.h"
#include "tcc/IR/Digits.h"

namespace tcc {

/// The extents of the digits of `variable` that `exprs` tell apart, outermost first.
static std::optional<Shape> findRadices(const Expr &variable, ArrayRef<Expr> exprs) {
  Shape strides = {1, boundOf(variable, true) + 1};
  for (const Expr &expr : exprs)
    for (const Digit &digit : findDigits(expr))
      for (const Expr &stride : {digit.stride, digit.stride * digit.extent})
        if (digit.variable == variable && !llvm::is_contained(strides, stride))
          strides.insert(llvm::find_if(strides, [&](auto &s) { return exactDiv(s, stride); }),
                         stride);
  Shape radices;
  for (size_t i = strides.size() - 1; i > 0; --i) {
    const std::optional<Expr> radix = exactDiv(strides[i], strides[i - 1]);
    if (!radix)
      return std::nullopt;
    radices.push_back(*radix);
  }
  return radices;
}

static Expr coefficientOf(const Expr &variable, const Expr &expr) {
  return expr.substitute(variable, Expr(1)) - expr.substitute(variable, Expr(0));
}

namespace {

struct SlidingAxis {
  Expr position, extent, tap;
  Slide slide;
};

} // namespace

/// Uses up those of the `margins` that vary with `digit`. None is negative inside the tensor.
static std::optional<SlidingAxis> findAxis(const Expr &digit, Index &margins, int farthest,
                                           Sizes &sizes) {
  std::optional<Expr> fromStart, fromEnd;
  for (const Expr &margin : margins)
    if (margin.uses(digit) &&
        std::exchange(coefficientOf(digit, margin).isNonNegative() ? fromStart : fromEnd, margin))
      return std::nullopt;
  llvm::erase_if(margins, [&](const Expr &margin) { return margin.uses(digit); });

  const Expr position = fromStart ? *fromStart
                        : fromEnd ? boundOf(*fromEnd, true) - *fromEnd
                                  : digit;
  const Expr extent = (fromEnd ? position + *fromEnd : boundOf(position, true)) + 1;
  const Expr step = coefficientOf(digit, position), before = boundOf(position, false);
  const Expr tap = position - step * digit - before;
  SmallVector<int, 4> numbers;
  for (const Expr &each :
       {before, before + step * boundOf(digit, true) + 1 - extent, step, boundOf(tap, true)}) {
    if (!each.isValid() || hasVariables(each) || !sizes.atMost(each, farthest) ||
        !sizes.atMost(-farthest, each))
      return std::nullopt;
    numbers.push_back(int(*sizes.pin(each)));
  }
  constexpr int LongestStep = 8;
  if (numbers[2] < 1 || numbers[2] > LongestStep)
    return std::nullopt;
  return SlidingAxis{position, extent, tap, {numbers[0], numbers[1], numbers[2]}};
}

std::optional<StridedView> findSlidingView(const MatmulOperand &operand, const Group &group,
                                           FusedProgram &program) {
  const TermRef load = operand.getLoad();
  const Expr slow = group.getVariable(operand.getSlowAxis()),
             fast = group.getVariable(operand.getFastAxis());
  if (slow == 0 || fast == 0 || !load->operands.empty())
    return std::nullopt;
  Index exprs;
  if (load != operand.value)
    for (const Condition &test : operand.value->operands[0]->conditions) {
      if (test.relation < Condition::Lt)
        return std::nullopt;
      exprs.push_back(test.rhs - test.lhs - (test.relation == Condition::Lt));
    }
  exprs.push_back(load->expr);

  const std::optional<Shape> counts = findRadices(slow, exprs), taps = findRadices(fast, exprs);
  if (!counts || !taps)
    return std::nullopt;
  Index digits;
  for (const Expr &radix : llvm::concat<const Expr>(*counts, *taps))
    digits.push_back(Expr::index("digit" + std::to_string(digits.size()), radix));
  const ArrayRef<Expr> windows = ArrayRef<Expr>(digits).take_front(counts->size()),
                       places = ArrayRef<Expr>(digits).take_back(taps->size());
  for (Expr &expr : exprs)
    expr = expr.substitute({slow, fast}, {flatten(windows, *counts), flatten(places, *taps)});
  Expr rest = exprs.pop_back_val();

  // The first axis has no windows. Where the outermost digit is padded, it is one of one element.
  const bool hasImages = !usesAxis(exprs, windows[0]) && windows.size() > 1;
  const size_t slides = windows.size() - hasImages;
  if (slides > 3)
    return std::nullopt;
  StridedView view{.shape = {hasImages ? counts->front() : 1},
                   .strides = {hasImages ? coefficientOf(windows[0], rest) : 0}};
  rest = rest - view.strides[0] * windows[0];
  for (const Expr &digit : windows.take_back(slides)) {
    // The corners and the taps of all slides share 16 bits.
    const std::optional<SlidingAxis> axis =
        findAxis(digit, exprs, (1 << (16 / slides - 1)) - 1, program.sizes);
    const std::optional<Expr> stride =
        axis ? exactDiv(coefficientOf(digit, rest), axis->slide.step) : std::nullopt;
    if (!stride)
      return std::nullopt;
    rest = rest - axis->position * *stride;
    view.shape.push_back(axis->extent);
    view.strides.push_back(*stride);
    view.coordinates.push_back(axis->tap);
    view.slides.push_back(axis->slide);
  }
  if (!hasImages)
    view.strides[0] = view.shape[1] * view.strides[1];

  // What is left moves along the last axis: channels, groups, and the taps of axes with no padding.
  view.origin = boundOf(rest, false);
  view.shape.push_back(boundOf(rest, true) - view.origin + 1);
  view.strides.push_back(1);
  view.coordinates.push_back(rest - view.origin);
  auto varies = [&](const Expr &digit) { return usesAxis(view.coordinates, digit); };
  if (!exprs.empty() || llvm::any_of(windows, varies) || !view.shape.back().isValid() ||
      llvm::any_of(llvm::concat<Expr>(view.shape, view.strides), hasVariables))
    return std::nullopt;
  for (Expr &coordinate : view.coordinates)
    coordinate = coordinate.substitute(places, unflatten(fast, *taps));

  // A row of a box lies in one tap, and one that passes the operand's end passes the tensor's.
  const int size = byteSize(load->type), panel = SliceBytes / size;
  const LaneAnalysis row({operand.getFastAxis(), panel}, program);
  const Expr channel = view.coordinates.back();
  for (const Expr &tap : ArrayRef<Expr>(view.coordinates).drop_back())
    if (row.patternOf(tap) != Pattern::Uniform)
      return std::nullopt;
  if (row.patternOf(channel) != Pattern::Consecutive ||
      !program.sizes.divides(VectorBytes / size, channel.substitute(fast, fast * panel)) ||
      (channel != fast && !program.sizes.divides(panel, group.getExtent(operand.getFastAxis()))))
    return std::nullopt;
  return view;
}

} // namespace tcc
