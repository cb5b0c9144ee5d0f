// Finds a matmul's operands and their layouts, by looking at the offsets of its loads and stores.

#include "tcc/Schedule/Operands.h"

#include "Slides.h"

#include "tcc/Group/Lanes.h"
#include "tcc/IR/Digits.h"
#include "tcc/IR/Target.h"
#include "tcc/Rewrites/Rewrites.h"

#include <cmath>

namespace tcc {

/// The consecutive positions along `axis` that share each element of `load`, where the elements
/// themselves are consecutive: 2 for packed nibbles. Otherwise 1.
static int64_t countSharers(TermRef load, Axis axis) {
  for (const Digit &digit : findDigits(load->expr))
    if (isPlainLoad(load) && digit.weight == 1 && axesIn(digit.variable) == setOf(axis) &&
        !runsAlong(load->expr, axis))
      return digit.stride.getConstant().value_or(1);
  return 1;
}

/// The same wherever the elements lie: 128 for the scales of groups of that many.
static int64_t countRepeats(TermRef load, Axis axis) {
  int64_t least = INT32_MAX;
  for (const Digit &digit : findDigits(load->expr))
    if (isPlainLoad(load) && axesIn(digit.variable) == setOf(axis))
      least = std::min(least, digit.stride.getConstant().value_or(1));
  return least == INT32_MAX ? 1 : least;
}

TermRef MatmulOperand::getSource() const {
  TermRef source = value;
  while (source->kind == Term::Cast)
    source = source->operands[0];
  return isPlainLoad(source) && source->variesWith(inner) && !repeats ? source : nullptr;
}

bool MatmulOperand::isPlain() const { return getSource() == value; }

bool MatmulOperand::isPadded() const {
  return chooses && value->operands[0]->operands.empty() &&
         value->operands[1]->kind == Term::Load && value->operands[2]->isConstant(0) &&
         !std::signbit(value->operands[2]->value.real);
}

SmallVector<TermRef> MatmulOperand::getLookups() const {
  auto isLookup = [](TermRef term) { return term->kind == Term::Lookup; };
  SmallVector<TermRef> lookups = collect(value, isLookup);
  llvm::erase_if(lookups, std::not_fn(isLookup));
  return lookups;
}

DType sumTypeOf(DType type) {
  return isInteger(type) ? std::max(type, DType::I32) : computeType(type);
}

namespace {

class Analysis {
public:
  Analysis(const Group &group, FusedProgram &program, int mostVector)
      : group(group), program(program), buffers(program.buffers), sizes(program.sizes),
        mostVector(mostVector) {}

  /// `load` is null for a store.
  int vectorOf(unsigned buffer, const Expr &offset, Axis axis, TermRef load = nullptr) {
    const bool isShared = load && countSharers(load, axis) > 1;
    const int fits = buffers[buffer].alignment / byteSize(buffers[buffer].type);
    for (int width = isShared ? mostVector : std::min(mostVector, fits); width > 1; width /= 2) {
      const LaneAnalysis lanes({axis, width}, program);
      const Pattern pattern = load ? lanes.patternOf(load) : lanes.patternOf(offset);
      if ((isShared || pattern == Pattern::Consecutive) &&
          sizes.divides(width, group.getExtent(axis)) &&
          (isShared ? pattern == Pattern::Uniform || lanes.neighbourhoodOf(load)
                    : lanes.isAligned(buffer, offset)))
        return width;
    }
    return 1;
  }

