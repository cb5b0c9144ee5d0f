// Both are read off the terms, so they hold however the program spelled its cache.

#include "KeysAndValues.h"

#include "tcc/Group/Rewriter.h"
#include "tcc/IR/Target.h"

namespace tcc {

SmallVector<size_t, 2> findValuesAmongKeys(const Group &chain, FusedProgram &program, bool byTma) {
  const SmallVector<TermRef> products = chain.getContractions();
  Index axes = chain.getVariables();
  axes[2] = chain.getVariable(Axis::Depth);
  axes.push_back(chain.getVariable(Axis::Key));
  SmallVector<size_t, 2> found;
  for (TermRef sum : chain.getContractions(Axis::Key)) {
    const TermRef keys = Rewriter(*program.terms, axes).rewrite(sum->operands[1]);
    const auto *product =
        llvm::find_if(products, [&](TermRef p) { return p->operands[1] == keys; });
    const MatmulOperand operand =
        analyzeOperand(keys, Axis::Key, Axis::Depth, chain, program, VectorBytes);
    if (product == products.end() || !operand.alongDepth ||
        !(byTma ? chain.columns == chain.depth && operand.strided
                : program.sizes.atMost(chain.columns, chain.depth)))
      return {};
    found.push_back(product - products.begin());
  }
  return found;
}

TermRef findQuantised(TermRef value) {
  auto varies = [](TermRef term) { return term->variesWith(Axis::Key); };
  while (byteSize(value->type) > 1) {
    const bool isAffine =
        value->kind == Term::Cast || value->is(Op::Mul) || value->is(Op::Add) || value->is(Op::Sub);
    if (!isAffine || llvm::count_if(value->operands, varies) != 1)
      return nullptr;
    value = *llvm::find_if(value->operands, varies);
  }
  return value;
}

std::shared_ptr<const MatmulOperand> findBytes(const MatmulOperand &operand, const Group &chain,
                                               FusedProgram &program, int mostVector) {
  const TermRef source = findQuantised(operand.value);
  if (!source || operand.getSlowAxis() != Axis::Key)
    return nullptr;
  auto bytes = std::make_shared<MatmulOperand>(
      analyzeOperand(source, operand.outer, operand.inner, chain, program, mostVector));
  bytes->name = operand.name;
  const bool isCopied = bytes->isMoved() && bytes->vector >= 4 && bytes->getSlowAxis() == Axis::Key;
  return isCopied ? bytes : nullptr;
}

} // namespace tcc
