// Each detector is tripped by a kernel that is broken on purpose.

#include "KernelTest.h"

using namespace tcc;
using namespace tcc::kir;

using DetectorTest = KernelTest;

TEST_F(DetectorTest, AFaultNamesTheKernelTheThreadAndTheLine) {
  launch(2, 64);
  use(at(input(100), block * 64 + thread));
  EXPECT_EQ(run(), "out-of-bounds access in kernel 'k', block 1, thread 36, at f.tx:2: "
                   "reads x[100], outside [0, 100)\n    y = x + 1");
}

TEST_F(DetectorTest, AReversedBufferEndsAtItsFirstElement) {
  launch(1, 32);
  ArrayPtr x = input(32);
  plan.buffers.back().strides = {-1};
  use(at(x, thread));
  EXPECT_TRUE(stopsWith({"thread 1,", "reads x[1], outside [-31, 1)"}));
}

TEST_F(DetectorTest, AVectorPassesTheEnd) {
  launch(1, 2);
  b->copy({{result(6), {thread * 4}}, {b->registers("v", F32, {4}), {0}}, 4});
  EXPECT_TRUE(stopsWith({"out-of-bounds", "thread 1,", "writes y[6]"}));
}

TEST_F(DetectorTest, AWriteFallsBetweenTheElementsOfAStridedResult) {
  launch(1, 4);
  ArrayPtr y = result(8);
  plan.buffers.back().shape = {4};
  plan.buffers.back().strides = {2};
  b->assign({y, {thread}}, real(0));
  EXPECT_TRUE(stopsWith({"out-of-bounds", "y[1], which lies between"}));
}

TEST_F(DetectorTest, ASharedIndexLeavesItsAxisButNotTheArray) {
  launch(1, 9);
  b->assign({b->shared("tile", F32, {4, 8}, 1), {0, thread}}, real(0));
  EXPECT_TRUE(stopsWith({"out-of-bounds", "thread 8,", "'tile' is 8, outside [0, 7]"}));
}

TEST_F(DetectorTest, ARegisterIndexLeavesItsArray) {
  launch(1, 32);
  ArrayPtr v = b->registers("v", F32, {4});
  b->unrolled("i", 5, [&](const Expr &i) { b->assign({v, {i}}, real(0)); });
  EXPECT_TRUE(stopsWith({"out-of-bounds", "'v' is 4"}));
}

TEST_F(DetectorTest, AVectorIsMisaligned) {
  launch(1, 2);
  b->copy({{b->registers("v", F32, {4}), {0}}, {input(16), {thread * 6}}, 4});
  EXPECT_TRUE(stopsWith({"misaligned", "thread 1,", "16 bytes at x[6]"}));
}

TEST_F(DetectorTest, AlignmentIsWhatTheBufferDeclaresAndNotWhatTheHostHappensToHave) {
  launch(1, 1);
  b->copy({{b->registers("v", F32, {4}), {0}}, {input(16), {0}}, 4});
  plan.buffers.back().alignment = 8;
  EXPECT_TRUE(stopsWith({"misaligned", "only known to be aligned to 8"}));
}

TEST_F(DetectorTest, PaddingMisalignsASharedVector) {
  launch(1, 2);
  b->copy(
      {{b->shared("tile", F32, {2, 4}, 1), {thread, 0}}, {b->registers("v", F32, {4}), {0}}, 4});
  EXPECT_TRUE(stopsWith({"misaligned", "tile[1, 0]"}));
}

TEST_F(DetectorTest, WhatAnEarlierBlockLeftInSharedMemoryIsUnwritten) {
  launch(2, 1);
  ArrayPtr s = b->shared("s", F32, {1});
  b->when(equal(block, 0), [&] { b->assign({s, {0}}, real(1)); });
  use(at(s, 0));
  EXPECT_TRUE(stopsWith({"unwritten", "block 1,", "reads s[0]"}));
}

TEST_F(DetectorTest, WorkspaceStartsUnwritten) {
  launch(1, 1);
  b->call(AtomicAdd, {{scratch(1), {0}}}, {real(1)});
  EXPECT_TRUE(stopsWith({"unwritten", "adds to w[0]"}));
}

TEST_F(DetectorTest, AResultStartsUnwritten) {
  launch(1, 1);
  use(at(result(1), 0));
  EXPECT_TRUE(stopsWith({"unwritten", "reads y[0]"}));
}

