// Finds and loads CUDA's libraries. They are located by hand because the system's loader does not
// know the wheels, and because a cache hit should not pay for mapping a hundred megabytes of NVRTC.

#include "cuda/Library.h"

#include "Environment.h"
#include "Failure.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>
#include <link.h>

namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

namespace tcc::rt {

using Paths = std::vector<std::string>;

/// The files in `folder` whose names begin with `prefix`, in order.
static Paths list(const Twine &folder, StringRef prefix) {
  Paths found;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error))
    if (path::filename(it->path()).take_front(prefix.size()) == prefix)
      found.push_back(it->path());
  llvm::sort(found);
  return found;
}

/// Adds the library folders of a toolkit, a Python environment or a folder of wheels.
static void addPrefix(StringRef prefix, Paths &folders) {
  if (prefix.empty())
    return;
  folders.insert(folders.end(), {prefix.str(), prefix.str() + "/lib64", prefix.str() + "/lib"});
  Paths sites = {prefix.str()};
  for (const std::string &python : list(prefix + "/lib", "python3"))
    sites.push_back(python + "/site-packages");
  for (const std::string &site : sites)
    for (const std::string &wheel : list(site + "/nvidia", "cu"))
      folders.push_back(wheel + "/lib");
}

/// The file that holds this code: libtccrt, or a program that links it statically.
static std::string getOwnPath() {
  Dl_info info;
  link_map *map = nullptr;
  bool isShared = dladdr1(reinterpret_cast<void *>(&getOwnPath), &info,
                          reinterpret_cast<void **>(&map), RTLD_DL_LINKMAP) != 0 &&
                  *map->l_name != 0;
  llvm::SmallString<128> real;
  return fs::real_path(isShared ? map->l_name : "/proc/self/exe", real) ? "" : real.str().str();
}

static Paths getUsualFolders() {
  SmallVector<StringRef> loaderPath;
  getVariable("LD_LIBRARY_PATH").split(loaderPath, ':', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  Paths folders(loaderPath.begin(), loaderPath.end());

  // Wheels that were installed beside tcc: in its site-packages, or in its build folder.
  std::string own = getOwnPath();
  StringRef above = own;
  for (int level = 0; level < 3 && !(above = path::parent_path(above)).empty(); ++level)
    for (const std::string &wheel : list(above + "/nvidia", "cu"))
      folders.push_back(wheel + "/lib");

  addPrefix(TCC_CUDA_ROOT, folders);
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"})
    addPrefix(getVariable(variable), folders);
  for (const std::string &toolkit : list("/usr/local", "cuda"))
    addPrefix(toolkit, folders);
  addPrefix("/opt/cuda", folders);
  return folders;
}

/// The path at which the system's loader finds one of `names`, or nothing.
static std::string askLoader(ArrayRef<std::string> names, int flags) {
  for (const std::string &name : names) {
    link_map *map = nullptr;
    if (void *handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL | flags))
      if (dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0)
        return map->l_name;
  }
  return "";
}

/// The companions of the library at `file`.
static Paths findCompanions(const LibrarySpec &spec, StringRef file) {
  return list(path::parent_path(file),
              (Twine("lib") + spec.companion + ".so" + path::extension(file)).str());
}

static bool isOld(const LibrarySpec &spec, StringRef file) {
  // Of `libnvrtc-builtins.so.12`, `.12.1` and `.12.1.105`, the second tells.
  int newest = -1;
  for (StringRef companion : findCompanions(spec, file))
    if (int minor = 0; !companion.rsplit(".so.12.").second.getAsInteger(10, minor))
      newest = std::max(newest, minor);
  return newest >= 0 && newest < spec.oldestMinor;
}

static std::string locate(const LibrarySpec &spec, ArrayRef<std::string> names) {
  std::string best;
  auto settlesOn = [&](const std::string &candidate) {
    if (!fs::exists(candidate))
      return false;
    bool isNew = !isOld(spec, candidate);
    if (isNew || best.empty())
      best = candidate;
    return isNew;
  };
  auto settlesIn = [&](const Paths &folders) {
    return llvm::any_of(folders, [&](const std::string &folder) {
      return llvm::any_of(names,
                          [&](StringRef name) { return settlesOn((folder + "/" + name).str()); });
    });
  };
  if (StringRef chosen = getVariable("TCC_CUDA_PATH"); !chosen.empty()) {
    Paths folders;
    addPrefix(chosen, folders);
    settlesIn(folders);
    return best;
  }
  // A copy that the process has already, such as PyTorch's, comes first.
  if (!settlesOn(askLoader(names, RTLD_NOLOAD)) && !settlesIn(getUsualFolders()))
    settlesOn(askLoader(names, 0));
  return best;
}

Library::Library(const LibrarySpec &spec, int newestMajor) : spec(spec) {
  newestMajor = std::min(newestMajor, NewestCuda);
  Paths names;
  for (int major = newestMajor; major >= OldestCuda; --major)
    names.push_back((Twine("lib") + spec.stem + ".so." + Twine(major)).str());

  path = locate(spec, names);
  fs::file_status status;
  if (path.empty() || fs::status(path, status))
    throw Failure(TCC_ERROR_UNAVAILABLE,
                  Twine(spec.title) + " (" + names.front() +
                      ") was not found; install the CUDA toolkit, or run `pip install " +
                      spec.wheel + (newestMajor == 12 ? "-cu12" : "") +
                      "`, or set TCC_CUDA_PATH to the folder that holds it");
  identity = (path::filename(path) + " " + Twine(status.getSize()) + " " +
              Twine(llvm::sys::toTimeT(status.getLastModificationTime())))
                 .str();
}

void Library::load() {
  for (const std::string &companion : findCompanions(spec, path))
    dlopen(companion.c_str(), RTLD_LAZY | RTLD_LOCAL);
  handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!handle)
    throw Failure(TCC_ERROR_UNAVAILABLE, Twine("cannot load ") + spec.title + ": " + dlerror());
}

void *Library::getAddress(const char *name) const {
  void *address = dlsym(handle, name);
  if (!address)
    throw Failure(TCC_ERROR_UNAVAILABLE, path + " has no function " + name);
  return address;
}

} // namespace tcc::rt
