// The name, the first target and the signature of each intrinsic.

#include "Signatures.h"

namespace tcc::kir {
namespace {

constexpr std::initializer_list<DType> Words = {DType::I32, DType::U32, DType::I64,
                                                DType::U64, DType::F32, DType::F64};

struct Traits {
  StringRef name;
  /// The earliest compute capability that has the instruction.
  int firstTarget;
  /// What the block's threads must be a whole number of.
  enum Unit : uint8_t { Thread, Warp, Warpgroup } unit = Thread;
};

Traits traitsOf(Intrinsic intrinsic) {
  // clang-format off
  switch (intrinsic) {
  case Intrinsic::BlockBarrier:     return {"block_barrier",      75};
  case Intrinsic::ClusterStart:     return {"cluster_start",      90};
  case Intrinsic::ClusterWait:      return {"cluster_wait",       90};
  case Intrinsic::ClusterStore:     return {"cluster_store",      90};
  case Intrinsic::AtomicAdd:        return {"atomic_add",         75};
  case Intrinsic::GridBarrier:      return {"grid_barrier",       75};
  case Intrinsic::TakeTicket:       return {"take_ticket",        75};
  case Intrinsic::Publish:          return {"publish",            75};
  case Intrinsic::AwaitPublished:   return {"await_published",    75};
  case Intrinsic::AwaitPriorKernel: return {"await_prior_kernel", 90};
  case Intrinsic::AwaitCaller:      return {"await_caller",       90};
  case Intrinsic::WarpBarrier:      return {"warp_barrier",       75};
  case Intrinsic::WarpAny:          return {"warp_any",           75};
  case Intrinsic::KeepPacked:       return {"keep_packed",        75};
  case Intrinsic::Detach:           return {"detach",             75};
  case Intrinsic::IssueLoads:       return {"issue_loads",        75};
  case Intrinsic::Prefetch:         return {"prefetch",           75};
  case Intrinsic::UnpackPair:       return {"unpack_pair",        75};
  case Intrinsic::AsyncCopy:        return {"async_copy",         80};
  case Intrinsic::AsyncCommit:      return {"async_commit",       80};
  case Intrinsic::AsyncWait:        return {"async_wait",         80};
  case Intrinsic::LoadMatrices:     return {"load_matrices",      75, Traits::Warp};
  case Intrinsic::StoreMatrices:    return {"store_matrices",     90, Traits::Warp};
  case Intrinsic::Mma:              return {"mma",                80, Traits::Warp};
  case Intrinsic::BarrierInit:      return {"barrier_init",       90};
  case Intrinsic::BarrierArrive:    return {"barrier_arrive",     90};
  case Intrinsic::BarrierExpect:    return {"barrier_expect",     90};
  case Intrinsic::BarrierArriveAfterCopies:
                                    return {"barrier_arrive_after_copies", 90};
  case Intrinsic::BarrierWait:      return {"barrier_wait",       90};
  case Intrinsic::TensorLoad:       return {"tensor_load",        90};
  case Intrinsic::ProxyFence:       return {"proxy_fence",        90};
  case Intrinsic::WarpgroupMma:     return {"warpgroup_mma",      90, Traits::Warpgroup};
  case Intrinsic::WarpgroupFence:   return {"warpgroup_fence",    90, Traits::Warpgroup};
  case Intrinsic::WarpgroupCommit:  return {"warpgroup_commit",   90, Traits::Warpgroup};
  case Intrinsic::WarpgroupWait:    return {"warpgroup_wait",     90, Traits::Warpgroup};
  case Intrinsic::ReleaseRegisters: return {"release_registers",  90, Traits::Warpgroup};
  case Intrinsic::AcquireRegisters: return {"acquire_registers",  90, Traits::Warpgroup};
  }
  // clang-format on
  llvm_unreachable("unknown intrinsic");
}

/// Collects the first unmet need of a call.
class Signature {
public:
  explicit Signature(const Call &call) : call(call) {}

  Signature &needs(bool holds, const Twine &what) {
    if (!holds && mismatch.empty())
      mismatch = ("needs " + what).str();
    return *this;
  }

  /// The next address lies in `space`, and has one of `types` if any are given.
  Signature &address(Array::Space space, std::initializer_list<DType> types = {}) {
    const Array *array =
        addresses < call.addresses.size() ? call.addresses[addresses].array.get() : nullptr;
    ++addresses;
    return needs(array && array->space == space &&
                     (types.size() == 0 || llvm::is_contained(types, array->type)),
                 "another kind of array as address " + Twine(addresses));
  }

  Signature &value(DType type) {
    bool matches =
        values < call.values.size() && call.values[values] && call.values[values]->type == type;
    return needs(matches, Twine(tcc::nameOf(type)) + " as value " + Twine(++values));
  }

