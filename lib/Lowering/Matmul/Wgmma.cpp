// The main loop on Hopper's `wgmma`: a persistent block whose warps form a production line.
//
//   one thread ─TMA─▶ ring of slices ─▶ multiplying warpgroups ─▶ finished tile ─▶ storing warps
//
// What TMA cannot describe, the loading warps gather by `cp.async`.
// The stations meet only at mbarriers. A finished tile waits in shared memory, so the epilogue,
// whatever it loads, computes and stores, runs while the tensor cores work on the next tile. With
// no storing warps, the warpgroups run the epilogue on their registers, which suits a fold.
// Products that share their left operand are one wide product, their right operands side by side.
// The blocks of a cluster take a rectangle of tiles. Each loads part of its left operand for its
// row of the rectangle, and part of its right one for its column.

#include "Gather.h"
#include "MatmulBuilder.h"
#include "Pipeline.h"

#include "llvm/Support/MathExtras.h"

#include <numeric>

namespace tcc::matmul {

using namespace kir;

namespace {

class WgmmaLoop {
public:
  explicit WgmmaLoop(MatmulBuilder &m)
      : m(m), b(m.b), s(m.schedule), multipliers(s.tileRows / 64),
        width(s.tileColumns * int64_t(m.products.size())),
        left(m.generator, m.operands[m.products[0].left], s.tileRows, s.tileDepth, s.stages),
        right(m.generator, m.operands[m.products[0].right], width, s.tileDepth, s.stages),
        gathers(m.gathers(Axis::Row) || m.gathers(Axis::Column)),
        firstLoader(multipliers * Warpgroup + s.storeWarps * WarpSize),
        loaders(gathers ? s.threads - firstLoader : 1), slices(b, s.stages), tiles(b, 1) {
    // Padding by 8 elements keeps the writes of a warp's eight rows in different banks.
    if (s.handsOver)
      finished = b.shared("finished", m.handOverType, {s.tileRows, width}, 8);
  }

  void build() {
    rank = b.letIndex("rank", floorMod(b.block(), s.cluster));
    initializeBarriers();

    const Expr warp = letUniformWarp(b);
    auto isBefore = [&](int64_t limit) { return allOf(less(warp, limit)); };
    b.when(
        isBefore(4 * multipliers), [&] { buildMultipliers(warp); },
        [&] {
          b.when(
              finished ? isBefore(4 * multipliers + s.storeWarps) : boolean(false),
              [&] { buildStorers(); }, [&] { buildLoader(); });
        });
  }

private:
  bool loadersStore() const {
    return llvm::any_of(m.operands, [](auto &one) { return one.gathered && Gather::stores(one); });
  }

  void initializeBarriers() {
    b.when(equal(b.thread(), 0), [&] {
      slices.initialize("slice", 1 + (gathers ? loaders * (1 + loadersStore()) : 0),
                        4 * multipliers * (s.getClusterRows() + s.clusterColumns - 1));
      if (finished)
        tiles.initialize("tile", multipliers * Warpgroup, s.storeWarps * WarpSize);
    });
    b.call(s.cluster > 1 ? Intrinsic::ClusterStart : Intrinsic::BlockBarrier);
    if (s.cluster > 1)
      b.call(Intrinsic::ClusterWait);
  }

  /// Where an equal share of the registers cannot hold the accumulators, the other stations give
  /// up theirs. All counts are multiples of 8.
  struct Registers {
    int64_t launch, loader, multiplier, storer;
  };
  int64_t launchRegisters() const { return 512 / (s.threads / Warpgroup) / 8 * 8; }
  static int64_t registersFor(int64_t columns) { return columns / 2 + 32; }
  std::optional<Registers> shareRegisters() const {
    const int64_t groups = s.threads / Warpgroup, storers = s.storeWarps / 4;
    const int64_t launch = launchRegisters(), loader = gathers ? 72 : 24,
                  multiplier = registersFor(s.promotes ? 2 * width : width);
    if (!finished && multipliers > 1)
      return Registers{launch, loader, (launch * groups - loader) / multipliers / 8 * 8, 0};
    if (multiplier <= launch)
      return std::nullopt;
    const int64_t rest = launch * groups - loader - multiplier * multipliers;
    return Registers{launch, loader, multiplier, std::min(rest / storers / 8 * 8, launch)};
  }
  void claimRegisters(int64_t Registers::*station) {
    const std::optional<Registers> shares = shareRegisters();
    if (shares && (*shares).*station != shares->launch)
      b.call((*shares).*station > shares->launch ? Intrinsic::AcquireRegisters
                                                 : Intrinsic::ReleaseRegisters,
             {}, {integer((*shares).*station)});
  }

