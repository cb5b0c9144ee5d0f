// Moves a block's rows between global and shared memory as one run of whole vectors, for rows whose
// own length is too short and odd for that.

#pragma once

#include "../Generator.h"

namespace tcc {

class RowTiles {
public:
  /// The block has `rowsPerBlock` rows of `columns` elements, from `firstRow` on.
  RowTiles(Generator &generator, const Group &group, const Expr &firstRow, int rowsPerBlock,
           const Expr &columns);

  /// Copies in the tiles of `loads`, and waits for all threads to have done so.
  void read(ArrayRef<TermRef> loads);
  /// Waits for all threads to have filled the tiles of `stores`, and copies those out.
  void write(ArrayRef<Store> stores);

  /// The element of the buffer's tile in the block's row `row`, at the generator's column.
  kir::Address at(unsigned buffer, const Expr &row);

private:
  /// Calls `move` on a copy between registers and global memory for each of a thread's vectors.
  void forEachVector(unsigned buffer, const kir::ArrayPtr &registers,
                     function_ref<void(kir::Copy, const kir::Address &shared)> move);
  kir::ArrayPtr tileOf(unsigned buffer);
  kir::ArrayPtr declareRegisters(unsigned buffer);

  Generator &generator;
  kir::Builder &builder;
  int rowsPerBlock;
  Expr columns, start, count;
  int64_t capacity;
  llvm::DenseMap<unsigned, kir::ArrayPtr> tiles;
  /// The tiles of inputs that no result has taken over yet.
  SmallVector<kir::ArrayPtr> spare;
};

} // namespace tcc
