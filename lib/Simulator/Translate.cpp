// Translates a kernel's statements and values to bytecode.

#include "Handlers.h"
#include "Indices.h"
#include "Intrinsics.h"
#include "Invariants.h"
#include "Lanes.h"

#include "tcc/Cost/Cost.h"

namespace tcc::sim {
namespace {

using namespace kir;

/// Whether `value` must not be evaluated in lanes that do not want it.
bool needsMask(const ValueNode &value) {
  if (value.kind == ValueNode::Read)
    return !value.address.index.empty() || value.address.array->space == Array::Shared;
  if (value.kind == ValueNode::Apply || value.kind == ValueNode::Cast)
    return llvm::any_of(value.operands, [](const Value &operand) { return needsMask(*operand); });
  return value.kind != ValueNode::Constant;
}

/// What a register holds before it is written: something that will show in a result.
Scalar junk(DType type) {
  return isFloat(type) ? Scalar::ofReal(type, NAN) : Scalar::ofInteger(type, 0x5a5a5a5a5a5a5a5a);
}

class Translator {
public:
  Translator(const Kernel &kernel, const SizeValues &sizes, ArrayRef<void *> buffers,
             const Target &target, const StandIns *standIns)
      : kernel(kernel), buffers(buffers), target(target), standIns(standIns),
        isCounting(standIns != nullptr), indices(code, sizes) {}

  Program run() {
    walk(kernel.body, [&](const Stmt &stmt) {
      if (const auto *call = std::get_if<Call>(&stmt.node))
        if (call->intrinsic == Intrinsic::WarpgroupMma && !isCounting)
          for (const Address &address : call->addresses)
            if (address.array->space == Array::Register)
              accumulators.insert(address.array.get());
    });
    bindBuiltIns();
    translate(kernel.body);
    code.emit({endThreads});
    return code.finish(isCounting);
  }

private:
  struct Registers {
    uint32_t offset;
    /// The `divergence` at its Let.
    unsigned divergence;
  };

  void bindBuiltIns() {
    Program &program = code.program;
    program.threadLanes = code.allocateLanes(registerBytes(DType::I64));
    program.blockScalar = code.allocateScalar();
    TermId thread = indices.adopt({.offset = program.threadLanes}, true, Assembler::ThreadLevel);
    TermId block = indices.adopt({.scalar = program.blockScalar}, false, Assembler::BlockLevel);
    int64_t grid = indices.translate(kernel.grid).range.max;
    bind(kernel.threadIndex, {0, thread, {0, kernel.threads - 1}});
    bind(kernel.blockIndex, {block, 0, {0, grid - 1}});
  }

  // Indices.

  void check(const char *kind, const Expr &expr, const Sum &value, const Sum &min, const Sum &max,
             const Array *array = nullptr) {
    if (value.range.min >= min.range.max && value.range.max <= max.range.min)
      return;
    if (isCounting && !(array && array->space == Array::Register))
      return;
    RangeCheck details{indices.getInteger(value),
                       indices.getInteger(min),
                       indices.getInteger(max),
                       kind,
                       expr,
                       array};
    code.emit({.run = checkRange, .details = code.keep(details)});
  }

  void checkFitsIn32Bits(const Expr &expr, const Sum &value) {
    check(fault::Overflow, expr, value, indices.constant(INT32_MIN), indices.constant(INT32_MAX));
  }

  /// Sums and products may wrap on their way to a value that fits; other operations may not.
  Sum index(const Expr &expr) {
    Sum value = indices.translate(expr);
    if (kernel.wideIndices || !value.hasWidePart)
      return value;
    expr.walk([&](const AtomRef &atom) {
      if (!atom->isLeaf())
        for (const Expr *operand : {&atom->lhs, &atom->rhs})
          checkFitsIn32Bits(*operand, indices.translate(*operand));
    });
    checkFitsIn32Bits(expr, value);
    return value;
  }

  void bind(const Expr &variable, const Sum &value) {
    const Atom *atom = variable.getAtom();
    Sum min = indices.translate(atom ? atom->lhs : variable);
    check(fault::BrokenBounds, variable, value, min,
          indices.translate(atom ? atom->rhs : variable));
    indices.bind(variable, value);
  }

