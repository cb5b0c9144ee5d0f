// An operand's vectors run along whichever of its axes is contiguous in memory.

#include "Operand.h"

#include "tcc/IR/Target.h"

namespace tcc::matmul {

Share shareOfSlice(kir::Builder &b, const MatmulOperand &operand, int64_t extent, int64_t depth) {
  if (!operand.alongDepth)
    std::swap(extent, depth);
  auto [slow, fast] = shareAmong(b.thread(), b.getKernel().threads, operand.getSlowAxis(), extent,
                                 operand.getFastAxis(), depth, operand.vector);
  return operand.alongDepth ? Share{slow, fast} : Share{fast, slow};
}

OperandFragment::OperandFragment(Generator &generator, const MatmulOperand &operand,
                                 const Point &origin, const Share &share, bool onlyFinal)
    : Fragment(generator,
               layOutTile(generator, origin, operand.alongDepth ? share.outer : share.inner,
                          operand.alongDepth ? share.inner : share.outer, operand.vector)),
      b(generator.builder), operand(operand), slow(operand.alongDepth ? share.outer : share.inner),
      fast(operand.alongDepth ? share.inner : share.outer) {
  isLastUse = operand.streams;
  fetchFor(operand.value, operand.bypasses, onlyFinal);
}

void OperandFragment::writeTo(const kir::ArrayPtr &tile, bool depthIsLast,
                              function_ref<kir::Address(const Expr &, const Expr &)> place) {
  const Registers values = compute(tile->type);
  // Rows of the tile, padding included, must keep a vector aligned.
  const int64_t pitch = tile->shape.back() + tile->padding;
  const int width =
      depthIsLast != operand.alongDepth
          ? 1
          : std::min<int64_t>({fast.width, pitch & -pitch, VectorBytes / byteSize(tile->type)});
  unrolled(b, "i", slow.size(), "j", fast.size() / width, [&](const Expr &i, const Expr &j) {
    const Expr down = slow.at(i), across = fast.at(j * width);
    b.copy({operand.alongDepth ? place(down, across) : place(across, down),
            values.at(layout.at(i, j * width)), width});
  });
}

} // namespace tcc::matmul
