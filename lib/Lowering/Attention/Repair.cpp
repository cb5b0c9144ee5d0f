// Tensor cores multiply a masked key's weight of 0 by its value, which gives NaN if that is junk.
// The loops avoid reading past a length, but any other mask can hide junk inside a tile. Split
// weights make NaN of an infinite value. And sums can overflow where the written ones would not.
// A row whose sums show any of that is computed again, a key at a time.

#include "AttentionBuilder.h"

#include <cmath>

namespace tcc::attention {

using namespace kir;

/// Null if no row can be spoilt. The four threads of a row agree.
Value QueryRows::isSpoilt(const Sum &sum, const Expr &i) {
  if (!sum.term->maskedSide && s.weightTerms == 1)
    return nullptr;
  // The parts of a row that is split must not overflow when they are added, either.
  constexpr double Largest = 0x1p116;
  const Address probe{b.registers("probe", DType::F32, {}, f32(0)), {}};
  b.unrolled("j", s.columns / 4, [&](const Expr &j) {
    update(b, probe, Op::Add, kir::apply(Op::Abs, {read({sum.results, {accumulatorOf(i, j)}})}));
  });
  for (const int distance : {1, 2})
    update(b, probe, Op::Add, shuffleXor(read(probe), integer(distance)));
  return b.let("spoilt", kir::apply(Op::Not, {kir::apply(Op::Lt, {read(probe), f32(Largest)})}));
}

/// The first operand of the sum, for the key and the row that are bound.
Value QueryRows::scoreKey(const Sum &sum) {
  for (TermRef product : collect(sum.term->operands[0], isFold)) {
    if (!isContraction(product) || product->axis != Axis::Depth)
      continue;
    const Address total{b.registers("product", DType::F32, {}, f32(0)), {}};
    generator.hoist(product->operands, setOf(Axis::Depth));
    b.loop("depth", 0, a.group.depth, 1, [&](const Expr &depth) {
      const Generator::Scope scope(generator);
      generator.bind(Axis::Depth, depth);
      const Value query = convert(generator.evaluate(product->operands[0]), DType::F32);
      addProduct(b, total, query, convert(generator.evaluate(product->operands[1]), DType::F32));
    });
    generator.define(product, read(total));
  }
  return b.let("score", convert(generator.evaluate(sum.term->operands[0]), DType::F32));
}

/// Adds the bound key's values to the row's sums, after a `decay` of those, if there is one.
void QueryRows::addValues(const Sum &sum, const Expr &i, const Value &weight, const Value &decay) {
  generator.hoist(sum.term->operands[1], setOf(Axis::Column));
  const Spread columns = accumulatorColumns(Axis::Column, at.tile[Axis::Column], s.columns, lane);
  b.unrolled("j", columns.size(), [&](const Expr &j) {
    const Generator::Scope scope(generator);
    const Address result{sum.results, {accumulatorOf(i, j)}};
    generator.bind(Axis::Column, columns.at(j));
    if (decay)
      update(b, result, Op::Mul, decay);
    b.when(generator.isInside(Axis::Column), [&] {
      addProduct(b, result, weight, convert(generator.evaluate(sum.term->operands[1]), DType::F32));
    });
  });
}

void QueryRows::sumAgain(const Sum &sum, const Expr &i,
                         function_ref<void(const Value &score)> take) {
  b.comment("A NaN or an infinity may have spoilt the sums. Take the keys one by one.");
  b.unrolled("j", s.columns / 4, [&](const Expr &j) {
    b.assign({sum.results, {accumulatorOf(i, j)}}, f32(0));
  });
  b.loop("key", maxOf(at.firstKeyOf(at.first), 0), minOf(at.firstKeyOf(at.last), a.group.keys), 1,
         [&](const Expr &key) {
           const Generator::Scope scope(generator);
           generator.bind(Axis::Key, key);
           b.when(s.scores.mask.test ? generator.evaluate(s.scores.mask.test) : boolean(true),
                  [&] { take(scoreKey(sum)); });
         });
}

void QueryRows::repairSoftmax(const Expr &i, const Value &spoilt) {
  Address peak, total;
  std::tie(peak, total) = softmax->publishCopy(i);
  auto take = [&](const Value &score) {
    b.when(kir::apply(Op::Gt, {score, f32(-INFINITY)}), [&] {
      // So far above the maximum, the weights add up to 1 at most.
      const Value margin = kir::apply(Op::Log, {convert(integer(a.group.keys), DType::F32)}),
                  above = s.takesAnyShift ? kir::apply(Op::Add, {score, margin}) : score;
      const Value raised = b.let("raised", kir::apply(Op::Max, {read(peak), above}));
      auto weigh = [&](const Value &of) {
        return kir::apply(Op::Exp, {kir::apply(Op::Sub, {of, raised})});
      };
      const Value decay = b.let("decay", weigh(read(peak)));
      Value weight = b.let("weight", weigh(score));
      b.assign(peak, raised);
      b.assign(total, kir::apply(Op::Fma, {read(total), decay, weight}));
      for (TermRef factor : llvm::drop_begin(a.attend->operands, 2))
        weight = b.let("weight", kir::apply(Op::Mul, {weight, generator.evaluate(factor)}));
      addValues(sums[0], i, weight, decay);
    });
  };
  const Value isSound = kir::apply(Op::Not, {kir::apply(Op::IsNan, {read(total)})});
  b.when(kir::apply(Op::And, {spoilt, isSound}), [&] {
    b.assign(peak, f32(-INFINITY));
    b.assign(total, f32(0));
    sumAgain(sums[0], i, take);
  });
}

/// For weights that are no softmax, such as those of the backward pass.
void QueryRows::repairSum(const Sum &sum) {
  b.unrolled("i", 2, [&](const Expr &i) {
    const Generator::Scope scope(generator);
    const Value spoilt = isSpoilt(sum, i);
    if (!spoilt)
      return;
    generator.bind(Axis::Row, at.tile[Axis::Row] + rows.at(i));
    b.when(generator.isInside(Axis::Row), [&] {
      b.when(spoilt, [&] {
        sumAgain(sum, i, [&](const Value &weight) {
          b.when(sum.term->maskedSide ? kir::apply(Op::Ne, {weight, f32(0)}) : boolean(true),
                 [&] { addValues(sum, i, weight, nullptr); });
        });
      });
    });
  });
}

} // namespace tcc::attention
