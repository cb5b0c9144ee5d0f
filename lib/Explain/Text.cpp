// A report for people: a summary, then a paragraph for each step. What is not known is left out.

#include "Format.h"

#include "tcc/CodeGen/Names.h"
#include "tcc/Explain/Explain.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"

#include <cmath>

namespace tcc {
namespace {

using namespace explaining;

std::string formatBytes(int64_t bytes) { return formatQuantity(double(bytes), "B"); }

std::string plural(int64_t count, StringRef noun) {
  return (Twine(count) + " " + noun + (count == 1 ? "" : "s")).str();
}

/// "12.3 k requests", or "1 request".
std::string formatCount(double count, StringRef noun) {
  return count < 999.5 ? plural(std::llround(count), noun)
                       : (formatQuantity(count, " ") + noun + "s").str();
}

class TextPrinter {
public:
  TextPrinter(const Report &report, raw_ostream &os) : report(report), plan(*report.plan), os(os) {}

  void print() {
    printSummary();
    const KernelReport *entry = report.kernels.data();
    for (const Step &step : plan.steps) {
      os << '\n';
      if (const auto *fill = std::get_if<ZeroFill>(&step))
        os << "clear " << makePrintable(plan.buffers[fill->buffer].name) << '\n';
      else if (const auto *matmul = std::get_if<LibraryMatmul>(&step))
        print(*matmul);
      else
        print(*entry++);
    }
  }

private:
  using Parts = SmallVector<std::string>;

  void row(StringRef label, const Twine &text) {
    os << "  " << llvm::left_justify(label, 11) << makePrintable(text.str()) << '\n';
  }

  void row(StringRef label, const Parts &parts) {
    if (!parts.empty())
      row(label, llvm::join(parts, ", "));
  }

  void printSummary() {
    const Target &target = plan.target;
    os << makePrintable(plan.name) << " on " << makePrintable(target.name) << " (sm_" << target.sm
       << ", " << formatQuantity(target.bandwidth, "B/s")
       << "): " << plural(int64_t(report.kernels.size()), "kernel") << '\n';
    if (!report.unbound.empty())
      row("unbound", llvm::join(report.unbound, ", ") + ": bind with -D to see the costs");

    int64_t bytes = 0;
    double seconds = 0;
    for (const KernelReport &entry : report.kernels) {
      bytes += entry.bytesRead.value_or(0) + entry.bytesWritten.value_or(0);
      seconds += entry.rooflineSeconds.value_or(0);
    }
    const bool hasAllCosts = report.minBytes && llvm::none_of(plan.steps, [](const Step &step) {
                               return std::holds_alternative<LibraryMatmul>(step);
                             });
    if (hasAllCosts && *report.minBytes > 0) {
      std::string ratio = formatNumber(double(bytes) / double(*report.minBytes));
      row("moves", formatBytes(bytes) + ", " +
                       (ratio == "1" ? "the fewest possible"
                                     : ratio + " times the fewest possible (" +
                                           formatBytes(*report.minBytes) + ")"));
    }
    if (report.flops)
      row("computes", formatQuantity(*report.flops, "FLOP"));
    if (plan.workspaceBytes != 0)
      row("workspace", report.workspaceBytes ? formatBytes(*report.workspaceBytes)
                                             : printed(plan.workspaceBytes) + " bytes");
    if (hasAllCosts)
      row("roofline", formatQuantity(seconds, "s"));
  }

  void print(const LibraryMatmul &matmul) {
    auto nameOf = [&](const LibraryMatmul::Matrix &matrix) {
      return plan.buffers[matrix.buffer].name + (matrix.transposed ? ".T" : "");
    };
    os << "cuBLAS call\n";
    row("product", nameOf(matmul.c) + " = " + nameOf(matmul.a) + " @ " + nameOf(matmul.b));
    row("sizes", "batch " + printed(matmul.batch) + ", M " + printed(matmul.m) + ", N " +
                     printed(matmul.n) + ", K " + printed(matmul.k));
    row("why", "nothing fuses into it; --matmul tcc runs tcc's own kernel instead");
  }

  void print(const KernelReport &entry) {
    const kir::Description &description = entry.kernel->description;
    os << "kernel " << entry.name << " (" << description.family << ")\n";
    printSource(description.sourceLines);
    row("schedule", description.summary);
    if (!description.fields.empty())
      row("", description.fields);
    for (const std::string &reason : description.notFused)
      row("not fused", reason);
    printLaunch(entry);
    printGlobal(entry);
    printShared(entry);
    printInstructions(entry);
    printRoofline(entry);
  }

