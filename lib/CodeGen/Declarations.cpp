// Prints what comes before a kernel's statements: its header comment, signature and shared memory.

#include "Catalog.h"
#include "KernelPrinter.h"

#include "llvm/ADT/StringExtras.h"

namespace tcc::cuda {

using namespace kir;

namespace {

std::string listed(ArrayRef<Expr> exprs) {
  std::string text;
  llvm::raw_string_ostream os(text);
  printList(os, exprs);
  return text;
}

std::string describe(const Buffer &buffer, const Plan &plan) {
  std::string text = nameOf(buffer.type);
  if (buffer.role == Buffer::ScalarInput)
    return text;
  text += listed(buffer.shape);
  if (buffer.strides != contiguousStrides(buffer.shape))
    text += ", strides " + listed(buffer.strides);
  if (buffer.alignment != VectorBytes)
    text += ", " + std::to_string(buffer.alignment) + "-byte aligned";
  if (buffer.aliasOf)
    text += ", the same memory as " + plan.buffers[*buffer.aliasOf].name;
  return buffer.role == Buffer::Workspace ? text + ", workspace" : text;
}

std::string describeColumn(const Kernel &kernel, size_t parameter, const Plan &plan) {
  auto nameIn = [&](const Jobs::Job &job) { return plan.buffers[job.buffers[parameter]].name; };
  return std::string(nameOf(kernel.parameters[parameter]->type)) + ", each job's tensor " +
         std::to_string(*kernel.jobs.columns[parameter]) + ": from " +
         nameIn(kernel.jobs.list.front()) + " to " + nameIn(kernel.jobs.list.back());
}

std::string describeLaunch(const Kernel &kernel) {
  std::string text = printed(kernel.grid) + (kernel.grid == 1 ? " block of " : " blocks of ") +
                     std::to_string(kernel.threads) + " threads";
  if (kernel.cluster > 1)
    text += ", in clusters of " + std::to_string(kernel.cluster);
  if (int64_t bytes = kernel.getDynamicSharedBytes())
    text += ", with " + std::to_string(bytes) + " bytes of dynamic shared memory";
  return kernel.cooperative ? text + ", cooperatively" : text;
}

} // namespace

std::string KernelPrinter::typeName(DType type) {
  static constexpr const char *Names[] = {"bool",   "i8",  "u8",        "i16",   "u16",
                                          "int",    "u32", "long long", "u64",   "f8e4m3",
                                          "f8e5m2", "f16", "bf16",      "float", "double"};
  helpers.use(Names[static_cast<int>(type)]);
  return Names[static_cast<int>(type)];
}

// A tensor's `true` may be any byte but 0, which C++ does not allow of a `bool`.
std::string KernelPrinter::storedTypeName(DType type) {
  return typeName(type == DType::Bool ? DType::U8 : type);
}

Code KernelPrinter::invoke(const Twine &function, ArrayRef<Code> arguments) {
  const std::string text = function.str();
  const StringRef name = StringRef(text).split('<').first;
  const bool isHelper = helpers.use(name);
  if (!names.contains(name))
    return call(text, arguments);
  return call((isHelper ? getNamespace(plan) : "") + "::" + text, arguments);
}

const std::string &KernelPrinter::declare(const ArrayPtr &array) {
  return arrayNames[array.get()] = names.declare(array->name);
}

std::string KernelPrinter::declare(const Expr &variable, int64_t headroom) {
  const Atom &atom = *variable.getAtom();
  const bool wide =
      kernel.wideIndices &&
      (needsWide(atom.range) || headroom > INT32_MAX - std::max<int64_t>(atom.range.max, 0));
  const IndexCode &code = variables[atom.name] = {{names.declare(atom.name)}, wide};
  return (wide ? "long long " : "int ") + code.text;
}

std::string KernelPrinter::declareParameter(const ArrayPtr &array) {
  const std::string type = storedTypeName(array->type);
  if (array->space == Array::Parameter)
    return type + " " + declare(array);
  const ArrayUsage facts = usage.of(array);
  const Buffer &buffer = plan.buffers[array->buffer];
  const bool exclusive =
      !buffer.aliasOf && !buffer.overwritten && !(facts.reads != 0 && facts.written);
  return (facts.written ? "" : "const ") + type + (exclusive ? " *__restrict__ " : " *") +
         declare(array);
}

void KernelPrinter::printHeader(StringRef name, bool isListed) {
  const Description &description = kernel.description;
  out.comment(description.summary.empty() ? name : name + ": " + description.summary);
  size_t width = 0;
  for (const ArrayPtr &array : kernel.parameters)
    width = std::max(width, arrayNames[array.get()].size());
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const ArrayPtr &array = kernel.parameters[i];
    std::string padded = arrayNames[array.get()];
    padded.resize(width, ' ');
    out.quote("  " + Twine(usage.of(array).written ? "out " : "in  ") + padded + "  " +
              (kernel.jobs.isInTable(i) ? describeColumn(kernel, i, plan)
                                        : describe(plan.buffers[array->buffer], plan)));
  }
  for (size_t i = 0; i < kernel.tensorMaps.size(); ++i) {
    const TensorMap &map = kernel.tensorMaps[i];
    out.quote("  map " + tensorMapNames[i] + ": " + listed(map.shape) + " at " +
              pointer(map.origin).text + ", strides " + listed(map.strides) + ", box " +
              listed(Shape(map.box.begin(), map.box.end())));
    for (const Slide &slide : map.slides)
      out.quote("    im2col: lower corner " + std::to_string(slide.before) + ", upper corner " +
                std::to_string(slide.after) + ", element stride " + std::to_string(slide.step));
  }
  out.comment("Launch " + describeLaunch(kernel) + ".");
  if (isListed)
    return;
  std::string assumed = "Assumes that tensors are contiguous, 16-byte aligned and apart, unless "
                        "noted above";
  for (const Guard &guard : plan.guards)
    assumed += "; " + printed(guard.condition);
  out.comment(assumed + ".");
}

