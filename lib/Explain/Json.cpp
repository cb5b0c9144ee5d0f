// A report as JSON. llvm::json is not used because Clang cannot compile LLVM 14's as C++20.

#include "tcc/CodeGen/Names.h"
#include "tcc/Explain/Explain.h"

#include "llvm/Support/Format.h"

#include <cmath>

namespace tcc {
namespace {

/// A value, already printed.
using Json = std::string;
using Field = std::pair<StringRef, Json>;

const Json Null = "null";

Json quote(StringRef text) {
  Json quoted = "\"";
  for (char c : makePrintable(text)) {
    if (c == '"' || c == '\\')
      quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

Json integer(std::optional<int64_t> value) { return value ? std::to_string(*value) : Null; }
Json count(std::optional<double> value) {
  return value ? printed(llvm::format("%.0f", *value)) : Null;
}
Json boolean(bool value) { return value ? "true" : "false"; }

Json real(std::optional<double> value, double scale = 1) {
  return value && std::isfinite(*value) ? printed(llvm::format("%.6g", *value * scale)) : Null;
}

/// One item a line, indented.
Json stack(ArrayRef<Json> items, char open, char close) {
  Json text(1, open);
  for (const Json &item : items) {
    text += &item == items.data() ? "\n  " : ",\n  ";
    for (char c : item)
      text += c == '\n' ? "\n  " : Json(1, c);
  }
  return text + (items.empty() ? "" : "\n") + close;
}

Json object(ArrayRef<Field> fields) {
  std::vector<Json> items;
  for (const auto &[name, value] : fields)
    items.push_back(quote(name) + ": " + value);
  return stack(items, '{', '}');
}

template <typename Range, typename Print>
Json list(const Range &range, Print print) {
  Json text;
  for (const auto &item : range)
    text += (text.empty() ? "" : ", ") + print(item);
  return '[' + text + ']';
}

SmallVector<Field> describe(const Counters &counters) {
  const GlobalTraffic loads = total(counters.loads), stores = total(counters.stores);
  return {
      {"global_load_requests", count(loads.requests)},
      {"global_load_sectors", count(loads.sectors)},
      {"global_store_requests", count(stores.requests)},
      {"global_store_sectors", count(stores.sectors)},
      {"shared_load_requests", count(counters.sharedLoads.requests)},
      {"shared_load_wavefronts", count(counters.sharedLoads.wavefronts)},
      {"shared_load_conflicts", count(counters.sharedLoads.getConflicts())},
      {"shared_store_requests", count(counters.sharedStores.requests)},
      {"shared_store_wavefronts", count(counters.sharedStores.wavefronts)},
      {"shared_store_conflicts", count(counters.sharedStores.getConflicts())},
      {"barriers", count(counters.barriers)},
      {"shuffles", count(counters.shuffles)},
      {"atomics", count(counters.atomics)},
      {"fmas", count(counters.fmas)},
      {"tensor_instructions", count(counters.tensorInstructions)},
      {"sampled", boolean(counters.isSampled)},
      {"depends_on_data", boolean(counters.dependsOnData)},
  };
}

Json describe(const KernelReport &entry) {
  const kir::Kernel &kernel = *entry.kernel;
  const kir::Description &description = kernel.description;
  SmallVector<Field> fields{
      {"name", quote(entry.name)},
      {"family", quote(description.family)},
      {"schedule", quote(description.summary)},
      {"schedule_fields", quote(description.fields)},
      {"source_lines", list(description.sourceLines, integer)},
      {"not_fused", list(description.notFused, quote)},
      {"grid", integer(entry.grid)},
      {"block", integer(kernel.threads)},
      {"cluster", integer(kernel.cluster)},
      {"shared_bytes", integer(kernel.getSharedBytes())},
      {"registers", integer(entry.observed.registers)},
      {"spill_bytes", integer(entry.observed.spillBytes)},
      {"occupancy", real(entry.occupancy)},
      {"occupancy_limit", quote(entry.occupancyLimit)},
      {"bytes_read", integer(entry.bytesRead)},
      {"bytes_written", integer(entry.bytesWritten)},
      {"flops", count(entry.flops)},
      {"arithmetic_intensity", real(entry.getIntensity())},
      {"sector_efficiency", real(entry.getSectorEfficiency())},
      {"bank_conflict_ways", real(entry.bankConflictWays)},
      {"loads_per_fma", real(entry.getLoadsPerFma())},
      {"bound", entry.isComputeBound ? quote(*entry.isComputeBound ? "compute" : "memory") : Null},
      {"roofline_us", real(entry.rooflineSeconds, 1e6)},
      {"measured_us", real(entry.observed.seconds, 1e6)},
  };
  for (const auto &[name, value] : describe(entry.counters.value_or(Counters())))
    fields.emplace_back(name, entry.counters ? value : Null);
  return object(fields);
}

} // namespace

void printJson(const Report &report, raw_ostream &os) {
  const Plan &plan = *report.plan;
  std::vector<Json> kernels;
  for (const KernelReport &entry : report.kernels)
    kernels.push_back(describe(entry));
  auto isLibraryCall = [](const Step &step) { return std::holds_alternative<LibraryMatmul>(step); };
  os << object({
            {"name", quote(plan.name)},
            {"target", quote(plan.target.name)},
            {"arch", quote("sm_" + std::to_string(plan.target.sm))},
            {"unbound", list(report.unbound, quote)},
            {"min_bytes", integer(report.minBytes)},
            {"flops", count(report.flops)},
            {"workspace_bytes", integer(report.workspaceBytes)},
            {"cublas_calls", integer(llvm::count_if(plan.steps, isLibraryCall))},
            {"kernels", stack(kernels, '[', ']')},
        })
     << '\n';
}

} // namespace tcc
