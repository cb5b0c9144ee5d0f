// A sum over the batch of a function of the products, such as that of blocks of the depth with
// scales of their own. Each product is one slice, which ordinary cores add to the sums.

#include "MatmulBuilder.h"

namespace tcc::matmul {

using namespace kir;

Fragment MatmulBuilder::fetchScales(const Point &origin, const Expr &row, int64_t columns) {
  const Expr lane = floorMod(b.thread(), WarpSize);
  Fragment scales(generator, layOutTile(generator, origin, accumulatorRows(row, lane),
                                        accumulatorColumns(Axis::Column, 0, columns, lane), 1));
  scales.fetch(loadsAlong(sumOverBatch->operands, AnyAxis));
  return scales;
}

/// If `addend` is the `product` times one factor after another: those.
static SmallVector<TermRef, 2> findFactors(TermRef addend, TermRef product) {
  SmallVector<TermRef, 2> factors;
  while (addend->is(Op::Mul) && needsFold(addend->operands[0]) != needsFold(addend->operands[1])) {
    const bool isFirst = needsFold(addend->operands[1]);
    factors.push_back(addend->operands[!isFirst]);
    addend = addend->operands[isFirst];
  }
  return addend == product ? factors : SmallVector<TermRef, 2>();
}

void MatmulBuilder::addScaled(Fragment &scales, Place sum, Place product) {
  auto add = [&](TermRef addend) {
    scales.forEach([&](const Element &element) {
      const Expr i = accumulatorOf(element.row, element.column);
      generator.define(products[0].term, read(product(i)));
      if (!addend->is(Op::Mul))
        return update(b, sum(i), Op::Add, generator.evaluate(addend));
      const Value factor = generator.evaluate(addend->operands[0]);
      addProduct(b, sum(i), factor, generator.evaluate(addend->operands[1]));
    });
  };
  TermPool &terms = *generator.program.terms;
  const TermRef addend = sumOverBatch->operands[0],
                real32 = terms.cast(products[0].term, DType::F32);
  const SmallVector<TermRef, 2> factors = findFactors(addend, real32);
  const LaneAnalysis row({Axis::Column, int(4 * scales.layout.slots)}, generator.program);
  if (factors.size() != 2 || !row.isUniform(factors[0]) || !row.isUniform(factors[1]))
    return add(addend);

  b.comment("Multiply the scales first, unless either order could overflow or underflow.");
  const Address moderate{b.registers("moderate", DType::Bool, {}, boolean(true)), {}};
  scales.forEach([&](const Element &element) {
    b.when(equal(element.column, 0), [&] {
      for (TermRef factor : factors) {
        const Value size = b.let("size", kir::apply(Op::Abs, {generator.evaluate(factor)}));
        update(b, moderate, Op::And, kir::apply(Op::Gt, {size, real(DType::F32, 0x1p-60)}));
        update(b, moderate, Op::And, kir::apply(Op::Lt, {size, real(DType::F32, 0x1p60)}));
      }
    });
  });
  b.when(
      read(moderate),
      [&] {
        add(terms.apply(Op::Mul, {real32, terms.apply(Op::Mul, factors)}));
      },
      [&] { add(addend); });
}

} // namespace tcc::matmul
