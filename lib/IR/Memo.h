// An unrolled loop asks the same costly things of the same sizes at every step.

#pragma once

#include "ExprDetail.h"

#include "tcc/IR/PerThread.h"

#include <unordered_map>

namespace tcc::detail {

/// `compute()`, which depends on `arguments` alone, or what it gave for them lately. Each lambda
/// has a table of its own.
template <typename Compute, typename Result = std::invoke_result_t<Compute>>
Result memoize(ArrayRef<Expr> arguments, Compute compute) {
  constexpr size_t MostEntries = 256;
  struct Entry {
    SmallVector<Expr, 3> arguments;
    Result result;
  };
  struct Table {
    std::unordered_map<size_t, Entry> byHash;
    size_t epoch = 0;
  };
  Table &table = perThread<Table>();
  if (std::exchange(table.epoch, meterEpoch) != meterEpoch || table.byHash.size() >= MostEntries)
    table.byHash.clear();

  const size_t hash = llvm::hash_combine_range(arguments.begin(), arguments.end());
  if (auto found = table.byHash.find(hash);
      found != table.byHash.end() && arguments.equals(found->second.arguments))
    return found->second.result;
  Result result = compute();
  meterSteps(8 * (1 + arguments.size()));
  table.byHash.insert_or_assign(hash, Entry{{arguments.begin(), arguments.end()}, result});
  return result;
}

} // namespace tcc::detail