  /// Visits each operand with its ring, and the rows or columns that it takes there.
  void
  forEachOperand(function_ref<void(const Ring &, const MatmulOperand &, int64_t first)> visit) {
    visit(left, left.operand, 0);
    for (size_t p = 0; p < m.products.size(); ++p)
      visit(right, m.operands[m.products[p].right], int64_t(p) * s.tileColumns);
  }

  void loadWithTma(const Point &point, const BarrierPipeline::Turn &turn) {
    int64_t bytes = 0;
    forEachOperand([&](const Ring &, const MatmulOperand &operand, int64_t) {
      bytes += operand.gathered ? 0 : m.tileExtent(operand) * SliceBytes;
    });
    b.call(Intrinsic::BarrierExpect, slices.full(turn), integer(bytes));
    forEachOperand([&](const Ring &ring, const MatmulOperand &operand, int64_t first) {
      const bool isLeft = &ring == &left;
      if (!operand.gathered)
        ring.loadWithTma(operand, point, m.tileExtent(operand), turn.stage, first,
                         slices.full(turn), isLeft ? s.clusterColumns : s.getClusterRows(), rank,
                         isLeft ? s.getClusterRows() : 1);
    });
  }

  void loadTile(const Point &tile, const Expr &round, const Expr &loader) {
    const Generator::Scope scope(m.generator);
    m.generator.moveTo(tile);
    std::vector<Gather> gathered;
    forEachOperand([&](const Ring &ring, const MatmulOperand &operand, int64_t first) {
      if (operand.gathered)
        gathered.emplace_back(m.generator, ring, operand, tile, first, m.tileExtent(operand),
                              loader, loaders);
      else
        m.generator.hoist(operand.getLoad()->operands, 0);
    });
    b.loop("slice", 0, m.countSlices(), 1, [&](const Expr &slice) {
      const Point point = m.sumOverBatch ? tile.moved(Axis::Batch, slice)
                                         : tile.moved(Axis::Depth, slice * s.tileDepth);
      const BarrierPipeline::Turn turn =
          slices.letTurn("stage", b.letIndex("step", round * m.countSlices() + slice));
      slices.awaitFree(turn);
      b.when(equal(loader, 0), [&] { loadWithTma(point, turn); });
      for (const Gather &gather : gathered)
        gather.start(point, turn.stage);
      if (gathers)
        b.call(Intrinsic::BarrierArriveAfterCopies, slices.full(turn));
      if (loadersStore())
        b.call(Intrinsic::BarrierArrive, slices.full(turn));
    });
  }

  /// The test without which a tile's product is not used, as that of a matrix which an index out of
  /// range picks is not. The blocks of a cluster count on each other's steps, and so skip none.
  TermRef findNeed() const {
    auto guards = [&](TermRef term, const Product &product) {
      return term->is(Op::Select) && term->operands[1] == product.term &&
             m.generator.hasOneUse(product.term) && term->operands[0]->kind == Term::Test &&
             term->operands[0]->axes == setOf(Axis::Batch);
    };
    const SmallVector<TermRef> terms = m.group.getTerms();
    TermRef test = nullptr;
    for (const Product &product : m.products) {
      const auto *user = llvm::find_if(terms, [&](TermRef term) { return guards(term, product); });
      if (user == terms.end() || (test && test != (*user)->operands[0]))
        return nullptr;
      test = (*user)->operands[0];
    }
    return s.cluster == 1 && !m.sumOverBatch && !needsFold(test) ? test : nullptr;
  }

