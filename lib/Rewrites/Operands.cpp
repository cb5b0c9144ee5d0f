// Gives a matmul other operands with the same values, or another place for a result.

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

TermRef copyOperand(const Group &matmul, TermRef operand, Axis slow, Axis fast, const Twine &name,
                    std::vector<Group> &copies, FusedProgram &program) {
  // Whole lines cost the L2 cache the least.
  const int64_t line = 128 / byteSize(operand->type);
  const Axis axes[] = {Axis::Batch, slow, fast};
  const Shape shape = {operand->variesWith(Axis::Batch) ? matmul.batch : 1, matmul.getExtent(slow),
                       matmul.getExtent(fast)};
  const Shape padded = {shape[0], shape[1], ceilDiv(shape[2], line) * line};

  Group copy{.columns = elementCount(shape)};
  const Index at = unflatten(copy.getVariable(Axis::Column), shape);
  Index inCopy(4), inMatmul;
  for (auto [axis, extent, index] : llvm::zip(axes, shape, at)) {
    inCopy[static_cast<unsigned>(axis)] = index;
    inMatmul.push_back(axisVariable(axis, extent));
  }
  TermPool &terms = *program.terms;
  Store store{0, flatten(at, padded), Rewriter(terms, inCopy).rewrite(operand), copy.columns};
  const auto same = llvm::find_if(copies, [&](const Group &other) {
    return other.stores[0].value == store.value && other.stores[0].offset == store.offset;
  });
  if (same != copies.end())
    return terms.load(same->stores[0].buffer, operand->type, flatten(inMatmul, padded));
  store.buffer = program.addWorkspace(name + "_packed", operand->type, padded);
  copy.stores = {store};
  copy.notFused = {"It copies a matmul's operand into the form that its loop needs."};
  copies.push_back(std::move(copy));
  return terms.load(store.buffer, operand->type, flatten(inMatmul, padded));
}

Group copyResult(const Group &matmul, Store &store, FusedProgram &program) {
  const Shape shape = {matmul.batch, matmul.rows, matmul.columns};
  const Index axes = {matmul.getVariable(Axis::Batch), matmul.getVariable(Axis::Row),
                      matmul.getVariable(Axis::Column)};
  const Buffer result = program.buffers[store.buffer];
  const unsigned dense = program.addWorkspace(result.name + "_dense", result.type, shape);

  Group copy{.columns = elementCount(shape)};
  const Expr at = copy.getVariable(Axis::Column);
  copy.stores = {{store.buffer, store.offset.substitute(axes, unflatten(at, shape)),
                  program.terms->load(dense, result.type, at), copy.columns}};
  copy.notFused = {"It puts a matmul's result in order, which a tile could only scatter."};
  store.buffer = dense;
  store.offset = flatten(axes, shape);
  return copy;
}

} // namespace tcc
