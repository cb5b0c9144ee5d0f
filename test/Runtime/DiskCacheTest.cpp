// The disk cache under damage, contention and lack of room.

#include "DiskCache.h"

#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace tcc::rt;
namespace fs = std::filesystem;

namespace {

class Cache : public ::testing::Test {
protected:
  ~Cache() override { fs::remove_all(folder); }

  static std::string keyOf(int number) { return makeCacheKey({std::to_string(number)}); }
  fs::path pathOf(const std::string &of) const { return folder / of.substr(0, 1) / of; }
  uintmax_t countBytes() const {
    uintmax_t bytes = 0;
    for (const fs::directory_entry &entry : fs::recursive_directory_iterator(folder))
      bytes += entry.is_regular_file() ? entry.file_size() : 0;
    return bytes;
  }

  /// A process that stores and loads the entry. It dies, or gets an error, past `fileLimit` bytes.
  pid_t spawn(rlim_t fileLimit = RLIM_INFINITY, void (*onLimit)(int) = SIG_DFL) const {
    pid_t child = fork();
    if (child != 0)
      return child;
    rlimit size = {fileLimit, fileLimit}, core = {0, 0};
    setrlimit(RLIMIT_FSIZE, &size);
    setrlimit(RLIMIT_CORE, &core);
    std::signal(SIGXFSZ, onLimit);
    cache.store(key, contents);
    _exit(cache.load(key) == contents ? 0 : 1);
  }
  static int await(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return status;
  }

  fs::path folder = ::testing::TempDir() + "tcc-cache-test-" + std::to_string(getpid());
  DiskCache cache = {folder, 64 << 20};
  std::string key = keyOf(0), contents = std::string("a\0b", 3) + std::string(100'000, 'x');
};

TEST_F(Cache, KeysCoverTheVersionAndTheBoundsOfEachPart) {
  // printf '7:tcc 9.91:a2:bc' | sha256sum
  EXPECT_EQ(makeCacheKey({"a", "bc"}),
            "c43aedfb6d55b311339da4439d72d39e8d76815418871d8a46daa6626f7b7f60");
  EXPECT_NE(makeCacheKey({"a", "bc"}), makeCacheKey({"ab", "c"}));
}

TEST_F(Cache, MissesOnAnyDamageAndRecovers) {
  EXPECT_EQ(cache.load(key), std::nullopt);
  for (uintmax_t size : {0, 10, 64, 50'000}) {
    cache.store(key, contents);
    ASSERT_EQ(cache.load(key), contents);
    fs::resize_file(pathOf(key), size);
    EXPECT_EQ(cache.load(key), std::nullopt);
  }
  for (int position : {0, 64, 99'999}) {
    cache.store(key, contents);
    std::fstream(pathOf(key)).seekp(position).put('#');
    EXPECT_EQ(cache.load(key), std::nullopt);
  }
}

TEST_F(Cache, MissesOnAnotherKeysEntry) {
  cache.store(key, contents);
  cache.store(keyOf(1), "other");
  fs::rename(pathOf(keyOf(1)), pathOf(key));
  EXPECT_EQ(cache.load(key), std::nullopt);
}

TEST_F(Cache, Serves32ProcessesWhileOneIsKilledWriting) {
  pid_t doomed = spawn(/*fileLimit=*/50'000);
  std::vector<pid_t> others(31);
  for (pid_t &other : others)
    other = spawn();
  int status = await(doomed);
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ);
  for (pid_t other : others)
    EXPECT_EQ(await(other), 0);
  EXPECT_EQ(cache.load(key), contents);
}

TEST_F(Cache, RemovesWhatAKilledWriterLeft) {
  await(spawn(/*fileLimit=*/50'000));
  ASSERT_EQ(countBytes(), 50'000U);
  DiskCache(folder, 16 * 1000).store(key, "small");
  EXPECT_LE(countBytes(), 1000U);
}

TEST_F(Cache, LeavesNothingOnAFullDisk) {
  int status = await(spawn(/*fileLimit=*/50'000, SIG_IGN));
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == 1);
  EXPECT_EQ(countBytes(), 0U);
}

TEST_F(Cache, GoesOnWithAFolderThatCannotBeWritten) {
  std::ofstream(folder) << "a file, where not even root can make a folder";
  cache.store(key, contents);
  EXPECT_EQ(cache.load(key), std::nullopt);
}

TEST_F(Cache, StaysWithinItsSizeAndKeepsWhatIsInUse) {
  constexpr uint64_t Capacity = 16 * 3500;
  DiskCache small(folder, Capacity);
  small.store(key, "in use");
  fs::path stranger = pathOf(key).replace_filename("notes.txt");
  std::ofstream(stranger).flush();
  for (int i = 1; i < 300; ++i) {
    small.store(keyOf(i), std::string(1000, 'x'));
    // File times are coarse, so each new entry is made older than the last use of the first.
    fs::last_write_time(pathOf(keyOf(i)), fs::last_write_time(pathOf(key)) - std::chrono::hours(1));
    ASSERT_EQ(small.load(key), "in use");
  }
  EXPECT_LE(countBytes(), Capacity);
  EXPECT_GT(countBytes(), Capacity / 2);
  EXPECT_TRUE(fs::exists(stranger));
}

} // namespace
