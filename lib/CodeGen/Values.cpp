// Prints values: literals, casts and the elementwise operations, each with TX's exact meaning.

#include "KernelPrinter.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

namespace tcc::cuda {

using namespace kir;

namespace {

/// How an operation is written: an operator, or a function of its operands.
struct Spelling {
  const char *f32, *f64, *integer;
  /// For F32, if it differs.
  const char *approximate = nullptr;
};

Spelling spellingOf(Op op) {
  // clang-format off
  switch (op) {
  case Op::Neg:      return {"-", "-", "wrapNeg"};
  case Op::Not:      return {"", "", "~"};
  case Op::Abs:      return {"fabsf", "fabs", "wrapAbs"};
  case Op::Sign:     return {"signOf", "signOf", "signOf"};
  case Op::Floor:    return {"floorf", "floor", ""};
  case Op::Ceil:     return {"ceilf", "ceil", ""};
  case Op::Round:    return {"rintf", "rint", ""};
  case Op::Sqrt:     return {"sqrtf", "sqrt", "", "fastSqrt"};
  case Op::Rsqrt:    return {"rsqrtf", "rsqrt", "", "fastRsqrt"};
  case Op::Exp:      return {"expf", "exp", "", "fastExp"};
  case Op::Exp2:     return {"exp2f", "exp2", "", "fastExp2"};
  case Op::Expm1:    return {"expm1f", "expm1", ""};
  case Op::Log:      return {"logf", "log", "", "fastLog"};
  case Op::Log2:     return {"log2f", "wholeLog2", "", "fastLog2"};
  case Op::Log10:    return {"wholeLog10", "wholeLog10", ""};
  case Op::Log1p:    return {"log1pf", "log1p", ""};
  case Op::Sin:      return {"sinf", "sin", ""};
  case Op::Cos:      return {"cosf", "cos", ""};
  case Op::Tanh:     return {"tanhf", "tanh", "", "fastTanh"};
  case Op::Erf:      return {"erff", "erf", ""};
  case Op::Erfc:     return {"erfcf", "erfc", ""};
  case Op::Erfinv:   return {"erfinvf", "erfinv", ""};
  case Op::Lgamma:   return {"lgammaf", "lgamma", ""};
  case Op::Bitcast:  return {"bitCast", "bitCast", "bitCast"};
  case Op::IsNan:    return {"isnan", "isnan", ""};
  case Op::IsInf:    return {"isinf", "isinf", ""};
  case Op::Add:      return {"+", "+", "wrapAdd"};
  case Op::Sub:      return {"-", "-", "wrapSub"};
  case Op::Mul:      return {"*", "*", "wrapMul"};
  case Op::Div:      return {"/", "/", "", "fastDiv"};
  case Op::FloorDiv: return {"realFloorDiv", "realFloorDiv", "floorDiv"};
  case Op::Mod:      return {"realFloorMod", "realFloorMod", "floorMod"};
  case Op::Pow:      return {"powf", "pow", "wrapPow"};
  case Op::Atan2:    return {"atan2f", "atan2", ""};
  case Op::MulHigh:  return {"", "", "highProduct"};
  case Op::Max:      return {"maximum", "maximum", "max"};
  case Op::Min:      return {"minimum", "minimum", "min"};
  case Op::And:      return {"", "", "&"};
  case Op::Or:       return {"", "", "|"};
  case Op::Xor:      return {"", "", "^"};
  case Op::Shl:      return {"", "", "shiftLeft"};
  case Op::Shr:      return {"", "", "shiftRight"};
  case Op::Eq:       return {"==", "==", "=="};
  case Op::Ne:       return {"!=", "!=", "!="};
  case Op::Lt:       return {"<", "<", "<"};
  case Op::Le:       return {"<=", "<=", "<="};
  case Op::Gt:       return {">", ">", ">"};
  case Op::Ge:       return {">=", ">=", ">="};
  case Op::Select:   return {"?", "?", "?"};
  case Op::Fma:      return {"fmaf", "fma", "wrapMulAdd"};
  }
  // clang-format on
  llvm_unreachable("unknown operation");
}

/// C++ already wraps these.
StringRef unsignedSpellingOf(Op op) {
  // clang-format off
  switch (op) {
  case Op::Abs:      return "";
  case Op::Add:      return "+";
  case Op::Sub:      return "-";
  case Op::Mul:      return "*";
  case Op::FloorDiv: return "quotientOrZero";
  case Op::Mod:      return "restOrZero";
  case Op::Pow:      return "raiseTo";
  case Op::Shr:      return "shiftZerosIn";
  default:           return spellingOf(op).integer;
  }
  // clang-format on
}

bool isFunction(StringRef spelling) { return llvm::isAlpha(spelling.front()); }

Code applyOperator(StringRef op, ArrayRef<Code> operands) {
  return operands.size() == 1 ? prefix(op, operands[0]) : infix(operands[0], op, operands[1]);
}

bool hasShuffle(const Value &value) {
  return value->kind == ValueNode::ShuffleXor || value->kind == ValueNode::ShuffleFrom ||
         llvm::any_of(value->operands, hasShuffle);
}

std::optional<Code> applyToBools(const ValueNode &node, ArrayRef<Code> operands) {
  if (node.op == Op::Not)
    return prefix("!", operands[0]);
  if (node.op == Op::Xor)
    return infix(operands[0], "!=", operands[1]);
  const bool isAnd = node.op == Op::And || node.op == Op::Min;
  if (!isAnd && node.op != Op::Or && node.op != Op::Max)
    return std::nullopt;
  for (int side : {0, 1})
    if (operands[side].text == (isAnd ? "true" : "false"))
      return operands[1 - side];
  // Every lane must reach a shuffle, so that cannot be cut short.
  if (hasShuffle(node.operands[1]))
    return infix(operands[0], isAnd ? "&" : "|", operands[1]);
  return infix(operands[0], isAnd ? "&&" : "||", operands[1]);
}

} // namespace

Code KernelPrinter::literal(const Scalar &constant) {
  const DType type = constant.type;
  if (type == DType::Bool)
    return {constant.integer ? "true" : "false"};
  if (type == DType::U32 || type == DType::U64) {
    const uint64_t bits = constant.integer;
    return {(bits > UINT16_MAX ? "0x" + llvm::utohexstr(bits, true) : std::to_string(bits)) +
            (type == DType::U64 ? "ULL" : "u")};
  }
  if (isInteger(type)) {
    // The least value has no literal: its negation does not fit.
    const bool least = constant.integer == (type == DType::I64 ? INT64_MIN : INT32_MIN);
    Code code = number(constant.integer + least);
    code.text += type == DType::I64 ? "LL" : "";
    return least ? infix(code, "-", number(1)) : code;
  }
  if (isNarrowFloat(type)) {
    uint8_t bytes[2] = {};
    constant.store(bytes);
    return {typeName(type) + "{0x" + llvm::utohexstr(bytes[0] | bytes[1] << 8, true) + "}"};
  }
  if (std::optional<Code> name = sizeNames.nameReciprocal(constant))
    return *name;
  if (std::isfinite(constant.real))
    return {printed(constant) + (type == DType::F32 ? "f" : ""),
            std::signbit(constant.real) ? Precedence::Prefix : Precedence::Primary};
  const Code code =
      cast(invoke(std::isnan(constant.real) ? "notANumber" : "infinity"), DType::F32, type);
  return constant.real < 0 ? prefix("-", code) : code;
}

Code KernelPrinter::cast(const Code &code, DType from, DType to) {
  if (from == to)
    return code;
  if (isNarrowFloat(from))
    return cast(call("float", {code}), DType::F32, to);
  if (isNarrowFloat(to)) {
    // Rounding to a float first would round twice.
    const bool inexact = from != DType::F32 && byteSize(from) >= 4;
    const Code real =
        inexact ? invoke("roundToOdd", {byteSize(from) == 8 ? code : cast(code, from, DType::I64)})
                : cast(code, from, DType::F32);
    return invoke("roundTo<" + typeName(to) + ">", {real});
  }
  if (to == DType::Bool)
    return infix(code, "!=", literal(Scalar::ofInteger(from, 0)));
  if (isFloat(from) && isInteger(to)) {
    Code whole = invoke(to == DType::U64   ? "truncateToU64"
                        : to == DType::I64 ? "truncateToLong"
                        : to == DType::U32 ? "truncateToU32"
                                           : "truncateToInt",
                        {code});
    if (byteSize(to) >= 4)
      return whole;
    const Code raised = invoke("max", {whole, literal(Scalar::ofReal(to, -INFINITY))});
    return call(typeName(to), {invoke("min", {raised, literal(Scalar::ofReal(to, INFINITY))})});
  }
  return to == DType::I64 ? prefix("(long long)", code) : call(typeName(to), {code});
}

Code KernelPrinter::cast(const Value &from, DType to) {
  if (from->kind == ValueNode::Integer && (to == DType::F32 || to == DType::F64))
    return call(typeName(to), {index(from->expr)});
  const bool isPacked = from->kind == ValueNode::Read && usage.of(from->address.array).vector != 0;
  auto unpack = [&](StringRef helper) {
    auto [vector, position] = holder(from->address);
    return invoke(helper, {vector, index(position)});
  };
  if (isPacked && from->type == DType::F8E4M3 && isFloat(to))
    return cast(unpack("pairedAsFloat"), DType::F32, to);
  if (!isInteger(from->type) || byteSize(from->type) != 1 || !isFloat(to))
    return cast(value(from), from->type, to);
  const Code real = isPacked ? unpack("byteAsFloat") : invoke("smallAsFloat", {value(from)});
  return to == DType::BF16 ? invoke("exactBf16", {real}) : cast(real, DType::F32, to);
}

Code KernelPrinter::applyToFloats(const ValueNode &node, ArrayRef<Code> operands) {
  const bool single = node.operands.back()->type == DType::F32;
  if (usage.fusibleProducts.contains(&node))
    return invoke(single ? "__fmul_rn" : "__dmul_rn", operands);
  const Spelling spellings = spellingOf(node.op);
  const StringRef spelling = node.approximate && spellings.approximate ? spellings.approximate
                             : single                                  ? spellings.f32
                                                                       : spellings.f64;
  return isFunction(spelling) ? invoke(spelling, operands) : applyOperator(spelling, operands);
}

Code KernelPrinter::applyToIntegers(Op op, DType type, ArrayRef<Code> operands) {
  const bool isWideUnsigned = type == DType::U32 || type == DType::U64;
  if (op == Op::Sign && isWideUnsigned)
    return invoke("min", {operands[0], literal(Scalar::ofInteger(type, 1))});
  const StringRef spelling = isWideUnsigned ? unsignedSpellingOf(op) : spellingOf(op).integer;
  if (spelling.empty())
    return isTest(op) ? Code{"false"} : operands[0];
  if (byteSize(type) >= 4)
    return isFunction(spelling) ? invoke(spelling, operands) : applyOperator(spelling, operands);

  // Narrow integers are computed as `int`, and wrapped afterwards.
  SmallVector<Code, 3> ints;
  for (const Code &operand : operands)
    ints.push_back(cast(operand, type, DType::I32));
  const Code result = applyToIntegers(op, DType::I32, ints);
  return isTest(op) ? result : cast(result, DType::I32, type);
}

/// Whether C++'s own `<<` is right: it has no answer for a count that is too large.
static bool isSmallShift(const ValueNode &base, const ValueNode &count) {
  const Range range = count.expr.getRange();
  return base.kind == ValueNode::Constant && base.type == DType::I32 &&
         base.constant.integer >= 0 && base.constant.integer < 256 &&
         count.kind == ValueNode::Integer && range.min >= 0 && range.max < 16;
}

Code KernelPrinter::apply(const ValueNode &node) {
  if (node.op == Op::Not && node.operands[0]->kind == ValueNode::Test)
    return test(node.operands[0]->condition->negate());
  SmallVector<Code, 3> operands;
  for (const Value &operand : node.operands)
    operands.push_back(value(operand));
  if (node.op == Op::Div && node.operands[1]->kind == ValueNode::Constant)
    operands[1] = sizeNames.nameDivisor(node.operands[1]->constant).value_or(operands[1]);
  if (node.op == Op::Select)
    return conditional(operands[0], operands[1], operands[2]);
  const DType type = node.operands.front()->type;
  if (node.op == Op::Shl && isSmallShift(*node.operands[0], *node.operands[1]))
    return applyOperator("<<", operands);
  if ((node.op == Op::Shl || node.op == Op::Shr) && isUnsigned(type) && byteSize(type) >= 4 &&
      node.operands[1]->kind == ValueNode::Constant &&
      uint64_t(node.operands[1]->constant.integer) < 8U * byteSize(type))
    return infix(operands[0], node.op == Op::Shl ? "<<" : ">>",
                 number(node.operands[1]->constant.integer));
  if (node.op == Op::Mul && type == DType::U32 && usage.multipliesWide)
    return invoke("lowProduct", operands);
  if (node.op == Op::Bitcast)
    return invoke("bitCast<" + typeName(node.type) + ">", operands);
  if (isFloat(type))
    return applyToFloats(node, operands);
  if (type == DType::Bool)
    if (std::optional<Code> code = applyToBools(node, operands))
      return *code;
  return applyToIntegers(node.op, type, operands);
}

Code KernelPrinter::shuffle(const ValueNode &node) {
  helpers.use("AllLanes");
  Code moved = value(node.operands[0]);
  if (isNarrowFloat(node.type))
    moved = {moved.atLeast(Precedence::Primary) + ".bits"};
  const Code result = invoke(node.kind == ValueNode::ShuffleXor ? "__shfl_xor_sync" : "__shfl_sync",
                             {{"AllLanes"}, moved, value(node.operands[1])});
  if (isNarrowFloat(node.type))
    return invoke("fromBits<" + typeName(node.type) + ">", {result});
  return byteSize(node.type) < 4 ? call(typeName(node.type), {result}) : result;
}

Code KernelPrinter::value(const Value &node) {
  switch (node->kind) {
  case ValueNode::Constant:
    return literal(node->constant);
  case ValueNode::Integer:
    return index(node->expr, node->type == DType::I64);
  case ValueNode::Test:
    return test(*node->condition);
  case ValueNode::Read:
    if (forwarded && forwarded->array == node->address.array)
      return value(forwarded->value);
    if (const ArrayPtr &array = node->address.array;
        node->type == DType::Bool && (array->space != Array::Register || usage.of(array).vector))
      return cast(element(node->address), DType::U8, DType::Bool);
    return element(node->address);
  case ValueNode::Apply:
    return apply(*node);
  case ValueNode::Cast:
    return cast(node->operands[0], node->type);
  case ValueNode::ShuffleXor:
  case ValueNode::ShuffleFrom:
    return shuffle(*node);
  }
  llvm_unreachable("unknown kind of value");
}

} // namespace tcc::cuda