  /// The place of `run` elements from `address` on.
  Place locate(const Address &address, int64_t run) {
    const Array &array = *address.array;
    if (array.space == Array::Global)
      return {.array = &array, .offset = indices.getInteger(index(address.index[0]))};

    Sum offset;
    int64_t stride = array.space == Array::Register ? registerBytes(array.type) : 1;
    for (size_t axis = array.shape.size(); axis-- > 0;) {
      bool isLast = axis + 1 == array.shape.size();
      Sum position = index(address.index[axis]);
      check(fault::OutOfBounds, address.index[axis], position, {},
            indices.constant(array.shape[axis] - (isLast ? run : 1)), &array);
      offset = indices.add(indices.multiply(position, indices.constant(stride)), offset);
      stride *= array.shape[axis] + (isLast ? array.padding : 0);
    }
    if (array.space == Array::Register)
      return {.array = &array,
              .registers = {registers[&array].offset, indices.getScalar(offset.uniform)}};
    return {&array, unsigned(llvm::find(kernel.shared, address.array) - kernel.shared.begin()),
            indices.getInteger(offset)};
  }

  // Values. Each function writes all lanes of `into` if that is given and it has anything to
  // compute, and returns where the value is.

  using Into = std::optional<Operand>;

  Operand scalarConstant(int64_t value) {
    return {.scalar = indices.getScalar(indices.constant(value).uniform)};
  }

  /// Lanes that are good until the next statement.
  Operand temporary() {
    if (usedTemporaries == temporaries.size())
      temporaries.push_back(code.allocateLanes(registerBytes(DType::I64)));
    return {temporaries[usedTemporaries++]};
  }

  Operand emit(Handler handler, Into into, Operand a, Operand b = {}, Operand c = {},
               const void *details = nullptr) {
    Operand result = into ? *into : temporary();
    code.emit({.run = handler, .result = result, .a = a, .b = b, .c = c, .details = details});
    return result;
  }

  void charge(const ValueNode &value, double instructions) {
    if (isCounting)
      code.charge(instructions * invariants.getShare(value));
  }

  Operand constant(const Scalar &value) {
    int64_t bits = 0;
    value.store(&bits);
    auto [entry, isNew] = constants.try_emplace({value.type, bits});
    if (isNew) {
      entry->second = code.allocateLanes(registerBytes(value.type));
      void *lanes = &code.program.frame[entry->second / sizeof(int64_t)];
      withType(value.type, [&]<DType Type>() {
        std::fill_n(static_cast<Lane<Type> *>(lanes), WarpSize,
                    loadElement<Type>(reinterpret_cast<const std::byte *>(&bits)));
      });
    }
    return {entry->second};
  }

  void touch(const Array &array, Operand first, int64_t count) {
    if (accumulators.contains(&array))
      emit(touchAccumulators, Operand{}, first, scalarConstant(count), {}, &array);
  }

  Operand locateRegisters(const Address &address, int64_t run = 1) {
    Operand first = locate(address, run).registers;
    touch(*address.array, first, run);
    return first;
  }

  void access(const Access &details, Operand lanes) {
    Handler handler =
        isCounting ? countAccess : accessHandler(details.memory.array->type, details.isStore);
    code.emit({.run = handler, .a = lanes, .details = code.keep(details)});
  }

  Operand read(const Address &address, Into into) {
    const Array &array = *address.array;
    if (array.space == Array::Register)
      return locateRegisters(address);
    if (array.space == Array::Parameter)
      return constant(isCounting ? Scalar{array.type}
                                 : Scalar::load(array.type, buffers[array.buffer]));
    Operand result = into ? *into : temporary();
    access({.memory = locate(address, 1), .isStore = false, .share = invariants.getShare(address)},
           result);
    return result;
  }

  Operand cast(Operand value, DType from, DType to, Into into = {}) {
    if (from == to)
      return value;
    if (isNarrowFloat(from) && to != DType::F32)
      return cast(cast(value, from, DType::F32), DType::F32, to, into);
    if (isCounting && isFloat(to))
      return {};
    return emit(castHandler(from, to), into, value);
  }

  /// The mask of the lanes in which a Bool is true.
  TermId mask(const ValueNode &value) {
    if (value.kind == ValueNode::Test) {
      index(value.condition->lhs);
      index(value.condition->rhs);
      return indices.translate(*value.condition);
    }
    if (value.kind == ValueNode::Apply && value.op == Op::And) {
      TermId first = mask(*value.operands[0]);
      return indices.combine(IndexOp::And, first, mask(*value.operands[1]));
    }
    return maskOf(translate(value));
  }