  /// The next value has the type of the first address.
  Signature &element() { return mismatch.empty() ? value(call.addresses[0].array->type) : *this; }

  /// The next value is a Constant for which `isAllowed` holds, if that is given.
  Signature &constant(DType type, function_ref<bool(int64_t)> isAllowed = nullptr) {
    if (!value(type).isMet())
      return *this;
    const ValueNode &last = *call.values[values - 1];
    return needs(last.kind == ValueNode::Constant &&
                     (!isAllowed || isAllowed(last.constant.integer)),
                 "another constant as value " + Twine(values));
  }

  Signature &barrier() { return address(Array::Shared, {DType::I64}); }
  /// Whether all needs so far are met, so that the operands which they name can be looked at.
  bool isMet() const { return mismatch.empty(); }
  const Array &array(unsigned address) const { return *call.addresses[address].array; }

  Signature &sameType(unsigned a, unsigned b) {
    return needs(!isMet() || array(a).type == array(b).type, "operands of one type");
  }

  std::string finish() {
    needs(addresses == call.addresses.size() && values == call.values.size(), "fewer operands");
    return mismatch;
  }

private:
  const Call &call;
  size_t addresses = 0, values = 0;
  std::string mismatch;
};

bool isNonNegative(int64_t value) { return value >= 0; }

/// The accumulators, then an operand in each of `spaces`.
void checkProduct(Signature &signature, ArrayRef<Array::Space> spaces, const Target &target) {
  using enum DType;
  signature.address(Array::Register, {F32, I32});
  for (Array::Space space : spaces)
    signature.address(space, {I8, U8, F8E4M3, F8E5M2, F16, BF16, F32});
  if (!signature.sameType(1, 2).isMet())
    return;
  const DType type = signature.array(1).type;
  signature.needs(isFloat(signature.array(0).type) == isFloat(type), "other accumulators");
  signature.needs(!isFloat(type) || byteSize(type) > 1 || target.sm >= 89, "sm_89 for f8");
}

void checkWarpgroupMma(Signature &signature, const Call &call, const Target &target) {
  const bool held = call.addresses.size() > 1 && call.addresses[1].array->space == Array::Register;
  checkProduct(signature, {held ? Array::Register : Array::Shared, Array::Shared}, target);
  if (!signature.isMet())
    return;
  const DType type = signature.array(1).type;
  signature.needs((held || signature.array(1).swizzled) && signature.array(2).swizzled,
                  "swizzled operands");
  signature.constant(DType::I32, [&](int64_t n) {
    return n >= 8 && n <= 256 && n % (isInteger(type) && n > 32 ? 16 : 8) == 0;
  });
  for (bool shared : {!held, true})
    signature.constant(DType::Bool, [&](int64_t isTransposed) {
      return !isTransposed || (shared && byteSize(type) == 2);
    });
  signature.value(DType::Bool);
}

void checkTensorLoad(Signature &signature, const Call &call, const Kernel &kernel) {
  signature.address(Array::Shared).barrier();
  signature.constant(DType::I32,
                     [&](int64_t map) { return size_t(map) < kernel.tensorMaps.size(); });
  if (!signature.value(DType::I32).isMet())
    return;
  const TensorMap &map = kernel.tensorMaps[call.values[0]->constant.integer];
  signature.needs(signature.array(0).swizzled && signature.array(0).type == map.origin.array->type,
                  "a swizzled array of the tensor's type");
  for (size_t axis = 0; axis < map.shape.size() + map.slides.size(); ++axis)
    signature.value(DType::I32);
}

} // namespace

StringRef nameOf(Intrinsic intrinsic) { return traitsOf(intrinsic).name; }

bool needsWarpgroups(Intrinsic intrinsic) { return traitsOf(intrinsic).unit == Traits::Warpgroup; }

int findFirstTarget(const Call &call) {
  const bool multipliesF8 = call.intrinsic == Intrinsic::Mma && isF8(call.addresses[1].array->type);
  return multipliesF8 ? 89 : traitsOf(call.intrinsic).firstTarget;
}

std::string findMismatch(const Call &call, const Kernel &kernel, const Target &target) {
  Signature signature(call);
  const Traits traits = traitsOf(call.intrinsic);
  signature.needs(target.sm >= traits.firstTarget, "sm_" + Twine(traits.firstTarget) + " or later");
  if (traits.unit == Traits::Warpgroup)
    signature.needs(target.sm == 90, "sm_90").needs(kernel.threads % 128 == 0, "whole warpgroups");
  if (traits.unit == Traits::Warp)
    signature.needs(kernel.threads % WarpSize == 0, "whole warps");

  switch (call.intrinsic) {
  case Intrinsic::BlockBarrier:
  case Intrinsic::IssueLoads:
  case Intrinsic::ClusterStart:
  case Intrinsic::ClusterWait:
  case Intrinsic::AwaitPriorKernel:
  case Intrinsic::AwaitCaller:
  case Intrinsic::WarpBarrier:
  case Intrinsic::AsyncCommit:
  case Intrinsic::ProxyFence:
  case Intrinsic::WarpgroupCommit:
    break;
  case Intrinsic::WarpgroupFence:
    for (size_t i = 0; i < call.addresses.size(); ++i)
      signature.address(Array::Register);
    break;
  case Intrinsic::WarpAny:
    signature.address(Array::Register, {DType::Bool});
    break;
  case Intrinsic::KeepPacked:
    signature.address(Array::Register);
    signature.needs(!signature.isMet() || byteSize(signature.array(0).type) < 4, "narrow elements");
    break;
  case Intrinsic::Detach:
    signature.address(Array::Register, {DType::F32});
    break;
  case Intrinsic::Prefetch:
    signature.address(Array::Global);
    break;
  case Intrinsic::UnpackPair: {
    using enum DType;
    signature.address(Array::Register, {F16, BF16});
    for (int element = 0; element < 2; ++element)
      signature.address(Array::Register, {I8, U8, I16, U16, I32, U32}).value(I32);
    signature.constant(I32, [](int64_t mask) { return mask > 0 && mask < 256; }).constant(I32);
    signature.element().element();
    break;
  }
  case Intrinsic::ClusterStore:
    signature.address(Array::Shared, Words);
    signature.barrier().element().value(DType::I32);
    break;
  case Intrinsic::AtomicAdd:
    if (!call.addresses.empty() && call.addresses[0].array->space == Array::Shared)
      signature.address(Array::Shared, Words).element();
    else
      signature.address(Array::Global, Words).element();
    break;
  case Intrinsic::GridBarrier:
    signature.address(Array::Global, {DType::I32}).needs(kernel.cooperative, "a cooperative grid");
    break;
  case Intrinsic::TakeTicket:
    signature.address(Array::Register, {DType::I32}).address(Array::Global, {DType::I64});
    break;
  case Intrinsic::Publish:
    signature.address(Array::Global, {DType::I64}).address(Array::Register);
    break;
  case Intrinsic::AwaitPublished:
    signature.address(Array::Register).address(Array::Global, {DType::I64});
    break;
  case Intrinsic::AsyncCopy:
    signature.address(Array::Shared).address(Array::Global).sameType(0, 1);
    signature.constant(DType::I32, [&](int64_t bytes) {
      return (bytes == 4 || bytes == 8 || bytes == 16) &&
             bytes >= byteSize(signature.array(0).type);
    });
    signature.value(DType::I32);
    break;
  case Intrinsic::LoadMatrices:
    signature.address(Array::Register).address(Array::Shared).sameType(0, 1);
    signature.constant(DType::Bool, [&](int64_t isTransposed) {
      int size = byteSize(signature.array(0).type);
      return isTransposed ? size == 2 : size <= 4;
    });
    break;
  case Intrinsic::StoreMatrices:
    signature.address(Array::Shared, {DType::F16, DType::BF16});
    signature.address(Array::Register, {DType::F32});
    break;
  case Intrinsic::Mma:
    checkProduct(signature, {Array::Register, Array::Register}, target);
    break;
  case Intrinsic::BarrierArrive:
    signature.barrier();
    if (!call.values.empty())
      signature.value(DType::I32);
    break;
  case Intrinsic::BarrierArriveAfterCopies:
    signature.barrier();
    break;
  case Intrinsic::BarrierInit:
  case Intrinsic::BarrierExpect:
  case Intrinsic::BarrierWait:
    signature.barrier().value(DType::I32);
    break;
  case Intrinsic::TensorLoad:
    checkTensorLoad(signature, call, kernel);
    break;
  case Intrinsic::WarpgroupMma:
    checkWarpgroupMma(signature, call, target);
    break;
  case Intrinsic::WarpgroupWait:
    if (!call.addresses.empty())
      signature.address(Array::Register);
    [[fallthrough]];
  case Intrinsic::AsyncWait:
    signature.constant(DType::I32, isNonNegative);
    break;
  case Intrinsic::ReleaseRegisters:
  case Intrinsic::AcquireRegisters:
    signature.constant(DType::I32, [](int64_t n) { return n >= 24 && n <= 256 && n % 8 == 0; });
    break;
  }
  return signature.finish();
}

} // namespace tcc::kir
