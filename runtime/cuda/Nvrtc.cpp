// Compiles CUDA source through NVRTC, which is loaded only when the disk cache misses.

#include "cuda/Nvrtc.h"

#include "DiskCache.h"
#include "Executable.h"
#include "Failure.h"
#include "cuda/Background.h"
#include "tcc/IR/Poll.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"

#include <array>
#include <map>
#include <mutex>

namespace tcc::rt {

namespace {

enum class Product : uint8_t { Ptx, Cubin };

/// The options beside the architecture. The assembler's report has the registers and spills.
constexpr std::array Options = {"--std=c++17", "--ptxas-options=--verbose"};

/// Before 12.4 it lacks some instructions, such as `mma` on f8, but compiles most kernels.
constexpr int OldestMinor = 4;

class Nvrtc {
public:
  static Nvrtc &get(int newestMajor);

  std::string getCacheKey(const CudaSource &source) const {
    SmallVector<StringRef> parts = {library.getIdentity(), source.arch, source.text};
    llvm::append_range(parts, Options);
    return makeCacheKey(parts);
  }
  Cubin compile(const CudaSource &source, Product product, const std::atomic<bool> &isAbandoned);

private:
  using Program = struct OpaqueProgram *;
  struct Output {
    int (*getSize)(Program, size_t *);
    int (*get)(Program, char *);

    std::string read(Program program) const;
  };

  explicit Nvrtc(int newestMajor)
      : library({"NVRTC", "nvrtc", "nvidia-cuda-nvrtc", "nvrtc-builtins", OldestMinor},
                newestMajor) {}
  void load();
  bool isAtLeast(int minorOf12) const {
    return std::pair(major, minor) >= std::pair(12, minorOf12);
  }