  /// A count of the tiles that were not skipped, if any can be.
  ArrayPtr countMultiplied() {
    return findNeed() ? b.registers("multiplied", DType::I32, {}, integer(0)) : nullptr;
  }

  /// Unless the tile is skipped, runs `body` with the number of those that went through the ring
  /// before it.
  void ifMultiplied(const ArrayPtr &count, const Expr &round, const Expr &number,
                    function_ref<void(const Expr &earlier)> body) {
    if (!count)
      return body(round);
    const Generator::Scope scope(m.generator);
    m.generator.moveTo(m.locateTile(number, rank));
    b.when(m.generator.evaluate(findNeed()), [&] {
      body(b.letIndex("earlier", read({count, {}}), 0, m.walk.countTiles() - 1));
      update(b, {count, {}}, Op::Add, integer(1));
    });
  }

  void buildLoader() {
    b.comment(gathers ? "These warps keep the ring of slices full."
                      : "One thread keeps the ring of slices full.");
    claimRegisters(&Registers::loader);
    b.when(gathers ? boolean(true) : allOf(equal(b.thread(), firstLoader)), [&] {
      const Expr loader = letBelow(b, "loader", b.thread() - firstLoader, loaders);
      const ArrayPtr done = countMultiplied();
      m.walk.forEach(b, [&](const Expr &round, const Expr &number) {
        ifMultiplied(done, round, number, [&](const Expr &earlier) {
          loadTile(m.locateTile(number, rank), earlier, loader);
        });
      });
      if (gathers) {
        b.call(Intrinsic::AsyncCommit);
        b.call(Intrinsic::AsyncWait, {}, {integer(0)});
      }
      if (s.cluster > 1)
        awaitLastReleases();
    });
  }

  /// A block must stay until no other can signal it.
  void awaitLastReleases() {
    b.comment("Stay until the other blocks are done with every stage.");
    const Expr rounds = ceilDiv(m.walk.countTiles() - floorDiv(b.block(), s.cluster),
                                floorDiv(b.getKernel().grid, s.cluster));
    const Expr steps = b.letIndex("steps", maxOf(rounds, 0) * m.countSlices());
    b.loop("step", steps, steps + s.stages, 1,
           [&](const Expr &step) { slices.awaitFree(slices.turnOf(step)); });
  }

  /// Starts to multiply a slice. If `earlier` is 0, what was in `sums` is dropped.
  void multiply(const ArrayPtr &sums, const Expr &warp, const Expr &step, const Expr &earlier) {
    // The assembler wants each instruction to fit in the registers that a thread starts with.
    const int64_t piece = registersFor(width) <= launchRegisters() ? width : width / 2;
    const int64_t deep = stepDepth(left.array->type);
    const BarrierPipeline::Turn turn = slices.letTurn("stage", step);
    slices.awaitFull(turn);
    if (gathers)
      b.call(Intrinsic::ProxyFence);
    b.call(Intrinsic::WarpgroupFence);
    unrolled(b, "k", s.tileDepth / deep, "j", width / piece, [&](const Expr &k, const Expr &j) {
      b.call(Intrinsic::WarpgroupMma,
             {{sums, {j * (piece / 2)}},
              left.at(turn.stage, floorDiv(warp, 4) * 64, k * deep),
              right.at(turn.stage, j * piece, k * deep)},
             {integer(piece), boolean(left.transposed), boolean(right.transposed),
              allOf(less(0, earlier + k))});
    });
    b.call(Intrinsic::WarpgroupCommit);
  }

  using Release = function_ref<void(const Expr &step)>;

  /// A slice is released once the next has started, so the tensor cores never wait.
  void sumTile(const ArrayPtr &sums, const Expr &warp, const Expr &first, Release release) {
    b.loop("slice", 0, m.countSlices(), 1, [&](const Expr &slice) {
      const Expr step = b.letIndex("step", first + slice);
      multiply(sums, warp, step, slice);
      b.call(Intrinsic::WarpgroupWait, {}, {integer(1)});
      b.when(less(0, slice), [&] { release(step + s.stages - 1); });
    });
    b.call(Intrinsic::WarpgroupWait, {{sums, {0}}}, {integer(0)});
    release(first + m.countSlices() + s.stages - 1);
  }