  TermId maskOf(Operand lanes) {
    Operand result = emit(lanesToMask, Operand{.scalar = code.allocateScalar()}, lanes);
    return indices.adopt(result, false, code.openLevel());
  }

  void branch(TermId condition, function_ref<void()> body, function_ref<void()> otherwise) {
    Operand outerMask{.scalar = code.allocateScalar()},
        holds{.scalar = indices.getScalar(condition)};
    ++divergence;
    code.charge(indices.isFolded(condition) ? 0 : 1);
    unsigned skip = code.emitJump({enterBranch, outerMask, holds});
    body();
    code.land(skip);
    if (otherwise) {
      skip = code.emitJump({enterOtherBranch, outerMask, holds});
      otherwise();
      code.land(skip);
    }
    code.emit({joinBranches, outerMask});
    --divergence;
  }

  Operand guardedSelect(const ValueNode &value, Into into) {
    Operand condition = translate(*value.operands[0]), a = temporary(), b = temporary();
    branch(
        maskOf(condition), [&] { translateInto(*value.operands[1], a); },
        [&] { translateInto(*value.operands[2], b); });
    return emit(applyHandler(Op::Select, value.type), into, condition, a, b);
  }

  Operand apply(const ValueNode &value, Into into) {
    if (value.op == Op::Select && (needsMask(*value.operands[1]) || needsMask(*value.operands[2])))
      return guardedSelect(value, into);
    Operand operands[3];
    for (size_t i = 0; i < value.operands.size(); ++i)
      operands[i] = translate(*value.operands[i]);
    charge(value,
           countInstructions(value.op, value.operands.back()->type, value.approximate, target));
    if (isCounting && value.op == Op::Fma)
      code.emit({countFma});
    // Floats come from data, which counting does not have.
    if (isCounting && isFloat(value.type))
      return {};
    // A lane holds the bits of any type, which those of a narrow integer must be extended from.
    if (value.op == Op::Bitcast) {
      const DType bits =
          integerType(byteSize(value.type), isInteger(value.type) && !isUnsigned(value.type));
      return emit(byteSize(bits) < 4 ? castHandler(DType::I32, bits) : moveHandler(bits, false),
                  into, operands[0]);
    }
    return emit(applyHandler(value.op, value.operands.back()->type), into, operands[0], operands[1],
                operands[2], &value);
  }

  Operand translate(const ValueNode &value, Into into = {}) {
    switch (value.kind) {
    case ValueNode::Constant:
      return constant(value.constant);
    case ValueNode::Integer: {
      Integer integer = indices.getInteger(index(value.expr));
      return emit(integerHandler(value.type), into, {integer.varying, integer.uniform});
    }
    case ValueNode::Test:
      return emit(maskToLanes, into, {.scalar = indices.getScalar(mask(value))});
    case ValueNode::Read:
      return read(value.address, into);
    case ValueNode::Apply:
      return apply(value, into);
    case ValueNode::Cast:
      charge(value, countInstructions(value.operands[0]->type, value.type, target));
      return cast(translate(*value.operands[0]), value.operands[0]->type, value.type, into);
    case ValueNode::ShuffleXor:
    case ValueNode::ShuffleFrom:
      if (isCounting)
        code.emit({countShuffle});
      Operand shuffled = translate(*value.operands[0]);
      return emit(shuffleHandler(value.kind, value.type), into, shuffled,
                  translate(*value.operands[1]));
    }
    llvm_unreachable("unknown value");
  }

  void translateInto(const ValueNode &value, Operand target) {
    if (Operand result = translate(value, target); result != target)
      emit(moveHandler(value.type, false), target, result);
  }

  // Statements.

  void translate(const Block &block) {
    for (const Stmt &stmt : block) {
      code.line = stmt.location.line;
      usedTemporaries = 0;
      std::visit([&](const auto &node) { translate(node); }, stmt.node);
    }
  }

