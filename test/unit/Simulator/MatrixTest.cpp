// The asynchronous copies and the tensor cores: whole matmuls that give the right product, and the
// same with one step of their protocol left out.

#include "KernelTest.h"

using namespace tcc;
using namespace tcc::kir;

namespace {

double entryOfA(int i, int k) { return (i * 7 + k * 3) % 5 - 2; }
double entryOfB(int j, int k) { return (j * 5 + k * k) % 7 - 3; }

double product(int i, int j, int depth) {
  double sum = 0;
  for (int k = 0; k < depth; ++k)
    sum += entryOfA(i, k) * entryOfB(j, k);
  return sum;
}

/// y[16][16] = A[16][K] * B[16][K]^T by one warp, where a row of K elements is 32 bytes.
class MmaTest : public KernelTest {
protected:
  ArrayPtr stage(ArrayPtr source, int64_t pitch) {
    ArrayPtr tile = b->shared("tile", source->type, {16, pitch});
    b->call(AsyncCopy,
            {{tile, {floorDiv(thread, 2), floorMod(thread, 2) * (pitch / 2)}},
             {source, {thread * (pitch / 2)}}},
            {integer(16), integer(16)});
    b->call(AsyncCommit);
    return tile;
  }

  ArrayPtr build(DType type, bool isTransposed = false, int pending = 0, bool hasBarrier = true) {
    launch(1, 32);
    const int k = 32 / byteSize(type), half = k / 2;
    const DType sumType = isFloat(type) ? F32 : I32;
    ArrayPtr a = stage(input(16 * k, type, [&](int n) { return entryOfA(n / k, n % k); }), k);
    ArrayPtr bs =
        stage(input(16 * k, type,
                    [&](int n) {
                      return isTransposed ? entryOfB(n % 16, n / 16) : entryOfB(n / k, n % k);
                    }),
              k);
    b->call(AsyncWait, {}, {integer(pending)});
    if (hasBarrier)
      b->call(WarpBarrier);

    ArrayPtr af = b->registers("a", type, {half}), bf = b->registers("b", type, {half});
    Index down{floorMod(thread, 16), floorDiv(thread, 16) * half};
    Index across{floorMod(thread, 8) + floorDiv(thread, 16) * 8,
                 floorMod(floorDiv(thread, 8), 2) * half};
    b->call(LoadMatrices, {{af, {0}}, {a, down}}, {flag(false)});
    b->call(LoadMatrices, {{bf, {0}}, {bs, isTransposed ? down : across}}, {flag(isTransposed)});

    ArrayPtr d = b->registers("d", sumType, {2, 4}, real(1, sumType)), y = result(256, sumType);
    b->unrolled("j", 2, [&](const Expr &j) {
      b->call(Mma, {{d, {j, 0}}, {af, {0}}, {bf, {j * (half / 2)}}});
      for (int row = 0; row < 2; ++row)
        b->copy({{y, {(floorDiv(thread, 4) + row * 8) * 16 + j * 8 + floorMod(thread, 4) * 2}},
                 {d, {j, row * 2}},
                 2});
    });
    return y;
  }
};

class MmaTypeTest : public MmaTest, public testing::WithParamInterface<DType> {};

TEST_P(MmaTypeTest, GivesTheProduct) {
  EXPECT_TRUE(gives(build(GetParam()),
                    [](int n) { return 1 + product(n / 16, n % 16, 32 / byteSize(GetParam())); }));
}

INSTANTIATE_TEST_SUITE_P(Operands, MmaTypeTest,
                         testing::Values(DType::I8, DType::F8E4M3, DType::F8E5M2, DType::F16,
                                         DType::BF16, DType::F32));

TEST_F(MmaTest, LoadsATransposedOperand) {
  EXPECT_TRUE(gives(build(BF16, true), [](int n) { return 1 + product(n / 16, n % 16, 16); }));
}

TEST_F(MmaTest, ACopyIsStillInFlight) {
  build(F16, false, 1);
  EXPECT_TRUE(stopsWith({"shared-memory race", "has not waited for"}));
}

TEST_F(MmaTest, AWaitCoversOnlyTheThreadsOwnCopies) {
  build(F16, false, 0, false);
  EXPECT_TRUE(stopsWith({"shared-memory race", "with no barrier between"}));
}

TEST_F(MmaTest, Tf32RoundsToNearest) {
  launch(1, 32);
  ArrayPtr a = b->registers("a", F32, {4}, real(1 + 0x1p-10 + 0x1.fp-11));
  ArrayPtr one = b->registers("one", F32, {2}, real(1)), d = b->registers("d", F32, {4}, real(0));
  b->call(Mma, {{d, {0}}, {a, {0}}, {one, {0}}});
  ArrayPtr y = result(32);
  b->assign({y, {thread}}, at(d, 0));
  EXPECT_TRUE(gives(y, [](int) { return 8 + 0x1p-6; }));
}

TEST_F(MmaTest, AShortAsyncCopyFillsWithZeros) {
  launch(1, 3);
  ArrayPtr s = b->shared("s", F32, {12}), y = result(12);
  b->call(AsyncCopy, {{s, {thread * 4}}, {input(6), {thread * 4}}},
          {integer(16), integer(16 - thread * 8)});
  b->call(AsyncCommit);
  b->call(AsyncWait, {}, {integer(0)});
  for (int i = 0; i < 4; ++i)
    b->assign({y, {thread * 4 + i}}, at(s, thread * 4 + i));
  EXPECT_TRUE(gives(y, [](int i) { return i < 6 ? i : 0; }));
}

TEST_F(MmaTest, StoreMatricesUndoesTheAccumulatorsLayout) {
  launch(1, 32);
  ArrayPtr d = b->registers("d", F32, {8}), s = b->shared("s", BF16, {16, 16});
  for (int i = 0; i < 8; ++i) {
    Expr row = floorDiv(thread, 4) + i / 2 % 2 * 8;
    b->assign({d, {i}},
              convert(integer(row * 16 + i / 4 * 8 + floorMod(thread, 4) * 2 + i % 2), F32));
  }
  b->call(StoreMatrices, {{s, {floorMod(thread, 16), floorDiv(thread, 16) * 8}}, {d, {0}}});
  b->call(WarpBarrier);
  ArrayPtr y = result(256, BF16);
  b->loop("i", thread, 256, 32, [&](const Expr &i) {
    b->assign({y, {i}}, read({s, {floorDiv(i, 16), floorMod(i, 16)}}));
  });
  EXPECT_TRUE(gives(y, [](int i) { return i; }));
}

/// y[128][128] = A[128][150] * B[128][150]^T by a cluster of two blocks, each with a producer warp
/// and a consumer warpgroup, and one stage. B is transposed, and each block multicasts half of it.
class WgmmaTest : public KernelTest {
protected:
  enum Flaw : uint8_t {
    None,
    InitUnsynchronised,
    TooFewBytes,
    TooManyBytes,
    NoWaitForFull,
    NoWaitForEmpty,
    NoFence,
    ReleasesEarly,
    ReadsEarly,
    EndsEarly,
    WritesOperand,
    PeeksWithNoFence,
    PeeksAndFences,
    GathersWithNoFence,
    GathersAndFences,
  };
  static constexpr int Depth = 150, Pitch = 152, Steps = 3, StageBytes = 3 * 64 * 128;

