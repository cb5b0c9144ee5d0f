// A result takes over the tile of an input of its type: each element is only ever touched by the
// thread that computes on it, which has read it into a register by then.

#include "RowTile.h"

#include "tcc/IR/Target.h"

#include "llvm/Support/MathExtras.h"

namespace tcc {

RowTiles::RowTiles(Generator &generator, const Group &group, const Expr &firstRow, int rowsPerBlock,
                   const Expr &columns)
    : generator(generator), builder(generator.builder), rowsPerBlock(rowsPerBlock),
      columns(columns), start(builder.letIndex("start", firstRow * columns)),
      count(floorMod(group.rows, rowsPerBlock) == 0
                ? rowsPerBlock * columns
                : builder.letIndex("count", minOf(group.rows - firstRow, rowsPerBlock) * columns)),
      capacity(static_cast<int64_t>(
          llvm::alignTo(rowsPerBlock * generator.program.sizes.upperBound(columns), VectorBytes))) {
}

kir::ArrayPtr RowTiles::tileOf(unsigned buffer) {
  kir::ArrayPtr &tile = tiles[buffer];
  if (tile)
    return tile;
  const Buffer &tensor = generator.program.buffers[buffer];
  auto *same = llvm::find_if(spare, [&](const kir::ArrayPtr &a) { return a->type == tensor.type; });
  if (same == spare.end())
    return tile = builder.shared(tensor.name + "_tile", tensor.type, {capacity});
  tile = *same;
  spare.erase(same);
  return tile;
}

kir::Address RowTiles::at(unsigned buffer, const Expr &row) {
  return {tileOf(buffer), {row * columns + generator.get(Axis::Column)}};
}

kir::ArrayPtr RowTiles::declareRegisters(unsigned buffer) {
  const Buffer &tensor = generator.program.buffers[buffer];
  int64_t width = VectorBytes / byteSize(tensor.type), step = width * builder.getKernel().threads;
  return builder.registers(tensor.name + "_run", tensor.type,
                           {(capacity + step - 1) / step, width});
}

void RowTiles::forEachVector(unsigned buffer, const kir::ArrayPtr &registers,
                             function_ref<void(kir::Copy, const kir::Address &)> move) {
  const Buffer &tensor = generator.program.buffers[buffer];
  auto width = static_cast<int>(registers->shape[1]);
  bool aligned = tensor.alignment >= VectorBytes && rowsPerBlock % width == 0;
  builder.unrolled("i", registers->shape[0], [&](const Expr &slot) {
    Expr offset =
        builder.letIndex("offset", (slot * builder.getKernel().threads + builder.thread()) * width);
    kir::Copy copy{
        {registers, {slot, 0}}, {builder.buffer(buffer, tensor), {start + offset}}, width, aligned};
    if (floorMod(count, width) != 0)
      copy.last = count - offset;
    builder.when(less(offset, count), [&] { move(copy, {tileOf(buffer), {offset}}); });
  });
}

void RowTiles::read(ArrayRef<TermRef> loads) {
  builder.comment("Bring the block's rows into shared memory.");
  SmallVector<kir::ArrayPtr> registers;
  for (TermRef load : loads) {
    registers.push_back(declareRegisters(load->buffer));
    forEachVector(load->buffer, registers.back(),
                  [&](kir::Copy copy, const kir::Address &) { builder.copy(std::move(copy)); });
  }
  for (auto [load, array] : llvm::zip(loads, registers))
    forEachVector(load->buffer, array, [&](const kir::Copy &copy, const kir::Address &shared) {
      builder.copy({shared, copy.target, copy.width});
    });
  builder.call(kir::Intrinsic::BlockBarrier);
  for (TermRef load : loads)
    spare.push_back(tileOf(load->buffer));
}

void RowTiles::write(ArrayRef<Store> stores) {
  if (stores.empty())
    return;
  builder.comment("Write the block's rows from shared memory.");
  // The last vector is read whole, so what lies past the rows' end needs a value.
  for (const Store &store : stores) {
    DType type = store.value->type;
    Condition pads = less(builder.thread(), floorMod(-count, VectorBytes / byteSize(type)));
    builder.when(pads, [&] {
      builder.assign({tileOf(store.buffer), {count + builder.thread()}}, zeroOf(type));
    });
  }
  builder.call(kir::Intrinsic::BlockBarrier);
  for (const Store &store : stores)
    forEachVector(store.buffer, declareRegisters(store.buffer),
                  [&](kir::Copy copy, const kir::Address &shared) {
                    builder.copy({copy.target, shared, copy.width});
                    std::swap(copy.target, copy.source);
                    builder.copy(std::move(copy));
                  });
}

} // namespace tcc
