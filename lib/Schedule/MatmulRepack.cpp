// `wgmma` takes only what TMA can bring it. For a large matmul it is worth a copy of any other
// operand: one that is cast, has odd rows, or is bytes or words that lie across the depth.

#include "MatmulParts.h"
#include "Reindexer.h"

namespace tcc {

/// Exact, and the type that `wgmma` sums in full precision.
static DType typeForWgmma(const MatmulProblem &problem) {
  const DType type = problem.operands[0].value->type;
  auto isApproximate = [](const Product &product) { return product.term->approximate; };
  return isF8(type) && !llvm::all_of(problem.products, isApproximate) ? DType::F16 : type;
}

static bool paysToRepack(const Group &group, Sizes &sizes) {
  // The other loops need as long for this many products as a launch takes. A thin matmul would
  // spend longer on the copy than on itself.
  constexpr int64_t FewestProducts = 1 << 24;
  return !sizes.atMost(group.rows, ThinRows) &&
         sizes.atMost(FewestProducts, group.batch * group.rows * group.columns * group.depth);
}

/// Returns the group that makes the copy, and the load that reads it.
static std::pair<Group, TermRef> copyOperand(const Group &group, const MatmulOperand &operand,
                                             DType type, FusedProgram &program) {
  // Whole lines cost the L2 cache the least.
  const int64_t line = SliceBytes / byteSize(type);
  const Axis fast = byteSize(type) == 2 ? operand.getFastAxis() : Axis::Depth;
  const Axis axes[] = {Axis::Batch, fast == Axis::Depth ? operand.outer : Axis::Depth, fast};
  const Shape shape = {operand.value->variesWith(Axis::Batch) ? group.batch : 1,
                       group.getExtent(axes[1]), group.getExtent(fast)};
  const Shape padded = {shape[0], shape[1], ceilDiv(shape[2], line) * line};
  const unsigned buffer = program.addWorkspace(operand.name + "_packed", type, padded);

  Group copy{.kind = Group::Pointwise, .columns = elementCount(shape)};
  const Index at = unflatten(copy.getVariable(Axis::Column), shape);
  Reindexer::Axes inCopy;
  Index inMatmul;
  for (auto [axis, extent, index] : llvm::zip(axes, shape, at)) {
    inCopy[static_cast<unsigned>(axis)] = index;
    inMatmul.push_back(axisVariable(axis, extent));
  }
  TermPool &terms = *program.terms;
  const TermRef value = terms.cast(Reindexer(group, inCopy, terms).rewrite(operand.value), type);
  copy.stores = {{buffer, flatten(at, padded), value, copy.columns}};
  copy.notFused = {"It copies a matmul's operand into the form that wgmma needs."};
  return {std::move(copy), terms.load(buffer, type, flatten(inMatmul, padded))};
}

void widenExactF8(Group &group, TermPool &terms) {
  const SmallVector<TermRef> products = group.getTerms(Term::Contract);
  if (llvm::all_of(products, std::mem_fn(&Term::approximate)))
    return;
  Rewriter rewriter(terms);
  for (TermRef product : products) {
    Term term = *product;
    for (TermRef &operand : term.operands)
      operand = isF8(operand->type) ? terms.cast(operand, DType::F16) : operand;
    rewriter.replace(product, terms.get(std::move(term)));
  }
  for (Store &store : group.stores)
    store.value = rewriter.rewrite(store.value);
}

SmallVector<Group, 0> repackOperands(Group &group, ScheduleContext &context) {
  FusedProgram &program = context.program;
  if (!hasWgmma(context.target) || !fitsTensorCores(group, context) || group.has(Term::Reduce) ||
      !program.sizes.knows(group.batch * group.rows * group.columns * group.depth))
    return {};
  const MatmulProblem problem = analyzeMatmul(group, program, VectorBytes);
  const DType type = typeForWgmma(problem);
  SmallVector<const MatmulOperand *> unfit;
  for (const MatmulOperand &operand : problem.operands)
    if (operand.value->type != type || !operand.suitsWgmma())
      unfit.push_back(&operand);
  if (unfit.empty() || problem.products.front().left != problem.products.back().left ||
      !context.choices.flag("repack", !context.choices.isOverridden("loop") &&
                                          paysToRepack(group, program.sizes)))
    return {};

  SmallVector<Group, 0> copies;
  SmallVector<TermRef> operands;
  for (const MatmulOperand &operand : problem.operands) {
    operands.push_back(operand.value);
    if (llvm::is_contained(unfit, &operand))
      std::tie(copies.emplace_back(), operands.back()) = copyOperand(group, operand, type, program);
  }
  Rewriter rewriter(*program.terms);
  for (const Product &product : problem.products) {
    Term term = *product.term;
    term.operands = {operands[product.left], operands[product.right]};
    rewriter.replace(product.term, program.terms->get(std::move(term)));
  }
  for (Store &store : group.stores)
    store.value = rewriter.rewrite(store.value);
  return copies;
}

} // namespace tcc