  void translate(const Let &let) {
    invariants.define(let);
    const Array &array = *let.array;
    int64_t count = array.getBytes() / byteSize(array.type);
    Operand first{code.allocateLanes(count * registerBytes(array.type))};
    registers[&array] = {first.offset, divergence};
    if (let.value)
      touch(array, first, count);
    if (let.value && count == 1)
      return translateInto(*let.value, first);
    emit(fillHandler(array.type), first,
         let.value ? translate(*let.value) : constant(junk(array.type)), scalarConstant(count));
  }

  /// Whether `value` chooses a constant in some trips of an unrolled loop. Those are the most.
  bool isMostlyConstant(const ValueNode &value) {
    return value.kind == ValueNode::Apply && value.op == Op::Select &&
           value.operands[0]->kind == ValueNode::Test && indices.isFolded(mask(*value.operands[0]));
  }

  void translate(const LetIndex &let) {
    invariants.define(let);
    if (let.value->kind == ValueNode::Integer)
      return bind(let.variable, index(let.value->expr));
    Operand lanes{code.allocateLanes(registerBytes(DType::I64))};
    emit(castHandler(let.value->type, DType::I64), lanes, translate(*let.value));
    const Atom *atom = let.variable.getAtom();
    const Range bounds =
        atom ? Range{indices.translate(atom->lhs).range.min, indices.translate(atom->rhs).range.max}
             : let.variable.getRange();
    if (isCounting && standIns->contains(&let))
      emit(scatterIndex, lanes, {}, {}, {}, code.keep(narrowTo(standIns->at(&let), bounds)));
    const bool isFolded = isCounting && isMostlyConstant(*let.value);
    Sum value{0, indices.adopt(lanes, true, code.openLevel(), isFolded), {INT64_MIN, INT64_MAX}};
    bind(let.variable, value);
    // Past that check, the variable's own bounds hold.
    value.range = bounds;
    indices.bind(let.variable, value);
  }

  void translate(const Assign &assign) {
    const Array &array = *assign.target.array;
    if (array.space != Array::Register) {
      Operand value = translate(*assign.value);
      return access({.memory = locate(assign.target, 1), .isStore = true}, value);
    }
    Operand target = locateRegisters(assign.target);
    // Unless lanes have parted since the Let, the inactive ones will never read the array.
    if (registers[&array].divergence == divergence)
      translateInto(*assign.value, target);
    else
      emit(moveHandler(array.type, true), target, translate(*assign.value));
  }

  /// A copy of `count` F32 registers, rounded to `type`.
  Operand narrow(Operand first, int64_t count, DType type) {
    uint32_t bytes = registerBytes(type), copy = code.allocateLanes(count * bytes);
    for (uint32_t i = 0; i < count; ++i)
      cast({first.offset + i * bytes, first.scalar}, DType::F32, type, Operand{copy + i * bytes});
    return {copy};
  }

  void pack(const Copy &copy) {
    const DType type = copy.target.array->type;
    Operand from = locateRegisters(copy.source, copy.width);
    if (copy.source.array->type != type)
      from = narrow(from, copy.width, type);
    const Operand to = locateRegisters(copy.target, copy.width);
    for (uint32_t i = 0, bytes = registerBytes(type); i < uint32_t(copy.width); ++i)
      emit(moveHandler(type, true), Operand{to.offset + i * bytes, to.scalar},
           {from.offset + i * bytes, from.scalar});
  }

  void translate(const Copy &copy) {
    // One instruction rounds and packs two elements.
    if (copy.source.array->type != copy.target.array->type)
      code.charge(copy.width / 2.0);
    if (copy.source.array->space == copy.target.array->space)
      return isCounting ? void() : pack(copy);
    bool isStore = copy.target.array->space != Array::Register;
    Operand lanes = locateRegisters(isStore ? copy.source : copy.target, copy.width);
    if (copy.source.array->type != copy.target.array->type && !isCounting)
      lanes = narrow(lanes, copy.width, copy.target.array->type);
    access({locate(isStore ? copy.target : copy.source, copy.width), isStore, copy.width,
            copy.aligned, copy.first || copy.last,
            indices.getInteger(index(copy.first.value_or(0))),
            indices.getInteger(index(copy.last.value_or(copy.width))), copy.manner == Copy::Across,
            isStore ? 1 : invariants.getShare(copy.source)},
           lanes);
  }

