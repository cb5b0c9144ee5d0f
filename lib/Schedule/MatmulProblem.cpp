// Finds a matmul's operands and their layouts, by looking at the offsets of its loads and stores.

#include "tcc/Schedule/MatmulProblem.h"

#include "tcc/Fusion/Digits.h"
#include "tcc/IR/Target.h"
#include "tcc/Schedule/Lanes.h"

namespace tcc {

/// The atom `axis // n`, if it is all that `offset` makes of the axis.
static std::optional<Expr> findQuotient(const Expr &offset, Axis axis) {
  for (const LinearTerm &term : linearTerms(offset)) {
    const Atom *atom = term.factor.getAtom();
    if (atom && atom->kind == Atom::Div && atom->rhs.getConstant() && atom->lhs.getAtom() &&
        getAxis(*atom->lhs.getAtom()) == axis && (axesIn(offset - term.factor) & setOf(axis)) == 0)
      return term.factor;
  }
  return std::nullopt;
}

int64_t countSharers(TermRef load, Axis axis) {
  const std::optional<Expr> quotient =
      isPlainLoad(load) ? findQuotient(load->expr, axis) : std::nullopt;
  const int64_t divisor = quotient ? *quotient->getAtom()->rhs.getConstant() : 1;
  return divisor & -divisor;
}

TermRef MatmulOperand::getSource() const {
  TermRef source = value;
  while (source->kind == Term::Cast)
    source = source->operands[0];
  return isPlainLoad(source) && source->variesWith(Axis::Depth) && !repeats ? source : nullptr;
}

bool MatmulOperand::isPlain() const { return getSource() == value; }

DType sumTypeOf(DType type) {
  return isInteger(type) ? std::max(type, DType::I32) : computeType(type);
}

namespace {

class Analysis {
public:
  Analysis(const Group &group, FusedProgram &program, int mostVector)
      : group(group), program(program), buffers(program.buffers), sizes(program.sizes),
        mostVector(mostVector) {}

  MatmulProblem run() {
    for (TermRef term : group.getTerms(Term::Contract)) {
      const unsigned left = addOperand(term->operands[0], Axis::Row);
      problem.products.push_back({term, left, addOperand(term->operands[1], Axis::Column)});
    }
    problem.reductions = group.getTerms(Term::Reduce);
    for (TermRef reduction : problem.reductions)
      noteVectors(reduction->operands, Axis::Depth);
    noteVectors(group.getStoredValues(), Axis::Column);
    for (const Store &store : group.stores) {
      problem.storeVectors.push_back(vectorOf(store.buffer, store.offset, Axis::Column));
      problem.storeVector = std::max(problem.storeVector, problem.storeVectors.back());
    }
    if (!problem.products.empty())
      problem.stagedType = findStagedType();
    return std::move(problem);
  }

private:
  int vectorOf(unsigned buffer, const Expr &offset, Axis axis, TermRef load = nullptr) {
    int width = std::min(mostVector, buffers[buffer].alignment / byteSize(buffers[buffer].type));
    for (; width > 1; width /= 2) {
      const LaneAnalysis lanes({axis, width}, program);
      if ((load ? lanes.patternOf(load) : lanes.patternOf(offset)) == Pattern::Consecutive &&
          sizes.divides(width, group.getExtent(axis)) && lanes.isAligned(buffer, offset))
        return width;
    }
    return 1;
  }

  int vectorOf(TermRef load, Axis axis) {
    const int64_t sharers = countSharers(load, axis);
    if (sharers == 1)
      return vectorOf(load->buffer, load->expr, axis, load);
    const Expr quotient = *findQuotient(load->expr, axis);
    const int64_t most = buffers[load->buffer].alignment / byteSize(load->type);
    auto isAligned = [&](int64_t elements) {
      return quotient.getAtom()->rhs == sharers && elements <= most &&
             llvm::all_of(linearTerms(load->expr - quotient), [&](const LinearTerm &term) {
               return sizes.divides(elements, term.coefficient);
             });
    };
    int width = mostVector;
    while (width > 1 && (!sizes.divides(width, group.getExtent(axis)) ||
                         (width > sharers && !isAligned(width / sharers))))
      width /= 2;
    return width;
  }

  void noteVectors(ArrayRef<TermRef> roots, Axis axis) {
    for (TermRef term : collect(roots, isFold))
      if (term->kind == Term::Load && term->axes != 0)
        problem.loadVectors[{term, static_cast<unsigned>(axis)}] = vectorOf(term, axis);
  }

