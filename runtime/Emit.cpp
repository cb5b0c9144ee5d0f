// Prints a program at some stage of its compilation. None of this starts the driver.

#include "Emit.h"

#include "Binder.h"
#include "Failure.h"
#include "Specialize.h"
#include "cuda/Gpu.h"
#include "cuda/Nvrtc.h"
#include "tcc/CodeGen/Launcher.h"
#include "tcc/Compiler/SizeClasses.h"
#include "tcc/Explain/Explain.h"

namespace tcc::rt {

static CompileOptions getOptions(const Call &call, tcc_output output) {
  tcc_device device = call.getDevice();
  CompileOptions options = getOfflineOptions(call.definition);
  if (device.kind == TCC_DEVICE_CUDA && !call.definition.arch)
    options.target = findTarget(device.index).value_or(options.target);
  // Code that leaves tcc is whole in itself, unless cuBLAS was asked for by name.
  if (output <= TCC_OUTPUT_CUBIN && options.matmul == MatmulProvider::Auto)
    options.matmul = MatmulProvider::Tcc;
  return options;
}

/// The registers and spills of each kernel, or nothing where there is no NVRTC to tell them.
static std::vector<Observed> assemble(const Plan &plan, CacheCounters &counters) {
  // Kernels that are alike need the same, so only the first of each kind is compiled.
  const std::vector<size_t> firsts = findFirstAlike(plan);
  std::vector<CudaSource> sources;
  const SmallVector<const kir::Kernel *> kernels = plan.getKernels();
  const std::vector<std::string> names = getKernelNames(plan);
  for (size_t i = 0; i < kernels.size(); ++i)
    if (firsts[i] == i)
      sources.push_back(emitAlone(plan, *kernels[i], names[i]));
  std::vector<Observed> observed;
  try {
    const std::vector<Cubin> cubins = compileCubins(sources, counters);
    const Cubin *next = cubins.data();
    for (size_t first : firsts) {
      const Cubin *cubin = first == observed.size() ? next++ : nullptr;
      observed.push_back(cubin ? Observed{cubin->getRegisters(), cubin->getSpillBytes()}
                               : Observed(observed[first]));
    }
  } catch (const Failure &failure) {
    if (failure.status != TCC_ERROR_UNAVAILABLE)
      throw;
  }
  return observed;
}

static void printShapes(const Call &call, raw_ostream &os) {
  Graph graph = elaborateTypes(call);
  std::vector<unsigned> positions = findOperands(call.definition, graph.buffers);
  for (const Symbol &symbol : graph.sizes.symbols)
    os << "symbol " << symbol.name << ' ' << positions[symbol.buffer] << ' ' << symbol.axis << ' '
       << symbol.divisor << '\n';
  for (const Guard &guard : graph.sizes.guards)
    os << "guard " << guard.condition << '\n';
  for (auto [position, buffer] : llvm::zip(positions, graph.buffers)) {
    if (buffer.isUpdate)
      os << "written " << position << '\n';
    if (buffer.role == Buffer::ScalarInput || buffer.role == Buffer::Status || buffer.isUpdate)
      continue;
    if (buffer.role == Buffer::Input)
      os << "argument " << position << " [";
    else
      os << "result " << nameOf(buffer.type) << " [";
    llvm::interleaveComma(buffer.shape, os);
    os << "]\n";
  }
}

/// Has the tuned plan take the calls of its sizes.
static void putFirst(const TunedGraph &tuned, Coverage coverage, std::vector<Plan> &plans) {
  Plan plan = unwrap(compile(tuned.graph, tuned.options));
  for (const auto &[name, value] : tuned.sizes)
    plan.guards.push_back({equal(Expr::symbol(name), value)});
  // If there are no other sizes, the last plan is only for a GPU that cannot run this one.
  const Needs needs = findNeeds(plan);
  if (tuned.sizes.empty())
    plans.erase(plans.begin(),
                plans.end() - (coverage == Coverage::Thorough && (needs.warpgroups || needs.room)));
  plans.insert(plans.begin(), std::move(plan));
}

std::string emit(const Call &call, tcc_output output, CacheCounters &counters) {
  std::string text;
  llvm::raw_string_ostream os(text);
  if (output == TCC_OUTPUT_SHAPES) {
    printShapes(call, os);
    return text;
  }
  if (output > TCC_OUTPUT_HEADER && output != TCC_OUTPUT_TUNING)
    call.definition.requireOneTarget();
  // A launcher has no tcc to work out the numbers, so it gets those of the call.
  const bool standsAlone = output == TCC_OUTPUT_LAUNCHER || output == TCC_OUTPUT_HEADER;
  NumberProgram numbers;
  Graph graph = specializeFirstCall(call, standsAlone ? nullptr : &numbers);
  CompileOptions options = getOptions(call, output);
  const Tuning &tuning = *call.definition.tuning;
  const std::vector<Target> targets =
      call.definition.archs.empty() ? std::vector{options.target} : call.definition.archs;

  auto compilePlan = [&] {
    tuning.apply(call, numbers, graph, options);
    return unwrap(compile(graph, options));
  };
  auto compileLists = [&](Coverage coverage) {
    std::vector<PlanList> lists;
    for (const Target &target : targets) {
      options.target = target;
      PlanList &list = lists.emplace_back(
          unwrap(compileSizeClasses(graph, options, coverage, call.definition.specialize)));
      for (const TunedGraph &tuned : tuning.find(call, numbers, graph, options))
        putFirst(tuned, coverage, list.plans);
    }
    return lists;
  };
  auto emitSource = [&] { return emitCuda(compileLists(Coverage::Typical)); };
  // With --no-specialize the kernels take any size, but a report is of the call's.
  auto sizesFor = [&](const Plan &plan) {
    return plan.symbols.empty() ? SizeValues() : elaborateTypes(call).sizes.examples;
  };
  auto printReport = [&](void (*print)(const Report &, raw_ostream &)) {
    Plan plan = compilePlan();
    print(unwrap(explain(plan, sizesFor(plan), assemble(plan, counters))), os);
    return text;
  };

  switch (output) {
  case TCC_OUTPUT_CUDA:
    return emitSource().text;
  case TCC_OUTPUT_LAUNCHER:
    return unwrap(emitLauncher(compileLists(Coverage::Thorough)), TCC_ERROR_OPTION);
  case TCC_OUTPUT_HEADER:
    return emitLauncherHeader(compilePlan());
  case TCC_OUTPUT_PTX:
    return compilePtx(emitSource());
  case TCC_OUTPUT_CUBIN:
    return compileCubins(emitSource(), counters).front().code;
  case TCC_OUTPUT_IR_GRAPH:
  case TCC_OUTPUT_IR_FUSED:
  case TCC_OUTPUT_IR_SCHEDULED:
  case TCC_OUTPUT_IR_KERNEL:
    tuning.apply(call, numbers, graph, options);
    check(printPhase(graph, options, Phase(output - TCC_OUTPUT_IR_GRAPH), os));
    return text;
  case TCC_OUTPUT_EXPLAIN:
    return printReport(printText);
  case TCC_OUTPUT_EXPLAIN_JSON:
    return printReport(printJson);
  case TCC_OUTPUT_ROOFLINE_SVG:
    return printReport(printRoofline);
  case TCC_OUTPUT_ESTIMATE: {
    const Plan plan = compilePlan();
    return std::to_string(unwrap(estimateQuickly(plan, sizesFor(plan))).seconds * 1e6);
  }
  case TCC_OUTPUT_TUNING: {
    std::vector<TuningEntry> entries;
    for (const Target &target : targets) {
      options.target = target;
      for (const TunedGraph &tuned : tuning.find(call, numbers, graph, options))
        entries.push_back(tuned.entry);
    }
    return printTuningFile(entries);
  }
  case TCC_OUTPUT_SHAPES:
    break;
  }
  throw Failure(TCC_ERROR_OPTION, "unknown kind of output");
}

} // namespace tcc::rt
