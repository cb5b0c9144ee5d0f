// A file that appears whole or not at all: it is written beside its destination, and then renamed.
//
// LLVM's TempFile and writeToOutput install signal handlers, which a library must not do to its
// host, and take a '%' in a folder's name for a place to put a random digit.

#pragma once

#include "tcc/IR/LLVM.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/Path.h"

namespace tcc {

/// Flushes `os` and takes its error, which its destructor would otherwise abort on.
inline std::error_code takeError(llvm::raw_fd_ostream &os) {
  os.flush();
  const std::error_code error = os.error();
  os.clear_error();
  return error;
}

class AtomicFile {
public:
  /// How the name of a file begins until it is committed.
  static constexpr llvm::StringLiteral Prefix = ".tcc-";

  explicit AtomicFile(StringRef destination) : destination(destination), temporary(destination) {
    llvm::SmallString<32> name;
    llvm::sys::fs::createUniquePath(Prefix + "%%%%%%%%%%%%", name, /*MakeAbsolute=*/false);
    llvm::sys::path::remove_filename(temporary);
    llvm::sys::path::append(temporary, name);
  }

  StringRef getTemporary() const { return temporary; }

  std::error_code write(function_ref<void(raw_ostream &)> print) {
    std::error_code error;
    llvm::raw_fd_ostream os(temporary, error, llvm::sys::fs::CD_CreateNew);
    if (error)
      return error;
    remover.setFile(temporary);
    print(os);
    os.close();
    return takeError(os);
  }

  /// Without this call, the destructor removes what was written.
  std::error_code commit() { return llvm::sys::fs::rename(temporary, destination); }

private:
  std::string destination;
  llvm::SmallString<128> temporary;
  llvm::FileRemover remover;
};

} // namespace tcc
