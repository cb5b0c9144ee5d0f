// Checks the rules of Kernel.h that can be checked without running a kernel: types, scopes, the
// operands of each instruction, and the limits of the target. The simulator checks the rest.

#include "Signatures.h"

#include "tcc/Kernel/Plan.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/MathExtras.h"

namespace tcc::kir {
namespace {

constexpr int MostThreads = 1024;

bool isIndexType(DType type) { return type == DType::I32 || type == DType::I64; }

class Verifier {
public:
  Verifier(const Plan &plan, const Kernel &kernel) : plan(plan), kernel(kernel) {}

  llvm::Error run() {
    checkLaunch();
    checkJobs();
    for (const ArrayPtr &array : kernel.parameters)
      declareParameter(*array);
    for (const ArrayPtr &array : kernel.shared)
      declareShared(*array);
    for (const TensorMap &map : kernel.tensorMaps)
      check(map);
    bind(kernel.threadIndex, false);
    bind(kernel.blockIndex, false);
    check(kernel.body);
    if (problem.empty())
      return llvm::Error::success();
    return makeError("invalid kernel '" + kernel.name + "': " + problem);
  }

private:
  struct Variable {
    const Atom *atom;
    /// Whether unrolling makes a constant of it.
    bool isStatic;
  };

  /// Keeps the first problem, and returns `holds`.
  bool expect(bool holds, const Twine &otherwise) {
    if (!holds && problem.empty())
      problem = (line ? otherwise + " (line " + Twine(line) + ")" : otherwise).str();
    return holds;
  }

  bool isPlanSymbol(StringRef name) const {
    return llvm::any_of(plan.symbols, [&](const Symbol &symbol) { return symbol.name == name; });
  }

  void checkKnownToHost(const Expr &expr, const Twine &user) {
    expr.walk([&](const AtomRef &atom) {
      expect(!atom->isLeaf() || (atom->kind == Atom::Symbol && isPlanSymbol(atom->name)),
             user + " uses '" + atom->name + "', which is no symbol of the plan");
    });
  }

  void checkLaunch() {
    const Target &target = plan.target;
    expect(kernel.threads > 0 && kernel.threads <= MostThreads,
           "a block of " + Twine(kernel.threads) + " threads");
    expect(kernel.cluster > 0 && kernel.cluster <= target.maxCluster,
           "a cluster of " + Twine(kernel.cluster) + " blocks on " + target.name);
    expect(kernel.getSharedBytes() <= target.sharedPerBlock,
           Twine(kernel.getSharedBytes()) + " bytes of shared memory on " + target.name);
    expect(kernel.minBlocks <= target.blocksPerMultiprocessor &&
               kernel.minBlocks * kernel.threads <= target.threadsPerMultiprocessor,
           Twine(kernel.minBlocks) + " blocks do not fit on a multiprocessor");
    expect(!kernel.dependentLaunch || target.hasDependentLaunch(),
           "dependent launch on " + target.name);

    expect(kernel.grid.isValid(), "the grid overflows");
    if (std::optional<int64_t> grid = kernel.grid.getConstant(); grid && kernel.cluster > 0)
      expect(*grid >= 0 && *grid <= INT32_MAX && *grid % kernel.cluster == 0,
             "a grid of " + Twine(*grid) + " blocks in clusters of " + Twine(kernel.cluster));
    checkKnownToHost(kernel.grid, "the grid");
    for (const std::string &symbol : kernel.symbols)
      expect(isPlanSymbol(symbol), "'" + symbol + "' is no symbol of the plan");
  }

  void checkJobs() {
    Expr blocks;
    for (const Jobs::Job &job : kernel.jobs.list) {
      checkKnownToHost(job.size, "a job's size");
      blocks += job.blocks;
      bool fits = job.buffers.size() == kernel.parameters.size();
      for (auto [id, array] : llvm::zip(job.buffers, kernel.parameters))
        fits &= id < plan.buffers.size() && plan.buffers[id].type == array->type;
      expect(fits, "a job's buffers do not match the parameters");
    }
    expect(kernel.jobs.list.empty() || blocks == kernel.grid, "the grid is not its jobs' blocks");
  }