void KernelPrinter::printSignature(StringRef name, StringRef test, bool isListed) {
  SmallVector<Code> parameters;
  if (const Jobs &jobs = kernel.jobs; !jobs.list.empty()) {
    helpers.use("JobTable");
    tableName = names.declare("jobs");
    parameters.push_back({std::string("const __grid_constant__ JobTable<") +
                          (kernel.wideIndices ? "long long, " : "int, ") +
                          std::to_string(jobs.owners.size()) + ", " +
                          std::to_string(jobs.list.size()) + "> " + tableName});
  }
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    jobParameters.push_back(declareParameter(kernel.parameters[i]));
    if (!kernel.jobs.isInTable(i))
      parameters.push_back({jobParameters.back()});
  }
  for (const std::string &symbol : kernel.symbols) {
    const IndexCode &code = symbols[symbol] = {{names.declare(symbol)}, kernel.wideIndices};
    parameters.push_back({(code.wide ? "long long " : "int ") + code.text});
  }
  for (const TensorMap &map : kernel.tensorMaps) {
    helpers.use("TensorMap");
    tensorMapNames.push_back(names.declare(map.name));
    parameters.push_back({"const __grid_constant__ TensorMap " + tensorMapNames.back()});
  }
  printHeader(name, isListed);

  SmallVector<Code, 2> bounds = {number(kernel.threads)};
  if (kernel.minBlocks != 0)
    bounds.push_back(number(kernel.minBlocks));
  std::string attributes = call("__launch_bounds__", bounds).text;
  if (kernel.cluster > 1)
    attributes += " __cluster_dims__(" + std::to_string(kernel.cluster) + ", 1, 1)";
  out.line("extern \"C\" __global__ void" + (test.empty() ? " " + attributes : ""));
  if (!test.empty())
    out.directive("#if " + test + "\n" + attributes + "\n#endif");
  out.line(call(name, parameters).text + " {");
}

void KernelPrinter::printSharedArrays() {
  const bool dynamic = kernel.getDynamicSharedBytes() != 0;
  if (dynamic)
    out.line("extern __shared__ __align__(1024) unsigned char sharedMemory[];");
  for (const ArrayPtr &array : kernel.shared) {
    std::string extents;
    for (const int64_t &extent : array->shape) {
      const bool padded = &extent == &array->shape.back() && array->padding != 0;
      extents += "[" + std::to_string(extent) +
                 (padded ? " + " + std::to_string(array->padding) : "") + "]";
    }
    const std::string type = storedTypeName(array->type), name = declare(array);
    if (dynamic)
      out.line("auto &" + name + " = *reinterpret_cast<" + type + " (*)" + extents + ">(" +
               offsetBy({"sharedMemory"}, kernel.getSharedOffset(*array)).text + ");");
    else
      out.line("__shared__ __align__(" + Twine(array->alignment) + ") " + type + " " + name +
               extents + ";");
  }
}

std::string KernelPrinter::printJob() {
  const std::string job = names.declare("job");
  out.line("const auto &" + job + " = " + tableName + ".find(blockIdx.x);");
  for (size_t i = 0; i < kernel.parameters.size(); ++i)
    if (const std::optional<unsigned> column = kernel.jobs.columns[i])
      out.line(jobParameters[i] + " = (" + storedTypeName(kernel.parameters[i]->type) + " *)" +
               job + ".tensors[" + Twine(*column) + "];");
  const IndexCode &size =
      symbols[kernel.jobs.size] = {{names.declare(kernel.jobs.size)}, kernel.wideIndices};
  out.line((size.wide ? "const long long " : "const int ") + size.text + " = " + job + ".size;");
  return "blockIdx.x - " + job + ".firstBlock";
}

void KernelPrinter::print(StringRef name, StringRef test, bool isListed) {
  printSignature(name, test, isListed);
  if (!test.empty())
    out.directive("#if " + test);
  if (!out.isBare() && kernel.jobs.list.empty())
    sizeNames = SizeNames(plan, kernel, names);
  const size_t start = out.getPosition();
  out.indented([&] {
    printSharedArrays();
    const std::string block = kernel.jobs.list.empty() ? "blockIdx.x" : printJob();
    if (usage.usesThread)
      out.line("const " + declare(kernel.threadIndex) + " = threadIdx.x;");
    if (usage.usesBlock)
      out.line("const " + declare(kernel.blockIndex) + " = " + block + ";");
    // NVRTC does not know that, and would divide them as signed numbers.
    SmallVector<std::string, 2> facts;
    for (const Expr *index : {&kernel.threadIndex, &kernel.blockIndex})
      if (index == &kernel.threadIndex ? usage.usesThread : usage.usesBlock)
        facts.push_back(this->index(*index).text + " >= 0");
    if (!facts.empty())
      out.line("__builtin_assume(" + llvm::join(facts, " && ") + ");");
    print(kernel.body);
    if (const std::string constants = sizeNames.getDeclaration(); !constants.empty())
      out.insertLine(start, constants);
  });
  if (!test.empty())
    out.directive("#else\n  __trap();\n#endif");
  out.line("}");
}

} // namespace tcc::cuda