  void printSource(ArrayRef<unsigned> lines) {
    constexpr size_t MostLines = 24, MostBytes = 120;
    if (!plan.source)
      return;
    for (unsigned line : lines.take_front(MostLines)) {
      StringRef text = plan.source->getLine(line);
      row("line " + std::to_string(line),
          text.take_front(MostBytes) + (text.size() > MostBytes ? "..." : ""));
    }
    if (lines.size() > MostLines)
      row("", "and " + plural(int64_t(lines.size() - MostLines), "more line"));
  }

  void printLaunch(const KernelReport &entry) {
    const kir::Kernel &kernel = *entry.kernel;
    Parts launch{(entry.grid ? plural(*entry.grid, "block") : printed(kernel.grid) + " blocks") +
                 " of " + plural(kernel.threads, "thread")};
    if (kernel.cluster > 1)
      launch.push_back("in clusters of " + std::to_string(kernel.cluster));
    if (kernel.cooperative)
      launch.emplace_back("cooperative");
    row("launch", launch);

    Parts resources{formatBytes(kernel.getSharedBytes()) + " of shared memory"};
    if (entry.observed.registers)
      resources.push_back(plural(*entry.observed.registers, "register"));
    if (std::optional<int64_t> spilled = entry.observed.spillBytes)
      resources.push_back(*spilled ? formatBytes(*spilled) + " spilled" : "no spills");
    row("resources", resources);
    row("occupancy", formatPercent(entry.occupancy) + ": " + plural(entry.residentBlocks, "block") +
                         " an SM, limited by " + entry.occupancyLimit +
                         (entry.observed.registers ? "" : " (registers not counted)"));
  }

  void printTraffic(StringRef label, int64_t bytes, const GlobalTraffic &traffic) {
    if (traffic.requests == 0)
      return;
    row(label, Parts{formatBytes(bytes) + " in " + formatCount(traffic.requests, "request"),
                     "sectors per request " + formatNumber(traffic.sectors / traffic.requests),
                     formatPercent(traffic.usefulBytes / (traffic.sectors * SectorBytes)) +
                         " of their bytes used"});
  }

  void printGlobal(const KernelReport &entry) {
    if (!entry.counters)
      return;
    printTraffic("reads", *entry.bytesRead, total(entry.counters->loads));
    printTraffic("writes", *entry.bytesWritten, total(entry.counters->stores));
    if (entry.counters->dependsOnData)
      row("", "some addresses come from data, and are counted as if it were zero");
  }

  void printShared(const KernelReport &entry) {
    if (entry.kernel->shared.empty() || !entry.bankConflictWays)
      return;
    Parts parts{*entry.bankConflictWays > 1
                    ? "up to " + formatNumber(*entry.bankConflictWays) + "-way bank conflicts"
                    : "no bank conflicts"};
    if (entry.counters) {
      const SharedTraffic &loads = entry.counters->sharedLoads;
      const SharedTraffic &stores = entry.counters->sharedStores;
      parts.push_back(formatCount(loads.wavefronts + stores.wavefronts, "wavefront") + " for " +
                      formatCount(loads.requests + stores.requests, "request"));
    }
    row("shared", parts);
  }

  void printInstructions(const KernelReport &entry) {
    if (!entry.counters)
      return;
    const Counters &counters = *entry.counters;
    Parts parts;
    for (auto [count, name] : {std::pair(counters.fmas, "FMA"),
                               {counters.tensorInstructions, "tensor-core instruction"},
                               {counters.shuffles, "shuffle"},
                               {counters.barriers, "barrier"},
                               {counters.atomics, "atomic"}})
      if (count > 0)
        parts.push_back(formatCount(count, name));
    if (std::optional<double> ratio = entry.getLoadsPerFma())
      parts.push_back(formatNumber(*ratio) + " loads per FMA");
    row("warps run", parts);
  }

  void printRoofline(const KernelReport &entry) {
    if (entry.rooflineSeconds) {
      Parts parts{formatQuantity(*entry.rooflineSeconds, "s"),
                  "bound by " + (*entry.isComputeBound ? "the " + entry.computeRoof : "memory")};
      if (std::optional<double> intensity = entry.getIntensity())
        parts.push_back("at " + formatNumber(*intensity) + " FLOP/B (the roofs meet at " +
                        formatNumber(entry.peakFlops / plan.target.bandwidth) + ")");
      row("roofline", parts);
    }
    if (std::optional<double> seconds = entry.observed.seconds) {
      Parts parts{formatQuantity(*seconds, "s")};
      if (entry.rooflineSeconds && *seconds > 0)
        parts.push_back(formatPercent(*entry.rooflineSeconds / *seconds) + " of the roofline");
      row("measured", parts);
    }
  }

  const Report &report;
  const Plan &plan;
  raw_ostream &os;
};

} // namespace

void printText(const Report &report, raw_ostream &os) { TextPrinter(report, os).print(); }

} // namespace tcc
