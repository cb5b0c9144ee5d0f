// Correct kernels give the right values, and trip no detector.

#include "KernelTest.h"

using namespace tcc;
using namespace tcc::kir;

using ExecutionTest = KernelTest;

TEST_F(ExecutionTest, LanesPartAndMeetInLoopsAndBranches) {
  launch(3, 40);
  ArrayPtr y = result(120), sum = b->registers("sum", F32, {}, real(0));
  b->loop("i", block, thread, 3, [&](const Expr &i) {
    Value term = convert(integer(i), F32), old = read({sum, {}});
    b->when(
        equal(floorMod(i + thread, 2), 0),
        [&] {
          b->assign({sum, {}}, apply(Op::Add, {old, term}));
        },
        [&] {
          b->assign({sum, {}}, apply(Op::Sub, {old, real(1)}));
        });
  });
  b->assign({y, {block * 40 + thread}}, read({sum, {}}));
  EXPECT_TRUE(gives(y, [](int n) {
    int sum = 0;
    for (int i = n / 40; i < n % 40; i += 3)
      sum += (i + n % 40) % 2 == 0 ? i : -1;
    return sum;
  }));
}

TEST_F(ExecutionTest, AThreadMayReturnFromInsideALoop) {
  launch(1, 64);
  ArrayPtr y = result(64);
  b->loop("i", 0, 100, 1, [&](const Expr &i) {
    b->assign({y, {thread}}, convert(integer(i), F32));
    b->returnIf(equal(i, thread));
  });
  EXPECT_TRUE(gives(y, [](int i) { return i; }));
}

TEST_F(ExecutionTest, DivisionOfIndicesFloors) {
  plan.symbols = {{"N"}};
  sizes["N"] = 5;
  launch(1, 32);
  ArrayPtr y = result(32, I32);
  Expr n = Expr::symbol("N"), i = thread - 16;
  b->assign({y, {thread}}, integer(floorDiv(i, n) * 100 + floorMod(i, n) * 10 + floorDiv(i, 4)));
  EXPECT_TRUE(gives(y, [](int t) {
    return std::floor((t - 16) / 5.0) * 100 + (t + 4) % 5 * 10 + std::floor((t - 16) / 4.0);
  }));
}

TEST_F(ExecutionTest, SelectGuardsARead) {
  launch(1, 32);
  ArrayPtr x = input(5), y = result(32);
  b->assign({y, {thread}}, apply(Op::Select, {less(thread, 5), at(x, thread), real(-1)}));
  EXPECT_TRUE(gives(y, [](int i) { return i < 5 ? i : -1; }));
}

TEST_F(ExecutionTest, OnlyAnFmaFuses) {
  launch(1, 1);
  ArrayPtr y = result(2);
  Value a = at(input(1, F32, [](int) { return 1 + 0x1p-12; }), 0), c = real(-1 - 0x1p-11);
  b->assign({y, {0}}, apply(Op::Fma, {a, a, c}));
  b->assign({y, {1}}, apply(Op::Add, {apply(Op::Mul, {a, a}), c}));
  EXPECT_TRUE(gives(y, [](int i) { return i == 0 ? 0x1p-24 : 0; }));
}

TEST_F(ExecutionTest, BytesWrapAndCastsSaturate) {
  launch(1, 1);
  ArrayPtr y = result(4, I32), x = input(2, F32, [](int i) { return i ? NAN : 3e9; });
  Value byte = at(input(1, I8, [](int) { return -100; }), 0);
  b->assign({y, {0}}, convert(apply(Op::Add, {byte, byte}), I32));
  b->assign({y, {1}}, convert(convert(byte, U8), I32));
  b->assign({y, {2}}, convert(at(x, 0), I32));
  b->assign({y, {3}}, convert(at(x, 1), I32));
  EXPECT_TRUE(gives(y, [](int i) { return std::array{56, 156, INT32_MAX, 0}[i]; }));
}

TEST_F(ExecutionTest, AWindowLoadsZerosAndStoresNothingOutside) {
  launch(1, 4);
  ArrayPtr x = input(6), y = result(13, BF16), v = b->registers("v", F32, {4});
  b->copy({{v, {0}}, {x, {thread * 4 - 3}}, 4, false, 3 - thread * 4, 9 - thread * 4});
  b->copy({{y, {thread * 4}}, {v, {0}}, 4, true, {}, 13 - thread * 4});
  EXPECT_TRUE(gives(y, [](int i) { return i >= 3 && i < 9 ? i - 3 : 0; }));
}

