// A Lookup is named after its operand, so one that is rebuilt is a new variable for its users.

#include "tcc/Fusion/Rewriter.h"

namespace tcc {

void Rewriter::substitute(const Expr &variable, const Expr &value) {
  variables.push_back(variable);
  values.push_back(value);
}

TermRef Rewriter::rebuild(TermRef old) {
  Term term = *old;
  for (TermRef &operand : term.operands)
    operand = rewritten.lookup(operand);
  if (term.kind == Term::Lookup) {
    const TermRef lookup = pool.lookup(term.operands[0], old->expr.getAtom()->rhs + 1);
    substitute(old->expr, lookup->expr);
    return lookup;
  }
  term.expr = rewrite(term.expr);
  for (Condition &condition : term.conditions)
    condition = condition.substitute(variables, values);
  return pool.get(std::move(term));
}

TermRef Rewriter::rewrite(TermRef root) {
  for (TermRef term : collect(root, [&](TermRef term) { return rewritten.count(term) != 0; }))
    if (rewritten.count(term) == 0)
      replace(term, rebuild(term));
  return rewritten.lookup(root);
}

TermRef rewrite(TermRef root, TermPool &pool, function_ref<TermRef(TermRef)> replace) {
  Rewriter rewriter(pool);
  for (TermRef term : collect(root, [&](TermRef term) { return replace(term) != nullptr; }))
    if (TermRef replacement = replace(term))
      rewriter.replace(term, replacement);
  return rewriter.rewrite(root);
}

} // namespace tcc
