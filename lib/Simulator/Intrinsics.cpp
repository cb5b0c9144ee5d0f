// The table of the intrinsics.

#include "Intrinsics.h"

#include "Handlers.h"

namespace tcc::sim {

using kir::Intrinsic;

static void doNothing(Warp &, const CallSite &) {}

static IntrinsicFunction *functionOf(Intrinsic intrinsic) {
  // clang-format off
  switch (intrinsic) {
  case Intrinsic::BlockBarrier:     return blockBarrier;
  case Intrinsic::ClusterStart:     return clusterStart;
  case Intrinsic::ClusterWait:      return clusterWait;
  case Intrinsic::ClusterStore:     return clusterStore;
  case Intrinsic::AtomicAdd:        return atomicAdd;
  case Intrinsic::GridBarrier:      return gridBarrier;
  case Intrinsic::TakeTicket:       return takeTicket;
  case Intrinsic::Publish:          return publish;
  case Intrinsic::AwaitPublished:   return awaitPublished;
  case Intrinsic::AwaitCaller:
  case Intrinsic::AwaitPriorKernel: return awaitPriorKernel;
  case Intrinsic::WarpBarrier:      return warpBarrier;
  case Intrinsic::WarpAny:          return warpAny;
  case Intrinsic::KeepPacked:       return doNothing;
  case Intrinsic::Detach:           return doNothing;
  case Intrinsic::IssueLoads:       return doNothing;
  case Intrinsic::Prefetch:         return doNothing;
  case Intrinsic::UnpackPair:       return unpackPair;
  case Intrinsic::AsyncCopy:        return asyncCopy;
  case Intrinsic::AsyncCommit:      return asyncCommit;
  case Intrinsic::AsyncWait:        return asyncWait;
  case Intrinsic::LoadMatrices:     return loadMatrices;
  case Intrinsic::StoreMatrices:    return storeMatrices;
  case Intrinsic::Mma:              return mma;
  case Intrinsic::BarrierInit:      return barrierInit;
  case Intrinsic::BarrierArrive:    return barrierArrive;
  case Intrinsic::BarrierExpect:    return barrierExpect;
  case Intrinsic::BarrierArriveAfterCopies:
                                    return barrierArriveAfterCopies;
  case Intrinsic::BarrierWait:      return barrierWait;
  case Intrinsic::TensorLoad:       return tensorLoad;
  case Intrinsic::ProxyFence:       return proxyFence;
  case Intrinsic::WarpgroupMma:     return warpgroupMma;
  case Intrinsic::WarpgroupFence:   return warpgroupFence;
  case Intrinsic::WarpgroupCommit:  return warpgroupCommit;
  case Intrinsic::WarpgroupWait:    return warpgroupWait;
  case Intrinsic::ReleaseRegisters:
  case Intrinsic::AcquireRegisters: return setRegisters;
  }
  // clang-format on
  llvm_unreachable("unknown intrinsic");
}

void runCall(Warp &warp, const Instruction &instruction) {
  const auto &site = instruction.get<CallSite>();
  if (warp.mask)
    functionOf(site.call->intrinsic)(warp, site);
}

int getRunLength(const kir::Call &call, unsigned address) {
  int size = byteSize(call.addresses[address].array->type);
  switch (call.intrinsic) {
  case Intrinsic::AsyncCopy:
    return int(call.values[0]->constant.integer) / size;
  case Intrinsic::UnpackPair:
    return address == 0 ? 2 : 1;
  case Intrinsic::LoadMatrices:
    return VectorBytes / size;
  case Intrinsic::StoreMatrices:
    return 8;
  case Intrinsic::Mma:
    return (address == 2 ? 8 : 16) / size;
  case Intrinsic::TensorLoad:
    return address == 0 ? SwizzleBytes / size : 1;
  case Intrinsic::WarpgroupMma:
    if (address == 0)
      return int(call.values[0]->constant.integer) / 2;
    return (call.addresses[address].array->space == kir::Array::Register ? 16 : 32) / size;
  default:
    return 1;
  }
}

} // namespace tcc::sim