  void declare(const Array &array) {
    expect(arrays.insert(&array).second, "'" + array.name + "' is declared twice");
    for (int64_t extent : array.shape)
      expect(extent > 0, "'" + array.name + "' is empty");
  }

  void declareParameter(const Array &array) {
    declare(array);
    if (!expect(array.buffer < plan.buffers.size(), "'" + array.name + "' has no buffer"))
      return;
    const Buffer &buffer = plan.buffers[array.buffer];
    Array::Space space = buffer.role == Buffer::ScalarInput ? Array::Parameter : Array::Global;
    expect(array.space == space && array.type == buffer.type,
           "'" + array.name + "' does not match its buffer");
  }

  void declareShared(const Array &array) {
    declare(array);
    expect(array.space == Array::Shared, "'" + array.name + "' is not a shared array");
    expect(array.padding >= 0 && llvm::isPowerOf2_32(array.alignment) &&
               array.alignment >= byteSize(array.type),
           "'" + array.name + "' has a bad padding or alignment");
    expect(!array.swizzled ||
               (array.shape.size() >= 2 && array.shape.end()[-2] % 8 == 0 && array.padding == 0 &&
                array.shape.back() * byteSize(array.type) == 128 && array.alignment == 1024),
           "'" + array.name + "' has not the layout of a swizzled array");
  }

  void check(const TensorMap &map) {
    const Array *array = map.origin.array.get();
    const size_t rank = map.shape.size();
    const std::string name = "tensor map '" + map.name + "'";
    if (!expect(arrays.contains(array) && array->space == Array::Global &&
                    map.origin.index.size() == 1,
                name + " is of no parameter") ||
        !expect(rank >= 2 && rank <= 5 && map.strides.size() == rank && map.box.size() == rank &&
                    (map.slides.empty() || map.slides.size() == rank - 2),
                name + " has the wrong number of axes"))
      return;
    expect(map.box[rank - 1] * byteSize(array->type) == 128 && map.box[rank - 2] >= 1 &&
               map.box[rank - 2] <= 256 &&
               std::all_of(map.box.begin(), map.box.end() - 2, [](int64_t n) { return n == 1; }),
           name + " has a box that cannot be loaded");
    for (const Expr &expr : llvm::concat<const Expr>(map.origin.index, map.shape, map.strides))
      checkKnownToHost(expr, name);
  }

  void bind(const Expr &variable, bool isStatic) {
    const Atom *atom = variable.getAtom();
    // A variable that can take only one value may have been folded to it.
    if (variable.getConstant() ||
        !expect(atom && atom->kind == Atom::Variable, "only a variable can be bound"))
      return;
    if (expect(variables.try_emplace(atom->name, Variable{atom, isStatic}).second,
               "'" + atom->name + "' hides a variable in scope"))
      bound.push_back(atom->name);
  }

  void unbindTo(size_t count) {
    while (bound.size() > count)
      variables.erase(bound.pop_back_val());
  }

  bool isStatic(const Expr &expr) const {
    bool result = true;
    expr.walk([&](const AtomRef &atom) {
      if (atom->isLeaf())
        result &= atom->kind == Atom::Variable && variables.lookup(atom->name).isStatic;
    });
    return result;
  }

  void check(const Expr &expr) {
    expect(expr.isValid(), "an index overflows");
    expr.walk([&](const AtomRef &atom) {
      if (atom->kind == Atom::Symbol) {
        expect(llvm::is_contained(kernel.symbols, atom->name) || atom->name == kernel.jobs.size,
               "symbol '" + atom->name + "' is no parameter");
      } else if (atom->kind == Atom::Variable) {
        const Atom *binding = variables.lookup(atom->name).atom;
        if (expect(binding, "variable '" + atom->name + "' is not in scope"))
          expect(*binding == *atom, "variable '" + atom->name + "' is used with other bounds");
      }
    });
  }

  void check(const Address &address) {
    if (!expect(address.array != nullptr, "an address has no array"))
      return;
    const Array &array = *address.array;
    expect(arrays.contains(&array), "'" + array.name + "' is not in scope");
    size_t rank = array.space == Array::Global ? 1 : array.shape.size();
    expect(address.index.size() == rank, "'" + array.name + "' takes " + Twine(rank) + " indices");
    if (array.space == Array::Register)
      expect(llvm::all_of(address.index, [&](const Expr &index) { return isStatic(index); }),
             "register array '" + array.name + "' has a run-time index");
  }