  unsigned addOperand(TermRef value, Axis outer) {
    for (const MatmulOperand &known : problem.operands)
      if (known.value == value && known.outer == outer)
        return &known - problem.operands.data();

    MatmulOperand operand{value, outer, outer == Axis::Row ? "left" : "right"};
    // The load that moves the most data decides the layout.
    TermRef largest = nullptr;
    auto size = [&](TermRef load) {
      return std::pair(load->variesWith(outer) + load->variesWith(Axis::Depth),
                       -countSharers(load, outer) * countSharers(load, Axis::Depth));
    };
    for (TermRef load : loadsAlong(value, setOf(outer) | setOf(Axis::Depth)))
      if (!largest || size(load) > size(largest))
        largest = load;
    if (largest) {
      operand.name = buffers[largest->buffer].name;
      auto advances = [&](Axis axis) {
        return runsAlong(largest->expr, axis) || countSharers(largest, axis) > 1;
      };
      operand.alongDepth = advances(Axis::Depth) || !advances(outer);
      operand.repeats = countSharers(largest, operand.getFastAxis()) > 1;
    }
    noteVectors(value, operand.getFastAxis());
    operand.vector = std::max(problem.getVector(largest, operand.getFastAxis()), 1);
    if (operand.isPlain())
      operand.strided = findStridedView(operand);
    operand.chooses =
        operand.vector > 1 && value->kind == Term::Apply && choosesVectors(value, operand);
    if (operand.vector == 1 && operand.getSource())
      tryUnalignedVectors(operand);
    problem.operands.push_back(std::move(operand));
    return problem.operands.size() - 1;
  }

  bool choosesVectors(TermRef term, const MatmulOperand &operand, int depth = 0) {
    constexpr int DeepestChoice = 2;
    const Axis axis = operand.getFastAxis();
    if (term->kind != Term::Apply)
      return term->kind == Term::Constant || problem.getVector(term, axis) >= operand.vector;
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
    const Expr slow = group.getVariable(operand.alongDepth ? operand.outer : Axis::Depth);
    SmallVector<Digit> digits = findDigits(operand.value->expr);
    auto rank = [&](const Digit &d) { return d.variable == fast ? 2 : d.variable == slow ? 1 : 0; };
    llvm::stable_sort(digits, [&](const Digit &a, const Digit &b) { return rank(a) < rank(b); });

    StridedView view{operand.value->expr};
    for (const Digit &digit : digits) {
      const Expr coordinate = digit.getValue();
      view.origin = view.origin - coordinate * digit.weight;
      view.coordinates.push_back(coordinate);
      view.shape.push_back(digit.extent);
      view.strides.push_back(digit.weight);
    }
    const size_t axes = digits.size();
    if (axes < 2 || axes > MostAxes || hasVariables(view.origin) || view.strides.back() != 1 ||
        view.coordinates[axes - 1] != fast || view.coordinates[axes - 2] != slow)
      return std::nullopt;
    // The last axis may end anywhere, but each of its runs starts at a whole vector.
    const int width = VectorBytes / byteSize(operand.value->type);
    auto isAligned = [&](const Expr &offset) { return sizes.divides(width, offset); };
    if (mostVector < width || buffers[operand.value->buffer].alignment < VectorBytes ||
        !isAligned(view.origin) ||
        !llvm::all_of(ArrayRef<Expr>(view.strides).drop_back(), isAligned))
      return std::nullopt;
    const int64_t mostStride = (int64_t(1) << 40) / byteSize(operand.value->type) - 1;
    for (auto [extent, stride] : llvm::zip(view.shape, view.strides))
      if (!sizes.atMost(1, extent) || !sizes.atMost(extent, INT32_MAX / 2) ||
          !sizes.atMost(1, stride) || !sizes.atMost(stride, mostStride))
        return std::nullopt;
    return view;
  }

  DType findStagedType() const {
    const TermRef first = problem.products.front().term;
    const bool alike = llvm::all_of(problem.products, [&](const Product &product) {
      return product.term->mayRoundTo == first->mayRoundTo;
    });
    return alike && first->mayRoundTo && byteSize(*first->mayRoundTo) == 2 ? *first->mayRoundTo
                                                                           : first->type;
  }

  const Group &group;
  FusedProgram &program;
  ArrayRef<Buffer> buffers;
  Sizes &sizes;
  const int mostVector;
  MatmulProblem problem;
};

} // namespace

MatmulProblem analyzeMatmul(const Group &group, FusedProgram &program, int mostVector) {
  return Analysis(group, program, mostVector).run();
}

} // namespace tcc