  ArrayPtr build(Flaw broken) {
    flaw = broken;
    launch(2, 256, 2);
    x = input(128 * Pitch, F16, [](int n) { return entryOfA(n / Pitch, n % Pitch); });
    ArrayPtr w = input(Depth * 128, F16, [](int n) { return entryOfB(n % 128, n / 128); });
    b->getKernel().tensorMaps = {{"a", {x, {0}}, {128, Depth}, {Pitch, 1}, {64, 64}},
                                 {"b", {w, {0}}, {Depth, 128}, {128, 1}, {64, 64}}};
    a = swizzled("a", F16, {64, 64});
    bs = swizzled("b", F16, {2, 64, 64});
    ArrayPtr barriers = b->shared("barriers", I64, {2}), y = result(128 * 128);
    full = {barriers, {0}};
    empty = {barriers, {1}};

    if (flaw == InitUnsynchronised)
      b->call(ClusterStart);
    b->when(equal(thread, 0), [&] {
      b->call(BarrierInit, full, {integer(gathers() ? 2 : 1)});
      b->call(BarrierInit, empty, {integer(8)});
    });
    if (flaw != InitUnsynchronised)
      b->call(ClusterStart);
    b->call(ClusterWait);
    b->when(equal(thread, 128), [&] { produce(); });
    b->when(less(thread, 128), [&] { consume(y); });
    return y;
  }

