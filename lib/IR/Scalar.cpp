// Single elements: their memory formats, casts and operations.

#include "tcc/IR/Scalar.h"

#include "tcc/IR/Arithmetic.h"
#include "tcc/IR/NarrowFloat.h"

#include <bit>
#include <charconv>
#include <cstring>

namespace tcc {
namespace {

/// A `NarrowFloat` whose type is known only at run time.
struct Codec {
  uint32_t (*encode)(double);
  float (*decode)(uint32_t);
};

template <DType... Types>
constexpr Codec Codecs[] = {{NarrowFloat<Types>::encode, NarrowFloat<Types>::decode}...};

const Codec &codecOf(DType type) {
  using enum DType;
  return Codecs<F8E4M3, F8E5M2, F16, BF16>[static_cast<int>(type) - static_cast<int>(F8E4M3)];
}

template <typename T>
T read(const void *address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <typename T>
void write(void *address, T value) {
  std::memcpy(address, &value, sizeof(T));
}

template <typename T>
int64_t saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value))
    return 0;
  if (value >= static_cast<double>(Limits::max()))
    return Limits::max();
  return value <= Limits::min() ? Limits::min() : static_cast<int64_t>(value);
}

/// An f64 that rounds to any narrower float as `value` itself does. The low bits that an f64 has
/// no room for only decide whether a tie is a tie, so one sticky bit stands for them.
double withoutDoubleRounding(int64_t value) {
  constexpr int64_t Exact = int64_t(1) << 53, Low = 0x7ff;
  if ((value > Exact || value < -Exact) && (value & Low) != 0)
    value = (value & ~Low) | (Low + 1);
  return static_cast<double>(value);
}

} // namespace

StringRef nameOf(Op op) {
  static constexpr const char *Names[] = {
      "neg",  "not",  "abs",   "sign",  "floor", "ceil",  "round",  "sqrt", "rsqrt",
      "exp",  "exp2", "expm1", "log",   "log2",  "log10", "log1p",  "sin",  "cos",
      "tanh", "erf",  "isnan", "isinf", "add",   "sub",   "mul",    "div",  "floordiv",
      "mod",  "pow",  "max",   "min",   "and",   "or",    "xor",    "shl",  "shr",
      "eq",   "ne",   "lt",    "le",    "gt",    "ge",    "select", "fma"};
  static_assert(std::size(Names) == static_cast<size_t>(Op::Fma) + 1);
  return Names[static_cast<int>(op)];
}

Scalar Scalar::ofReal(DType type, double value) {
  switch (type) {
  case DType::Bool:
    return {type, 0, value != 0};
  case DType::I8:
    return {type, 0, saturate<int8_t>(value)};
  case DType::U8:
    return {type, 0, saturate<uint8_t>(value)};
  case DType::I32:
    return {type, 0, saturate<int32_t>(value)};
  case DType::I64:
    return {type, 0, saturate<int64_t>(value)};
  case DType::F32:
    return {type, static_cast<float>(value)};
  case DType::F64:
    return {type, value};
  default:
    return {type, codecOf(type).decode(codecOf(type).encode(value))};
  }
}

Scalar Scalar::ofInteger(DType type, int64_t value) {
  if (!isFloat(type))
    return {type, 0, arithmetic::wrap(type, value)};
  return ofReal(type,
                type == DType::F64 ? static_cast<double>(value) : withoutDoubleRounding(value));
}

Scalar Scalar::load(DType type, const void *address) {
  switch (type) {
  case DType::Bool:
  case DType::I8:
  case DType::U8:
    return ofInteger(type, read<uint8_t>(address));
  case DType::I32:
    return {type, 0, read<int32_t>(address)};
  case DType::I64:
    return {type, 0, read<int64_t>(address)};
  case DType::F8E4M3:
  case DType::F8E5M2:
    return {type, codecOf(type).decode(read<uint8_t>(address))};
  case DType::F16:
  case DType::BF16:
    return {type, codecOf(type).decode(read<uint16_t>(address))};
  case DType::F32:
    return {type, read<float>(address)};
  case DType::F64:
    return {type, read<double>(address)};
  }
  llvm_unreachable("unknown element type");
}

void Scalar::store(void *address) const {
  switch (type) {
  case DType::Bool:
  case DType::I8:
  case DType::U8:
    return write<uint8_t>(address, arithmetic::wrap(type, integer));
  case DType::I32:
    return write(address, static_cast<int32_t>(integer));
  case DType::I64:
    return write(address, integer);
  case DType::F8E4M3:
  case DType::F8E5M2:
    // An infinity that is only moved stays one. Only a cast saturates it.
    return write<uint8_t>(address,
                          codecOf(type).encode(real) + (type == DType::F8E5M2 && std::isinf(real)));
  case DType::F16:
  case DType::BF16:
    return write<uint16_t>(address, codecOf(type).encode(real));
  case DType::F32:
    return write(address, static_cast<float>(real));
  case DType::F64:
    return write(address, real);
  }
}

bool Scalar::operator==(const Scalar &other) const {
  if (type != other.type)
    return false;
  if (!isFloat(type))
    return integer == other.integer;
  return std::bit_cast<uint64_t>(real) == std::bit_cast<uint64_t>(other.real) ||
         (std::isnan(real) && std::isnan(other.real));
}

raw_ostream &operator<<(raw_ostream &os, const Scalar &value) {
  if (value.type == DType::Bool)
    return os << (value.integer ? "true" : "false");
  if (!isFloat(value.type))
    return os << value.integer;
  if (std::isnan(value.real))
    return os << "nan";
  // The shortest digits that read back as the same value.
  char digits[32];
  char *end = value.type == DType::F64
                  ? std::to_chars(digits, std::end(digits), value.real).ptr
                  : std::to_chars(digits, std::end(digits), static_cast<float>(value.real)).ptr;
  const StringRef text(digits, end - digits);
  return os << text << (text.find_first_of(".en") == StringRef::npos ? ".0" : "");
}

Scalar castTo(Scalar value, DType type) {
  return isFloat(value.type) ? Scalar::ofReal(type, value.real)
                             : Scalar::ofInteger(type, value.integer);
}

Scalar evaluate(Op op, ArrayRef<Scalar> operands) {
  assert(operands.size() == arity(op));
  if (op == Op::Select)
    return operands[operands[0].integer ? 1 : 2];
  const Scalar &a = operands.front(), &b = operands[operands.size() > 1], &c = operands.back();
  if (isTest(op))
    return {DType::Bool, 0,
            isFloat(a.type) ? arithmetic::test(op, a.real, b.real)
                            : arithmetic::test(op, a.integer, b.integer)};
  if (isFloat(a.type))
    return {a.type, arithmetic::onReals(op, a.real, b.real, c.real)};
  return Scalar::ofInteger(a.type,
                           arithmetic::onIntegers(op, a.type, a.integer, b.integer, c.integer));
}

} // namespace tcc
