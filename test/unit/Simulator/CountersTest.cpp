// Sectors, wavefronts and the sampling that scales them.

#include "KernelTest.h"

using namespace tcc;
using namespace tcc::kir;

namespace {

class CountersTest : public KernelTest {
protected:
  /// The wavefronts and the conflicts of one warp's load of `width` floats at `index(thread)`.
  std::pair<double, double> loadShared(int width, function_ref<Expr(Expr)> index) {
    launch(1, 32);
    b->copy({{b->registers("v", F32, {width}), {0}},
             {b->shared("s", F32, {4096}), {index(thread)}},
             width});
    SharedTraffic traffic = count().sharedLoads;
    return {traffic.wavefronts, traffic.getConflicts()};
  }
};

TEST_F(CountersTest, StridesWasteSectors) {
  for (auto [stride, sectors] : {std::pair(0, 1), {1, 4}, {2, 8}, {8, 32}, {100, 32}}) {
    launch(1, 32);
    use(at(input(4000), thread * stride));
    GlobalTraffic loads = total(count().loads);
    EXPECT_EQ(loads.requests, 1);
    EXPECT_EQ(loads.sectors, sectors);
    EXPECT_EQ(loads.usefulBytes, stride ? 128 : 4);
  }
}

TEST_F(CountersTest, AnUnalignedCopyIsCutIntoAlignedPieces) {
  // By the offset in 2-byte elements: the loads and the stores that move 16 bytes.
  for (auto [offset, loads, stores] : {std::tuple(0, 1, 1), {4, 2, 2}, {2, 4, 3}, {1, 5, 5}}) {
    launch(1, 32);
    ArrayPtr v = b->registers("v", BF16, {8});
    b->copy({{v, {0}}, {input(300, BF16), {thread * 8 + offset}}, 8, false});
    b->copy({{result(300, BF16), {thread * 8 + offset}}, {v, {0}}, 8, false});
    Counters counters = count();
    EXPECT_EQ(total(counters.loads).requests, loads);
    EXPECT_EQ(total(counters.stores).requests, stores);
    EXPECT_EQ(total(counters.stores).usefulBytes, 512);
  }
}

TEST_F(CountersTest, ATensorThatIsKnownToBeMisalignedIsCountedSo) {
  launch(1, 32);
  use(at(input(32), thread));
  plan.buffers.back().alignment = 4;
  EXPECT_EQ(total(count().loads).sectors, 5);
}

TEST_F(CountersTest, BanksConflictAmongTheLanesServedTogether) {
  using Cost = std::pair<double, double>;
  EXPECT_EQ(loadShared(1, [](Expr t) { return t * 33; }), Cost(1, 0));
  EXPECT_EQ(loadShared(1, [](Expr t) { return t * 32; }), Cost(32, 31));
  EXPECT_EQ(loadShared(1, [](Expr t) { return floorDiv(t, 16) * 64; }), Cost(2, 1));
  EXPECT_EQ(loadShared(2, [](Expr t) { return t * 2; }), Cost(2, 0));
  EXPECT_EQ(loadShared(4, [](Expr t) { return t * 4; }), Cost(4, 0));
  EXPECT_EQ(loadShared(4, [](Expr t) { return t * 8; }), Cost(8, 4));
  EXPECT_EQ(loadShared(4, [](Expr t) { return floorDiv(t, 2) * 4; }), Cost(2, 0));
}

TEST_F(CountersTest, SwizzlingFreesAColumnOfConflicts) {
  for (bool isSwizzled : {false, true}) {
    launch(1, 32);
    ArrayPtr s = isSwizzled ? swizzled("s", F16, {32, 64}) : b->shared("s", F16, {32, 64});
    b->call(LoadMatrices, {{b->registers("v", F16, {8}), {0}}, {s, {thread, 8}}}, {flag(false)});
    EXPECT_EQ(count().bankConflictWays, isSwizzled ? 1 : 8);
  }
}

TEST_F(CountersTest, ASampleScalesToAnySizeAndKeepsTheRaggedEdges) {
  // Rows of an odd length start at each of a sector's 8 offsets in turn.
  constexpr int64_t Rows = 800'000, Length = 1'000'001;
  launch(Rows, 32);
  b->getKernel().wideIndices = true;
  ArrayPtr x = input(Rows * Length);
  b->loop("i", thread, Length, 32, [&](const Expr &i) { use(at(x, block * Length + i)); });
  Counters counters = count();
  GlobalTraffic loads = total(counters.loads);
  EXPECT_TRUE(counters.isSampled);
  EXPECT_NEAR(loads.usefulBytes, 4.0 * Rows * Length, 1e3);
  EXPECT_NEAR(loads.sectors / loads.requests, 4 + 7.0 / 8, 1e-3);
}

TEST_F(CountersTest, OnlyAnIndexFromMemoryDependsOnData) {
  for (bool isLoaded : {false, true}) {
    launch(1, 32);
    ArrayPtr x = input(32, I32);
    Value value = b->let("value", isLoaded ? at(x, thread) : integer(thread));
    use(at(x, b->letIndex("row", shuffleFrom(value, integer(0)), 0, 31)));
    EXPECT_EQ(count().dependsOnData, isLoaded);
  }
}

TEST_F(CountersTest, DeepLoopsAreSampledCoarselyRatherThanSlowly) {
  launch(1, 32);
  ArrayPtr x = input(32);
  std::function<void(int)> nest = [&](int depth) {
    if (depth == 0)
      return use(at(x, thread));
    b->loop("i", 0, 100, 1, [&](const Expr &) { nest(depth - 1); });
  };
  nest(8);
  EXPECT_NEAR(total(count(100'000).loads).requests / 1e16, 1, 1e-9);
}

} // namespace