TEST_F(ExecutionTest, AWindowMayCoverUnwrittenElementsThatAreNotUsed) {
  launch(1, 1);
  ArrayPtr w = scratch(4), y = result(1), v = b->registers("v", F32, {4});
  b->assign({w, {1}}, real(7));
  b->copy({{v, {0}}, {w, {0}}, 4, true, {}, 3});
  b->assign({y, {0}}, at(v, 1));
  EXPECT_TRUE(gives(y, [](int) { return 7; }));
}

TEST_F(ExecutionTest, ASumCrossesLanesWarpsAndACluster) {
  launch(4, 64, 2);
  ArrayPtr y = result(256), parts = b->shared("parts", F32, {2, 2});
  const Address arrived{b->shared("arrived", I64, {1}), {0}};
  b->when(equal(thread, 0), [&] {
    b->call(BarrierInit, arrived, {integer(1)});
    b->call(BarrierExpect, arrived, {integer(16)});
  });
  b->call(ClusterStart);
  Value sum = at(input(256), block * 64 + thread);
  for (int distance = 16; distance > 0; distance /= 2) {
    sum = b->let("sum", sum);
    sum = apply(Op::Add, {sum, shuffleXor(sum, integer(distance))});
  }
  sum = b->let("sum", sum);
  b->call(ClusterWait);
  b->when(less(floorMod(thread, 32), 2), [&] {
    b->call(ClusterStore, {{parts, {floorMod(block, 2), floorDiv(thread, 32)}}, arrived},
            {sum, integer(floorMod(thread, 32))});
  });
  b->call(BarrierWait, arrived, {integer(0)});
  sum = real(0);
  for (int i = 0; i < 4; ++i)
    sum = apply(Op::Add, {sum, read({parts, {i / 2, i % 2}})});
  b->assign({y, {block * 64 + thread}}, sum);
  EXPECT_TRUE(gives(y, [](int i) { return 127 * 64 + i / 128 * 128 * 128; }));
}

TEST_F(ExecutionTest, AtomicsAndAGridBarrierCombineBlocks) {
  launch(3, 32);
  b->getKernel().cooperative = true;
  ArrayPtr total = scratch(1), counter = scratch(1, I32), y = result(96);
  plan.steps = {ZeroFill{total->buffer}, ZeroFill{counter->buffer}};
  b->call(AtomicAdd, {{total, {0}}}, {real(2)});
  b->call(GridBarrier, {{counter, {0}}});
  b->assign({y, {block * 32 + thread}}, at(total, 0));
  EXPECT_TRUE(gives(y, [](int) { return 192; }));
}

TEST_F(ExecutionTest, AThreadMayOverwriteTheInputThatItHasRead) {
  launch(2, 32);
  ArrayPtr x = input(64), y = result(64);
  plan.buffers.back().aliasOf = x->buffer;
  b->assign({y, {block * 32 + thread}}, apply(Op::Neg, {at(x, block * 32 + thread)}));
  EXPECT_TRUE(gives(y, [](int i) { return -i; }));
}

TEST_F(ExecutionTest, WorkspaceIsSharedOnlyByBuffersThatAreNeverLiveTogether) {
  launch(1, 100);
  ArrayPtr last = input(100);
  for (int step = 0; step < 4; ++step) {
    ArrayPtr next = step < 3 ? scratch(100) : result(100);
    last = b->buffer(last->buffer, plan.buffers[last->buffer]);
    b->assign({next, {thread}}, apply(Op::Add, {at(last, 99 - thread), real(1)}));
    last = next;
    launch(1, 100);
  }
  EXPECT_TRUE(gives(last, [](int i) { return i + 4; }));
  EXPECT_EQ(plan.workspaceBytes, 1024);
  EXPECT_EQ(plan.workspaceOffsets[1], plan.workspaceOffsets[3]);
}

TEST_F(ExecutionTest, ALibraryMatmulHonoursTransposition) {
  launch(0, 32);
  ArrayPtr x = input(6), y = result(4);
  plan.steps.emplace_back(LibraryMatmul{
      {x->buffer, 0, 0, 3}, {x->buffer, 0, 0, 3, true}, {y->buffer, 0, 0, 2}, 1, 2, 2, 3});
  EXPECT_TRUE(gives(y, [](int i) { return std::array{5, 14, 14, 50}[i]; }));
}
