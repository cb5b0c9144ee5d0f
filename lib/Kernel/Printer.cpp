// Prints Kernel IR and plans, for `--emit-ir=kernel` and for tests. The text is for people; nothing
// parses it. Arrays that wish for one name are told apart as `name.1`, `name.2`, ...

#include "tcc/Kernel/Plan.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringMap.h"

namespace tcc::kir {
namespace {

class Printer {
public:
  explicit Printer(raw_ostream &os) : os(os) {}

  void print(const Kernel &kernel) {
    os << "kernel " << kernel.name << '(';
    llvm::interleaveComma(kernel.parameters, os, [&](const ArrayPtr &array) {
      printName(*array);
      os << ": " << tcc::nameOf(array->type) << (array->space == Array::Global ? "*" : "");
    });
    for (const std::string &symbol : kernel.symbols)
      os << ", " << symbol;
    os << ") ";
    printLaunch(kernel);
    os << " {\n";
    for (const ArrayPtr &array : kernel.shared)
      printShared(*array);
    for (const TensorMap &map : kernel.tensorMaps)
      printTensorMap(map);
    printStatements(kernel.body);
    os << "}\n";
  }

private:
  void printLaunch(const Kernel &kernel) {
    os << "grid=" << kernel.grid << " threads=" << kernel.threads;
    if (kernel.cluster > 1)
      os << " cluster=" << kernel.cluster;
    if (kernel.minBlocks)
      os << " min_blocks=" << kernel.minBlocks;
    os << (kernel.cooperative ? " cooperative" : "")
       << (kernel.dependentLaunch ? " dependent_launch" : "")
       << (kernel.wideIndices ? " wide_indices" : "");
  }

  void printShared(const Array &array) {
    os << "  shared ";
    printDeclaration(array);
    if (array.padding)
      os << " padding=" << array.padding;
    if (array.alignment != Array().alignment)
      os << " alignment=" << array.alignment;
    os << (array.swizzled ? " swizzled\n" : "\n");
  }

  void printTensorMap(const TensorMap &map) {
    os << "  tensor_map " << map.name << " = ";
    print(map.origin);
    printList(os << " shape=", map.shape);
    printList(os << " strides=", map.strides);
    printList(os << " box=", Shape(map.box.begin(), map.box.end()));
    for (const Slide &slide : map.slides)
      printList(os << " slide=", {slide.before, slide.after, slide.step});
    os << '\n';
  }

  void printName(const Array &array) {
    auto [entry, isNew] = suffixes.try_emplace(&array);
    if (isNew)
      entry->second = wishes[array.name]++;
    os << array.name;
    if (entry->second)
      os << '.' << entry->second;
  }

  void printDeclaration(const Array &array) {
    printName(array);
    os << ": " << tcc::nameOf(array.type);
    if (!array.shape.empty())
      printList(os, Shape(array.shape.begin(), array.shape.end()));
  }

  void print(const Address &address) {
    printName(*address.array);
    if (!address.index.empty())
      printList(os, address.index);
  }

  void printApplication(const Twine &name, const ValueNode &value) {
    os << name << (value.approximate ? ".approx(" : "(");
    llvm::interleaveComma(value.operands, os, [&](const Value &operand) { print(operand); });
    os << ')';
  }

  void print(const Value &value) {
    switch (value->kind) {
    case ValueNode::Constant:
      os << value->constant;
      return;
    case ValueNode::Integer:
      os << value->expr;
      return;
    case ValueNode::Test:
      os << *value->condition;
      return;
    case ValueNode::Read:
      return print(value->address);
    case ValueNode::Apply:
      if (value->op == Op::Bitcast)
        return printApplication(std::string("bitcast_") + tcc::nameOf(value->type), *value);
      return printApplication(tcc::nameOf(value->op), *value);
    case ValueNode::Cast:
      return printApplication(tcc::nameOf(value->type), *value);
    case ValueNode::ShuffleXor:
      return printApplication("shuffle_xor", *value);
    case ValueNode::ShuffleFrom:
      return printApplication("shuffle_from", *value);
    }
  }

  void printStatements(const Block &block) {
    ++depth;
    for (const Stmt &stmt : block) {
      os.indent(2 * depth);
      std::visit([&](const auto &node) { print(node); }, stmt.node);
      os << '\n';
    }
    --depth;
  }

  void printBraced(const Block &block) {
    os << " {\n";
    printStatements(block);
    os.indent(2 * depth) << '}';
  }