  Library library;
  std::mutex loading;
  int (*createProgram)(Program *, const char *, const char *, int, const char *const *,
                       const char *const *) = nullptr;
  int (*compileProgram)(Program, int, const char *const *) = nullptr;
  int (*destroyProgram)(Program *) = nullptr;
  int (*setFlowCallback)(Program, int (*)(void *, void *), const void *) = nullptr;
  const char *(*getErrorString)(int) = nullptr;
  Output log = {}, ptx = {}, cubin = {};
  int major = 0, minor = 0;
  /// Empty until the library is loaded.
  std::vector<int> architectures;
};

Nvrtc &Nvrtc::get(int newestMajor) {
  static std::mutex mutex;
  // Never destroyed, since another thread may be compiling when the process exits.
  static Nvrtc *instances[NewestCuda - OldestCuda + 1];
  newestMajor = std::clamp(newestMajor, OldestCuda, NewestCuda);
  std::lock_guard lock(mutex);
  Nvrtc *&instance = instances[newestMajor - OldestCuda];
  if (!instance)
    instance = new Nvrtc(newestMajor);
  return *instance;
}

void Nvrtc::load() {
  std::lock_guard lock(loading);
  if (!architectures.empty())
    return;
  library.load();
  library.resolve("nvrtcCreateProgram", createProgram);
  library.resolve("nvrtcCompileProgram", compileProgram);
  library.resolve("nvrtcDestroyProgram", destroyProgram);
  library.resolve("nvrtcGetErrorString", getErrorString);
  library.resolve("nvrtcGetProgramLogSize", log.getSize);
  library.resolve("nvrtcGetProgramLog", log.get);
  library.resolve("nvrtcGetPTXSize", ptx.getSize);
  library.resolve("nvrtcGetPTX", ptx.get);
  library.resolve("nvrtcGetCUBINSize", cubin.getSize);
  library.resolve("nvrtcGetCUBIN", cubin.get);

  int (*getVersion)(int *, int *) = nullptr;
  int (*countArchitectures)(int *) = nullptr, (*getArchitectures)(int *) = nullptr;
  library.resolve("nvrtcVersion", getVersion);
  library.resolve("nvrtcGetNumSupportedArchs", countArchitectures);
  library.resolve("nvrtcGetSupportedArchs", getArchitectures);
  int count = 0;
  getVersion(&major, &minor);
  if (isAtLeast(9))
    library.resolve("nvrtcSetFlowCallback", setFlowCallback);
  countArchitectures(&count);
  architectures.resize(count);
  getArchitectures(architectures.data());
}

std::string Nvrtc::Output::read(Program program) const {
  size_t size = 0;
  getSize(program, &size);
  std::string bytes(size, '\0');
  if (size != 0)
    get(program, bytes.data());
  return bytes;
}

std::string withoutTerminator(std::string text) {
  text.resize(StringRef(text).rtrim('\0').size());
  return text;
}

Cubin Nvrtc::compile(const CudaSource &source, Product product,
                     const std::atomic<bool> &isAbandoned) {
  load();
  int sm = 0;
  StringRef(source.arch).substr(3).take_while(llvm::isDigit).getAsInteger(10, sm);
  if (!llvm::is_contained(architectures, sm))
    throw Failure(TCC_ERROR_UNAVAILABLE, "NVRTC " + Twine(major) + "." + Twine(minor) +
                                             " cannot compile for " + source.arch);

  std::string arch = "--gpu-architecture=";
  arch += product == Product::Ptx ? "compute" + source.arch.substr(2) : source.arch;
  SmallVector<const char *> options = {arch.c_str()};
  llvm::append_range(options, Options);
  // Fewer declarations to parse, and the same code.
  if (isAtLeast(OldestMinor))
    options.push_back("--minimal");
  // NVRTC's own cache would start the driver, and would leave out the assembler's report.
  if (isAtLeast(9))
    options.push_back("--no-cache");

  Program program = nullptr;
  int result = createProgram(&program, source.text.c_str(), "tcc.cu", 0, nullptr, nullptr);
  if (result != 0)
    throw Failure(TCC_ERROR_INTERNAL, Twine("NVRTC failed: ") + getErrorString(result));
  auto destroy = llvm::make_scope_exit([&] { destroyProgram(&program); });
  // It asks only between its phases, each of which may take seconds.
  auto shouldStop = [](void *flag, void *) -> int {
    return *static_cast<std::atomic<bool> *>(flag);
  };
  if (setFlowCallback)
    setFlowCallback(program, shouldStop, &isAbandoned);
  result = compileProgram(program, int(options.size()), options.data());
  std::string report = withoutTerminator(log.read(program));
  if (result != 0 && !isAtLeast(OldestMinor))
    throw Failure(TCC_ERROR_UNAVAILABLE,
                  "this program needs NVRTC 12." + Twine(OldestMinor) + " or later, but " +
                      library.getPath() + " is 12." + Twine(minor) +
                      "; run `pip install --upgrade nvidia-cuda-nvrtc-cu12`, or set TCC_CUDA_PATH "
                      "to a newer toolkit. It said: " +
                      StringRef(report).split('\n').first);
  if (result != 0)
    throw Failure(TCC_ERROR_INTERNAL, Twine("NVRTC could not compile the generated CUDA (") +
                                          getErrorString(result) + "):\n" + report);
  return {product == Product::Ptx ? withoutTerminator(ptx.read(program)) : cubin.read(program),
          report};
}

/// The number before `label` in the assembler's report.
std::optional<int> findCount(StringRef log, StringRef label) {
  size_t end = log.find(label);
  int count = 0;
  if (end == StringRef::npos || log.take_front(end).rsplit(' ').second.getAsInteger(10, count))
    return std::nullopt;
  return count;
}

/// Shared by the threads that want the same kernel, and by their jobs, which may outlive them.
struct Compilation {
  std::mutex mutex;
  /// Empty until one of them has compiled it.
  Cubin cubin;
};

std::shared_ptr<Compilation> joinCompilation(const std::string &key) {
  static std::mutex mutex;
  static auto &underWay = *new std::map<std::string, std::weak_ptr<Compilation>>;
  std::lock_guard lock(mutex);
  std::shared_ptr<Compilation> compilation = underWay[key].lock();
  if (!compilation)
    underWay[key] = compilation = std::make_shared<Compilation>();
  return compilation;
}

} // namespace

std::optional<int> Cubin::getRegisters() const { return findCount(log, " registers"); }
std::optional<int> Cubin::getSpillBytes() const { return findCount(log, " bytes spill stores"); }

std::vector<Cubin> compileCubins(ArrayRef<CudaSource> sources, CacheCounters &counters,
                                 int newestMajor) {
  if (sources.empty())
    return {};
  Nvrtc &nvrtc = Nvrtc::get(newestMajor);
  DiskCache cache = DiskCache::fromEnvironment();
  std::vector<Cubin> cubins(sources.size());
  std::vector<std::pair<Cubin *, std::shared_ptr<Compilation>>> awaited;
  std::vector<Job> jobs;
  auto compiled = std::make_shared<std::atomic<size_t>>();
  for (auto [source, cubin] : llvm::zip(sources, cubins)) {
    pollCaller();
    std::string key = nvrtc.getCacheKey(source);
    std::shared_ptr<Compilation> shared = joinCompilation(key);
    if (std::optional<std::string> entry = cache.load(key)) {
      auto [log, code] = StringRef(*entry).split('\0');
      cubin = {code.str(), log.str()};
      ++counters.diskHits;
      continue;
    }
    awaited.emplace_back(&cubin, shared);
    jobs.emplace_back([=, &nvrtc, source = source](auto &isAbandoned) {
      std::lock_guard lock(shared->mutex);
      if (!shared->cubin.code.empty())
        return;
      shared->cubin = nvrtc.compile(source, Product::Cubin, isAbandoned);
      cache.store(key, shared->cubin.log + '\0' + shared->cubin.code);
      ++*compiled;
    });
  }
  runInBackground(std::move(jobs));
  counters.nvrtcCompiles += *compiled;
  for (const auto &[cubin, shared] : awaited)
    *cubin = shared->cubin;
  return cubins;
}

std::string compilePtx(const CudaSource &source) {
  auto ptx = std::make_shared<std::string>();
  runInBackground({[ptx, source](auto &isAbandoned) {
    *ptx = Nvrtc::get(NewestCuda).compile(source, Product::Ptx, isAbandoned).code;
  }});
  return *ptx;
}

} // namespace tcc::rt
