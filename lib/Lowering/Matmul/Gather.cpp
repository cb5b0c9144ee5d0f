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
    : generator(generator), ring(ring), source(source), whereFound(source), first(first),
      share(shareByPanels(ring, source, count, thread, threads)) {
  Builder &b = generator.builder;
  for (TermRef lookup : source.getLookups())
    indices.emplace_back(lookup, b.registers(source.name + "_at", indexTypeOf(b),
                                             {share.outer.runs}, zeroOf(indexTypeOf(b))));
  SmallVector<TermRef> tests;
  for (TermRef &value = whereFound.value;
       !indices.empty() && value->is(Op::Select) && !value->operands[0]->variesWith(source.inner) &&
       value->operands[2]->kind == Term::Constant;
       value = value->operands[1])
    tests.push_back(value->operands[0]);
  whereFound.chooses = false;
  if (!tests.empty() && whereFound.value->kind == Term::Load)
    foundAll = b.registers("found_all", DType::Bool, {}, boolean(true));

  b.unrolled("i", indices.empty() ? 0 : share.outer.runs, [&](const Expr &i) {
    const Generator::Scope scope(generator);
    generator.moveTo(tile.moved(source.outer, share.outer.only(i).first));
    b.when(generator.isInside(source.outer), [&] {
      for (const auto &[lookup, values] : indices)
        b.assign({values, {i}}, generator.evaluate(lookup));
      for (TermRef test : foundAll ? tests : SmallVector<TermRef>())
        update(b, {foundAll, {}}, Op::And, generator.evaluate(test));
    });
  });
}

void Gather::start(const Point &origin, const Expr &stage) const {
  auto recall = [&](const Expr &i) {
    for (const auto &[lookup, values] : indices) {
      const Atom &variable = *lookup->expr.getAtom();
      const Expr at =
          generator.builder.letIndex("at", read({values, {i}}), variable.lhs, variable.rhs);
      generator.define(lookup, integer(at, values->type));
    }
  };
  generator.builder.when(
      foundAll ? read({foundAll, {}}) : boolean(false),
      [&] { ring.copy(whereFound, origin, share, stage, first, recall); },
      [&] { ring.copy(source, origin, share, stage, first, recall); });
}

} // namespace tcc::matmul
