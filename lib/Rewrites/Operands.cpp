// Gives a matmul other operands with the same values.

#include "tcc/Group/Rewriter.h"
#include "tcc/Rewrites/Rewrites.h"

namespace tcc {

void replaceOperands(Group &matmul, function_ref<TermRef(TermRef, Axis)> replace, TermPool &terms) {
  Rewriter rewriter(terms);
  for (TermRef product : matmul.getContractions())
    rewriter.replaceOperands(product, {replace(product->operands[0], Axis::Row),
                                       replace(product->operands[1], Axis::Column)});
  rewriter.rewriteStores(matmul, matmul);
}

std::pair<Group, TermRef> copyOperand(const Group &matmul, TermRef operand, Axis slow, Axis fast,
                                      const Twine &name, FusedProgram &program) {
  // Whole lines cost the L2 cache the least.
  const int64_t line = 128 / byteSize(operand->type);
  const Axis axes[] = {Axis::Batch, slow, fast};
  const Shape shape = {operand->variesWith(Axis::Batch) ? matmul.batch : 1, matmul.getExtent(slow),
                       matmul.getExtent(fast)};
  const Shape padded = {shape[0], shape[1], ceilDiv(shape[2], line) * line};
  const unsigned buffer = program.addWorkspace(name + "_packed", operand->type, padded);

  Group copy{.columns = elementCount(shape)};
  const Index at = unflatten(copy.getVariable(Axis::Column), shape);
  Index inCopy(4), inMatmul;
  for (auto [axis, extent, index] : llvm::zip(axes, shape, at)) {
    inCopy[static_cast<unsigned>(axis)] = index;
    inMatmul.push_back(axisVariable(axis, extent));
  }
  TermPool &terms = *program.terms;
  copy.stores = {
      {buffer, flatten(at, padded), Rewriter(terms, inCopy).rewrite(operand), copy.columns}};
  copy.notFused = {"It copies a matmul's operand into the form that wgmma needs."};
  return {std::move(copy), terms.load(buffer, operand->type, flatten(inMatmul, padded))};
}

} // namespace tcc
