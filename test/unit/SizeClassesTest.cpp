// A plan of a launcher serves sizes far from those that it was compiled for. Each must be right for
// all that pass its guards, so it is simulated on small ones, beside the reference.

#include "lib/Compiler/Probes.h"

#include "tcc/Compiler/SizeClasses.h"
#include "tcc/Frontend/Frontend.h"
#include "tcc/Interpreter/Interpreter.h"
#include "tcc/Simulator/Simulator.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

using namespace tcc;

namespace {

struct alignas(VectorBytes) Chunk {
  char bytes[VectorBytes];
};

/// A program's tensors, with inputs that are small multiples of 1/4. Its results are `f32`.
struct Tensors {
  Tensors(const Graph &graph, const SizeValues &sizes) {
    std::minstd_rand random;
    for (const Buffer &buffer : graph.buffers) {
      const int64_t count = *evaluate(elementCount(buffer.shape), sizes),
                    size = byteSize(buffer.type);
      auto *data =
          reinterpret_cast<char *>(memory.emplace_back(count * size / VectorBytes + 1).data());
      addresses.push_back(data);
      for (int64_t i = 0; i < count; ++i) {
        const double value = buffer.role == Buffer::Result ? NAN : double(random() % 9) / 4 - 1;
        Scalar::ofReal(buffer.type, value).store(data + i * size);
      }
      if (buffer.role == Buffer::Result)
        results.emplace_back(reinterpret_cast<float *>(data), count);
    }
  }

  std::vector<std::vector<Chunk>> memory;
  std::vector<void *> addresses;
  std::vector<ArrayRef<float>> results;
};

void expectRight(const Graph &graph, const Plan &plan, const SizeValues &sizes, double tolerance) {
  std::string trace = plan.getKernels()[0]->description.fields;
  for (const auto &[name, size] : sizes)
    trace += " " + name + "=" + std::to_string(size);
  SCOPED_TRACE(trace);
  const Tensors got(graph, sizes), wanted(graph, sizes);
  ASSERT_EQ(llvm::toString(simulate(plan, sizes, got.addresses)), "");
  ASSERT_EQ(llvm::toString(interpret(graph, sizes, wanted.addresses)), "");
  for (auto [ours, theirs] : llvm::zip(got.results, wanted.results))
    for (auto [a, b] : llvm::zip(ours, theirs))
      ASSERT_NEAR(a, b, tolerance * (1 + std::abs(b)));
}

void expectAllRight(StringRef text, double tolerance, size_t fewestPlans) {
  const auto program = llvm::cantFail(parse({"test.tx", text.str()}));
  Graph graph = llvm::cantFail(elaborate(*program, {}));
  for (Buffer &buffer : graph.buffers)
    buffer.alignment = byteSize(buffer.type);
  const PlanList list = llvm::cantFail(compileSizeClasses(graph, {}, Coverage::Thorough));
  EXPECT_GE(list.plans.size(), fewestPlans);

  std::minstd_rand random;
  for (const Plan &plan : list.plans) {
    std::vector<Guard> needed = plan.guards;
    llvm::erase_if(needed, [](const Guard &guard) { return guard.isAdvice; });
    std::vector<int64_t> lengths = {1, 2, 4, 8, 3, 7, 24, 33, 72, 131, 136};
    for (const Guard &guard : needed)
      if (const int64_t least = guard.condition.lhs.getConstant().value_or(0); least > 1)
        lengths.insert(lengths.end(), {least + 1, least + 10, least / 8 * 9});
    // The first trial has the least sizes that it takes.
    for (size_t trials = 0, draws = 0; trials < 3; ++draws) {
      ASSERT_LT(draws, 100000U);
      const size_t choices = trials > 0 ? lengths.size() : std::min(1 + draws / 50, lengths.size());
      SizeValues sizes;
      double product = 1;
      for (const Symbol &symbol : plan.symbols)
        product *= double(sizes[symbol.name] = lengths[random() % choices]);
      if (product < 6e5 && passes(needed, sizes)) {
        expectRight(graph, plan, sizes, tolerance);
        ++trials;
      }
    }
  }
}

TEST(SizeClassesTest, Rows) {
  expectAllRight("def f(x: bf16[M, N], w: bf16[N]):\n  return softmax(x.float()) * w\n", 2e-5, 10);
}

TEST(SizeClassesTest, Columns) {
  expectAllRight("def f(x: f32[M, N]):\n  return x - sum(x, axis=0)\n", 0, 3);
}

TEST(SizeClassesTest, Scans) {
  expectAllRight("def f(x: f32[M, N]):\n  return cumsum(x, axis=1)\n", 0, 3);
}

TEST(SizeClassesTest, Matmuls) {
  expectAllRight("def f(x: bf16[M, K], w: bf16[N, K]):\n  return matmul(x, w.T, dtype=f32)\n", 0,
                 5);
}

TEST(SizeClassesTest, EvenSizesGetThePlansOfOddOnes) {
  const auto program = llvm::cantFail(
      parse({"test.tx", "def f(x: bf16[M, K], w: bf16[N, K]):\n  return x @ w.T\n"}));
  const Graph graph = llvm::cantFail(elaborate(*program, {}));
  const PlanList list = llvm::cantFail(compileSizeClasses(graph, {}, Coverage::Thorough));
  auto choose = [&](int64_t m, int64_t n, int64_t k) {
    const SizeValues sizes = {{"M", m}, {"N", n}, {"K", k}};
    return llvm::find_if(list.plans, [&](const Plan &plan) { return passes(plan.guards, sizes); });
  };
  for (const int64_t width : {30522, 30524}) {
    EXPECT_EQ(choose(4096, width, 768), choose(4095, 30521, 768));
    EXPECT_EQ(choose(4096, 768, width), choose(4095, 768, 30521));
  }
  EXPECT_TRUE(findNeeds(*choose(4096, 30522, 768)).warpgroups);
}

TEST(SizeClassesTest, Attention) {
  expectAllRight("def f(q: bf16[2, S, 64], k: bf16[2, L, 64]):\n"
                 "  return matmul(softmax(q @ k.mT / 8), k, dtype=f32)\n",
                 2e-2, 3);
}

} // namespace