  /// While one warpgroup adds, the other has the tensor cores.
  void sumTileBySlices(const ArrayPtr &sums, const Expr &warp, const Expr &first, Release release,
                       const Point &tile) {
    b.unrolled("i", width / 2, [&](const Expr &i) { b.assign({sums, {i}}, zeroOf(sums->type)); });
    b.loop("slice", 0, m.countSlices(), 1, [&](const Expr &slice) {
      const Expr step = b.letIndex("step", first + slice);
      const ArrayPtr ofSlice = b.registers("slice_sums", sumTypeOf(left.array->type), {width / 2});
      std::optional<Fragment> scales;
      if (m.sumOverBatch)
        scales.emplace(m.fetchScales(tile.moved(Axis::Batch, slice), warp * 16, width));
      multiply(ofSlice, warp, step, 0);
      b.call(Intrinsic::WarpgroupWait, {{ofSlice, {0}}}, {integer(0)});
      release(step);
      if (scales)
        return m.addScaled(
            *scales,
            [&](const Expr &i) {
              return Address{sums, {i}};
            },
            [&](const Expr &i) {
              return Address{ofSlice, {i}};
            });
      b.unrolled("i", width / 2, [&](const Expr &i) {
        update(b, {sums, {i}}, Op::Add, read({ofSlice, {i}}));
      });
    });
  }

  void buildMultipliers(const Expr &anyWarp) {
    labelProducts(m.generator, "Each of these warpgroups multiplies 64 rows of the tile.");
    claimRegisters(&Registers::multiplier);
    const Expr warp = letBelow(b, "multiplier", anyWarp, 4 * multipliers);
    const Expr lane = b.letIndex("lane", floorMod(b.thread(), WarpSize));
    // Nothing reads these zeros, but without them NVRTC 12.8 makes each wgmma wait for the last.
    const DType type = m.sumOverBatch ? m.sumOverBatch->type : sumTypeOf(left.array->type);
    auto makeSums = [&] { return b.registers("sums", type, {width / 2}, zeroOf(type)); };
    const ArrayPtr lasting = finished ? makeSums() : nullptr;
    // A lane tells the block of its number, if that one loads for this.
    const int64_t down = s.getClusterRows();
    Value tells = allOf(less(lane, s.cluster));
    if (down > 1 && s.clusterColumns > 1) {
      const Value sameRow = allOf(equal(floorMod(lane, down), floorMod(rank, down)));
      const Value sameColumn = allOf(equal(floorDiv(lane, down), floorDiv(rank, down)));
      tells =
          b.let("tells", kir::apply(Op::And, {tells, kir::apply(Op::Or, {sameRow, sameColumn})}));
    }
    auto release = [&](const Expr &step) {
      b.when(tells, [&] {
        b.call(Intrinsic::BarrierArrive, slices.free(slices.turnOf(step)),
               s.cluster > 1 ? SmallVector<Value>{integer(lane)} : SmallVector<Value>());
      });
    };

    const ArrayPtr done = countMultiplied();
    m.walk.forEach(b, [&](const Expr &round, const Expr &number) {
      // Sums that end with their tile leave their registers to the epilogue.
      const ArrayPtr sums = lasting ? lasting : makeSums();
      ifMultiplied(done, round, number, [&](const Expr &earlier) {
        if (s.promotes)
          sumTileBySlices(sums, warp, earlier * m.countSlices(), release,
                          m.sumOverBatch ? m.locateTile(number, rank) : Point());
        else
          sumTile(sums, warp, earlier * m.countSlices(), release);
      });

      if (!finished)
        return finishInRegisters(sums, m.locateTile(number, rank), warp * 16, lane);
      b.comment("Hand the tile over.");
      tiles.awaitFree(tiles.turnOf(round));
      handOver(sums, warp * 16, lane);
      b.call(Intrinsic::BarrierArrive, tiles.full(tiles.turnOf(round)));
    });
  }

