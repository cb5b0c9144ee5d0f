// Each lane loads before it waits for a free stage. A key past the end repeats the last.

#include "PerKeyRing.h"

namespace tcc::attention {

using namespace kir;

PerKeyRing::PerKeyRing(AttentionBuilder &a) : BarrierPipeline(a.b, a.s.stages), a(a) {
  for (TermRef term : a.s.perKey)
    arrays.push_back(a.b.shared("per_key", term->type, {a.s.stages, a.s.tileKeys}));
}

void PerKeyRing::fill(const Expr &step, const Expr &firstKey) const {
  const int64_t count = (a.s.tileKeys + WarpSize - 1) / WarpSize;
  auto keyOf = [&](const Expr &e) { return e * WarpSize + floorMod(a.b.thread(), WarpSize); };
  SmallVector<ArrayPtr> own;
  for (TermRef term : a.s.perKey)
    own.push_back(a.b.registers("own", term->type, {count}));
  a.b.unrolled("e", count, [&](const Expr &e) {
    const Generator::Scope scope(a.generator);
    a.generator.bind(Axis::Key, minOf(firstKey + keyOf(e), a.group.keys - 1));
    for (auto [term, values] : llvm::zip(a.s.perKey, own))
      a.b.assign({values, {e}}, a.generator.evaluate(term));
  });
  const Turn next = letTurn("stage", step);
  awaitFree(next);
  a.b.unrolled("e", count, [&](const Expr &e) {
    a.b.when(less(keyOf(e), a.s.tileKeys), [&] {
      for (auto [shared, values] : llvm::zip(arrays, own))
        a.b.assign({shared, {next.stage, keyOf(e)}}, read({values, {e}}));
    });
  });
  a.b.call(Intrinsic::BarrierArrive, full(next));
}

void PerKeyRing::bind(Fragment &scores, const Expr &step, const Expr &firstKey) const {
  const Turn next = turnOf(step);
  awaitFull(next);
  for (auto [term, array] : llvm::zip(a.s.perKey, arrays))
    scores.bind(term, [this, next, firstKey, shared = array](const Element &) {
      return read({shared, {next.stage, a.generator.get(Axis::Key) - firstKey}});
    });
}

} // namespace tcc::attention
