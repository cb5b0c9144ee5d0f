// The plan: all that the runtime, the simulator or an emitted launcher needs to run a program.

#pragma once

#include "tcc/IR/LibraryMatmul.h"
#include "tcc/IR/Sizes.h"
#include "tcc/IR/Target.h"
#include "tcc/Kernel/Kernel.h"

namespace tcc {

/// Sets a workspace buffer to zero bytes.
struct ZeroFill {
  unsigned buffer;
};

using Step = std::variant<kir::Kernel, ZeroFill, LibraryMatmul>;

struct Plan {
  std::string name;
  std::shared_ptr<const Source> source;
  Target target;
  /// The graph's buffers, then the workspace buffers, which are contiguous and hold nothing useful
  /// at the start of a call.
  std::vector<Buffer> buffers;
  /// The plan is valid for a call whose arguments have the buffers' types, shapes, strides,
  /// alignment and aliasing, given the values that they bind to `symbols`, and pass the guards.
  std::vector<Symbol> symbols;
  std::vector<Guard> guards;
  /// Run in order, on one stream.
  std::vector<Step> steps;

  /// For each buffer, its byte offset in the workspace, a multiple of 256; 0 if it is not there.
  std::vector<Expr> workspaceOffsets;
  Expr workspaceBytes;

  SmallVector<const kir::Kernel *> getKernels() const;
};

/// Fills in the workspace's offsets and size. Buffers that are never live together share memory.
void layOutWorkspace(Plan &plan);

raw_ostream &operator<<(raw_ostream &os, const Plan &plan);

/// Checks the types, scopes and launch limits of every kernel.
llvm::Error verify(const Plan &plan);

} // namespace tcc
