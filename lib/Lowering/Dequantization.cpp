// The values are those that f32 arithmetic and one rounding give, since every step before the
// product is among integers that the 16-bit type holds.

#include "Dequantization.h"

#include "llvm/Support/MathExtras.h"

#include <cmath>

namespace tcc {

using Field = Dequantization::Field;

/// From here to twice as much, the floats of a 16-bit type are the integers.
static int64_t powerOf(DType type) { return type == DType::BF16 ? 128 : 1024; }

static Range rangeOfBits(int bits, bool isSigned) {
  const int64_t count = 1 << bits, least = isSigned ? -count / 2 : 0;
  return {least, least + count - 1};
}

static bool fits(std::optional<Range> range, DType type) {
  const Range room = isFloat(type)
                         ? Range{-2 * powerOf(type), 2 * powerOf(type)}
                         : rangeOfBits(std::min(8 * byteSize(type), 16), !isUnsigned(type));
  return range && type != DType::Bool && !isF8(type) && range->min >= room.min &&
         range->max <= room.max;
}

static Range combine(Op op, Range a, Range b) {
  return op == Op::Add   ? Range{a.min + b.min, a.max + b.max}
         : op == Op::Sub ? Range{a.min - b.max, a.max - b.min}
                         : Range{a.min * b.min, a.max * b.max};
}

/// The values of a term, if they are known to be small integers.
static std::optional<Range> findRange(TermRef term, int depth = 0) {
  constexpr int Deepest = 6;
  auto of = [&](unsigned i) {
    return depth < Deepest ? findRange(term->operands[i], depth + 1) : std::nullopt;
  };
  std::optional<Range> range;
  if (term->kind == Term::Constant) {
    const double value = castTo(term->value, DType::F64).real;
    if (value == std::floor(value) && std::fabs(value) <= INT16_MAX)
      range = {int64_t(value), int64_t(value)};
  } else if (term->kind == Term::Position) {
    range = term->expr.getRange();
  } else if (term->kind == Term::Cast) {
    range = of(0);
  } else if (term->is(Op::And, Op::Add, Op::Sub, Op::Mul)) {
    const std::optional<Range> a = of(0), b = of(1);
    if (term->is(Op::And) && b && b->min >= 0)
      range = {0, b->max};
    else if (a && b && (term->is(Op::Add, Op::Sub) || (a->min >= 0 && b->min >= 0)))
      range = combine(term->op, *a, *b);
  }
  if (fits(range, term->type))
    return range;
  if (isInteger(term->type) && byteSize(term->type) == 1)
    return rangeOfBits(8, !isUnsigned(term->type));
  return std::nullopt;
}

namespace {

struct FieldFinder {
  std::optional<Field> find(TermRef term, int depth = 0) const {
    constexpr int Deepest = 8;
    const int width = 8 * byteSize(term->type);
    const bool isSigned = !isUnsigned(term->type);
    if (!isInteger(term->type) || depth == Deepest)
      return std::nullopt;
    if (isHeld(term))
      return width <= 32 ? std::optional(Field{term, terms.zero(DType::I32), width, isSigned})
                         : std::nullopt;
    if (term->is(Op::Select))
      return choose(term->operands[0], find(term->operands[1], depth + 1),
                    find(term->operands[2], depth + 1));
    if (term->kind != Term::Cast && !term->is(Op::And, Op::Mod, Op::Shr, Op::FloorDiv))
      return std::nullopt;
    const std::optional<Field> field = find(term->operands[0], depth + 1);
    if (!field)
      return std::nullopt;
    if (term->kind == Term::Cast)
      return isSigned && width > field->bits ? field : keep(*field, width, isSigned);
    if (term->is(Op::Shr))
      return shift(*field, term->operands[1]);
    const uint64_t power = uint64_t(term->operands[1]->value.integer) + term->is(Op::And);
    if (term->operands[1]->kind != Term::Constant || power < 2 || power > INT32_MAX ||
        !llvm::isPowerOf2_64(power))
      return std::nullopt;
    const int bits = int(llvm::Log2_64(power));
    return term->is(Op::FloorDiv)
               ? shift(*field, terms.constant(Scalar::ofInteger(DType::I32, bits)))
               : keep(*field, bits, false);
  }

  /// Its lowest bits.
  static std::optional<Field> keep(Field field, int bits, bool isSigned) {
    if (bits <= field.bits)
      return Field{field.source, field.shift, bits, isSigned};
    return field.isSigned ? std::nullopt : std::optional(field);
  }

