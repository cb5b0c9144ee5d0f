// Assembles a CUDA file: a heading, the kernels, and around them the device helpers that they use.

#include "tcc/CodeGen/EmitCuda.h"

#include "KernelPrinter.h"

#include "llvm/Support/Path.h"

namespace tcc {

using namespace cuda;

static std::string heading(const Plan &plan, StringRef arch) {
  Writer out;
  const StringRef file = plan.source ? llvm::sys::path::filename(plan.source->name) : "";
  out.comment(plan.name + ", compiled by tcc" + (file.empty() ? "" : " from ") + file + " for " +
              arch + ".");
  // Under the shorthand nvcc would also compile for plain sm_90, which lacks the instructions.
  const std::string flag =
      arch.back() == 'a' ? ("-gencode=arch=compute_" + arch.drop_front(3) + ",code=" + arch).str()
                         : ("-arch=" + arch).str();
  out.comment("It needs no header: nvcc " + flag + " -c");
  out.separate();
  return out.takeText();
}

static CudaSource emitFile(const Plan &plan, ArrayRef<const kir::Kernel *> kernels,
                           ArrayRef<std::string> names) {
  Helpers helpers;
  Writer out;
  bool usesWarpgroups = false;
  for (auto [kernel, name] : llvm::zip(kernels, names)) {
    out.separate();
    KernelPrinter printer(plan, *kernel, helpers, out);
    printer.print(name);
    usesWarpgroups |= printer.getUsage().usesWarpgroups;
  }
  CudaSource source{out.takeText(), names,
                    "sm_" + std::to_string(plan.target.sm) + (usesWarpgroups ? "a" : "")};
  const Helpers::Text support = helpers.print();
  source.text.insert(0, heading(plan, source.arch) + support.before);
  if (!support.after.empty())
    source.text += "\n// The device helpers.\n" + support.after;
  return source;
}

std::vector<std::string> getKernelNames(const Plan &plan) {
  NameScope globals;
  std::vector<std::string> names;
  // The suffix keeps an `extern "C"` name clear of the C library's.
  for (const kir::Kernel *kernel : plan.getKernels())
    names.push_back(globals.declare(kernel->name + "_kernel"));
  return names;
}

CudaSource emitCuda(const Plan &plan) {
  return emitFile(plan, plan.getKernels(), getKernelNames(plan));
}

std::vector<CudaSource> emitEachKernel(const Plan &plan) {
  const SmallVector<const kir::Kernel *> kernels = plan.getKernels();
  const std::vector<std::string> names = getKernelNames(plan);
  std::vector<CudaSource> sources;
  sources.reserve(kernels.size());
  for (auto [kernel, name] : llvm::zip(kernels, names))
    sources.push_back(emitFile(plan, kernel, name));
  return sources;
}

std::string fingerprint(const Plan &plan, const kir::Kernel &kernel) {
  Helpers helpers;
  Writer out(/*bare=*/true);
  KernelPrinter(plan, kernel, helpers, out).print("kernel");
  return out.takeText();
}

} // namespace tcc
