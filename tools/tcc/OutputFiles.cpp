// Writes a command's files whole or not at all.

#include "OutputFiles.h"

#include "Errors.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

namespace fs = llvm::sys::fs;

namespace tcc::tool {

static void checkWrite(std::error_code error, StringRef path) {
  if (error)
    failData("cannot write '" + path + "': " + error.message());
}

static void printTo(llvm::raw_fd_ostream &os, StringRef path,
                    function_ref<void(raw_ostream &)> print) {
  print(os);
  os.flush();
  std::error_code error = os.error();
  os.clear_error();
  checkWrite(error, path);
}

/// The file that writing to `path` would change, so that a link stays a link.
static std::string resolve(StringRef path) {
  llvm::SmallString<128> real;
  if (!fs::real_path(path, real))
    return real.str().str();
  StringRef folder = llvm::sys::path::parent_path(path);
  checkWrite(fs::real_path(folder.empty() ? "." : folder, real), path);
  llvm::sys::path::append(real, llvm::sys::path::filename(path));
  return real.str().str();
}

OutputFiles::~OutputFiles() {
  for (const Pending &output : pending)
    std::remove(output.temporary.c_str());
}

void OutputFiles::write(const std::string &path, function_ref<void(raw_ostream &)> print) {
  if (path == "-" || path == "/dev/stdout")
    return printTo(llvm::outs(), "the standard output", print);
  fs::file_status status;
  bool exists = !fs::status(path, status);
  if (exists && !fs::is_regular_file(status)) {
    std::error_code error;
    llvm::raw_fd_ostream os(path, error);
    checkWrite(error, path);
    return printTo(os, path, print);
  }
  if (exists)
    checkWrite(fs::access(path, fs::AccessMode::Write), path);

  std::string destination = resolve(path);
  if (llvm::any_of(pending, [&](const Pending &other) { return other.destination == destination; }))
    failUsage("'" + path + "' is named for two outputs");
  llvm::SmallString<32> name;
  fs::createUniquePath("/.tcc-%%%%%%%%%%%%", name, /*MakeAbsolute=*/false);
  std::string temporary = (llvm::sys::path::parent_path(destination) + name).str();
  std::error_code error;
  llvm::raw_fd_ostream os(temporary, error, fs::CD_CreateNew);
  checkWrite(error, path);
  pending.push_back({temporary, destination});
  llvm::sys::RemoveFileOnSignal(temporary);
  if (exists)
    fs::setPermissions(temporary, status.permissions());
  printTo(os, path, print);
}

void OutputFiles::commit() {
  for (const Pending &output : pending)
    checkWrite(fs::rename(output.temporary, output.destination), output.destination);
  pending.clear();
}

} // namespace tcc::tool