  MatmulOperand analyze(TermRef value, Axis outer, Axis inner) {
    MatmulOperand operand{value, outer, inner, outer == Axis::Row ? "left" : "right"};
    // The load that moves the most data decides the layout.
    TermRef largest = nullptr;
    auto size = [&](TermRef load) {
      return std::pair(load->variesWith(outer) + load->variesWith(inner),
                       -countRepeats(load, outer) * countRepeats(load, inner));
    };
    for (TermRef load : loadsAlong(value, setOf(outer) | setOf(inner)))
      if (!largest || size(load) > size(largest))
        largest = load;
    if (largest) {
      operand.name = buffers[largest->buffer].name;
      auto advances = [&](Axis axis) {
        return runsAlong(largest->expr, axis) || countSharers(largest, axis) > 1;
      };
      operand.alongDepth = advances(inner) || !advances(outer);
      operand.repeats = countSharers(largest, operand.getFastAxis()) > 1;
      operand.vector = vectorOf(largest->buffer, largest->expr, operand.getFastAxis(), largest);
    }
    if (operand.isPlain() || (findPick(value) && value->operands[2]->isConstant(0)))
      operand.strided = ifTmaReads(findStridedView(operand), operand);
    operand.chooses =
        operand.vector > 1 && value->kind == Term::Apply && choosesVectors(value, operand);
    if (!operand.strided && (operand.isPlain() || operand.isPadded()) &&
        group.getKind() == Group::Matmul)
      operand.strided = ifTmaReads(findSlidingView(operand, group, program), operand);
    if (operand.vector == 1 && operand.getSource())
      tryUnalignedVectors(operand);
    operand.gathered = !operand.strided && canGather(operand);
    return operand;
  }

private:
  /// Only TMA rounds to TF32. An index from memory must be known before the loop over the depth.
  bool canGather(const MatmulOperand &operand) {
    const int bytes = byteSize(operand.value->type);
    return operand.isMoved() && bytes <= 2 && operand.vector * bytes >= VectorBytes / 2 &&
           sizes.knows(group.getExtent(operand.outer) * group.getExtent(operand.inner)) &&
           sizes.atMost(1, group.getExtent(operand.inner)) &&
           llvm::none_of(operand.getLookups(),
                         [&](TermRef lookup) { return lookup->variesWith(operand.inner); });
  }

  bool choosesVectors(TermRef term, const MatmulOperand &operand, int depth = 0) {
    constexpr int DeepestChoice = 2;
    const Axis axis = operand.getFastAxis();
    if (term->kind != Term::Apply)
      return term->kind == Term::Constant ||
             (term->kind == Term::Load &&
              vectorOf(term->buffer, term->expr, axis, term) >= operand.vector);
    return term->op == Op::Select && depth < DeepestChoice &&
           term->operands[0]->kind == Term::Test &&
           LaneAnalysis({axis, operand.vector}, program).isUniform(term->operands[0]) &&
           choosesVectors(term->operands[1], operand, depth + 1) &&
           choosesVectors(term->operands[2], operand, depth + 1);
  }

  /// They pay where sizes are unknown, and so mostly aligned after all; and for elements so narrow
  /// that even pieces of a vector beat one register for each.
  void tryUnalignedVectors(MatmulOperand &operand) {
    const TermRef load = operand.getSource();
    const Axis axis = operand.getFastAxis();
    const int width = std::min(mostVector, VectorBytes / byteSize(load->type));
    const Expr rest = load->expr - group.getVariable(axis);
    if (group.getVariable(axis) == 0 || rest.uses(group.getVariable(axis)) || width == 1 ||
        (byteSize(load->type) >= 4 && sizes.knows(group.getExtent(axis))))
      return;
    operand.vector = width;
    operand.aligned = false;
  }

