// Matrix products by cuBLAS, which is loaded the first time that one is needed.

#pragma once

#include "cuda/Driver.h"
#include "tcc/IR/DType.h"

#include <mutex>

namespace tcc::rt {

/// `c = a @ b` for each of `batch` row-major matrices, as in LibraryMatmul.
struct Gemm {
  struct Matrix {
    cu::Address address = 0;
    DType type = DType::F32;
    int64_t batchStride = 0, pitch = 0;
    bool transposed = false;
  };
  Matrix a, b, c;
  int64_t batch = 1, m = 0, n = 0, k = 0;
  bool tf32 = false;
};

/// One context's handle. Its methods need the context to be current.
class Cublas {
public:
  /// What cuBLAS asks for on Hopper. It comes from each call, so that streams share no memory.
  static constexpr size_t WorkspaceBytes = 32 << 20;

  /// Whether the library can be found. Does not load it.
  static bool isInstalled();

  /// Loads the library and makes the handle, if that is not done yet.
  void prepare();
  void enqueue(const Gemm &gemm, cu::Address workspace, cu::Stream stream);

private:
  /// The stream and the workspace are state of the handle.
  std::mutex mutex;
  void *handle = nullptr;
};

} // namespace tcc::rt
