// Prints the host side of a program: a C function that checks the call, takes the first plan that
// suits it, lays out the workspace and launches each step through the CUDA runtime.

#include "tcc/CodeGen/Launcher.h"

#include "Catalog.h"
#include "Code.h"
#include "Helpers.h"
#include "LauncherInterface.h"

#include "llvm/ADT/StringExtras.h"

namespace tcc {

using namespace cuda;

namespace {

Code braced(ArrayRef<Code> items) {
  return {"{" +
          llvm::join(llvm::map_range(items, [](const Code &item) { return item.text; }), ", ") +
          "}"};
}

class LauncherPrinter : LauncherInterface {
public:
  explicit LauncherPrinter(const Catalog &catalog)
      : LauncherInterface(catalog.getGeneral()), catalog(catalog) {}

  /// The two functions, after the helpers that they use.
  std::string printDefinitions();

private:
  /// With `real`, products are taken in floating point. May first print a local variable.
  Code print(const Expr &expr, bool real = false);
  Code print(const Atom &atom);
  Code print(const Condition &condition);
  SmallVector<Code> print(ArrayRef<Condition> conditions);
  /// The address `bytes` past the first element of a buffer.
  Code addressIn(unsigned buffer, const Expr &bytes);

  Code invoke(StringRef helper, ArrayRef<Code> arguments);

  void refuseUnless(const Code &condition);
  void printSizeChecks();
  void printMemoryChecks();
  void printCommonTests();
  SmallVector<Code> test(const Case &entry);
  void printSteps(const Case &entry);
  void printChoice();
  void printWorkspaceSize();
  void printLaunch(const kir::Kernel &kernel, StringRef name);
  Code encode(const kir::TensorMap &map);
  Code listJobs(const kir::Kernel &kernel);

