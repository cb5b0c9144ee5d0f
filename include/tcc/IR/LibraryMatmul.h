// A matmul that is left to the vendor's library. A schedule finds it, and a plan holds it as a
// step.

#pragma once

#include "tcc/IR/Expr.h"

namespace tcc {

/// Who runs a matmul that has nothing fused into it. Auto is whichever should be faster.
enum class MatmulProvider : uint8_t { Auto, Tcc, Cublas };

/// `c = a @ b` for each of `batch` matrices, by cuBLAS, accumulating in F32 (F64 for F64). `a` and
/// `b` share a float type that is no f8; `c` has that type, or F32. No size is 0 or past 2^31.
struct LibraryMatmul {
  /// In elements: entry [z][i][j] of the matrix is at `offset + z * batchStride + i * pitch + j`,
  /// with `i` and `j` exchanged if `transposed`, which `c` never is.
  struct Matrix {
    unsigned buffer = 0;
    Expr offset, batchStride, pitch;
    bool transposed = false;
  };
  Matrix a, b, c;
  Expr batch, m, n, k;
  bool tf32 = false;
};

} // namespace tcc