  std::optional<Field> shift(Field field, TermRef by) const {
    const std::optional<Range> range = findRange(by);
    if (!range || range->min < 0 || range->max >= field.bits || !loadsAlong(by, AnyAxis).empty())
      return std::nullopt;
    by = terms.cast(by, DType::I32);
    field.shift = field.shift->isConstant(0) ? by : terms.apply(Op::Add, {field.shift, by});
    field.bits -= int(range->max);
    field.hasMore |= range->min != range->max;
    return field;
  }

  std::optional<Field> choose(TermRef test, std::optional<Field> a, std::optional<Field> b) const {
    if (!a || !b || a->source != b->source || a->bits != b->bits || a->isSigned != b->isSigned ||
        !loadsAlong(test, AnyAxis).empty())
      return std::nullopt;
    return Field{a->source, terms.apply(Op::Select, {test, a->shift, b->shift}), a->bits,
                 a->isSigned, a->hasMore || b->hasMore};
  }

  TermPool &terms;
  function_ref<bool(TermRef)> isHeld;
};

} // namespace

std::optional<Dequantization> Dequantization::match(TermRef value, const LaneAnalysis &lanes,
                                                    TermPool &terms,
                                                    function_ref<bool(TermRef)> isHeld) {
  const DType type = value->type;
  if (!isHalf(type))
    return std::nullopt;
  TermRef rest = beforeRounding(value), scale = terms.constant(Scalar::ofInteger(type, 1));
  for (unsigned side = 0; side < 2 && rest->is(Op::Mul); ++side)
    if (const TermRef factor = beforeWidening(rest->operands[side]);
        factor->type == type && lanes.isUniform(factor)) {
      scale = factor;
      rest = rest->operands[1 - side];
      break;
    }

  // Casts and offsets lie between the field and the product, and none of them may round or wrap.
  SmallVector<TermRef> steps;
  std::optional<Field> field;
  for (; !(field = FieldFinder{terms, isHeld}.find(rest)); rest = rest->operands[0]) {
    if (rest->kind != Term::Cast &&
        !(rest->is(Op::Add, Op::Sub) && lanes.isUniform(rest->operands[1])))
      return std::nullopt;
    steps.push_back(rest);
  }
  if (field->hasMore || field->bits > (type == DType::BF16 ? 7 : 8))
    return std::nullopt;
  Range values = rangeOfBits(field->bits, field->isSigned);
  Range addends = {values.min - powerOf(type), values.min - powerOf(type)};
  TermRef addend = terms.f32(double(addends.min));
  for (TermRef step : llvm::reverse(steps)) {
    if (step->kind != Term::Cast) {
      const std::optional<Range> offsets = findRange(step->operands[1]);
      if (!offsets)
        return std::nullopt;
      values = combine(step->op, values, *offsets);
      addends = combine(step->op, addends, *offsets);
      addend = terms.apply(step->op, {addend, terms.cast(step->operands[1], DType::F32)});
    }
    if (!fits(values, step->type))
      return std::nullopt;
  }
  if (!fits(values, type) || !fits(addends, type))
    return std::nullopt;
  return Dequantization{*field,
                        addends.min == addends.max
                            ? terms.constant(Scalar::ofInteger(type, addends.min))
                            : terms.cast(addend, type),
                        scale};
}

void Dequantization::compute(Generator &generator, const kir::Address &pair,
                             function_ref<void(int)> enter) const {
  SmallVector<kir::Address, 3> addresses = {pair};
  SmallVector<kir::Value> values;
  for (const int element : {0, 1}) {
    const Generator::Scope scope(generator);
    enter(element);
    addresses.push_back(generator.evaluate(field.source)->address);
    values.push_back(generator.evaluate(field.shift));
  }
  // With its sign bit flipped, a field counts up from its least value.
  const Scalar power = bitcast(Scalar::ofInteger(scale->type, powerOf(scale->type)), DType::U16);
  const Generator::Scope scope(generator);
  enter(0);
  values.append({kir::integer((1 << field.bits) - 1),
                 kir::integer(power.integer - rangeOfBits(field.bits, field.isSigned).min),
                 generator.evaluate(addend), generator.evaluate(scale)});
  generator.builder.call(kir::Intrinsic::UnpackPair, addresses, values);
}

} // namespace tcc
