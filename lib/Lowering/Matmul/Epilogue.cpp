// Computes and stores a patch of results, a vector at a time, after starting all that it loads.

#include "Patch.h"

namespace tcc::matmul {

using namespace kir;

void MatmulBuilder::storeResults(const Tile &tile, const Spread &rows, const Spread &columns,
                                 function_ref<Value(unsigned, const Expr &, const Expr &)> sum) {
  finishResults(tile, rows, columns, [&](const Expr &i, const Expr &j) {
    Bindings bindings;
    for (size_t p = 0; p < products.size(); ++p)
      bindings.emplace_back(products[p].term, sum(p, i, j));
    return bindings;
  });
}

void MatmulBuilder::finishResults(const Tile &tile, const Spread &rows, const Spread &columns,
                                  function_ref<Bindings(const Expr &, const Expr &)> known,
                                  Keep keep) {
  SmallVector<TermRef> held;
  for (const Store &store : group.stores)
    held.push_back(beforeRounding(store.value));
  const PatchLoads loads(*this, held, tile.point(), {Axis::Row, rows}, {Axis::Column, columns});
  const int64_t width = std::min<int64_t>(storeVector, columns.width);

  auto storeRun = [&](const Expr &i, const Expr &first) {
    SmallVector<ArrayPtr> results;
    for (size_t n = 0; n < held.size(); ++n)
      results.push_back(b.registers(program.buffers[group.stores[n].buffer].name + "_reg",
                                    held[n]->type, {width}));
    b.unrolled("e", width, [&](const Expr &e) {
      Bindings bindings = loads.bindingsAt(i, first + e);
      bindings.append(known(i, first + e));
      const SmallVector<Value> values = evaluate(held, loads.pointAt(i, first + e), bindings);
      for (size_t n = 0; n < held.size(); ++n)
        b.assign({results[n], {e}}, values[n]);
    });
    for (size_t n = 0; n < held.size(); ++n) {
      if (keep) {
        keep(n, i, first, results[n]);
        continue;
      }
      const Store &store = group.stores[n];
      const ArrayPtr array = b.buffer(store.buffer, program.buffers[store.buffer]);
      const int piece = std::min<int64_t>(storeVectors[n], width);
      b.unrolled("piece", width / piece, [&](const Expr &number) {
        const Expr offset = evaluate(store.offset, loads.pointAt(i, first + number * piece));
        b.copy({{array, {offset}}, {results[n], {number * piece}}, piece});
      });
    }
  };
  unrolled(b, "i", rows.size(), "j", columns.size() / width, [&](const Expr &i, const Expr &j) {
    b.when(allOf(boundsOf(loads.pointAt(i, j * width), {Axis::Row, Axis::Column})),
           [&] { storeRun(i, j * width); });
  });
}

} // namespace tcc::matmul
