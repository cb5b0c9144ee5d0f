// Times a call and each of its kernels. The call's bytes are its inputs read once and its results
// written once, so a plan that moves more shows a lower rate, not a higher one.

#include "cuda/Benchmark.h"

#include "Failure.h"
#include "Specialize.h"
#include "cuda/Baseline.h"
#include "cuda/Replayer.h"
#include "cuda/Tuner.h"
#include "tcc/Explain/Explain.h"
#include "tcc/IR/JsonWriter.h"
#include "tcc/Transforms/Passes.h"

#include "llvm/Support/Format.h"

namespace tcc::rt {

namespace {

/// Of each kernel, in order.
std::vector<double> timeKernels(const Plan &plan, Replayer &replayer) {
  std::vector<double> times;
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    const auto *kernel = std::get_if<kir::Kernel>(&plan.steps[step]);
    if (!kernel)
      continue;
    // A kernel that counts on zeros gets them each time; without them a grid barrier would hang.
    std::vector<size_t> steps;
    for (size_t earlier = 0; earlier < step; ++earlier)
      if (const auto *fill = std::get_if<ZeroFill>(&plan.steps[earlier]))
        if (llvm::any_of(kernel->parameters,
                         [&](const kir::ArrayPtr &array) { return array->buffer == fill->buffer; }))
          steps.push_back(earlier);
    steps.push_back(step);
    times.push_back(replayer.time(steps));
  }
  return times;
}

struct Row {
  std::string name;
  double seconds;
  std::optional<double> bytes, flops, rooflineSeconds;

  std::optional<double> perSecond(std::optional<double> amount, double unit) const {
    return amount && seconds > 0 ? std::optional(*amount / seconds / unit) : std::nullopt;
  }
  void printText(raw_ostream &os, unsigned nameWidth) const;
  void write(JsonWriter &json, StringRef key) const;
};

std::string show(const char *format, std::optional<double> value, StringRef otherwise) {
  return value ? printed(llvm::format(format, *value)) : otherwise.str();
}

void Row::printText(raw_ostream &os, unsigned nameWidth) const {
  os << llvm::left_justify(name, nameWidth);
  for (const std::string &cell :
       {show("%.2f", seconds * 1e6, ""), show("%.0f", perSecond(bytes, 1e9), "-"),
        show("%.2f", perSecond(flops, 1e12), "-"),
        show("%.0f%%", perSecond(rooflineSeconds, 0.01), "-")})
    os << llvm::right_justify(cell, 11);
  os << '\n';
}

void Row::write(JsonWriter &json, StringRef key) const {
  json.object(key, [&] {
    json.text("name", name);
    json.real("time_us", seconds * 1e6);
    json.real("gb_per_s", perSecond(bytes, 1e9));
    json.real("tflop_per_s", perSecond(flops, 1e12));
    json.real("roofline_share", perSecond(rooflineSeconds, 1));
  });
}

struct Results {
  std::vector<Row> kernels;
  Row total;
  std::optional<Row> cublas;
};

Results tabulate(const Report &report, const LoadedPlan &loaded, double seconds,
                 std::optional<Baseline> baseline) {
  Results results = {{}, {"total", seconds, report.minBytes, report.flops}};
  double arithmeticSeconds = 0;
  for (auto [kernel, code] : llvm::zip(report.kernels, loaded.kernels)) {
    results.kernels.push_back({code.name, *kernel.observed.seconds,
                               kernel.bytesRead.value_or(0) + kernel.bytesWritten.value_or(0),
                               kernel.flops, kernel.rooflineSeconds});
    arithmeticSeconds += kernel.flops.value_or(0) / kernel.peakFlops;
  }
  // The arithmetic of a library call is not in the report.
  if (llvm::none_of(loaded.plan.steps,
                    [](const Step &step) { return std::holds_alternative<LibraryMatmul>(step); }))
    results.total.rooflineSeconds = std::max(
        arithmeticSeconds, double(report.minBytes.value_or(0)) / loaded.plan.target.bandwidth);
  if (baseline)
    results.cublas = {"cuBLAS", baseline->seconds, std::nullopt, baseline->flops};
  return results;
}

void printTable(const Results &results, raw_ostream &os) {
  size_t width = 8;
  for (const Row &row : results.kernels)
    width = std::max(width, row.name.size());
  os << llvm::left_justify("kernel", width);
  for (const char *title : {"time (us)", "GB/s", "TFLOP/s", "roofline"})
    os << llvm::right_justify(title, 11);
  os << '\n';
  for (const Row &row : results.kernels)
    row.printText(os, width);
  results.total.printText(os, width);
  if (results.cublas) {
    results.cublas->printText(os, width);
    os << llvm::format("The whole program takes %.2f times as long as cuBLAS does for its matmuls "
                       "alone.\n",
                       results.total.seconds / results.cublas->seconds);
  }
}

void printJson(const Results &results, const Report &report, raw_ostream &os) {
  std::string explained;
  llvm::raw_string_ostream explainedStream(explained);
  printJson(report, explainedStream);
  JsonWriter json(os);
  json.object("", [&] {
    json.array("kernels", [&] {
      for (const Row &row : results.kernels)
        row.write(json, "");
    });
    results.total.write(json, "total");
    if (results.cublas)
      results.cublas->write(json, "cublas");
    else
      json.text("cublas", std::nullopt);
    json.raw("explain", StringRef(explained).rtrim());
  });
  os << '\n';
}

} // namespace

BenchmarkText benchmark(const Call &call, CacheCounters &counters, CancelCheck check) {
  if (call.getDevice().kind != TCC_DEVICE_CUDA)
    throw Failure(TCC_ERROR_ARGUMENT, "a benchmark needs its tensors on a CUDA device, not on " +
                                          describeDevice(call.getDevice()));
  ContextScope scope(call.getDevice().index);
  std::optional<SlowWork> compiling(check);
  NumberProgram numbers;
  Graph graph = specializeFirstCall(call, &numbers);
  const CompileOptions options = getTunedOptions(call, numbers, graph, scope.get(), counters);
  LoadedPlan loaded = compileAndLoad(call, graph, options, scope.get(), counters);
  compiling.reset();

  Stopwatch stopwatch;
  SizeValues sizes;
  double seconds = 0;
  std::vector<Observed> observed;
  {
    StandIns standIns(call, graph.buffers, scope.get());
    standIns.copyFromCall(stopwatch.getStream());
    Replayer replayer(standIns, numbers, loaded, stopwatch);
    sizes = replayer.getSizes();
    seconds = replayer.time(listSteps(loaded.plan));
    bool isOneKernel = loaded.plan.steps.size() == 1 && loaded.kernels.size() == 1;
    std::vector<double> times =
        isOneKernel ? std::vector{seconds} : timeKernels(loaded.plan, replayer);
    for (auto [kernel, time] : llvm::zip(loaded.kernels, times))
      observed.push_back({kernel.registers, kernel.spillBytes, time});
  }
  simplify(graph);
  std::optional<Baseline> baseline =
      timeCublas(graph, sizes, call.definition.options.tf32, scope.get(), stopwatch);

  Report report = unwrap(explain(loaded.plan, sizes, observed), TCC_ERROR_INTERNAL);
  Results results = tabulate(report, loaded, seconds, baseline);
  BenchmarkText text;
  llvm::raw_string_ostream table(text.table), json(text.json), roofline(text.roofline);
  printTable(results, table);
  printJson(results, report, json);
  printRoofline(report, roofline);
  return text;
}

} // namespace tcc::rt
