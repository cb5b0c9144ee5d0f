// What the assembler computes once, though Kernel IR has it in every trip of a loop.

#pragma once

#include "tcc/Kernel/Kernel.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/StringMap.h"

namespace tcc::sim {

/// Follows a walk over a kernel's statements.
class Invariants {
public:
  void enter(const kir::For &loop, int64_t trips);
  void leave() { loops.pop_back(); }
  void define(const kir::Let &let);
  void define(const kir::LetIndex &let);

  /// Of the times that the present statement is run, the share that must compute `value`.
  double getShare(const kir::ValueNode &value) const { return getShare(varies(value)); }
  double getShare(const kir::Address &address) const { return getShare(varies(address)); }

private:
  /// A bit for each enclosing loop that something varies with.
  using LoopSet = uint64_t;
  LoopSet varies(const Expr &expr) const;
  LoopSet varies(const kir::Address &address) const;
  LoopSet varies(const kir::ValueNode &value) const;
  double getShare(LoopSet varying) const;

  struct Loop {
    int64_t trips;
    llvm::SmallPtrSet<const kir::Array *, 8> written;
  };
  std::vector<Loop> loops;
  llvm::StringMap<LoopSet> variables;
  llvm::DenseMap<const kir::Array *, LoopSet> arrays;
};

} // namespace tcc::sim