TEST_F(DetectorTest, AResultElementIsNeverWritten) {
  launch(1, 32);
  b->assign({result(33), {thread}}, real(0));
  EXPECT_TRUE(stopsWith({"no kernel writes y[32]"}));
}

TEST_F(DetectorTest, ASharedReadLacksABarrierAfterTheWrite) {
  launch(1, 64);
  ArrayPtr s = b->shared("s", F32, {64});
  b->assign({s, {thread}}, real(0));
  b->call(WarpBarrier);
  b->setLocation({3, 1});
  use(at(s, floorMod(thread + 1, 32)));
  EXPECT_TRUE(stopsWith({"shared-memory race", "thread 32, at f.tx:3",
                         "s[1], which was written by block 0, thread 1, at f.tx:2"}));
}

TEST_F(DetectorTest, ASharedWriteLacksABarrierAfterTheReads) {
  launch(1, 32);
  ArrayPtr s = b->shared("s", F32, {1});
  b->loop("i", 0, 2, 1, [&](const Expr &) {
    b->when(equal(thread, 31), [&] { b->assign({s, {0}}, real(0)); });
    b->call(BlockBarrier);
    use(at(s, 0));
  });
  EXPECT_TRUE(stopsWith({"shared-memory race", "writes s[0], which was read by several lanes"}));
}

TEST_F(DetectorTest, TwoLanesWriteOneSharedElement) {
  launch(1, 32);
  b->assign({b->shared("s", F32, {16}), {floorDiv(thread, 2)}}, real(0));
  EXPECT_TRUE(stopsWith({"shared-memory race", "thread 1,", "written by block 0, thread 0"}));
}

TEST_F(DetectorTest, ABlockBarrierDoesNotOrderOtherBlocks) {
  launch(2, 1);
  ArrayPtr w = scratch(2);
  b->assign({w, {block}}, real(0));
  b->call(BlockBarrier);
  use(at(w, 0));
  EXPECT_TRUE(stopsWith({"global-memory race", "block 1,", "written by block 0"}));
}

TEST_F(DetectorTest, AnAtomicRacesWithAPlainRead) {
  launch(1, 2);
  ArrayPtr w = scratch(1);
  plan.steps = {ZeroFill{w->buffer}};
  b->call(AtomicAdd, {{w, {0}}}, {real(1)});
  use(at(w, 0));
  EXPECT_TRUE(stopsWith({"global-memory race", "added to by block 0, thread 1"}));
}

TEST_F(DetectorTest, AResultAndTheInputThatItAliasesAreOneMemory) {
  launch(1, 32);
  ArrayPtr x = input(32), y = result(32);
  plan.buffers.back().aliasOf = x->buffer;
  b->assign({y, {thread}}, at(x, 31 - thread));
  EXPECT_TRUE(
      stopsWith({"global-memory race", "writes y[0], which was read by block 0, thread 31"}));
}

TEST_F(DetectorTest, AnInputIsReadAfterItsAliasIsWritten) {
  launch(1, 1);
  ArrayPtr x = input(1), y = result(1);
  plan.buffers.back().aliasOf = x->buffer;
  b->assign({y, {0}}, real(1));
  use(at(x, 0));
  EXPECT_TRUE(stopsWith({"overwritten input", "x[0]"}));
}

TEST_F(DetectorTest, SomeLanesSkipABarrier) {
  launch(1, 32);
  b->when(less(thread, 20), [&] { b->call(BlockBarrier); });
  EXPECT_TRUE(stopsWith({"divergence", "without thread 20, which took another path"}));
}

TEST_F(DetectorTest, AWarpReturnsBeforeABarrier) {
  launch(1, 64);
  b->returnIf(less(31, thread));
  b->call(BlockBarrier);
  EXPECT_TRUE(stopsWith({"divergence", "block_barrier", "thread 32 has ended"}));
}

TEST_F(DetectorTest, WarpsWaitAtDifferentBarriers) {
  launch(1, 64);
  auto barrier = [&] { b->call(BlockBarrier); };
  b->when(less(thread, 32), barrier, barrier);
  EXPECT_TRUE(stopsWith({"divergence", "thread 32,", "wait at another"}));
}

