// The verifier refuses each kind of malformed kernel, and the targets are found by name.

#include "KernelTest.h"

#include "tcc/Kernel/Residency.h"

using namespace tcc;
using namespace tcc::kir;

namespace {

class VerifierTest : public KernelTest {
protected:
  testing::AssertionResult refuses(StringRef reason, function_ref<void()> build) {
    plan.steps.clear();
    launch(2, 128);
    build();
    finish();
    return mentions(toString(verify(plan)), {"invalid kernel 'k'", reason});
  }
};

TEST_F(VerifierTest, Types) {
  EXPECT_TRUE(refuses("differ in type", [&] { use(apply(Op::Add, {real(1), real(1, F64)})); }));
  EXPECT_TRUE(refuses("add of f16", [&] { use(apply(Op::Add, {real(1, F16), real(1, F16)})); }));
  EXPECT_TRUE(refuses("another type (line 2)", [&] { b->assign({result(1), {0}}, integer(1)); }));
  EXPECT_TRUE(refuses("not bool", [&] { b->returnIf(integer(thread)); }));
  EXPECT_TRUE(refuses("mma needs operands of one type", [&] {
    b->call(Mma, {{b->registers("d", I32, {4}), {0}},
                  {b->registers("a", I8, {16}), {0}},
                  {b->registers("b", U8, {8}), {0}}});
  }));
  EXPECT_TRUE(refuses("a copy from bf16 to f32", [&] {
    b->copy({{b->registers("v", F32, {2}), {0}}, {input(2, BF16), {0}}, 2});
  }));
}

TEST_F(VerifierTest, Scopes) {
  EXPECT_TRUE(refuses("'i' is not in scope", [&] { use(integer(Expr::index("i", 4))); }));
  EXPECT_TRUE(refuses("other bounds", [&] { use(integer(Expr::index("thread", 4))); }));
  EXPECT_TRUE(refuses("no symbol of the plan", [&] { use(integer(Expr::symbol("N"))); }));
  EXPECT_TRUE(refuses("'v' is not in scope", [&] {
    Value inner;
    b->when(less(thread, 1), [&] { inner = b->let("v", integer(thread)); });
    use(inner);
  }));
}

TEST_F(VerifierTest, Addresses) {
  EXPECT_TRUE(refuses("is written", [&] { b->assign({input(1), {0}}, real(0)); }));
  EXPECT_TRUE(refuses("run-time index", [&] { use(at(b->registers("v", F32, {128}), thread)); }));
  EXPECT_TRUE(refuses("takes 2 indices", [&] { use(at(b->shared("s", F32, {2, 2}), 0)); }));
  EXPECT_TRUE(refuses("swizzled", [&] { use(read({swizzled("s", F16, {8, 32}), {0, 0}})); }));
  EXPECT_TRUE(refuses("multiple of its width", [&] {
    b->copy({{b->registers("v", F32, {8}), {2}}, {input(4), {0}}, 4});
  }));
}

TEST_F(VerifierTest, Limits) {
  EXPECT_TRUE(refuses("clusters of 4", [&] { b->getKernel().cluster = 4; }));
  EXPECT_TRUE(refuses("bytes of shared", [&] { use(at(b->shared("s", F32, {60'000}), 0)); }));
  EXPECT_TRUE(refuses("cooperative", [&] { b->call(GridBarrier, {{scratch(1, I32), {0}}}); }));
  EXPECT_TRUE(refuses("another constant", [&] { b->call(AsyncWait, {}, {integer(thread)}); }));
  plan.target = llvm::cantFail(Target::lookup("a100"));
  EXPECT_TRUE(refuses("cluster_wait needs sm_90", [&] { b->call(ClusterWait); }));
}

TEST_F(VerifierTest, ResidencyIsSetByTheScarcestResource) {
  launch(1, 256);
  auto residency = [&](std::optional<int64_t> registers) {
    Residency found = getResidency(b->getKernel(), plan.target, registers);
    return std::to_string(found.blocks) + " " + found.limit.str();
  };
  EXPECT_EQ(residency(32), "8 threads");
  EXPECT_EQ(residency(33), "6 registers");
  b->shared("s", U8, {57 << 10});
  EXPECT_EQ(residency(std::nullopt), "3 shared memory");
}

TEST(TargetTest, IsFoundByCardOrCapability) {
  auto find = [](StringRef name) {
    Expected<Target> target = Target::lookup(name);
    return target ? target->name + " " + std::to_string(target->sm) + " " +
                        std::to_string(target->sharedPerBlock >> 10)
                  : toString(target.takeError());
  };
  EXPECT_EQ(find("sm_90a"), "H100 90 227");
  EXPECT_EQ(find("RTX 4090"), "RTX4090 89 99");
  EXPECT_EQ(find("sm_75"), "T4 75 64");
  EXPECT_EQ(find("sm_121"), "sm_121 121 99");
  EXPECT_EQ(find("sm_70"), "'sm_70' is too old: tcc supports sm_75 and later");
  EXPECT_TRUE(StringRef(find("sm_x")).contains("unknown target"));
}

} // namespace
