// Neighbouring threads copy one line of a panel. A thread has the same place in every panel, so it
// has few rows and few columns whose coordinates it must find.

#include "Gather.h"

namespace tcc::matmul {

using namespace kir;

static Share shareByPanels(const Ring &ring, const MatmulOperand &source, int64_t count,
                           const Expr &thread, int64_t threads) {
  const int64_t panel = ring.array->shape.back();
  auto [slow, fast] = shareAmong(thread, threads, source.getSlowAxis(),
                                 ring.transposed ? ring.depth : count, source.getFastAxis(), panel,
                                 std::min(source.vector, VectorBytes / byteSize(ring.array->type)));
  fast.runs = (ring.transposed ? count : ring.depth) / panel;
  return ring.transposed ? Share{fast, slow} : Share{slow, fast};
}

Gather::Gather(Generator &generator, const Ring &ring, const MatmulOperand &source,
               const Point &tile, int64_t first, int64_t count, const Expr &thread, int64_t threads)
    : generator(generator), ring(ring), source(source), first(first),
      share(shareByPanels(ring, source, count, thread, threads)) {
  Builder &b = generator.builder;
  for (TermRef lookup : source.getLookups())
    indices.emplace_back(lookup, b.registers(source.name + "_at", indexTypeOf(b),
                                             {share.outer.runs}, zeroOf(indexTypeOf(b))));
  b.unrolled("i", indices.empty() ? 0 : share.outer.runs, [&](const Expr &i) {
    const Generator::Scope scope(generator);
    generator.moveTo(tile.moved(source.outer, share.outer.only(i).first));
    b.when(generator.isInside(source.outer), [&] {
      for (const auto &[lookup, values] : indices)
        b.assign({values, {i}}, generator.evaluate(lookup));
    });
  });
}

void Gather::start(const Point &origin, const Expr &stage) const {
  ring.copy(source, origin, share, stage, first, [&](const Expr &i) {
    for (const auto &[lookup, values] : indices) {
      const Atom &variable = *lookup->expr.getAtom();
      const Expr at =
          generator.builder.letIndex("at", read({values, {i}}), variable.lhs, variable.rhs);
      generator.define(lookup, integer(at, values->type));
    }
  });
}

} // namespace tcc::matmul