  void print(const Let &let) {
    os << "let ";
    printDeclaration(*let.array);
    if (let.value) {
      os << " = ";
      print(let.value);
    }
  }

  void print(const LetIndex &let) {
    os << "index " << let.variable << " = ";
    print(let.value);
  }

  void print(const Assign &assign) {
    print(assign.target);
    os << " = ";
    print(assign.value);
  }

  void print(const Copy &copy) {
    print(copy.target);
    os << " = copy<" << copy.width << "> ";
    print(copy.source);
    os << (copy.aligned ? "" : " unaligned");
    os << (copy.manner == Copy::Once     ? " once"
           : copy.manner == Copy::Last   ? " last"
           : copy.manner == Copy::Across ? " across"
                                         : "");
    if (copy.first)
      os << " first=" << *copy.first;
    if (copy.last)
      os << " last=" << *copy.last;
  }

  void print(const For &loop) {
    os << (loop.unrolled ? "unroll " : "for ") << loop.variable << " in [" << loop.begin << ", "
       << loop.end << ')';
    if (loop.step != 1)
      os << " step " << loop.step;
    printBraced(loop.body);
  }

  void print(const If &branch) {
    os << "if ";
    print(branch.condition);
    printBraced(branch.body);
    if (!branch.otherwise.empty()) {
      os << " else";
      printBraced(branch.otherwise);
    }
  }

  void print(const Call &call) {
    os << nameOf(call.intrinsic) << '(';
    llvm::interleaveComma(call.addresses, os, [&](const Address &address) { print(address); });
    os << (call.addresses.empty() || call.values.empty() ? "" : "; ");
    llvm::interleaveComma(call.values, os, [&](const Value &value) { print(value); });
    os << ')';
  }

  void print(const Return &) { os << "return"; }
  void print(const Comment &comment) { os << "# " << comment.text; }

  raw_ostream &os;
  unsigned depth = 0;
  llvm::DenseMap<const Array *, unsigned> suffixes;
  llvm::StringMap<unsigned> wishes;
};

} // namespace

raw_ostream &operator<<(raw_ostream &os, const Kernel &kernel) {
  Printer(os).print(kernel);
  return os;
}

} // namespace tcc::kir

static void printMatmul(llvm::raw_ostream &os, const tcc::Plan &plan,
                        const tcc::LibraryMatmul &matmul) {
  os << "library_matmul batch=" << matmul.batch << " m=" << matmul.m << " n=" << matmul.n
     << " k=" << matmul.k << (matmul.tf32 ? " tf32\n" : "\n");
  for (auto [role, matrix] : {std::pair('a', &matmul.a), {'b', &matmul.b}, {'c', &matmul.c}})
    os << "  " << role << " = " << plan.buffers[matrix->buffer].name << '[' << matrix->offset
       << "] pitch=" << matrix->pitch << " batch_stride=" << matrix->batchStride
       << (matrix->transposed ? " transposed\n" : "\n");
}

static void printJobs(llvm::raw_ostream &os, const tcc::Plan &plan, const tcc::kir::Jobs &jobs) {
  for (const tcc::kir::Jobs::Job &job : jobs.list) {
    os << "job blocks=" << job.blocks << ' ' << jobs.size << '=' << job.size;
    for (unsigned parameter : jobs.owners)
      os << ' ' << plan.buffers[job.buffers[parameter]].name;
    os << '\n';
  }
}

llvm::raw_ostream &tcc::operator<<(raw_ostream &os, const Plan &plan) {
  os << "plan " << plan.name << " for sm_" << plan.target.sm << '\n';
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    os << "  " << plan.buffers[id];
    if (plan.buffers[id].role == Buffer::Workspace && id < plan.workspaceOffsets.size())
      os << " at " << plan.workspaceOffsets[id];
    os << '\n';
  }
  if (plan.workspaceBytes != 0)
    os << "  workspace_bytes=" << plan.workspaceBytes << '\n';
  for (const Guard &guard : plan.guards)
    os << "  guard " << guard.condition << '\n';

  for (const Step &step : plan.steps) {
    if (const auto *fill = std::get_if<ZeroFill>(&step))
      os << "\nzero_fill " << plan.buffers[fill->buffer].name << '\n';
    else if (const auto *matmul = std::get_if<LibraryMatmul>(&step))
      printMatmul(os << '\n', plan, *matmul);
    else
      printJobs(os << '\n' << std::get<kir::Kernel>(step), plan, std::get<kir::Kernel>(step).jobs);
  }
  return os;
}