TEST_F(DetectorTest, ALaneHasReturnedBeforeAShuffle) {
  launch(1, 32);
  b->returnIf(equal(thread, 7));
  use(shuffleFrom(real(1), integer(0)));
  EXPECT_TRUE(stopsWith({"divergence", "a shuffle without thread 7, which has returned"}));
}

TEST_F(DetectorTest, AVariableLeavesItsBounds) {
  launch(1, 32);
  use(integer(b->letIndex("row", at(input(32, I32), thread), 0, 9)));
  EXPECT_TRUE(stopsWith({"variable out of bounds", "thread 10,", "'row' is 10, outside [0, 9]"}));
}

TEST_F(DetectorTest, AnIndexLeaves32BitsUnlessTheKernelIsWide) {
  launch(3, 1);
  b->getKernel().wideIndices = true;
  ArrayPtr y = result(3, I64);
  b->assign({y, {block}}, integer(block * (1 << 30), I64));
  EXPECT_TRUE(gives(y, [](int i) { return i * 0x1p30; }));
  std::get<Kernel>(plan.steps[0]).wideIndices = false;
  EXPECT_TRUE(stopsWith({"index overflow", "block 2,", "is 2147483648"}));
}

TEST_F(DetectorTest, ALoopsLastStepLeaves32Bits) {
  launch(1, 1);
  b->loop("i", 0, INT32_MAX, 1 << 30, [&](const Expr &i) { use(integer(i)); });
  EXPECT_TRUE(stopsWith({"index overflow", "is 2147483648"}));
}

TEST_F(DetectorTest, GlobalMemoryIsReadBeforeThePriorKernelHasEnded) {
  launch(1, 1);
  b->getKernel().dependentLaunch = true;
  use(at(input(1), 0));
  b->call(AwaitPriorKernel);
  EXPECT_TRUE(stopsWith({"reads x[0] before it has waited for the prior kernel"}));
}

TEST_F(DetectorTest, AGridBarriersCounterWasNotCleared) {
  launch(2, 32);
  b->getKernel().cooperative = true;
  b->call(GridBarrier, {{scratch(1, I32), {0}}});
  EXPECT_TRUE(stopsWith({"unwritten", "w[0]"}));
}

TEST_F(DetectorTest, ACooperativeGridDoesNotFit) {
  launch(2 * 132 + 1, 1024);
  b->getKernel().cooperative = true;
  EXPECT_TRUE(stopsWith({"cooperative grid of 265 blocks, where 264 fit"}));
}

class ClusterDetectorTest : public KernelTest {
protected:
  ClusterDetectorTest() {
    launch(2, 32, 2);
    s = b->shared("s", F32, {32});
    arrived = {b->shared("arrived", I64, {1}), {0}};
    b->when(equal(thread, 0), [&] { b->call(BarrierInit, arrived, {integer(1)}); });
  }
  void meet() {
    b->call(ClusterStart);
    b->call(ClusterWait);
  }
  void send(int from) {
    b->when(equal(block, from), [&] {
      b->call(ClusterStore, {{s, {thread}}, arrived}, {real(1), integer(1 - from)});
    });
  }
  ArrayPtr s;
  Address arrived;
};

TEST_F(ClusterDetectorTest, ThePeerMayNotHaveStarted) {
  send(0);
  meet();
  EXPECT_TRUE(stopsWith({"block 1, which may not have started"}));
}

TEST_F(ClusterDetectorTest, ThePeerHasEnded) {
  meet();
  send(0);
  EXPECT_TRUE(stopsWith({"block 1, which has ended"}));
}

TEST_F(ClusterDetectorTest, ThePeerMayEndFirst) {
  meet();
  send(1);
  EXPECT_TRUE(stopsWith({"may end before an access to its shared memory by block 1"}));
}

TEST_F(ClusterDetectorTest, OnlyTheMbarrierOrdersASend) {
  meet();
  send(0);
  meet();
  b->when(equal(block, 1), [&] { use(at(s, thread)); });
  EXPECT_TRUE(stopsWith({"shared-memory race", "copy by block 0"}));
}

TEST_F(ClusterDetectorTest, ArrivalsAndWaitsMustAlternate) {
  b->call(ClusterStart);
  meet();
  EXPECT_TRUE(stopsWith({"twice with no wait"}));
}
