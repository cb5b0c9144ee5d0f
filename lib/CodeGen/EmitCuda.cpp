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
  return out.getText();
}

/// Prints `only`, or else every kernel. A kernel's name is the same either way.
static CudaSource emit(const Plan &plan, const kir::Kernel *only) {
  CudaSource source;
  Helpers helpers;
  Writer out;
  NameScope globals;
  bool usesWarpgroups = false;
  for (const kir::Kernel *kernel : plan.getKernels()) {
    // The suffix keeps an `extern "C"` name clear of the C library's.
    std::string name = globals.declare(kernel->name + "_kernel");
    if (only && kernel != only)
      continue;
    out.separate();
    KernelPrinter printer(plan, *kernel, helpers, out);
    printer.print(name);
    usesWarpgroups |= printer.getUsage().usesWarpgroups;
    source.kernelNames.push_back(std::move(name));
  }
  source.arch = "sm_" + std::to_string(plan.target.sm) + (usesWarpgroups ? "a" : "");
  const Helpers::Text support = helpers.print();
  source.text = heading(plan, source.arch) + support.before + out.getText();
  if (!support.after.empty())
    source.text += "\n// The device helpers.\n" + support.after;
  return source;
}

CudaSource emitCuda(const Plan &plan) { return emit(plan, nullptr); }

CudaSource emitCuda(const Plan &plan, const kir::Kernel &kernel) { return emit(plan, &kernel); }

std::string fingerprint(const Plan &plan, const kir::Kernel &kernel) {
  Helpers helpers;
  Writer out(/*bare=*/true);
  KernelPrinter(plan, kernel, helpers, out).print("kernel");
  return out.getText();
}

} // namespace tcc