  void checkWritable(const Array &array) {
    bool isInput = array.space == Array::Global && array.buffer < plan.buffers.size() &&
                   plan.buffers[array.buffer].role == Buffer::Input;
    expect(array.space != Array::Parameter && !isInput, "input '" + array.name + "' is written");
  }

  void checkApply(const ValueNode &value) {
    StringRef name = tcc::nameOf(value.op);
    ArrayRef<Value> operands = value.operands;
    if (value.op == Op::Select) {
      expect(operands[0]->type == DType::Bool, "select needs a bool condition");
      operands = operands.drop_front();
    }
    DType type = operands[0]->type;
    expect(llvm::all_of(operands, [&](const Value &operand) { return operand->type == type; }),
           "the operands of " + name + " differ in type");
    expect(value.op == Op::Select || isDefinedOn(value.op, type),
           name + " of " + tcc::nameOf(type));
    expect(mayGive(value.op, type, value.type), name + " has the wrong type");
  }

  static unsigned countOperands(const ValueNode &value) {
    if (value.kind == ValueNode::Apply)
      return arity(value.op);
    return value.kind < ValueNode::Apply ? 0 : value.kind == ValueNode::Cast ? 1 : 2;
  }

  void check(const ValueNode &value) {
    if (!expect(value.operands.size() == countOperands(value) &&
                    !llvm::is_contained(value.operands, nullptr),
                "a value has the wrong number of operands"))
      return;
    switch (value.kind) {
    case ValueNode::Constant:
      expect(value.type == value.constant.type, "a constant has the wrong type");
      break;
    case ValueNode::Integer:
      expect(isIndexType(value.type), "an integer is neither i32 nor i64");
      break;
    case ValueNode::Test:
      expect(value.type == DType::Bool, "a test is not bool");
      break;
    case ValueNode::Read:
      expect(value.address.array && value.type == value.address.array->type,
             "a read has the wrong type");
      break;
    case ValueNode::Apply:
      checkApply(value);
      break;
    case ValueNode::Cast:
      break;
    case ValueNode::ShuffleXor:
    case ValueNode::ShuffleFrom:
      expect(value.type == value.operands[0]->type && value.operands[1]->type == DType::I32,
             "a shuffle has the wrong types");
      expect(kernel.threads % WarpSize == 0, "a shuffle needs whole warps");
      break;
    }
  }

  void check(const Block &block) {
    size_t outerVariables = bound.size();
    for (const Stmt &stmt : block) {
      line = stmt.location.line;
      walkOperands(
          stmt, [&](const ValueNode &value) { check(value); },
          [&](const Address &address) { check(address); });
      walkExprs(stmt, [&](const Expr &expr) { check(expr); });
      if (!problem.empty())
        return;
      if (const Address *target = getTarget(stmt))
        checkWritable(*target->array);
      std::visit([&](const auto &node) { check(node); }, stmt.node);
    }
    for (const Stmt &stmt : block)
      if (const auto *let = std::get_if<Let>(&stmt.node))
        arrays.erase(let->array.get());
    unbindTo(outerVariables);
  }

  void check(const Let &let) {
    const Array &array = *let.array;
    declare(array);
    expect(array.space == Array::Register, "'" + array.name + "' is not a register array");
    expect(!let.value || let.value->type == array.type,
           "'" + array.name + "' starts with a value of another type");
  }

  void check(const LetIndex &let) {
    if (expect(let.value && isInteger(let.value->type), "an index is not an integer"))
      bind(let.variable, let.value->kind == ValueNode::Integer && isStatic(let.value->expr));
  }

  void check(const Assign &assign) {
    const Array &array = *assign.target.array;
    expect(assign.value && assign.value->type == array.type,
           "'" + array.name + "' is assigned a value of another type");
  }