  bool gathers() const { return flaw == GathersWithNoFence || flaw == GathersAndFences; }

  void gather(const Expr &step) {
    b->loop("chunk", 0, 64 * 8, 1, [&](const Expr &chunk) {
      const Expr row = floorDiv(chunk, 8), column = floorMod(chunk, 8) * 8, k = step * 64 + column;
      b->call(AsyncCopy, {{a, {row, column}}, {x, {(block * 64 + row) * Pitch + k}}},
              {integer(16), integer(2 * minOf(maxOf(Depth - k, 0), 8))});
    });
    b->call(BarrierArriveAfterCopies, full);
  }

  void produce() {
    b->loop("step", 0, Steps, 1, [&](const Expr &step) {
      if (flaw == NoWaitForEmpty)
        b->call(BarrierWait, full, {integer(floorMod(step + 1, 2))});
      else
        b->call(BarrierWait, empty, {integer(floorMod(step + 1, 2))});
      int error = flaw == TooFewBytes || gathers() ? -8192 : flaw == TooManyBytes ? 16 : 0;
      b->call(BarrierExpect, full, {integer(StageBytes + error)});
      if (gathers())
        gather(step);
      else
        b->call(TensorLoad, {{a, {0, 0}}, full},
                {integer(0), integer(0), integer(block * 64), integer(step * 64)});
      b->call(TensorLoad, {{bs, {block, 0, 0}}, full},
              {integer(1), integer(3), integer(step * 64), integer(block * 64)});
    });
    // The block must outlast the other's last arrivals.
    if (flaw != EndsEarly)
      b->call(BarrierWait, empty, {integer((Steps + 1) % 2)});
  }

  void consume(const ArrayPtr &y) {
    const Expr lane = floorMod(thread, 32);
    ArrayPtr d = b->registers("d", F32, {64});
    auto release = [&] {
      b->when(less(lane, 2), [&] { b->call(BarrierArrive, empty, {integer(lane)}); });
    };
    b->loop("step", 0, Steps, 1, [&](const Expr &step) {
      if (flaw != NoWaitForFull)
        b->call(BarrierWait, full, {integer(floorMod(step, 2))});
      if (flaw == WritesOperand)
        b->when(equal(thread, 0), [&] { b->assign({a, {0, 0}}, read({a, {0, 1}})); });
      if (flaw == PeeksWithNoFence || flaw == PeeksAndFences)
        use(convert(read({a, {0, 0}}), F32));
      if (flaw == PeeksAndFences || flaw == GathersAndFences)
        b->call(ProxyFence);
      if (flaw != NoFence)
        b->call(WarpgroupFence);
      b->unrolled("k", 4, [&](const Expr &k) {
        b->call(WarpgroupMma, {{d, {0}}, {a, {0, k * 16}}, {bs, {0, k * 16, 0}}},
                {integer(128), flag(false), flag(true), less(0, step + k)});
      });
      b->call(WarpgroupCommit);
      if (flaw == ReleasesEarly)
        release();
      if (flaw == ReadsEarly)
        use(at(d, 63));
      b->call(WarpgroupWait, {{d, {0}}}, {integer(0)});
      if (flaw != ReleasesEarly)
        release();
    });
    b->unrolled("i", 32, [&](const Expr &i) {
      Expr row = block * 64 + floorDiv(thread, 32) * 16 + floorDiv(lane, 4) + floorMod(i, 2) * 8;
      b->copy({{y, {row * 128 + floorDiv(i, 2) * 8 + floorMod(lane, 4) * 2}}, {d, {i * 2}}, 2});
    });
  }