  std::optional<StridedView> findStridedView(const MatmulOperand &operand) {
    constexpr size_t MostAxes = 5;
    const Expr fast = group.getVariable(operand.getFastAxis());
    Expr slow = group.getVariable(operand.getSlowAxis());
    const TermRef load = operand.getLoad();
    SmallVector<Digit> digits = findDigits(load->expr);
    // A matmul's depth may jump between slices, as it does from tap to tap of turned weights.
    for (const Digit &digit : digits)
      if (!operand.alongDepth && digit.variable == slow && digit.stride == 1 &&
          digit.getValue() != slow && group.getKind() == Group::Matmul &&
          sizes.divides(SliceBytes / byteSize(load->type), digit.extent))
        slow = digit.getValue();
    auto rank = [&](const Digit &d) {
      return d.variable == fast ? 2 : d.getValue() == slow ? 1 : 0;
    };
    llvm::stable_sort(digits, [&](const Digit &a, const Digit &b) { return rank(a) < rank(b); });

    StridedView view{load->expr};
    // An index of -1 lies outside the tensor, where all is zero.
    for (const LinearTerm &term : linearTerms(load->expr))
      if (!load->operands.empty() && term.factor == load->operands[0]->expr)
        view = {load->expr - term.factor * term.coefficient,
                {term.factor.getAtom()->rhs + 1},
                {term.coefficient},
                {term.factor}};
    for (const Digit &digit : digits) {
      const Expr coordinate = digit.getValue();
      view.origin = view.origin - coordinate * digit.weight;
      view.coordinates.push_back(coordinate);
      view.shape.push_back(digit.extent);
      view.strides.push_back(digit.weight);
    }
    const size_t axes = view.shape.size();
    if (axes < 2 + load->operands.size() || axes > MostAxes || hasVariables(view.origin) ||
        view.strides.back() != 1 || view.coordinates[axes - 1] != fast ||
        view.coordinates[axes - 2] != slow)
      return std::nullopt;
    return view;
  }

  std::optional<StridedView> ifTmaReads(std::optional<StridedView> view,
                                        const MatmulOperand &operand) {
    // The last axis may end anywhere, but each of its runs starts at a whole vector.
    const int width = VectorBytes / byteSize(operand.value->type);
    auto isAligned = [&](const Expr &offset) { return sizes.divides(width, offset); };
    if (!view || mostVector < width || buffers[operand.getLoad()->buffer].alignment < VectorBytes ||
        !isAligned(view->origin) ||
        !llvm::all_of(ArrayRef<Expr>(view->strides).drop_back(), isAligned))
      return std::nullopt;
    const int64_t mostStride = (int64_t(1) << 40) / byteSize(operand.value->type) - 1;
    for (auto [extent, stride] : llvm::zip(view->shape, view->strides))
      if (!sizes.atMost(1, extent) || !sizes.atMost(extent, INT32_MAX / 2) ||
          !sizes.atMost(1, stride) || !sizes.atMost(stride, mostStride))
        return std::nullopt;
    return view;
  }

  const Group &group;
  FusedProgram &program;
  ArrayRef<Buffer> buffers;
  Sizes &sizes;
  const int mostVector;
};

} // namespace

MatmulOperand analyzeOperand(TermRef value, Axis outer, Axis inner, const Group &group,
                             FusedProgram &program, int mostVector) {
  return Analysis(group, program, mostVector).analyze(value, outer, inner);
}

int findStoreVector(const Group &group, FusedProgram &program, int mostVector) {
  int widest = 1;
  for (const Store &store : group.stores)
    widest = std::max(
        widest,
        Analysis(group, program, mostVector).vectorOf(store.buffer, store.offset, Axis::Column));
  return widest;
}

MatmulProblem analyzeMatmul(const Group &group, FusedProgram &program, int mostVector) {
  MatmulProblem problem{.storeVector = findStoreVector(group, program, mostVector)};
  auto numberOf = [&](TermRef value, Axis outer) -> unsigned {
    for (const MatmulOperand &known : problem.operands)
      if (known.value == value && known.outer == outer)
        return &known - problem.operands.data();
    problem.operands.push_back(
        analyzeOperand(value, outer, Axis::Depth, group, program, mostVector));
    return problem.operands.size() - 1;
  };
  for (TermRef term : group.getContractions())
    problem.products.push_back(
        {term, numberOf(term->operands[0], Axis::Row), numberOf(term->operands[1], Axis::Column)});
  const TermRef first = problem.products.front().term, last = problem.products.back().term;
  problem.handOverType =
      first->mayRoundTo == last->mayRoundTo ? first->mayRoundTo.value_or(first->type) : first->type;
  for (TermRef sum : group.getReductions(Axis::Batch))
    std::tie(problem.sumOverBatch, problem.handOverType) = std::pair(sum, sum->type);
  return problem;
}

} // namespace tcc
