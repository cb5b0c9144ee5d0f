// Reads DLPack's structures, which are declared here as far as they are used.

#include "Arrays.h"

#include <array>
#include <unordered_map>

namespace tcc::python {

namespace {

constexpr uint32_t DLPackMajorVersion = 1;

/// The start of a `DLManagedTensorVersioned`. Its `DLTensor` follows.
struct VersionedHeader {
  static constexpr uint64_t ReadOnly = 1;

  uint32_t major, minor;
  void *context, *deleter;
  uint64_t flags;
};

/// Room for a `DLTensor`, which libtccrt reads.
using DLTensorStorage = std::array<uint64_t, 6>;

TensorView viewDLTensor(const void *tensor) {
  TensorView view;
  detail::check(tcc_tensor_from_dlpack(&view, tensor));
  return view;
}

/// The capsule is not consumed, so its own destructor releases the tensor.
Array viewCapsule(const nb::object &capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor"))
    return {viewDLTensor(PyCapsule_GetPointer(capsule.ptr(), "dltensor")), capsule};
  const auto *header = static_cast<const VersionedHeader *>(
      PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
  if (!header)
    throw nb::python_error();
  if (header->major != DLPackMajorVersion)
    throw Error(TCC_ERROR_ARGUMENT, "tcc cannot read DLPack " + std::to_string(header->major));
  return {viewDLTensor(header + 1), capsule, (header->flags & VersionedHeader::ReadOnly) != 0};
}

} // namespace

/// `DLPackExchangeAPI`.
struct ArrayType::ExchangeTable {
  uint32_t major, minor;
  const ExchangeTable *older;
  void *allocate, *exportOwned, *importOwned;
  /// May be null. Fails with a Python exception set.
  int (*borrow)(void *object, void *tensor);
};

ArrayType::ArrayType(nb::handle type)
    : type(nb::borrow(type)), framework(nb::module_::import_("tcc._frameworks").attr("find")(type)),
      begin(nb::getattr(framework, "begin", nb::none())) {
  constexpr const char *CapsuleName = "dlpack_exchange_api";
  nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (framework.is_none() || !nb::cast<bool>(framework.attr("borrows")) ||
      !PyCapsule_IsValid(capsule.ptr(), CapsuleName))
    return;
  exchange = static_cast<const ExchangeTable *>(PyCapsule_GetPointer(capsule.ptr(), CapsuleName));
  while (exchange && exchange->major != DLPackMajorVersion)
    exchange = exchange->older;
}

const ArrayType *ArrayType::of(nb::handle object) {
  // Guarded by the GIL, and never destroyed, since Python may be gone by then.
  static auto *known = new std::unordered_map<PyObject *, ArrayType>();
  auto found = known->find(object.type().ptr());
  if (found == known->end())
    found = known->emplace(object.type().ptr(), ArrayType(object.type())).first;
  return found->second.framework.is_none() ? nullptr : &found->second;
}

Array ArrayType::view(nb::handle array) const {
  if (exchange && exchange->borrow) {
    DLTensorStorage tensor;
    if (exchange->borrow(array.ptr(), &tensor) == 0)
      return {viewDLTensor(&tensor), nb::borrow(array)};
    // The framework's `export` says why not, in tcc's terms.
    PyErr_Clear();
  }
  nb::object exported = framework.attr("export")(array);
  if (nb::isinstance<Spec>(exported))
    return {nb::cast<const Spec &>(exported).view, nb::borrow(array)};
  return viewCapsule(exported);
}

nb::tuple toTuple(Span<int64_t> numbers) {
  nb::list list;
  for (int64_t number : numbers)
    list.append(number);
  return nb::tuple(list);
}

} // namespace tcc::python
