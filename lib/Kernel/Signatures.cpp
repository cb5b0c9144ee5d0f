// The signature of each intrinsic: one case each, in the order of Kernel.h.

#include "Signatures.h"

namespace tcc::kir {
namespace {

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

  std::string finish() {
    needs(addresses == call.addresses.size() && values == call.values.size(), "fewer operands");
    return mismatch;
  }

private:
  const Call &call;
  size_t addresses = 0, values = 0;
  std::string mismatch;
};

} // namespace

std::string findMismatch(const Call &call, const Kernel &kernel, const Target &target) {
  Signature signature(call);
  switch (call.intrinsic) {
  case Intrinsic::BlockBarrier:
    break;
  case Intrinsic::ClusterStore:
    signature.address(Array::Shared).element().value(DType::I32);
    [[fallthrough]];
  case Intrinsic::ClusterStart:
  case Intrinsic::ClusterArrive:
  case Intrinsic::ClusterWait:
    signature.needs(target.maxCluster > 1, "a target with clusters");
    break;
  case Intrinsic::AtomicAdd:
    signature.address(Array::Global, {DType::F32, DType::F64, DType::I32, DType::I64}).element();
    break;
  case Intrinsic::GridBarrier:
    signature.address(Array::Global, {DType::I32}).needs(kernel.cooperative, "a cooperative grid");
    break;
  case Intrinsic::AwaitPriorKernel:
    signature.needs(target.hasDependentLaunch(), "a target with dependent launch");
    break;
  }
  return signature.finish();
}

} // namespace tcc::kir
