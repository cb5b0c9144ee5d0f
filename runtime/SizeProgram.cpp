// Compiles size expressions, sharing equal parts, and runs them.

#include "SizeProgram.h"

#include "Failure.h"

namespace tcc::rt {

Slot SizeProgram::addInput() { return emit(Input, int64_t(code.size())); }

void SizeProgram::defineSymbol(StringRef name, Slot dividend, const Expr &divisor) {
  symbols[name.str()] = divisor == 1 ? dividend : emit(Div, dividend, add(divisor));
}

Slot SizeProgram::emit(Opcode opcode, int64_t a, int64_t b) {
  auto [entry, isNew] = emitted.try_emplace({opcode, a, b}, code.size());
  if (isNew)
    code.push_back(entry->first);
  return entry->second;
}

Slot SizeProgram::add(const Expr &expr) {
  if (!expr.isValid())
    throw Failure(TCC_ERROR_PROGRAM, "a size does not fit in 64 bits");
  std::optional<Slot> sum;
  if (expr.getOffset() != 0 || expr.getTerms().empty())
    sum = emit(Constant, expr.getOffset());
  for (const Monomial &term : expr.getTerms()) {
    Slot product = add(*term.factors[0]);
    for (const AtomRef &factor : llvm::drop_begin(term.factors))
      product = emit(Mul, product, add(*factor));
    if (term.coefficient != 1)
      product = emit(Mul, product, emit(Constant, term.coefficient));
    sum = sum ? emit(Add, *sum, product) : product;
  }
  return *sum;
}

Slot SizeProgram::add(const Atom &atom) {
  if (atom.isLeaf()) {
    auto symbol = symbols.find(atom.name);
    if (atom.kind != Atom::Symbol || symbol == symbols.end())
      throw Failure(TCC_ERROR_PROGRAM, "no argument gives '" + atom.name +
                                           "' a value; bind it with -D " + atom.name + "=...");
    return symbol->second;
  }
  Opcode opcode = atom.kind == Atom::Div   ? Div
                  : atom.kind == Atom::Mod ? Mod
                  : atom.kind == Atom::Min ? Min
                                           : Max;
  Slot lhs = add(atom.lhs);
  return emit(opcode, lhs, add(atom.rhs));
}

bool SizeProgram::run(int64_t *slots) const {
  int64_t *result = slots;
  for (auto [opcode, a, b] : code) {
    switch (opcode) {
    case Input:
      break;
    case Constant:
      *result = a;
      break;
    case Add:
      if (__builtin_add_overflow(slots[a], slots[b], result))
        return false;
      break;
    case Mul:
      if (__builtin_mul_overflow(slots[a], slots[b], result))
        return false;
      break;
    // A divisor is positive wherever the value matters.
    case Div:
      *result = slots[b] > 0 ? slots[a] / slots[b] - (slots[a] % slots[b] < 0) : 0;
      break;
    case Mod:
      *result = slots[b] > 0 ? slots[a] % slots[b] : 0;
      *result += *result < 0 ? slots[b] : 0;
      break;
    case Min:
      *result = std::min(slots[a], slots[b]);
      break;
    case Max:
      *result = std::max(slots[a], slots[b]);
      break;
    }
    ++result;
  }
  return true;
}

} // namespace tcc::rt
