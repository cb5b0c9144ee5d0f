// Finds what each output's name leads to, and writes it.

#include "OutputFiles.h"

#include "Errors.h"

#include "llvm/Support/Signals.h"

#include <filesystem>
#include <unistd.h>

namespace fs = llvm::sys::fs;

namespace tcc::tool {

static void checkWrite(std::error_code error, StringRef name) {
  if (error)
    failData("cannot write " + name + ": " + error.message());
}

static void printTo(llvm::raw_fd_ostream &os, StringRef name,
                    function_ref<void(raw_ostream &)> print) {
  print(os);
  checkWrite(takeError(os), name);
}

/// Whether it is where a process lists its open files, as links named by their descriptors.
static bool listsDescriptors(const std::filesystem::path &folder) {
  return StringRef(folder.native()).take_front(6) == "/proc/" && folder.filename() == "fd";
}

/// The file that writing to `path` would change or create, so that a link stays a link.
static std::filesystem::path followLinks(std::filesystem::path path, StringRef name) {
  constexpr int MostLinks = 40;
  for (int i = 0; i < MostLinks; ++i) {
    std::error_code error;
    auto folder = std::filesystem::canonical(("." / path).parent_path(), error);
    checkWrite(error, name);
    path = folder / path.filename();
    std::filesystem::path target = std::filesystem::read_symlink(path, error);
    if (error || listsDescriptors(folder))
      return path;
    path = folder / target;
  }
  failData("cannot write " + name + ": its links form a loop");
}

OutputFiles::Output OutputFiles::resolve(const std::string &path) {
  Output output = {path == "-" ? "the standard output" : "'" + path + "'"};
  if (path == "-") {
    output.isStream = true;
    output.descriptor = STDOUT_FILENO;
  } else {
    std::filesystem::path destination = followLinks(path, output.name);
    output.destination = destination;
    output.isStream = listsDescriptors(destination.parent_path());
    std::error_code error;
    if (int number = 0;
        destination.parent_path() == std::filesystem::canonical("/proc/self/fd", error) &&
        !StringRef(destination.filename().native()).getAsInteger(10, number))
      output.descriptor = number;
  }

  std::error_code error = output.descriptor ? fs::status(*output.descriptor, output.status)
                                            : fs::status(output.destination, output.status);
  if (error == std::errc::no_such_file_or_directory && !output.isStream)
    return output;
  checkWrite(error, output.name);
  if (fs::is_directory(output.status))
    checkWrite(std::make_error_code(std::errc::is_a_directory), output.name);
  output.isStream |= !fs::is_regular_file(output.status);
  if (!output.isStream)
    checkWrite(fs::access(output.destination, fs::AccessMode::Write), output.name);
  return output;
}

static bool isSameFile(const fs::file_status &a, const fs::file_status &b) {
  return fs::is_regular_file(a) && fs::is_regular_file(b) && fs::equivalent(a, b);
}

void OutputFiles::add(const std::string &path) {
  Output output = resolve(path);
  // Two streams into one file follow each other, and lose nothing.
  for (const Output &other : llvm::make_second_range(outputs))
    if (!(output.isStream && other.isStream) &&
        (output.destination == other.destination || isSameFile(output.status, other.status)))
      failUsage("one file is named for two outputs: " + other.name + " and " + output.name);
  outputs.emplace(path, std::move(output));
}

void OutputFiles::protect(const std::string &input) const {
  fs::file_status status;
  if (fs::status(input, status))
    return;
  for (const Output &output : llvm::make_second_range(outputs))
    if (isSameFile(output.status, status))
      failUsage("writing " + output.name + " would change the input '" + input +
                "'; name another file");
}

void OutputFiles::write(const std::string &path, function_ref<void(raw_ostream &)> print) {
  Output &output = outputs.at(path);
  if (output.descriptor) {
    llvm::raw_fd_ostream os(*output.descriptor, /*shouldClose=*/false);
    return printTo(os, output.name, print);
  }
  if (output.isStream) {
    std::error_code error;
    llvm::raw_fd_ostream os(output.destination, error, fs::OF_Append);
    checkWrite(error, output.name);
    return printTo(os, output.name, print);
  }

  output.file = std::make_unique<AtomicFile>(output.destination);
  const StringRef temporary = output.file->getTemporary();
  llvm::sys::RemoveFileOnSignal(temporary);
  const std::error_code error = output.file->write([&](raw_ostream &os) {
    if (fs::exists(output.status))
      fs::setPermissions(temporary, output.status.permissions());
    print(os);
  });
  checkWrite(error, output.name);
}

void OutputFiles::commit() {
  for (Output &output : llvm::make_second_range(outputs))
    if (std::unique_ptr<AtomicFile> file = std::move(output.file))
      checkWrite(file->commit(), output.name);
}

} // namespace tcc::tool
