// A plan from the disk cache launches what the fresh one did, and serves no other program.

#include "MockDriver.h"
#include "Testing.h"

#include <filesystem>
#include <future>
#include <set>
#include <sys/stat.h>

using namespace tcc;
using namespace tcc::testing;

namespace {

class PlanCache : public ::testing::Test {
protected:
  PlanCache() { setenv("TCC_CACHE_DIR", mkdtemp(folder.data()), /*overwrite=*/1); }
  ~PlanCache() override {
    setenv("TCC_CACHE_DIR", before.c_str(), /*overwrite=*/1);
    std::filesystem::remove_all(folder);
    mock::state() = {};
  }

  /// A miss stores a plan, and so makes a new file even under an old name.
  std::set<ino_t> listFiles() const {
    std::set<ino_t> files;
    for (const auto &entry : std::filesystem::recursive_directory_iterator(folder))
      if (struct stat status; entry.is_regular_file() && !stat(entry.path().c_str(), &status))
        files.insert(status.st_ino);
    return files;
  }
  bool plans(const std::string &source, const Options &options = {}, int gpu = 0) const {
    const std::set<ino_t> files = listFiles();
    Function::fromSource(source, options).prepare({Tensor(DType::F32, {64}, Device::cuda(gpu))});
    return listFiles() != files;
  }

  const std::string before = std::getenv("TCC_CACHE_DIR") ? std::getenv("TCC_CACHE_DIR") : "";
  std::string folder = ::testing::TempDir() + "plans-XXXXXX";
};

TEST_F(PlanCache, LaunchesAsTheFreshPlanDid) {
  // The later calls leave M a symbol in the grids, the tensor maps and the workspace.
  auto observe = [] {
    mock::state() = {};
    Function f = Function::fromSource("def f(x: bf16[M, 256], w: bf16[256, 256]):\n"
                                      "  y = relu(x @ w)\n"
                                      "  return softmax(y - mean(y, axis=0)) @ w\n");
    const Tensor w(DType::BF16, {256, 256}, Device::cuda());
    std::vector<size_t> facts;
    for (const int64_t rows : {4096, 5000, 5200, 7001}) {
      const Tensor x(DType::BF16, {rows, 256}, Device::cuda());
      facts.push_back(f.prepare({x, w}));
      f({x, w});
    }
    EXPECT_GE(mock::state().launchCount, 12);
    for (int i = 0; i < mock::state().launchCount; ++i) {
      const mock::Launch &launch = mock::state().launches[i];
      facts.insert(facts.end(),
                   {launch.blocks, launch.threads, launch.cluster, launch.isDependent});
    }
    return facts;
  };
  const std::vector<size_t> fresh = observe();
  const std::set<ino_t> files = listFiles();
  EXPECT_EQ(observe(), fresh);
  EXPECT_EQ(listFiles(), files);
}

TEST_F(PlanCache, IsKeyedByTheGraphTheOptionsAndTheGpu) {
  const std::string sum = "def f(x):\n  return x + 1.0\n";
  EXPECT_TRUE(plans(sum));
  EXPECT_FALSE(plans(sum));
  EXPECT_FALSE(plans(sum + "# The same graph.\n"));
  EXPECT_FALSE(plans(sum, {}, /*gpu=*/1));
  EXPECT_TRUE(plans("def f(x):\n  return x + 1.0000001\n"));
  EXPECT_TRUE(plans(sum, {.schedule = {"threads=32"}}));
  EXPECT_TRUE(plans(sum, {.arch = "sm_80"}));
  EXPECT_TRUE(plans(sum, {}, /*gpu=*/2));
}

TEST_F(PlanCache, SharesAKernelAmongThreadsAndWithTheNextContext) {
  constexpr int Layers = 4;
  auto countCompiles = [](int layer, int gpu) {
    Function f = Function::fromSource("def layer" + std::to_string(layer) +
                                      "(x):\n  return erf(x) * 17.25\n");
    f.prepare({Tensor(DType::F32, {64}, Device::cuda(gpu))});
    return f.counters().nvrtc_compiles;
  };
  std::vector<std::future<uint64_t>> counts;
  counts.reserve(Layers);
  for (int layer = 0; layer < Layers; ++layer)
    counts.push_back(std::async(std::launch::async, countCompiles, layer, /*gpu=*/0));
  uint64_t total = 0;
  for (std::future<uint64_t> &count : counts)
    total += count.get();
  EXPECT_EQ(total, 1U);

  EXPECT_EQ(countCompiles(Layers, /*gpu=*/0), 0U);
  EXPECT_EQ(countCompiles(Layers, /*gpu=*/1), 0U);
}

TEST_F(PlanCache, ForgetsThatAGpuOnceHadLittleRoom) {
  const Tensor rows(DType::F32, {8, 131072}, Device::cuda());
  auto getCluster = [&](unsigned largest) {
    mock::state() = {.largestCluster = largest};
    Function::fromSource("def f(x):\n  return softmax(x)\n")({rows});
    return mock::state().launches[0].cluster;
  };
  EXPECT_LE(getCluster(2), 2U);
  EXPECT_GT(getCluster(16), 2U);
  EXPECT_LE(getCluster(2), 2U);
}

} // namespace
