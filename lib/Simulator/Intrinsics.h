// One function for each kir::Intrinsic, whose meaning Kernel.h gives. To add one, write its
// function, name it in `runCall`, and say what it costs in `countCall`.

#pragma once

#include "Memory.h"

namespace tcc::sim {

/// Called with at least one lane active. One that must wait calls `warp.stall()`.
using IntrinsicFunction = void(Warp &warp, const CallSite &site);

// Synchronization.cpp
IntrinsicFunction blockBarrier, warpBarrier, warpAny, gridBarrier, clusterStart, clusterWait,
    awaitPriorKernel, barrierInit, barrierArrive, barrierExpect, barrierArriveAfterCopies,
    barrierWait;

// Board.cpp
IntrinsicFunction takeTicket, publish, awaitPublished;

// Copies.cpp
IntrinsicFunction clusterStore, atomicAdd, asyncCopy, asyncCommit, asyncWait, tensorLoad,
    proxyFence;

// Matrices.cpp
IntrinsicFunction unpackPair, loadMatrices, storeMatrices, mma, warpgroupMma, warpgroupFence,
    warpgroupCommit, warpgroupWait, setRegisters;

/// The low bits of an f32 that TF32 lacks.
constexpr uint32_t BelowTf32 = 0x1fff;

/// The bytes in a row of a swizzled array, and the rows after which the pattern repeats.
constexpr int SwizzleBytes = 128, SwizzleRows = 8;

/// How many elements from its address `address` on a call touches along the last axis.
int getRunLength(const kir::Call &call, unsigned address);

/// An I32 or Bool value of the call.
inline int32_t valueAt(Warp &warp, const CallSite &site, unsigned value, int lane) {
  return warp.lanes<int32_t>(site.values[value])[lane];
}

/// The mbarrier that `lane` names, in `owner`.
MBarrier &findBarrier(Warp &warp, const Place &place, int lane, ThreadBlock &owner);
/// Ends the barrier's phase if nothing more is awaited.
void advance(Warp &warp, MBarrier &barrier);

/// A row of a TensorLoad's box: the elements [first, last) of it lie in the tensor, and element 0
/// would be at `offset` in the buffer.
struct BoxRow {
  int64_t offset;
  int first, last;
};
SmallVector<BoxRow> getBoxRows(Warp &warp, const CallSite &site, int lane);

} // namespace tcc::sim
