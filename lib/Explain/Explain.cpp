// Works out a plan's report: occupancy from the launch, work from the simulator's counters, and
// from those the estimated time and the roofline.

#include "tcc/Explain/Explain.h"

#include "Likeness.h"
#include "Meter.h"

#include "tcc/CodeGen/EmitCuda.h"
#include "tcc/Kernel/Residency.h"

#include "llvm/Support/MathExtras.h"

#include <set>

namespace tcc {
namespace {

/// Instructions to simulate for a whole plan, a tenth of a second or two, and the fewest that give
/// a kernel a fair sample.
constexpr int64_t Effort = 12'000'000, LeastEffort = 1'000'000;
/// For each kernel, where many plans are compared.
constexpr int64_t QuickEffort = 20'000;
/// Stands in for an unbound size where the answer does not depend on it.
constexpr int64_t AnySize = 4096;

bool sharedAccessesUseSymbols(const kir::Kernel &kernel) {
  bool found = false;
  auto search = [&](const Expr &expr) {
    expr.walk([&](const AtomRef &atom) { found |= atom->kind == Atom::Symbol; });
  };
  kir::walk(kernel.body, [&](const kir::Stmt &stmt) {
    kir::walkOperands(stmt, nullptr, [&](const kir::Address &address) {
      if (address.array->space == kir::Array::Shared)
        llvm::for_each(address.index, search);
    });
  });
  return found;
}

/// The most registers that a thread's arrays take at once.
int64_t countArrayRegisters(const kir::Block &block) {
  int64_t declared = 0, most = 0;
  for (const kir::Stmt &stmt : block) {
    int64_t inner = 0;
    if (const auto *let = std::get_if<kir::Let>(&stmt.node); let && !let->array->shape.empty())
      declared += (let->array->getBytes() + 3) / 4;
    else if (const auto *loop = std::get_if<kir::For>(&stmt.node))
      inner = countArrayRegisters(loop->body);
    else if (const auto *branch = std::get_if<kir::If>(&stmt.node))
      inner = std::max(countArrayRegisters(branch->body), countArrayRegisters(branch->otherwise));
    most = std::max(most, declared + inner);
  }
  return most;
}

class Explainer {
public:
  Explainer(const Plan &plan, const SizeValues &sizes)
      : plan(plan), sizes(sizes), standIns(sizes), meter(plan, sizes), report{&plan} {
    for (const Symbol &symbol : plan.symbols)
      if (standIns.try_emplace(symbol.name, AnySize).second)
        report.unbound.push_back(symbol.name);
  }

  Expected<Report> run(ArrayRef<Observed> observed, bool isQuick) {
    const std::vector<std::string> names = getKernelNames(plan);
    const std::vector<size_t> firsts = findFirstAlike(plan);
    const auto distinct = int64_t(std::set(firsts.begin(), firsts.end()).size());
    const int64_t effort =
        isQuick ? QuickEffort : std::max(Effort / std::max<int64_t>(distinct, 1), LeastEffort);
    report.seconds = 0;
    for (const Step &step : plan.steps) {
      const auto *kernel = std::get_if<kir::Kernel>(&step);
      if (!kernel) {
        const auto *matmul = std::get_if<LibraryMatmul>(&step);
        addTime(report.otherSteps.emplace_back(
            StepReport{matmul ? meter.measure(*matmul) : meter.measure(std::get<ZeroFill>(step))}));
        continue;
      }
      const size_t i = report.kernels.size();
      KernelReport &entry = report.kernels.emplace_back(KernelReport{
          {}, kernel, names[i], firsts[i], i < observed.size() ? observed[i] : Observed()});
      addLaunch(entry);
      if (firsts[i] != i)
        copyCounters(report.kernels[firsts[i]], entry);
      else if (llvm::Error error = addCounters(entry, effort))
        return error;
      if (entry.counters)
        meter.measure(entry);
      addTime(entry, entry.grid != 0);
      addRoofline(entry);
    }
    addTotals();
    return std::move(report);
  }

private:
  void addLaunch(KernelReport &entry) const {
    const kir::Kernel &kernel = *entry.kernel;
    entry.grid = evaluate(kernel.grid, sizes);
    kir::Residency residency = getResidency(kernel, plan.target, entry.observed.registers);
    entry.residentBlocks = residency.blocks;
    entry.occupancyLimit = residency.limit;
    entry.occupancy = double(residency.blocks * llvm::alignTo(kernel.threads, WarpSize)) /
                      plan.target.threadsPerMultiprocessor;
  }

  bool isKnown(const kir::Kernel &kernel) const {
    return evaluate(kernel.grid, sizes) && (kernel.tensorMaps.empty() || report.unbound.empty()) &&
           llvm::all_of(kernel.symbols, [&](const std::string &name) { return sizes.count(name); });
  }

  void addTime(StepReport &entry, bool isLaunched = true) {
    if (entry.work) {
      entry.estimate = estimate(*entry.work, plan.target);
      entry.seconds = isLaunched ? LaunchSeconds + entry.estimate->seconds : 0;
    }
    report.seconds = report.seconds && entry.seconds
                         ? std::optional(*report.seconds + *entry.seconds)
                         : std::nullopt;
  }

  void copyCounters(const KernelReport &from, KernelReport &to) const {
    to.bankConflictWays = from.bankConflictWays;
    if (from.counters)
      to.counters = explaining::transferCounters(plan, from, *to.kernel);
  }

