// Works out a plan's report: occupancy from the launch, traffic from the simulator's counters, and
// the roofline from those and the target's peaks.

#include "tcc/Explain/Explain.h"

#include "tcc/CodeGen/EmitCuda.h"
#include "tcc/Kernel/Residency.h"

#include "llvm/Support/MathExtras.h"

#include <cmath>

namespace tcc {
namespace {

/// Instructions to simulate for a whole plan: a few tenths of a second.
constexpr int64_t Effort = 24'000'000;
/// Stands in for an unbound size where the answer does not depend on it.
constexpr int64_t AnySize = 4096;
/// How far a count that is scaled from a sample may be off.
constexpr double SamplingError = 0.02;

/// The bytes of distinct elements.
std::optional<int64_t> getFootprint(const Buffer &buffer, const SizeValues &sizes) {
  std::optional<int64_t> elements = evaluate(elementCount(buffer.shape), sizes);
  if (!elements || *elements == 0)
    return elements;
  for (size_t axis = 0; axis < buffer.shape.size(); ++axis)
    if (evaluate(buffer.strides[axis], sizes) == 0)
      *elements /= evaluate(buffer.shape[axis], sizes).value_or(1);
  return *elements * byteSize(buffer.type);
}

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

class Explainer {
public:
  Explainer(const Plan &plan, const SizeValues &sizes)
      : plan(plan), sizes(sizes), standIns(sizes), wanted(plan.buffers.size()), report{&plan} {
    for (const Symbol &symbol : plan.symbols)
      if (standIns.try_emplace(symbol.name, AnySize).second)
        report.unbound.push_back(symbol.name);
  }

  Expected<Report> run(ArrayRef<Observed> observed) {
    SmallVector<const kir::Kernel *> kernels = plan.getKernels();
    std::vector<std::string> names = getKernelNames(plan);
    for (size_t i = 0; i < kernels.size(); ++i) {
      KernelReport &entry = report.kernels.emplace_back(
          KernelReport{kernels[i], names[i], i < observed.size() ? observed[i] : Observed()});
      addLaunch(entry);
      if (llvm::Error error = addCounters(entry, Effort / int64_t(kernels.size())))
        return error;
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

  /// `bytes` of a buffer were accessed: what that costs if no byte is moved twice.
  int64_t limitToFootprint(unsigned buffer, double bytes, bool isSampled) const {
    std::optional<int64_t> footprint = getFootprint(plan.buffers[buffer], sizes);
    if (footprint && bytes >= double(*footprint) * (isSampled ? 1 - SamplingError : 1))
      return *footprint;
    return std::llround(bytes);
  }

  int64_t getBytesMoved(const std::map<unsigned, GlobalTraffic> &traffic, bool isSampled) const {
    int64_t bytes = 0;
    for (const auto &[buffer, global] : traffic)
      bytes += limitToFootprint(buffer, global.sectors * SectorBytes, isSampled);
    return bytes;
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
    entry.bytesRead = getBytesMoved(counters->loads, counters->isSampled);
    entry.bytesWritten = getBytesMoved(counters->stores, counters->isSampled);
    for (const auto &[buffer, global] : counters->loads)
      wanted[buffer] += double(limitToFootprint(buffer, global.usefulBytes, counters->isSampled));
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
    entry.isComputeBound = computeSeconds > memorySeconds;
    entry.rooflineSeconds = std::max(memorySeconds, computeSeconds);
  }

  void addTotals() {
    report.workspaceBytes = evaluate(plan.workspaceBytes, sizes);
    Expr flops;
    for (const Step &step : plan.steps) {
      if (const auto *kernel = std::get_if<kir::Kernel>(&step)) {
        flops += kernel->description.flops;
      } else if (const auto *matmul = std::get_if<LibraryMatmul>(&step)) {
        flops += matmul->batch * matmul->m * matmul->n * matmul->k * 2;
        wanted[matmul->a.buffer] = wanted[matmul->b.buffer] = double(INT64_MAX);
      }
    }
    if (std::optional<int64_t> value = evaluate(flops, sizes))
      report.flops = double(*value);

    if (!report.unbound.empty())
      return;
    report.minBytes = 0;
    for (unsigned id = 0; id < plan.buffers.size(); ++id) {
      if (plan.buffers[id].role == Buffer::Input)
        *report.minBytes += limitToFootprint(id, wanted[id], false);
      else if (plan.buffers[id].role == Buffer::Result)
        *report.minBytes += getFootprint(plan.buffers[id], sizes).value_or(0);
    }
  }

  const Plan &plan;
  const SizeValues &sizes;
  SizeValues standIns;
  /// For each buffer, the bytes that all kernels together want of it.
  std::vector<double> wanted;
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
  return Explainer(plan, sizes).run(observed);
}

} // namespace tcc
