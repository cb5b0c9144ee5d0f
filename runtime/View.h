// The geometry of the caller's tensors: which bytes they cover, and how their strides are classed.

#pragma once

#include "tcc/IR/Shape.h"
#include "tcc/c_api.h"

#include <array>

namespace tcc::rt {

inline DType typeOf(const tcc_tensor &tensor) { return static_cast<DType>(tensor.dtype); }
inline ArrayRef<int64_t> shapeOf(const tcc_tensor &tensor) {
  return {tensor.shape, size_t(tensor.rank)};
}
inline bool isEmpty(const tcc_tensor &tensor) { return llvm::is_contained(shapeOf(tensor), 0); }

/// What is wrong with a description that fits no tensor, or null. The functions below need none.
const char *findDefect(const tcc_tensor &tensor);

/// A row-major tensor with no data.
tcc_tensor contiguousTensor(DType type, ArrayRef<int64_t> shape, tcc_device device);

/// As in `f32[2, 3]` and `cuda:0`.
std::string describeType(DType type, ArrayRef<int64_t> shape);
std::string describeDevice(tcc_device device);

/// The addresses [begin, end) from a tensor's lowest byte to its highest.
struct ByteSpan {
  uintptr_t begin = 0, end = 0;

  bool intersects(const ByteSpan &other) const { return begin < other.end && other.begin < end; }
  bool operator==(const ByteSpan &other) const = default;
};
ByteSpan spanOf(const tcc_tensor &tensor);

/// Whether each index has an element of its own. Strides that interleave count as overlapping.
bool hasDistinctElements(const tcc_tensor &tensor);
/// Whether the same index is the same bytes in both.
bool areSameView(const tcc_tensor &a, const tcc_tensor &b);
/// Whether they cover the very same bytes, in any order.
bool areSameMemory(const tcc_tensor &a, const tcc_tensor &b);
/// Whether they have a byte in common. Exact unless the strides are too tangled to tell quickly.
bool mayOverlap(const tcc_tensor &a, const tcc_tensor &b);

/// Strides with their numbers left out, so that one kernel serves a layout at every size.
class Layout {
public:
  /// The default is row-major, as is the layout of an empty tensor.
  Layout() = default;
  explicit Layout(const tcc_tensor &tensor);

  /// The strides of a tensor of `shape`. `freeStride` gives the magnitude of each stride that the
  /// shape does not determine.
  Shape getStrides(ArrayRef<Expr> shape, function_ref<Expr(unsigned axis)> freeStride) const;

  bool isRowMajor() const { return *this == Layout(); }
  uint64_t getBits() const;
  bool operator==(const Layout &other) const = default;

private:
  enum Rule : uint8_t {
    /// Spans the next axis. An axis of size 1 has this rule whatever its stride.
    RowMajor,
    Zero,
    One,
    Free,
    /// `Spans + a` steps over the whole of axis `a`.
    Spans,
    Negative = 0x80,
  };
  std::array<uint8_t, TCC_MAX_RANK> rules = {};
};

} // namespace tcc::rt