  llvm::Error addCounters(KernelReport &entry, int64_t effort) {
    const kir::Kernel &kernel = *entry.kernel;
    if (!isKnown(kernel)) {
      if (sharedAccessesUseSymbols(kernel))
        return llvm::Error::success();
      // The stand-ins may be too large for the program, in which case nothing is learnt.
      Expected<Counters> counters = profile(plan, kernel, standIns, effort / 8);
      if (counters && evaluate(kernel.grid, standIns) > 0)
        entry.bankConflictWays = counters->bankConflictWays;
      llvm::consumeError(counters.takeError());
      return llvm::Error::success();
    }

    Expected<Counters> counters = profile(plan, kernel, standIns, effort);
    if (!counters)
      return counters.takeError();
    entry.bankConflictWays = counters->bankConflictWays;
    entry.counters = std::move(*counters);
    return llvm::Error::success();
  }

  bool computesInF64(const kir::Kernel &kernel) const {
    bool found = false;
    auto search = [&](const kir::ValueNode &value) {
      found |= value.kind == kir::ValueNode::Apply && value.type == DType::F64;
    };
    kir::walk(kernel.body, [&](const kir::Stmt &stmt) { walkOperands(stmt, search, nullptr); });
    return found;
  }

  void addRoofline(KernelReport &entry) const {
    const kir::Description &description = entry.kernel->description;
    if (std::optional<DType> type = description.tensorCoreType) {
      // A tensor core's rate halves as its operands double in width.
      entry.peakFlops = plan.target.tensorFlops16 * 2 / byteSize(*type);
      entry.computeRoof =
          std::string(*type == DType::F32 ? "tf32" : nameOf(*type)) + " tensor cores";
    } else {
      bool isDouble = computesInF64(*entry.kernel);
      entry.peakFlops = isDouble ? plan.target.f64Flops : plan.target.f32Flops;
      entry.computeRoof = isDouble ? "f64 units" : "f32 units";
    }
    if (std::optional<int64_t> flops = evaluate(description.flops, sizes))
      entry.flops = double(*flops);
    if (!entry.flops || !entry.bytesRead)
      return;
    double memorySeconds = double(*entry.bytesRead + *entry.bytesWritten) / plan.target.bandwidth;
    double computeSeconds = *entry.flops / entry.peakFlops;
    entry.isAboveRidge = computeSeconds > memorySeconds;
    entry.rooflineSeconds = std::max(memorySeconds, computeSeconds);
  }

  void addTotals() {
    report.workspaceBytes = evaluate(plan.workspaceBytes, sizes);
    Expr flops;
    for (const Step &step : plan.steps) {
      if (const auto *kernel = std::get_if<kir::Kernel>(&step))
        flops += kernel->description.flops;
      else if (const auto *matmul = std::get_if<LibraryMatmul>(&step))
        flops += matmul->batch * matmul->m * matmul->n * matmul->k * 2;
    }
    if (std::optional<int64_t> value = evaluate(flops, sizes))
      report.flops = double(*value);

    if (report.unbound.empty())
      report.minBytes = meter.getMinBytes();
  }

  const Plan &plan;
  const SizeValues &sizes;
  SizeValues standIns;
  explaining::Meter meter;
  Report report;
};

} // namespace

std::optional<double> KernelReport::getSectorEfficiency() const {
  if (!counters)
    return std::nullopt;
  GlobalTraffic traffic = total(counters->loads);
  traffic += total(counters->stores);
  return traffic.sectors > 0 ? traffic.usefulBytes / (traffic.sectors * SectorBytes) : 1;
}

std::optional<double> KernelReport::getLoadsPerFma() const {
  if (!counters || counters->fmas == 0)
    return std::nullopt;
  return (total(counters->loads).requests + counters->sharedLoads.requests) / counters->fmas;
}

std::optional<double> KernelReport::getIntensity() const {
  if (!flops || !bytesRead || *bytesRead + *bytesWritten == 0)
    return std::nullopt;
  return *flops / double(*bytesRead + *bytesWritten);
}

Expected<Report> explain(const Plan &plan, const SizeValues &sizes, ArrayRef<Observed> observed) {
  return Explainer(plan, sizes).run(observed, /*isQuick=*/false);
}

Expected<QuickEstimate> estimateQuickly(const Plan &plan, const SizeValues &sizes) {
  // What the arrays leave out: addresses, indices and temporaries.
  constexpr int64_t OtherRegisters = 20;
  std::vector<Observed> guessed;
  double launched = 0;
  for (const kir::Kernel *kernel : plan.getKernels()) {
    const int64_t most =
        plan.target.registersPerMultiprocessor / kernel->threads / std::max(kernel->minBlocks, 1);
    const int64_t registers = std::min(countArrayRegisters(kernel->body) + OtherRegisters, most);
    guessed.push_back({registers});
    launched +=
        double(registers * kernel->threads) * double(evaluate(kernel->grid, sizes).value_or(0));
  }
  Expected<Report> report = Explainer(plan, sizes).run(guessed, /*isQuick=*/true);
  if (!report)
    return report.takeError();
  if (!report->seconds)
    return llvm::createStringError(std::errc::invalid_argument, "an estimate needs every size");
  return QuickEstimate{*report->seconds, launched};
}

} // namespace tcc
