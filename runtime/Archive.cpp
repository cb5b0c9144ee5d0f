// An expression is read by doing its arithmetic again, since the hashes in its atoms hold for one
// process only.

#include "Archive.h"

namespace tcc::rt {

void Archive::transferBytes(void *address, size_t count) {
  if (position)
    *position += bytes.copy(static_cast<char *>(address), count, *position);
  else
    bytes.append(static_cast<const char *>(address), count);
}

void Archive::writeAtom(const AtomRef &atom) {
  const auto [entry, isNew] = numbers.try_emplace(atom.get(), atoms.size());
  (*this)(entry->second);
  if (!isNew)
    return;
  atoms.emplace_back(atom);
  (*this)(atom->kind, atom->name, atom->lhs, atom->rhs);
}

Expr Archive::readAtom() {
  size_t number = 0;
  (*this)(number);
  if (number < atoms.size())
    return atoms[number];
  atoms.emplace_back();
  Atom atom = {};
  (*this)(atom.kind, atom.name, atom.lhs, atom.rhs);
  constexpr std::array Operations = {floorDiv, floorMod, minOf, maxOf};
  return atoms[number] = atom.kind == Atom::Symbol ? Expr::symbol(atom.name)
                         : atom.kind == Atom::Variable
                             ? Expr::variable(atom.name, atom.lhs, atom.rhs)
                             : Operations[atom.kind - Atom::Div](atom.lhs, atom.rhs);
}

void Archive::transferExpr(Expr &expr) {
  bool isValid = expr.isValid();
  int64_t offset = expr.getOffset();
  size_t terms = expr.getTerms().size();
  (*this)(isValid, offset, terms);
  if (!isReading()) {
    for (const Monomial &term : expr.getTerms()) {
      const size_t factors = term.factors.size();
      (*this)(term.coefficient, factors);
      for (const AtomRef &factor : term.factors)
        writeAtom(factor);
    }
    return;
  }
  expr = isValid ? Expr(offset) : Expr::invalid();
  while (terms-- > 0) {
    int64_t coefficient = 0;
    size_t factors = 0;
    (*this)(coefficient, factors);
    Expr product = coefficient;
    while (factors-- > 0)
      product *= readAtom();
    expr += product;
  }
}

} // namespace tcc::rt
