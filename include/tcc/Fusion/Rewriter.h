// Rebuilds terms with other terms or other index expressions in them.

#pragma once

#include "tcc/Fusion/Term.h"

#include "llvm/ADT/DenseMap.h"

namespace tcc {

class Rewriter {
public:
  explicit Rewriter(TermPool &pool) : pool(pool) {}

  /// All variables are replaced at once.
  void substitute(const Expr &variable, const Expr &value);
  /// Nothing inside a replaced term is looked at.
  void replace(TermRef term, TermRef replacement) { rewritten[term] = replacement; }

  Expr rewrite(const Expr &expr) const { return expr.substitute(variables, values); }
  TermRef rewrite(TermRef root);

private:
  TermRef rebuild(TermRef old);

  TermPool &pool;
  SmallVector<Expr> variables, values;
  llvm::DenseMap<TermRef, TermRef> rewritten;
};

/// `root` with each term for which `replace` gives another replaced by that.
TermRef rewrite(TermRef root, TermPool &pool, function_ref<TermRef(TermRef)> replace);

} // namespace tcc
