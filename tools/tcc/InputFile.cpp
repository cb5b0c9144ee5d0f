// Checked reads, and what to say of a file that is not of the format that its name promises.

#include "InputFile.h"

#include "Errors.h"

#include "llvm/ADT/StringExtras.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tcc::tool {

namespace {

class RegularFile : public InputFile {
public:
  RegularFile(const std::string &path, const struct stat &status)
      : InputFile(path, status.st_size) {
    if (!S_ISREG(status.st_mode))
      fail("it is not a regular file");
    descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
      fail(std::generic_category().message(errno));
  }
  ~RegularFile() override { close(descriptor); }

private:
  void fetch(uint64_t offset, uint64_t count, char *to) const override {
    for (uint64_t done = 0; done < count;) {
      ssize_t got = pread(descriptor, to + done, count - done, off_t(offset + done));
      if (got <= 0)
        fail(got == 0 ? "it is truncated" : std::generic_category().message(errno));
      done += got;
    }
  }

  int descriptor;
};

} // namespace

std::shared_ptr<const InputFile> InputFile::open(const std::string &path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0)
    failData("cannot read '" + Twine(path) + "': " + std::generic_category().message(errno));
  return std::make_shared<RegularFile>(path, status);
}

void InputFile::fail(const Twine &problem) const {
  failData("cannot read '" + path + "': " + problem);
}

/// What a file that begins with `head` is, and what to do about it.
static StringRef recognize(StringRef head) {
  auto begins = [&](StringRef magic) { return head.take_front(magic.size()) == magic; };
  if (head.empty())
    return "it is empty";
  if (begins("\x93NUMPY"))
    return "it is a .npy file, so its name must end in that";
  if (head.substr(6, 4) == StringRef("\0\0{\"", 4))
    return "it is a .safetensors file, so its name must end in that";
  if (begins("PK\3\4") && head.contains(".pkl"))
    return "it is a pickle from torch.save; write it with safetensors.torch.save_file";
  if (begins("PK\3\4") || begins("PK\5\6"))
    return "it is a zip archive; if it is an .npz, its name must end in that";
  if (begins("\x80") && head.size() > 1 && head[1] >= 2 && head[1] <= 5)
    return "it is a pickle; load it in Python, and write the array with numpy.save";
  if (begins("\x1f\x8b"))
    return "it is compressed; gunzip it first";
  if (begins("\x89HDF"))
    return "it is an HDF5 file; write the array with numpy.save";
  if (begins("version https://git-lfs"))
    return "it is a Git LFS pointer; fetch its contents with 'git lfs pull'";
  if (head.ltrim().take_front() == "{")
    return "it is JSON; if it is the index of a checkpoint, its name must end in .json";
  if (llvm::all_of(head, [](char c) { return llvm::isPrint(c) || llvm::isSpace(c); }))
    return "it is text; write the array with numpy.save";
  return "";
}

void InputFile::failFormat(StringRef format) const {
  // Enough for the name of a zip archive's first member.
  constexpr uint64_t HeadBytes = 320;
  StringRef found = recognize(read(0, std::min(size, HeadBytes)));
  fail("it is not a " + format + " file" + (found.empty() ? "" : ": ") + found);
}

void InputFile::requireRange(uint64_t offset, uint64_t count) const {
  if (offset > size || count > size - offset)
    fail("it is truncated: it has " + Twine(size) + " bytes, but " + Twine(count) +
         " are needed from byte " + Twine(offset));
}

void InputFile::read(uint64_t offset, uint64_t count, void *to) const {
  requireRange(offset, count);
  if (count != 0)
    fetch(offset, count, static_cast<char *>(to));
}

std::string InputFile::read(uint64_t offset, uint64_t count) const {
  requireRange(offset, count);
  std::string bytes(count, '\0');
  read(offset, count, bytes.data());
  return bytes;
}

uint64_t InputFile::readNumber(uint64_t offset, unsigned bytes) const {
  uint64_t number = 0;
  read(offset, bytes, &number);
  return number;
}

} // namespace tcc::tool
