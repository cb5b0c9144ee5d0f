// Tensors in .npy and .safetensors files. Opening a file reads only its header.

#pragma once

#include "tcc/IR/LLVM.h"
#include "tcc/Runtime.h"

namespace tcc::tool {

/// A file whose every read is checked against its size.
class InputFile {
public:
  explicit InputFile(std::string name);
  ~InputFile();
  InputFile(const InputFile &) = delete;
  InputFile &operator=(const InputFile &) = delete;

  const std::string &getPath() const { return path; }
  uint64_t getSize() const { return size; }
  void requireRange(uint64_t offset, uint64_t count) const;
  void read(uint64_t offset, uint64_t count, void *to) const;
  std::string read(uint64_t offset, uint64_t count) const;
  /// A little-endian number of `bytes` bytes.
  uint64_t readNumber(uint64_t offset, unsigned bytes) const;
  [[noreturn]] void fail(const Twine &problem) const;
  /// Says that it is not of `format`, and what it seems to be instead.
  [[noreturn]] void failFormat(StringRef format) const;

private:
  std::string path;
  int descriptor = -1;
  uint64_t size = 0;
};

/// How a file holds its elements.
struct Encoding {
  enum Kind : uint8_t {
    /// As `type` is held in memory.
    Native,
    /// Integers of a width or signedness that TX lacks, which are read as `type`.
    Signed,
    Unsigned,
    /// Bits that NumPy has no type for. They are whichever narrow float of that size is wanted.
    Raw,
  };
  Kind kind = Native;
  DType type = DType::F32;
  int bytes = 4;
  bool bigEndian = false;

  static Encoding native(DType type) { return {Native, type, byteSize(type)}; }
  static Encoding integer(bool isSigned, int bytes);
};

/// A tensor that has not been read yet.
struct StoredTensor {
  std::shared_ptr<const InputFile> file;
  uint64_t offset = 0;
  Encoding encoding;
  std::vector<int64_t> shape;
  bool columnMajor = false;

  /// Checks the shape, and that the file has that much data, and returns the bytes.
  uint64_t validate() const;
  /// Reads it as a row-major tensor of `type`, for the parameter `name`.
  Tensor load(DType type, StringRef name) const;
};

StoredTensor openNpy(const std::string &path);
/// Narrow floats that NumPy lacks are written as float32.
void writeNpy(const Tensor &tensor, raw_ostream &os);

constexpr StringRef CheckpointExtension = ".safetensors";
inline bool isCheckpoint(StringRef path) { return path.consume_back(CheckpointExtension); }

class Safetensors {
public:
  explicit Safetensors(const std::string &path);
  ~Safetensors();

  bool contains(StringRef key) const;
  /// Only the entries that are asked for need to be of a type that tcc reads.
  StoredTensor get(StringRef key) const;

private:
  struct Header;
  std::shared_ptr<const InputFile> file;
  std::unique_ptr<Header> header;
};

/// The keys are `result0`, `result1`, ...
void writeSafetensors(ArrayRef<Tensor> tensors, raw_ostream &os);

} // namespace tcc::tool