  /// The variable of `loop`, which makes `trips` trips, counted in a scalar known from `level` on.
  Sum inductionVariable(const For &loop, const Sum &trips, uint32_t counter, unsigned level) {
    Sum count{indices.adopt({.scalar = counter}, false, level, loop.unrolled),
              0,
              {0, std::max<int64_t>(trips.range.max, 1) - 1}};
    Sum advance = indices.multiply(count, indices.translate(loop.step));
    Sum value = indices.add(indices.translate(loop.begin), advance);
    int64_t end = indices.translate(loop.end).range.max;
    if (end > value.range.min)
      value.range.max = std::min(value.range.max, end - 1);
    return value;
  }

  void translate(const For &loop) {
    Sum begin = index(loop.begin), end = index(loop.end), step = index(loop.step);
    Sum length = indices.add(end, indices.multiply(begin, indices.constant(-1)));
    Sum trips = indices.apply(IndexOp::Div,
                              indices.add(length, indices.add(step, indices.constant(-1))), step);
    check(fault::BrokenBounds, loop.step, step, indices.constant(1), indices.constant(INT64_MAX));

    auto scalar = [&] { return code.allocateScalar(); };
    const Loop *details = code.keep(Loop{indices.getInteger(trips), scalar(), scalar(), scalar(),
                                         scalar(), scalar(), scalar(), scalar()});
    bool isSampled = isCounting && !loop.unrolled;
    unsigned skip =
        code.emitJump({.run = isSampled ? enterSampledLoop : enterLoop, .details = details});
    unsigned head = code.openLevel();
    Sum variable = inductionVariable(loop, trips, details->counter, head);
    bind(loop.variable, variable);
    if (!kernel.wideIndices && !loop.unrolled)
      checkFitsIn32Bits(loop.variable + loop.step, indices.add(variable, step));

    divergence += trips.varying != 0;
    invariants.enter(loop, trips.range.max);
    translate(loop.body);
    invariants.leave();
    code.charge(loop.unrolled ? 0 : 2);
    divergence -= trips.varying != 0;
    code.emit(
        {.run = isSampled ? repeatSampledLoop : repeatLoop, .target = head, .details = details});
    code.land(skip);
  }

  void translate(const If &stmt) {
    auto otherwise = [&] { translate(stmt.otherwise); };
    branch(
        mask(*stmt.condition), [&] { translate(stmt.body); },
        stmt.otherwise.empty() ? nullptr : function_ref<void()>(otherwise));
  }

  void translate(const Call &call) {
    CallSite site{&call};
    bool ownsAccumulators =
        call.intrinsic == Intrinsic::WarpgroupMma || call.intrinsic == Intrinsic::WarpgroupWait;
    for (unsigned i = 0; i < call.addresses.size(); ++i) {
      int64_t run = getRunLength(call, i);
      site.places.push_back(locate(call.addresses[i], run));
      if (!ownsAccumulators)
        touch(*call.addresses[i].array, site.places[i].registers, run);
    }
    for (const Value &value : call.values)
      site.values.push_back(translate(*value));
    if (call.intrinsic == Intrinsic::StoreMatrices)
      site.places[1].registers =
          narrow(site.places[1].registers, getRunLength(call, 1), site.places[0].array->type);
    code.emit({.run = isCounting ? countCall : runCall, .details = code.keep(site)});
  }

  void translate(const Return &) { code.emit({endThreads}); }
  void translate(const Comment &) {}

  const Kernel &kernel;
  ArrayRef<void *> buffers;
  const Target &target;
  const StandIns *standIns;
  const bool isCounting;
  Assembler code;
  IndexTranslator indices;
  Invariants invariants;
  llvm::DenseMap<const Array *, Registers> registers;
  llvm::SmallPtrSet<const Array *, 2> accumulators;
  std::map<std::pair<DType, int64_t>, uint32_t> constants;
  std::vector<uint32_t> temporaries;
  size_t usedTemporaries = 0;
  /// The number of enclosing statements at which lanes may part.
  unsigned divergence = 0;
};

} // namespace

Program translate(const kir::Kernel &kernel, const SizeValues &sizes, ArrayRef<void *> buffers) {
  return Translator(kernel, sizes, buffers, Target(), nullptr).run();
}

Program translate(const kir::Kernel &kernel, const SizeValues &sizes, const Target &target,
                  const StandIns &standIns) {
  return Translator(kernel, sizes, {}, target, &standIns).run();
}

} // namespace tcc::sim