  void finishInRegisters(const ArrayPtr &sums, const Point &tile, const Expr &row,
                         const Expr &lane) {
    labelEpilogue(m.generator);
    b.unrolled("span", s.tileColumns / s.span, [&](const Expr &span) {
      m.finishAccumulators(
          tile.moved(Axis::Column, span * s.span), row, lane, [&](unsigned p, const Expr &i) {
            return read({sums, {int64_t(p) * (s.tileColumns / 2) + span * (s.span / 2) + i}});
          });
    });
  }

  void handOver(const ArrayPtr &sums, const Expr &row, const Expr &lane) {
    if (finished->type != sums->type)
      return b.unrolled("j", width / 16, [&](const Expr &j) {
        b.call(Intrinsic::StoreMatrices,
               {{finished, {row + floorMod(lane, 16), j * 16 + floorDiv(lane, 16) * 8}},
                {sums, {j * 8}}});
      });
    writeAccumulators(
        b, width, lane,
        [&](const Expr &i) {
          return Address{sums, {i}};
        },
        [&](const Expr &i, const Expr &j) {
          return Address{finished, {row + i, j}};
        });
  }

  void buildStorers() {
    labelEpilogue(m.generator);
    claimRegisters(&Registers::storer);
    const int64_t threads = s.storeWarps * WarpSize;
    const Expr thread = letBelow(b, "storer", b.thread() - multipliers * Warpgroup, threads);
    // Threads that fold had better share a row with few others; those that only store, whole lines.
    const bool folds = m.group.reduces(Axis::Column);
    auto [rows, columns] = shareAmong(thread, threads, Axis::Row, s.tileRows, Axis::Column,
                                      folds ? 32 : s.tileColumns, folds ? 8 : m.storeVector);
    // So many vectors are in flight in a thread, where the epilogue loads any.
    const int64_t inFlight = folds ? 1 : s.unroll / llvm::PowerOf2Ceil(columns.runs);
    const int64_t perStep = std::gcd(std::max<int64_t>(inFlight, 1), rows.runs),
                  steps = rows.runs / perStep;
    rows.runs = perStep;
    if (folds)
      columns.runs = std::min<int64_t>(s.unroll, s.span / columns.stride);

    m.walk.forEach(b, [&, rows = rows, columns = columns](const Expr &round, const Expr &number) {
      const Point tile = m.locateTile(number, rank);
      tiles.awaitFull(tiles.turnOf(round));
      b.loop("step", 0, steps, 1, [&](const Expr &step) {
        Spread now = rows;
        now.first += step * perStep * rows.stride;
        b.loop("span", 0, s.tileColumns / s.span, 1,
               [&](const Expr &span) { finishSpan(tile, now, span * s.span, columns); });
      });
      b.call(Intrinsic::BarrierArrive, tiles.free(tiles.turnOf(round)));
    });
  }

  /// Reads `rows` of the span at column `first` of the finished tile, `columns` at a time.
  void finishSpan(const Point &tile, const Spread &rows, const Expr &first, const Spread &columns) {
    const int64_t reach = columns.runs * columns.stride, team = columns.stride / columns.width;
    auto readPiece = [&](const Expr &start) {
      return m.readResults(
          tile.moved(Axis::Column, start), rows, columns,
          [&](unsigned p, const Expr &row, const Expr &column) {
            return Address{finished, {row, int64_t(p) * s.tileColumns + start + column}};
          });
    };
    m.finish(tile.moved(Axis::Column, first), rows, {int(team), 1, floorMod(b.thread(), team)},
             [&](function_ref<void(Fragment &)> use) {
               b.loop("piece", 0, s.span / reach, 1, [&](const Expr &piece) {
                 Fragment results = readPiece(first + piece * reach);
                 use(results);
               });
             });
  }

  MatmulBuilder &m;
  Builder &b;
  const MatmulSchedule &s;
  const int64_t multipliers, width;
  const Ring left, right;
  const bool gathers;
  const int64_t firstLoader, loaders;
  ArrayPtr finished;
  BarrierPipeline slices, tiles;
  Expr rank;
};

} // namespace

void buildWgmmaLoop(MatmulBuilder &m) { WgmmaLoop(m).build(); }

} // namespace tcc::matmul
