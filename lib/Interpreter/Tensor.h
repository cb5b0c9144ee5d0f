// The interpreter's values: strided views of shared arrays of 8-byte cells. Every operation works
// on chunks of consecutive row-major elements, so its inner loop is dense whatever the strides.

#pragma once

#include "tcc/IR/Scalar.h"

#include <memory>

namespace tcc::interpreter {

/// One element: `real` for floats of every width, else `integer`.
union Cell {
  double real;
  int64_t integer;
};

inline Cell toCell(const Scalar &value) {
  return isFloat(value.type) ? Cell{.real = value.real} : Cell{.integer = value.integer};
}

inline Scalar toScalar(DType type, Cell cell) {
  return isFloat(type) ? Scalar{type, cell.real} : Scalar{type, 0, cell.integer};
}

using Extents = SmallVector<int64_t, 4>;

int64_t product(ArrayRef<int64_t> extents);

/// The elements [first, first + size) in row-major order.
struct Chunk {
  static constexpr int64_t MaxSize = 1024;
  int64_t first, size;
};

/// Room for a chunk.
using Scratch = Cell[Chunk::MaxSize];

/// Divides `count` items, each of about `cost` operations, among threads if that pays.
void forEachRange(int64_t count, int64_t cost, function_ref<void(int64_t, int64_t)> work);
/// Covers [0, count) with chunks, in no order and maybe from several threads.
void forEachChunk(int64_t count, function_ref<void(Chunk)> work);

struct Layout {
  Extents shape, strides;
  int64_t origin = 0;

  static Layout dense(Extents shape);
  bool isDense() const;
  /// Writes the offset of each element of `chunk`.
  void getOffsets(Chunk chunk, int64_t *offsets) const;
};

struct Tensor {
  DType type = DType::F32;
  Layout layout;
  std::shared_ptr<Cell[]> cells;

  /// A dense tensor that is yet to be filled.
  static Expected<Tensor> allocate(DType type, Extents shape);
  int64_t size() const { return product(layout.shape); }
  /// The chunk's elements: in place if they are consecutive there, else copied to `scratch`.
  const Cell *read(Chunk chunk, Scratch &scratch) const;
};

} // namespace tcc::interpreter