  Flaw flaw = None;
  ArrayPtr x, a, bs;
  Address full, empty;
};

TEST_F(WgmmaTest, GivesTheProduct) {
  EXPECT_TRUE(gives(build(None), [](int n) { return product(n / 128, n % 128, Depth); }));
}

TEST_F(WgmmaTest, CountsEachByteOfTheOperandsOnce) {
  build(None);
  Counters counters = count();
  EXPECT_EQ(total(counters.loads).usefulBytes, 2 * 128 * Depth * 2);
  EXPECT_EQ(counters.tensorInstructions, 2 * 4 * Steps * 4);
}

TEST_F(WgmmaTest, ABarrierIsUsedBeforeItsInitIsVisible) {
  build(InitUnsynchronised);
  EXPECT_TRUE(stopsWith({"shared-memory race", "barriers["}));
}

TEST_F(WgmmaTest, ABarrierExpectsTooFewBytes) {
  build(TooFewBytes);
  EXPECT_TRUE(stopsWith({"has not waited for"}));
}

TEST_F(WgmmaTest, ABarrierExpectsTooManyBytes) {
  build(TooManyBytes);
  EXPECT_TRUE(stopsWith({"deadlock", "barrier_wait"}));
}

TEST_F(WgmmaTest, TheConsumerDoesNotWait) {
  build(NoWaitForFull);
  EXPECT_TRUE(stopsWith({"reads a[0, 0]"}));
}

TEST_F(WgmmaTest, TheProducerDoesNotWait) {
  build(NoWaitForEmpty);
  EXPECT_TRUE(stopsWith({"shared-memory race", "thread 128", "writes "}));
}

TEST_F(WgmmaTest, TheFenceIsMissing) {
  build(NoFence);
  EXPECT_TRUE(stopsWith({"'d' needs a fence"}));
}

TEST_F(WgmmaTest, AStageIsReleasedWhileItIsBeingRead) {
  build(ReleasesEarly);
  EXPECT_TRUE(stopsWith({"shared-memory race", "which was read"}));
}

TEST_F(WgmmaTest, AnOperandComesFromAnOrdinaryStore) {
  build(WritesOperand);
  EXPECT_TRUE(stopsWith({"shared-memory race", "a[0, 0]"}));
}

TEST_F(WgmmaTest, AStageIsRefilledAfterAnOrdinaryLoad) {
  build(PeeksWithNoFence);
  EXPECT_TRUE(stopsWith({"shared-memory race", "no proxy fence"}));
}

TEST_F(WgmmaTest, AProxyFenceOrdersThatLoad) {
  EXPECT_TRUE(gives(build(PeeksAndFences), [](int n) { return product(n / 128, n % 128, Depth); }));
}

TEST_F(WgmmaTest, AnOperandIsCopiedWithNoProxyFence) {
  build(GathersWithNoFence);
  EXPECT_TRUE(stopsWith({"a wgmma reads a[0, 0]", "no proxy fence"}));
}

TEST_F(WgmmaTest, AProxyFenceOrdersThatCopy) {
  EXPECT_TRUE(
      gives(build(GathersAndFences), [](int n) { return product(n / 128, n % 128, Depth); }));
}

TEST_F(WgmmaTest, AnAccumulatorIsReadWhileItIsBeingWritten) {
  build(ReadsEarly);
  EXPECT_TRUE(stopsWith({"uses 'd' before waiting"}));
}

TEST_F(WgmmaTest, ABlockEndsWhileItsPeerStillArrivesAtIt) {
  build(EndsEarly);
  EXPECT_TRUE(stopsWith({"shared-memory race", " end"}));
}

} // namespace
