// Shapes, the index variables that range over them, and tensors in memory.

#pragma once

#include "tcc/IR/DType.h"
#include "tcc/IR/Expr.h"

#include "llvm/ADT/Sequence.h"

namespace tcc {

using Shape = SmallVector<Expr, 4>;
/// One expression per axis of a tensor.
using Index = SmallVector<Expr, 4>;

/// Axis `i` of a permuted tensor is axis `order[i]` of the first.
using Order = SmallVector<unsigned, 4>;

inline Order naturalOrder(unsigned rank) { return llvm::to_vector<4>(llvm::seq(0U, rank)); }
Shape permute(ArrayRef<Expr> values, const Order &order);
Expr elementCount(ArrayRef<Expr> shape);
Shape contiguousStrides(ArrayRef<Expr> shape);

/// The variables `i0`, `i1`, ... that range over `shape`, in which the maps of views are written.
/// An axis of size 1 gives the constant 0.
Index axesOf(ArrayRef<Expr> shape);
/// `expr`, which is written in `axesOf` some shape, at `index`.
Expr atIndex(const Expr &expr, ArrayRef<Expr> index);
Index atIndex(ArrayRef<Expr> map, ArrayRef<Expr> index);

/// The divisions, remainders, minima and maxima in `index`.
size_t countDivisions(ArrayRef<Expr> index);

/// The row-major position of `index`, and its inverse.
Expr flatten(ArrayRef<Expr> index, ArrayRef<Expr> shape);
Index unflatten(const Expr &position, ArrayRef<Expr> shape);
/// The map of a view that reshapes `from` to `to`, over `axesOf(to)`.
Index reshapeMap(ArrayRef<Expr> from, ArrayRef<Expr> to);

/// Prints `[a, b]`.
void printList(raw_ostream &os, ArrayRef<Expr> exprs);

/// A value that crosses a kernel's boundary.
struct Buffer {
  enum Role : uint8_t {
    Input,
    /// A run-time scalar, passed by value. Its shape is empty.
    ScalarInput,
    /// An I32 that a write out of range sets to its line. Nothing else touches it.
    Status,
    Result,
    Workspace,
  };
  std::string name;
  Role role;
  DType type;
  Shape shape;
  /// In elements, from the address of the first element. They may be zero or negative.
  Shape strides;
  /// In bytes: what the first element's address is known to be a multiple of, up to 16.
  int alignment = 16;
  /// Of a result: the input buffer that is the very same memory.
  std::optional<unsigned> aliasOf;
  /// Whether that is because the function writes to the parameter, so that a call gives no such
  /// result. These come before the others.
  bool isUpdate = false;
  /// Of an input: whether it is some result's `aliasOf`. Of any other: whether Puts change it, so
  /// that it holds different values at different times, and at first those of `aliasOf`.
  bool overwritten = false;
  /// Of the workspace: whether its rows end in elements that nothing writes.
  bool isPadded = false;
  /// The shape as it was before any symbol became a constant; empty if none did.
  Shape namedShape;

  /// A contiguous, 16-byte aligned buffer.
  static Buffer dense(std::string name, Role role, DType type, Shape shape);
  bool startsAsInput() const { return aliasOf && overwritten; }
  Expr offsetOf(ArrayRef<Expr> index) const;
  /// The element offsets of a buffer that is not empty lie in [spanBegin, spanEnd).
  Expr spanBegin() const;
  Expr spanEnd() const;
};

/// The position of the status word, or their count if there is none.
unsigned findStatus(ArrayRef<Buffer> buffers);

raw_ostream &operator<<(raw_ostream &os, const Buffer &buffer);

/// How windows slide along one axis of a tensor. They start `step` apart: the first at `before`,
/// which is negative if the tensor is padded, and the last `after` past the axis's last element.
struct Slide {
  int before, after, step;

  Expr countIn(const Expr &extent) const { return floorDiv(extent - 1 + after - before, step) + 1; }
};

} // namespace tcc
