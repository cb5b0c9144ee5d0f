// Assembles a CUDA file: a heading, the kernels, and around them the device helpers that they use.

#include "tcc/CodeGen/EmitCuda.h"

#include "Catalog.h"
#include "KernelPrinter.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

namespace tcc {

using namespace cuda;

static std::string nameArch(int sm, ArrayRef<NamedKernel> kernels) {
  const bool isSpecific = sm == 90 && llvm::any_of(kernels, [](const NamedKernel &named) {
                            return findNeeds(*named.kernel).warpgroups;
                          });
  return "sm_" + std::to_string(sm) + (isSpecific ? "a" : "");
}

static void printTitle(const Plan &plan, ArrayRef<std::string> archs, Writer &out) {
  const StringRef file = plan.source ? llvm::sys::path::filename(plan.source->name) : "";
  out.comment(plan.name + ", compiled by tcc" + (file.empty() ? "" : " from ") + file + " for " +
              llvm::join(archs, ", ") + ".");
  std::string flags;
  // Under the shorthand nvcc would also compile for plain sm_90, which lacks the instructions.
  for (const std::string &arch : archs)
    flags += archs.size() == 1 && arch.back() != 'a'
                 ? " -arch=" + arch
                 : " -gencode=arch=compute_" + arch.substr(3) + ",code=" + arch;
  out.comment("It needs no header: nvcc" + flags + " -c");
}

static std::string describeCalls(const Case &entry) {
  const Architectures &archs = entry.architectures;
  SmallVector<std::string> needs;
  if (archs.onlySm90a || archs.first != 0)
    needs.push_back(archs.onlySm90a ? "sm_90a" : "from sm_" + std::to_string(archs.first));
  if (archs.end != 0 && !archs.onlySm90a)
    needs.push_back("before sm_" + std::to_string(archs.end));
  if (entry.isSpecial)
    needs.push_back("aligned");
  if (entry.isSmall)
    needs.push_back("small");
  for (const Condition &condition : entry.conditions)
    needs.push_back(printed(condition));
  if (entry.mayNotFit)
    needs.push_back("room");
  return needs.empty() ? "any call" : llvm::join(needs, ", ");
}

static void printContents(const Catalog &catalog, bool hasLauncher, Writer &out) {
  auto any = [&](bool Case::*flag) { return llvm::any_of(catalog.cases, std::mem_fn(flag)); };
  out.comment("");
  out.comment(hasLauncher ? "The launcher, at the end, takes the first line that suits the call."
                          : "Take the first line that suits the call.");
  auto list = [](const Case &entry) {
    const std::vector<std::string> &names = entry.kernelNames;
    return names.size() > 2 ? names.front() + " ... " + names.back() : llvm::join(names, ", ");
  };
  size_t width = 0;
  for (const Case &entry : catalog.cases)
    width = std::max(width, entry.kernelNames.size() == 1 ? list(entry).size() : 0);
  for (const Case &entry : catalog.cases) {
    std::string names = list(entry);
    names.resize(std::max(width, names.size()), ' ');
    out.hanging("  " + names + "  " + describeCalls(entry));
  }
  if (any(&Case::isSpecial))
    out.comment("aligned: every tensor starts at a multiple of 16 bytes, and no size is 0.");
  if (any(&Case::isSmall))
    out.comment("small: no tensor has more than 2^29 elements, so indices fit in an int.");
  if (any(&Case::mayNotFit))
    out.comment("room: the GPU allows the cluster and the shared memory.");
  if (any(&Case::isSpecial) && !hasLauncher)
    out.comment(
        "With --launcher, tcc covers more classes of sizes and adds a function that picks.");
}

static CudaSource emitKernels(const Plan &general, ArrayRef<int> targets,
                              ArrayRef<NamedKernel> kernels,
                              function_ref<void(Writer &)> printContents = nullptr) {
  Helpers helpers(Helpers::Device);
  Writer out;
  CudaSource source;
  for (const NamedKernel &named : kernels) {
    out.separate();
    KernelPrinter(*named.plan, *named.kernel, helpers, out)
        .print(named.name, named.architectures.getTest(), named.isListed);
    source.kernelNames.push_back(named.name);
  }
  const std::string definitions = out.takeText(), space = getNamespace(general);

  std::vector<std::string> archs;
  for (int sm : targets)
    archs.push_back(source.arch = nameArch(sm, kernels));
  printTitle(general, archs, out);
  if (printContents)
    printContents(out);
  const Helpers::Text support = helpers.print();
  source.text = out.takeText() + "\n" + support.shared + "namespace " + space + " {\n\n" +
                support.before + definitions +
                (support.after.empty() ? "" : "\n// The device helpers.\n" + support.after) +
                closeNamespace(space);
  return source;
}

// An inline namespace would bring its functions into other files' argument-dependent lookups.
std::string cuda::closeNamespace(const std::string &name) {
  return "\n} // namespace " + name + "\nusing namespace " + name + ";\n";
}

CudaSource cuda::emitFile(const Catalog &catalog, bool hasLauncher) {
  return emitKernels(catalog.getGeneral(), catalog.targets, catalog.kernels, [&](Writer &out) {
    if (catalog.cases.size() > 1)
      printContents(catalog, hasLauncher, out);
  });
}

CudaSource emitCuda(ArrayRef<PlanList> lists) {
  return emitFile(Catalog(lists), /*hasLauncher=*/false);
}

std::vector<std::string> getKernelNames(const Plan &plan) {
  NameScope globals;
  std::vector<std::string> names;
  for (const kir::Kernel *kernel : plan.getKernels())
    names.push_back(globals.declare(kernel->name + KernelSuffix));
  return names;
}

CudaSource emitAlone(const Plan &plan, const kir::Kernel &kernel, const std::string &name) {
  return emitKernels(plan, plan.target.sm, NamedKernel{&plan, &kernel, name});
}

std::string fingerprint(const Plan &plan, const kir::Kernel &kernel) {
  Helpers helpers(Helpers::Device);
  Writer out(/*bare=*/true);
  KernelPrinter(plan, kernel, helpers, out).print("kernel");
  return out.takeText();
}

} // namespace tcc
