// Which rewrites of a matmul pay, before its loop is chosen.

#include "Preparation.h"

#include "tcc/Group/Lanes.h"
#include "tcc/IR/Digits.h"
#include "tcc/Rewrites/Rewrites.h"

namespace tcc {

bool fitsTensorCores(const Group &group, const ScheduleContext &context) {
  const SmallVector<TermRef> products = group.getContractions();
  const DType type = products.front()->operands[0]->type;
  if (products.back()->operands[0]->type != type)
    return false;
  if (isF8(type))
    return context.target.sm >= 89;
  return context.target.sm >= 80 && (byteSize(type) <= 2 || (type == DType::F32 && context.tf32));
}

bool runsAcrossDepth(const Group &group, Axis outer) {
  const TermRef operand = group.getContractions().front()->operands[outer == Axis::Column];
  return llvm::any_of(loadsAlong(operand, setOf(Axis::Depth)),
                      [&](TermRef load) { return runsAlong(load->expr, outer); });
}

static bool foldsMore(const Group &group) {
  return group.reduces(Axis::Depth) || group.reduces(Axis::Column) || group.reduces(Axis::Batch);
}

static bool storesByColumns(const Group &group) {
  return runsAlong(group.stores.front().offset, Axis::Row);
}

/// Whether it takes a division to find an element of a left operand.
static bool dividesRows(const Group &group) {
  for (TermRef product : group.getContractions())
    for (TermRef load : loadsAlong(product->operands[0], setOf(Axis::Row)))
      for (const LinearTerm &term : linearTerms(load->expr))
        if (term.factor != 1 && !(term.factor.getAtom() && term.factor.getAtom()->isLeaf()))
          return true;
  return false;
}

static bool paysToExchange(const Group &group, Sizes &sizes) {
  if (sizes.atMost(group.rows, ThinRows))
    return group.columns == 1 && group.rows != 1;
  // A thin loop would load each tap by itself.
  if (const TermRef left = group.getContractions().front()->operands[0];
      (isHalf(left->type) || !sizes.atMost(group.columns, 8)) && readsWindows(left, sizes))
    return storesByColumns(group);
  // Where the results are a large share of the bytes, they had better be stored along their rows.
  if (sizes.atMost(group.columns, ThinRows) &&
      (sizes.atMost(group.columns, 16) || !sizes.atMost(group.depth, 64)))
    return true;
  return storesByColumns(group);
}

Group orientMatmul(const Group &group, FusedProgram &program) {
  if (foldsMore(group))
    return group;
  Group folded = foldBatch(group, *program.terms).value_or(group);
  // Where each matrix fills tiles anyway, a left operand is better left with simple strides.
  if (folded.batch != group.batch && dividesRows(folded) &&
      !program.sizes.atMost(group.rows, ThinRows))
    folded = group;
  return paysToExchange(folded, program.sizes) ? exchangeOperands(folded, *program.terms) : folded;
}

constexpr int64_t MostWrittenOut = 4;

/// A matmul that is shallow, or small, reuses too little to pay for a tile, and leaves a block's
/// threads no depth to share out. It is bound by memory.
static bool paysAsSums(const Group &group, Sizes &sizes) {
  const bool transposed = storesByColumns(group);
  const Expr &depth = group.depth, &slow = transposed ? group.columns : group.rows,
             &fast = transposed ? group.rows : group.columns;
  // The depth seldom changes from call to call, so asking about it first spares the JIT guards.
  if (!sizes.atMost(depth, 256))
    return false;
  // The thin loop streams a matrix across its depth well, from a few lines on.
  if (sizes.atMost(group.rows, 1) || sizes.atMost(group.columns, 1))
    return sizes.atMost(depth, 16) ||
           !runsAcrossDepth(group, sizes.atMost(group.rows, 1) ? Axis::Column : Axis::Row);
  // If so, neighbouring results load one operand as vectors, and share the loads of the other.
  const bool shares = runsAcrossDepth(group, transposed ? Axis::Row : Axis::Column);
  // One operand is read again for each step of the slow axis: a cache holds it, or they are few.
  if (sizes.atMost(depth, MostWrittenOut))
    return sizes.atMost(fast, shares ? 1 << 20 : 64) || sizes.atMost(slow, 8);
  if (!sizes.atMost(depth, shares ? 32 : 128))
    return false;
  return sizes.atMost(slow * fast * depth, shares ? 8192 : 2048) ||
         (sizes.atMost(depth, 32) && sizes.atMost(fast, 4)) ||
         (shares && sizes.atMost(depth, 16) && sizes.atMost(fast, 32));
}

std::optional<Group> restateAsSums(const Group &group, ScheduleContext &context) {
  Sizes &sizes = context.program.sizes;
  Choices &choices = context.choices;
  if (foldsMore(group) ||
      !choices.flag("as_sums", !choices.isOverridden("loop") && paysAsSums(group, sizes)))
    return std::nullopt;
  const Group sums = restateAsReduction(group, storesByColumns(group), *context.program.terms);
  if (!sizes.knows(group.depth) || !sizes.atMost(group.depth, MostWrittenOut))
    return sums;
  return writeOutFolds(sums, context.program);
}

SmallVector<Group, 2> prepareResults(Group &group, ScheduleContext &context) {
  constexpr int64_t FewestResults = 1 << 18;
  FusedProgram &program = context.program;
  const Expr count = group.batch * group.rows * group.columns;
  auto isRun = [&](const Digit &digit) {
    return digit.weight == 1 && digit.stride == 1 &&
           digit.variable != group.getVariable(Axis::Batch);
  };
  SmallVector<Group, 2> copies;
  for (Store &store : group.stores) {
    // Only a copy that fills its target can do better.
    const SmallVector<Digit> digits = findDigits(store.offset);
    if (!foldsMore(group) && !store.isPut() && !store.changes && digits.size() > 3 &&
        llvm::none_of(digits, isRun) && program.buffers[store.buffer].spanEnd() == count &&
        context.choices.flag("reorder", program.sizes.atMost(FewestResults, count)))
      copies.push_back(copyResult(group, store, program));
  }
  return copies;
}

static bool paysToRepack(const MatmulOperand &operand, const Group &group, Sizes &sizes) {
  // The other loops need as long for this many products as a launch takes. A thin matmul would
  // spend longer on the copy than on itself, unless it is of its few rows and those lie scattered.
  constexpr int64_t FewestProducts = 1 << 24;
  return ((operand.outer == Axis::Row && operand.vector == 1) ||
          !sizes.atMost(group.rows, ThinRows)) &&
         sizes.atMost(FewestProducts, group.batch * group.rows * group.columns * group.depth);
}

/// Blocks cannot share what they gather, so a copy is quicker if very many tiles read it.
static bool paysToGather(const MatmulOperand &operand, const Group &group, Sizes &sizes) {
  constexpr int64_t MostReaders = 8192;
  return readsWindows(operand.value, sizes) ||
         (operand.vector * byteSize(operand.value->type) >= VectorBytes &&
          sizes.atMost(operand.outer == Axis::Row ? group.columns : group.rows, MostReaders));
}

// `wgmma` takes only what TMA or `cp.async` can bring it. For a large matmul it is worth a copy of
// any other operand: one that is cast, has odd rows, or is bytes or words that lie across the
// depth. Windows that overlap are too many to copy. They go to another loop, and what they meet is
// copied only if it has no vectors, as the weights of a convolution may not.
SmallVector<Group, 0> prepareOperands(Group &group, ScheduleContext &context) {
  FusedProgram &program = context.program;
  TermPool &terms = *program.terms;
  if (group.reduces(Axis::Batch))
    return {};
  // wgmma, and mma on sm_89, sum f8 to 14 bits, and f16 in full.
  const bool isExact = !llvm::all_of(group.getContractions(), std::mem_fn(&Term::approximate));
  auto widen = [&](TermRef value, Axis) {
    return isExact && isF8(value->type) ? terms.cast(value, DType::F16) : value;
  };
  if (context.target.sm == 89)
    replaceOperands(group, widen, terms);
  if (group.reduces(Axis::Depth) ||
      !program.sizes.knows(group.batch * group.rows * group.columns * group.depth))
    return {};
  auto slides = [&](TermRef value) { return readsWindows(value, program.sizes); };
  const bool wantsWgmma = hasWgmma(context.target) && fitsTensorCores(group, context);
  if (!wantsWgmma && llvm::none_of(group.getContractions().front()->operands, slides))
    return {};

  if (wantsWgmma && program.sizes.atMost(1, group.depth))
    fillPicksWithZeros(group, terms);
  const MatmulProblem problem = analyzeMatmul(group, program, VectorBytes);
  auto missesWgmma = [&](const MatmulOperand &operand) {
    return !wantsWgmma || widen(operand.value, operand.outer) != operand.value ||
           !operand.suitsWgmma() ||
           (operand.gathered && !paysToGather(operand, group, program.sizes));
  };
  const bool staysInWindows = llvm::any_of(problem.operands, [&](const MatmulOperand &operand) {
    return missesWgmma(operand) && slides(operand.value);
  });
  auto isUnfit = [&](const MatmulOperand &operand) {
    return staysInWindows ? operand.vector == 1 && !slides(operand.value) : missesWgmma(operand);
  };
  // A copy of each matrix that the batch picks can be many times the size of them all.
  auto isTooLarge = [&](const MatmulOperand &operand) {
    return isUnfit(operand) && operand.value->variesWith(Axis::Batch) && findPick(operand.value);
  };
  auto pays = [&](const MatmulOperand &operand) {
    return !isUnfit(operand) || paysToRepack(operand, group, program.sizes);
  };
  if (llvm::none_of(problem.operands, isUnfit) || llvm::any_of(problem.operands, isTooLarge) ||
      problem.products.front().left != problem.products.back().left ||
      !context.choices.flag("repack", !context.choices.isOverridden("loop") &&
                                          llvm::all_of(problem.operands, pays)))
    return {};
  const size_t before = context.copies.size();
  for (MatmulOperand operand : llvm::make_filter_range(problem.operands, isUnfit)) {
    const TermRef value = staysInWindows ? operand.value : widen(operand.value, operand.outer);
    operand.alongDepth |= byteSize(value->type) != 2;
    const TermRef load = copyOperand(group, value, operand.getSlowAxis(), operand.getFastAxis(),
                                     operand.name, context.copies, program);
    replaceOperands(
        group,
        [&](TermRef old, Axis outer) {
          return old == operand.value && outer == operand.outer ? load : old;
        },
        terms);
  }
  return llvm::to_vector<0>(llvm::drop_begin(context.copies, before));
}

} // namespace tcc
