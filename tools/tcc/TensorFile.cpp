// What the tensor formats share: checked reads, and decoding their elements.

#include "TensorFile.h"

#include "Elements.h"
#include "Errors.h"

#include "llvm/ADT/StringExtras.h"

#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tcc::tool {

InputFile::InputFile(std::string name) : path(std::move(name)) {
  struct stat status = {};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode))
    fail("it is not a regular file");
  descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0)
    fail(std::generic_category().message(errno));
  size = status.st_size;
}

InputFile::~InputFile() { close(descriptor); }

void InputFile::fail(const Twine &problem) const {
  failData("cannot read '" + path + "': " + problem);
}

/// What a file that begins with `head` is, and what to do about it.
static StringRef recognize(StringRef head) {
  auto begins = [&](StringRef magic) { return head.take_front(magic.size()) == magic; };
  if (head.empty())
    return "it is empty";
  if (begins("\x93NUMPY"))
    return "it is a .npy file, so its name must not end in .safetensors";
  if (head.substr(6, 4) == StringRef("\0\0{\"", 4))
    return "it is a .safetensors file, so its name must end in that";
  if (begins("PK\3\4") && head.contains(".pkl"))
    return "it is a pickle from torch.save; write it with safetensors.torch.save_file";
  if (begins("PK\3\4") || begins("PK\5\6"))
    return "it is a zip archive, such as an .npz; unzip it, and give the .npy files inside";
  if (begins("\x80") && head.size() > 1 && head[1] >= 2 && head[1] <= 5)
    return "it is a pickle; load it in Python, and write the array with numpy.save";
  if (begins("\x1f\x8b"))
    return "it is compressed; gunzip it first";
  if (begins("\x89HDF"))
    return "it is an HDF5 file; write the array with numpy.save";
  if (begins("version https://git-lfs"))
    return "it is a Git LFS pointer; fetch its contents with 'git lfs pull'";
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
  for (uint64_t done = 0; done < count;) {
    ssize_t got = pread(descriptor, static_cast<char *>(to) + done, count - done, offset + done);
    if (got <= 0)
      fail(got == 0 ? "it is truncated" : std::generic_category().message(errno));
    done += got;
  }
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

Encoding Encoding::integer(bool isSigned, int bytes) {
  if (bytes == 1)
    return native(isSigned ? DType::I8 : DType::U8);
  if (isSigned && bytes >= 4)
    return native(bytes == 4 ? DType::I32 : DType::I64);
  return {isSigned ? Signed : Unsigned, bytes == 2 ? DType::I32 : DType::I64, bytes};
}

uint64_t StoredTensor::validate() const {
  if (shape.size() > TCC_MAX_RANK)
    file->fail("its tensor has rank " + Twine(shape.size()) + ", and the limit is " +
               Twine(TCC_MAX_RANK));
  // The other extents of an empty tensor are multiplied too, so they must not overflow either.
  int64_t bytes = encoding.bytes;
  for (int64_t extent : shape)
    if (extent < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes))
      file->fail("its shape is impossible");
  if (llvm::is_contained(shape, 0))
    bytes = 0;
  file->requireRange(offset, bytes);
  return bytes;
}

static Tensor widenIntegers(const StoredTensor &stored, const char *from) {
  const Encoding &encoding = stored.encoding;
  Tensor tensor(encoding.type, stored.shape, Device::cpu());
  auto *to = static_cast<char *>(tensor.data);
  int unusedBits = 64 - 8 * encoding.bytes;
  for (int64_t i = 0, count = tensor.elementCount(); i < count; ++i) {
    int64_t value = 0;
    std::memcpy(&value, from + i * encoding.bytes, encoding.bytes);
    if (encoding.kind == Encoding::Signed)
      value = value << unusedBits >> unusedBits;
    else if (value < 0)
      stored.file->fail("it holds " + Twine(uint64_t(value)) + ", which does not fit i64");
    Scalar::ofInteger(encoding.type, value).store(to + i * byteSize(encoding.type));
  }
  return tensor;
}

static Tensor toRowMajor(const Tensor &columnMajor) {
  Tensor result(columnMajor.type(), columnMajor.extents(), Device::cpu());
  int size = byteSize(result.type());
  for (int64_t from = 0, count = result.elementCount(); from < count; ++from) {
    int64_t to = 0, rest = from;
    for (int axis = 0; axis < result.rank; rest /= result.shape[axis++])
      to += rest % result.shape[axis] * result.strides[axis];
    std::memcpy(static_cast<char *>(result.data) + to * size,
                static_cast<const char *>(columnMajor.data) + from * size, size);
  }
  return result;
}

Tensor StoredTensor::load(DType type, StringRef name) const {
  std::string what = "'" + file->getPath() + "', given for '" + name.str() + "',";
  bool isRaw = encoding.kind == Encoding::Raw;
  if (isRaw && (!isNarrowFloat(type) || type == DType::F16 || byteSize(type) != encoding.bytes))
    failData(what + " holds raw " + Twine(encoding.bytes) + "-byte elements, which are not " +
             nameOf(type));

  // An element in the file is never wider than it is once decoded.
  uint64_t bytes = validate();
  Tensor tensor(isRaw ? type : encoding.type, shape, Device::cpu());
  auto *data = static_cast<char *>(tensor.data);
  file->read(offset, bytes, data);
  if (encoding.bigEndian)
    for (char *element = data; element != data + bytes; element += encoding.bytes)
      std::reverse(element, element + encoding.bytes);
  if (encoding.kind == Encoding::Signed || encoding.kind == Encoding::Unsigned)
    tensor = widenIntegers(*this, data);
  if (tensor.type() == DType::Bool)
    std::transform(data, data + bytes, data, [](char byte) { return byte != 0; });
  return convert(columnMajor ? toRowMajor(tensor) : tensor, type, what);
}

} // namespace tcc::tool