  void check(const Copy &copy) {
    const Array &target = *copy.target.array, &source = *copy.source.array;
    const bool packs = target.space == source.space;
    bool isLoad = target.space == Array::Register && !packs;
    const Address &registers = isLoad ? copy.target : copy.source;
    Array::Space space = (isLoad ? source : target).space;
    expect(registers.array->space == Array::Register &&
               (space == Array::Global || space == Array::Shared || packs),
           "a copy must be between registers and memory");
    expect(target.type == source.type ||
               (!isLoad && source.type == DType::F32 && isNarrowFloat(target.type)),
           Twine("a copy from ") + tcc::nameOf(source.type) + " to " + tcc::nameOf(target.type));
    expect(space == Array::Global || (copy.aligned && !copy.first && !copy.last),
           "a copy of shared memory must be aligned and whole");
    int bytes = copy.width * byteSize(source.type);
    expect(
        copy.manner == Copy::Plain ||
            (source.space == Array::Global &&
             (copy.manner != Copy::Across ? copy.aligned && bytes >= 4 && !copy.first && !copy.last
                                          : !copy.aligned && bytes == VectorBytes && copy.last)),
        "a copy cannot be made in that manner");
    if (!expect(copy.width > 0 && llvm::isPowerOf2_32(copy.width),
                "a copy of " + Twine(copy.width) + " elements"))
      return;
    expect(registers.index.empty() ? copy.width == 1
                                   : floorMod(registers.index.back(), copy.width) == 0,
           "a copy does not start at a multiple of its width in '" + registers.array->name + "'");
  }

  void check(const For &loop) {
    expect(!loop.unrolled || (isStatic(loop.begin) && isStatic(loop.end) && isStatic(loop.step)),
           "an unrolled loop has run-time bounds");
    expect(loop.step.getRange().max > 0, "a loop's step is not positive");
    size_t outerVariables = bound.size();
    bind(loop.variable, loop.unrolled);
    check(loop.body);
    unbindTo(outerVariables);
  }

  void check(const If &branch) {
    expect(branch.condition && branch.condition->type == DType::Bool, "a condition is not bool");
    check(branch.body);
    check(branch.otherwise);
  }

  void check(const Call &call) {
    std::string mismatch = findMismatch(call, kernel, plan.target);
    expect(mismatch.empty(), nameOf(call.intrinsic) + " " + mismatch);
  }

  void check(const Return &) {}
  void check(const Comment &) {}

  const Plan &plan;
  const Kernel &kernel;
  llvm::DenseSet<const Array *> arrays;
  llvm::StringMap<Variable> variables;
  /// The names of the variables in scope, innermost last.
  SmallVector<StringRef> bound;
  unsigned line = 0;
  std::string problem;
};

llvm::Error verifyStep(const Plan &plan, const Kernel &kernel) {
  return Verifier(plan, kernel).run();
}

llvm::Error verifyStep(const Plan &plan, const ZeroFill &fill) {
  if (fill.buffer < plan.buffers.size() && plan.buffers[fill.buffer].role >= Buffer::Result)
    return llvm::Error::success();
  return makeError("invalid plan: a zero fill of something other than a result or workspace");
}

llvm::Error verifyStep(const Plan &plan, const LibraryMatmul &matmul) {
  if (std::max({matmul.a.buffer, matmul.b.buffer, matmul.c.buffer}) >= plan.buffers.size())
    return makeError("invalid plan: a library matmul has no buffer");
  const DType type = plan.buffers[matmul.a.buffer].type;
  const Buffer &c = plan.buffers[matmul.c.buffer];
  if (type < DType::F16 || plan.buffers[matmul.b.buffer].type != type ||
      (c.type != type && c.type != computeType(type)))
    return makeError("invalid plan: a library matmul has the wrong types");
  if (c.role < Buffer::Result || matmul.c.transposed)
    return makeError("invalid plan: a library matmul cannot write '" + c.name + "' so");
  return llvm::Error::success();
}

} // namespace
} // namespace tcc::kir

llvm::Error tcc::verify(const Plan &plan) {
  for (const Step &step : plan.steps)
    if (llvm::Error error =
            std::visit([&](const auto &action) { return kir::verifyStep(plan, action); }, step))
      return error;
  return llvm::Error::success();
}