  const Catalog &catalog;
  Helpers helpers{Helpers::Host};
  Writer out;
  /// The local variables of the case that is being printed, by their initialisers; none outside.
  std::optional<llvm::StringMap<std::string>> locals;
};

Code allOf(ArrayRef<Code> tests) {
  Code all = tests.front();
  for (const Code &test : tests.drop_front())
    all = infix(all, "&&", test);
  return all;
}

bool hasWorkspace(const Case &entry) { return entry.plan->workspaceBytes != 0; }

/// A rewrite may leave a buffer of the workspace with no use.
bool isUsed(const Plan &plan, size_t buffer) {
  return llvm::any_of(plan.getKernels(), [&](const kir::Kernel *kernel) {
    return llvm::any_of(kernel->parameters,
                        [&](const kir::ArrayPtr &array) { return array->buffer == buffer; });
  });
}

Code LauncherPrinter::invoke(StringRef helper, ArrayRef<Code> arguments) {
  helpers.use(helper.split('<').first);
  return call(helper, arguments);
}

Code LauncherPrinter::print(const Atom &atom) {
  if (atom.isLeaf())
    return {symbolNames.lookup(atom.name)};
  const bool divides = atom.kind == Atom::Div || atom.kind == Atom::Mod;
  const Code lhs = print(atom.lhs), rhs = print(atom.rhs);
  if (divides && atom.lhs.isNonNegative() && atom.rhs.getRange().min > 0)
    return infix(lhs, atom.kind == Atom::Div ? "/" : "%", rhs);
  const char *function = atom.kind == Atom::Div   ? "floorDiv"
                         : atom.kind == Atom::Mod ? "floorMod"
                         : atom.kind == Atom::Min ? "least"
                                                  : "greatest";
  Code value = invoke(function, {lhs, rhs});
  if (divides || !locals)
    return value;
  // Clamped counts recur in grids and offsets, and would make lines of any length.
  std::string &local = (*locals)[value.text];
  if (local.empty()) {
    local = names.declare("count");
    out.line("const int64_t " + local + " = " + value.text + ";");
  }
  return {local};
}

Code LauncherPrinter::print(const Expr &expr, bool real) {
  std::optional<Code> sum;
  for (const Monomial &term : expr.getTerms()) {
    int64_t factor = sum ? std::abs(term.coefficient) : term.coefficient;
    Code product = print(*term.factors[0]);
    if (real)
      product = call("double", product);
    if (factor != 1)
      product = infix(number(factor), "*", product);
    for (const AtomRef &atom : llvm::drop_begin(term.factors))
      product = infix(product, "*", print(*atom));
    sum = sum ? infix(*sum, term.coefficient < 0 ? "-" : "+", product) : product;
  }
  int64_t offset = expr.getOffset();
  if (!sum)
    return number(offset);
  return offset == 0 ? *sum : infix(*sum, offset < 0 ? "-" : "+", number(std::abs(offset)));
}

Code LauncherPrinter::print(const Condition &condition) {
  constexpr const char *Operators[] = {"==", "!=", "<", "<="};
  const Code lhs = print(condition.lhs), rhs = print(condition.rhs);
  return infix(lhs, Operators[condition.relation], rhs);
}

Code LauncherPrinter::addressIn(unsigned buffer, const Expr &bytes) {
  Code first = {bufferNames[buffer]};
  return bytes == 0 ? first : infix(prefix("(const char *)", first), "+", print(bytes));
}

void LauncherPrinter::refuseUnless(const Code &condition) {
  out.line("if (" + prefix("!", condition).text + ")");
  out.indented([&] { out.line("return cudaErrorInvalidValue;"); });
}

void LauncherPrinter::printSizeChecks() {
  std::vector<Expr> sizes;
  auto add = [&](const Expr &size) {
    if (!size.getConstant() && !llvm::is_contained(sizes, size))
      sizes.push_back(size);
  };
  for (const Symbol &symbol : plan.symbols)
    add(Expr::symbol(symbol.name));
  for (const Buffer &buffer : plan.buffers)
    if (buffer.role != Buffer::Workspace)
      add(elementCount(buffer.shape));
  std::vector<Code> reals;
  reals.reserve(sizes.size());
  for (const Expr &size : sizes)
    reals.push_back(print(size, /*real=*/true));
  if (!reals.empty())
    refuseUnless(invoke("areSizes", braced(reals)));

  for (const Guard &guard : plan.guards) {
    if (!guard.reason.empty())
      out.comment(guard.reason);
    refuseUnless(print(guard.condition));
  }
}

void LauncherPrinter::printMemoryChecks() {
  std::vector<Code> all;
  for (unsigned id = 0; id < plan.buffers.size(); ++id) {
    const Buffer &buffer = plan.buffers[id];
    if (buffer.role == Buffer::ScalarInput || buffer.role == Buffer::Workspace || buffer.aliasOf)
      continue;
    int size = byteSize(buffer.type);
    bool isDense = buffer.strides == contiguousStrides(buffer.shape);
    Expr begin = isDense ? 0 : buffer.spanBegin();
    Expr end = isDense ? elementCount(buffer.shape) : buffer.spanEnd();
    all.push_back(
        braced({addressIn(id, begin * size),
                print((end - begin) * size),
                number(begin == 0 ? buffer.alignment : size),
                {buffer.role != Buffer::Input || buffer.overwritten ? "true" : "false"}}));
  }
  if (llvm::any_of(catalog.cases, hasWorkspace)) {
    std::vector<Code> sizes;
    for (const Symbol &symbol : plan.symbols)
      sizes.push_back({symbolNames.lookup(symbol.name)});
    out.line("const int64_t bytes = workspace ? " + call(workspaceName, sizes).text + " : 0;");
    all.push_back({"{workspace, bytes, 256, true}"});
  }
  refuseUnless(invoke("areUsable", braced(all)));
}

Code LauncherPrinter::encode(const kir::TensorMap &map) {
  int size = byteSize(map.origin.array->type);
  std::vector<Code> shape, strides, box;
  for (size_t axis = map.shape.size(); axis-- > 0;) {
    shape.push_back(print(map.shape[axis]));
    box.push_back(number(map.box[axis]));
    if (axis + 1 != map.shape.size())
      strides.push_back(print(map.strides[axis] * size));
  }
  const std::string type = size == 4 ? "TFLOAT32" : "UINT" + std::to_string(8 * size);
  SmallVector<Code> arguments = {{"queue"},
                                 {"CU_TENSOR_MAP_DATA_TYPE_" + type},
                                 addressIn(map.origin.array->buffer, map.origin.index[0] * size),
                                 braced(shape),
                                 braced(strides),
                                 braced(box)};
  if (map.slides.empty())
    return invoke("encodeTensorMap", arguments);
  std::vector<Code> before, after, steps = {number(1)};
  for (const Slide &slide : llvm::reverse(map.slides)) {
    before.push_back(number(slide.before));
    after.push_back(number(slide.after));
    steps.push_back(number(slide.step));
  }
  steps.push_back(number(1));
  arguments.append({braced(before), braced(after), braced(steps)});
  return invoke("encodeWindowMap", arguments);
}

Code LauncherPrinter::listJobs(const kir::Kernel &kernel) {
  auto narrow = [&](const Expr &expr) {
    return expr.getConstant() ? print(expr) : call("int", print(expr));
  };
  std::vector<Code> rows;
  for (const kir::Jobs::Job &job : kernel.jobs.list) {
    std::vector<Code> tensors;
    for (unsigned parameter : kernel.jobs.owners)
      tensors.push_back({bufferNames[job.buffers[parameter]]});
    rows.push_back(
        braced({narrow(job.blocks), kernel.wideIndices ? print(job.size) : narrow(job.size),
                braced(tensors)}));
  }
  return invoke(std::string("listJobs<") + (kernel.wideIndices ? "int64_t, " : "int, ") +
                    std::to_string(kernel.jobs.owners.size()) + ">",
                braced(rows));
}

void LauncherPrinter::printLaunch(const kir::Kernel &kernel, StringRef name) {
  std::vector<StringRef> flags;
  if (kernel.cooperative)
    flags.emplace_back("queue.Cooperative");
  if (kernel.dependentLaunch)
    flags.emplace_back("queue.DependentLaunch");
  std::vector<Code> arguments = {{"::" + name.str()},
                                 {"/*blocks=*/" + print(kernel.grid).text},
                                 {"/*threads=*/" + std::to_string(kernel.threads)},
                                 {"/*cluster=*/" + std::to_string(kernel.cluster)},
                                 {"/*shared=*/" + std::to_string(kernel.getDynamicSharedBytes())},
                                 {flags.empty() ? "/*flags=*/0" : llvm::join(flags, " | ")}};
  if (!kernel.jobs.list.empty())
    arguments.push_back(listJobs(kernel));
  for (size_t i = 0; i < kernel.parameters.size(); ++i)
    if (!kernel.jobs.isInTable(i))
      arguments.push_back({bufferNames[kernel.parameters[i]->buffer]});
  for (const std::string &symbol : kernel.symbols) {
    Code value = {symbolNames.lookup(symbol)};
    arguments.push_back(kernel.wideIndices ? value : call("int", value));
  }
  for (const kir::TensorMap &map : kernel.tensorMaps)
    arguments.push_back(encode(map));
  out.line(call("queue.launch", arguments).text + ";");
}

void LauncherPrinter::printCommonTests() {
  SmallVector<Code> tests, tensors;
  for (const Symbol &symbol : plan.symbols)
    tests.push_back({symbolNames.lookup(symbol.name) + " > 0", Precedence::Comparison});
  for (auto [buffer, name] : llvm::zip(plan.buffers, bufferNames))
    if (buffer.role == Buffer::Input || (buffer.role == Buffer::Result && !buffer.isUpdate))
      tensors.push_back({name});
  tests.push_back(invoke("areAligned", braced(tensors)));
  out.line("const bool aligned = " + allOf(tests).text + ";");
  if (llvm::any_of(catalog.cases, std::mem_fn(&Case::isSmall)))
    out.line("const bool small = " + allOf(print(catalog.smallness)).text + ";");
}

SmallVector<Code> LauncherPrinter::print(ArrayRef<Condition> conditions) {
  SmallVector<Code> tests;
  for (const Condition &condition : conditions)
    tests.push_back(print(condition));
  return tests;
}

SmallVector<Code> LauncherPrinter::test(const Case &entry) {
  // The newest architecture comes first, and its last case takes all of its calls.
  SmallVector<Code> tests;
  if (entry.architectures.onlySm90a)
    tests.push_back({"queue.code.isSm90a"});
  else if (entry.architectures.first != 0)
    tests.push_back(infix({"queue.code.sm"}, ">=", number(entry.architectures.first)));
  if (entry.isSpecial)
    tests.push_back({"aligned"});
  if (entry.isSmall)
    tests.push_back({"small"});
  tests.append(print(entry.conditions));
  const SmallVector<const kir::Kernel *> kernels = entry.plan->getKernels();
  for (auto [kernel, name] : llvm::zip(kernels, entry.kernelNames))
    if (entry.mayNotFit && findNeeds(*kernel).room)
      tests.push_back(invoke("hasRoom<::" + name + ">", {{"queue"},
                                                         number(kernel->threads),
                                                         number(kernel->cluster),
                                                         number(kernel->getDynamicSharedBytes())}));
  return tests;
}

void LauncherPrinter::printSteps(const Case &entry) {
  const Plan &chosen = *entry.plan;
  const size_t given = bufferNames.size();
  locals.emplace();
  if (hasWorkspace(entry))
    out.line("char *scratch = " +
             invoke("getWorkspace", {{"queue"}, {"workspace"}, print(chosen.workspaceBytes)}).text +
             ";");
  for (size_t id = given; id < chosen.buffers.size(); ++id) {
    const Expr &offset = chosen.workspaceOffsets[id];
    const Code address = !hasWorkspace(entry) ? Code{"nullptr"}
                         : offset == 0        ? Code{"scratch"}
                                              : infix({"scratch"}, "+", print(offset));
    bufferNames.push_back(names.declare(chosen.buffers[id].name));
    if (isUsed(chosen, id))
      out.line("void *" + bufferNames.back() + " = " + address.text + ";");
  }

  auto kernelName = entry.kernelNames.begin();
  for (const Step &step : chosen.steps) {
    if (const auto *kernel = std::get_if<kir::Kernel>(&step)) {
      printLaunch(*kernel, *kernelName++);
      continue;
    }
    const unsigned id = std::get<ZeroFill>(step).buffer;
    const Expr bytes = elementCount(chosen.buffers[id].shape) * byteSize(chosen.buffers[id].type);
    out.line(invoke("zero", {{"queue"}, {bufferNames[id]}, print(bytes)}).text + ";");
  }
  bufferNames.resize(given);
  locals.reset();
}

void LauncherPrinter::printChoice() {
  if (catalog.cases.size() == 1)
    return printSteps(catalog.cases.front());
  if (llvm::any_of(catalog.cases, std::mem_fn(&Case::isSpecial)))
    printCommonTests();
  for (const Case &entry : catalog.cases) {
    const bool isFirst = &entry == &catalog.cases.front();
    if (&entry == &catalog.cases.back())
      out.line("} else {");
    else
      out.line((isFirst ? "if (" : "} else if (") + allOf(test(entry)).text + ") {");
    names.nested([&] { out.indented([&] { printSteps(entry); }); });
  }
  out.line("}");
}

/// Neither the device nor the addresses are known, so it is enough for any case of these sizes.
void LauncherPrinter::printWorkspaceSize() {
  if (catalog.cases.size() == 1 || llvm::none_of(catalog.cases, hasWorkspace))
    return out.line("return " + print(plan.workspaceBytes).text + ";");
  if (llvm::any_of(catalog.cases, [](const Case &c) { return c.isSmall && hasWorkspace(c); }))
    out.line("const bool small = " + allOf(print(catalog.smallness)).text + ";");
  out.line("int64_t bytes = 0;");
  for (const Case &entry : llvm::make_filter_range(catalog.cases, hasWorkspace)) {
    const std::string update =
        "bytes = " + invoke("greatest", {{"bytes"}, print(entry.plan->workspaceBytes)}).text + ";";
    SmallVector<Code> tests = print(entry.conditions);
    if (entry.isSmall)
      tests.insert(tests.begin(), {"small"});
    if (tests.empty()) {
      out.line(update);
      continue;
    }
    out.line("if (" + allOf(tests).text + ")");
    out.indented([&] { out.line(update); });
  }
  out.line("return bytes;");
}

std::string LauncherPrinter::printDefinitions() {
  out.line("extern \"C\" " + getWorkspaceSignature() + " {");
  out.indented([&] { printWorkspaceSize(); });
  out.line("}");
  out.separate();
  out.line("extern \"C\" " + getLaunchSignature() + " {");
  out.indented([&] {
    printSizeChecks();
    printMemoryChecks();
    out.separate();
    helpers.use("Queue");
    out.line("Queue queue(stream);");
    printChoice();
    out.line("return queue.finish();");
  });
  out.line("}");
  return helpers.print().before + out.takeText();
}

} // namespace

Expected<std::string> emitLauncher(ArrayRef<PlanList> lists) {
  const Catalog catalog(lists);
  for (const Case &entry : catalog.cases)
    for (const Step &step : entry.plan->steps)
      if (std::holds_alternative<LibraryMatmul>(step))
        return makeError("a launcher does not call cuBLAS; use --matmul tcc");
  const bool hasTensorMaps = llvm::any_of(
      catalog.kernels, [](const NamedKernel &named) { return !named.kernel->tensorMaps.empty(); });
  const std::string space = getNamespace(catalog.getGeneral()) + "_host";
  return emitFile(catalog, /*hasLauncher=*/true).text +
         "\n// The host side, which NVRTC leaves out.\n#ifndef __CUDACC_RTC__\n\n" +
         (hasTensorMaps ? "#include <cuda.h>\n" : "") +
         "#include <cuda_runtime.h>\n#include <stdint.h>\n\n#include <initializer_list>\n\n"
         "namespace " +
         space + " {\n\n" + LauncherPrinter(catalog).printDefinitions() + closeNamespace(space) +
         "\n#endif\n";
}

} // namespace tcc
