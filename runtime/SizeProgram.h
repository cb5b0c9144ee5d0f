// Size expressions compiled to straight-line code, so that a call evaluates all its guards, grids
// and offsets in one pass, with no names to look up and nothing to allocate.

#pragma once

#include "tcc/IR/Expr.h"

#include <map>

namespace tcc::rt {

/// Where a SizeProgram leaves one of its values.
using Slot = unsigned;

class SizeProgram {
public:
  /// A slot that the caller fills before each run.
  Slot addInput();
  /// Lets later expressions use the symbol `name`, whose value is `dividend // divisor`.
  void defineSymbol(StringRef name, Slot dividend, const Expr &divisor);
  Slot add(const Expr &expr);

  const std::map<std::string, Slot, std::less<>> &getSymbols() const { return symbols; }
  size_t getSlotCount() const { return code.size(); }
  /// False if the arithmetic overflows.
  bool run(int64_t *slots) const;

private:
  enum Opcode : uint8_t { Input, Constant, Add, Mul, Div, Mod, Min, Max };
  /// Instruction `i` writes slot `i`. Its operands are slots, except for a Constant's.
  using Instruction = std::tuple<Opcode, int64_t, int64_t>;

  Slot emit(Opcode opcode, int64_t a, int64_t b = 0);
  Slot add(const Atom &atom);

  std::vector<Instruction> code;
  std::map<Instruction, Slot> emitted;
  std::map<std::string, Slot, std::less<>> symbols;
};

} // namespace tcc::rt
