// Python's arrays as tensor views, with no copy.
//
// What differs among libraries is in tcc/_frameworks.py. This side reads DLPack, through a type's
// table of C functions where it has one, since that makes no Python object.

#pragma once

#include "tcc/Runtime.h"

#include <nanobind/nanobind.h>

namespace tcc::python {

namespace nb = nanobind;

/// `tcc.Spec`: a tensor by its numbers alone.
struct Spec {
  TensorView view;
};

/// A view, and what keeps its memory alive.
struct Array {
  TensorView view;
  nb::object owner;
  /// As far as DLPack tells.
  bool isReadOnly = false;
};

/// How the objects of one Python type are viewed.
class ArrayType {
public:
  /// Null if `object` is no array. The answer for its type is kept for good.
  static const ArrayType *of(nb::handle object);

  /// Its `Framework`. Types of one library share it.
  nb::handle getFramework() const { return framework; }
  /// Its `Framework.begin`, which every call needs.
  nb::handle getBegin() const { return begin; }
  Array view(nb::handle array) const;

private:
  struct ExchangeTable;

  explicit ArrayType(nb::handle type);

  nb::object type, framework, begin;
  const ExchangeTable *exchange = nullptr;
};

nb::tuple toTuple(Span<int64_t> numbers);

} // namespace tcc::python
