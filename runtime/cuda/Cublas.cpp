// Loads and calls cuBLAS.

#include "cuda/Cublas.h"

#include "Failure.h"
#include "SlowWork.h"
#include "cuda/Library.h"

namespace tcc::rt {

namespace {

using Handle = void *;

// The values of cuBLAS's enumerations.
enum Status { Success = 0, AllocationFailed = 3 };
enum DataType { RealF32 = 0, RealF64 = 1, RealF16 = 2, RealBF16 = 14 };
enum ComputeType { ComputeF32 = 68, ComputeF64 = 70, ComputeTF32 = 77 };
constexpr int DefaultAlgorithm = -1, DisallowReducedPrecisionReduction = 16;

Library findLibrary() {
  return {{"cuBLAS", "cublas", "nvidia-cublas", "cublasLt"}, cu::driver().majorVersion};
}

struct Api {
  Status (*create)(Handle *);
  Status (*setMathMode)(Handle, int);
  Status (*setStream)(Handle, cu::Stream);
  Status (*setWorkspace)(Handle, cu::Address, size_t);
  Status (*gemm)(Handle, int, int, int, int, int, const void *, cu::Address, DataType, int,
                 cu::Address, DataType, int, const void *, cu::Address, DataType, int, ComputeType,
                 int);
  Status (*gemmBatched)(Handle, int, int, int, int, int, const void *, cu::Address, DataType, int,
                        long long, cu::Address, DataType, int, long long, const void *, cu::Address,
                        DataType, int, long long, int, ComputeType, int);
  const char *(*getStatusString)(Status);

  Api() {
    Library library = findLibrary();
    library.load();
    library.resolve("cublasCreate_v2", create);
    library.resolve("cublasSetMathMode", setMathMode);
    library.resolve("cublasSetStream_v2", setStream);
    library.resolve("cublasSetWorkspace_v2", setWorkspace);
    library.resolve("cublasGemmEx", gemm);
    library.resolve("cublasGemmStridedBatchedEx", gemmBatched);
    library.resolve("cublasGetStatusString", getStatusString);
  }
};

const Api &api() {
  static const Api Loaded;
  return Loaded;
}

void check(Status status) {
  if (status != Success)
    throw Failure(status == AllocationFailed ? TCC_ERROR_OUT_OF_MEMORY : TCC_ERROR_DEVICE,
                  Twine("cuBLAS failed: ") + api().getStatusString(status));
}

DataType dataTypeOf(const Gemm::Matrix &matrix) {
  return matrix.type == DType::F64   ? RealF64
         : matrix.type == DType::F32 ? RealF32
         : matrix.type == DType::F16 ? RealF16
                                     : RealBF16;
}

} // namespace

bool Cublas::isInstalled() {
  static const bool Found = [] {
    try {
      findLibrary();
      return true;
    } catch (const Failure &) {
      return false;
    }
  }();
  return Found;
}

void Cublas::prepare() {
  SlowWork::Pause pause;
  std::lock_guard lock(mutex);
  if (handle)
    return;
  cu::RelaxedCapture relaxed;
  Handle created = nullptr;
  check(api().create(&created));
  // Otherwise a product that is split along K may add its parts in 16 bits.
  check(api().setMathMode(created, DisallowReducedPrecisionReduction));
  handle = created;
}

void Cublas::enqueue(const Gemm &gemm, cu::Address workspace, cu::Stream stream) {
  const auto &[a, b, c, batch, m, n, k, tf32] = gemm;
  static constexpr double Doubles[] = {0, 1};
  static constexpr float Floats[] = {0, 1};
  bool isDouble = a.type == DType::F64;
  const void *zero = isDouble ? static_cast<const void *>(Doubles) : Floats;
  const void *one = isDouble ? static_cast<const void *>(Doubles + 1) : Floats + 1;
  ComputeType compute = isDouble                       ? ComputeF64
                        : tf32 && a.type == DType::F32 ? ComputeTF32
                                                       : ComputeF32;

  std::lock_guard lock(mutex);
  cu::RelaxedCapture relaxed;
  check(api().setStream(handle, stream));
  check(api().setWorkspace(handle, workspace, WorkspaceBytes));
  // cuBLAS is column-major, so it is asked for the transpose: c.T = b.T @ a.T.
  if (batch == 1)
    check(api().gemm(handle, b.transposed, a.transposed, n, m, k, one, b.address, dataTypeOf(b),
                     b.pitch, a.address, dataTypeOf(a), a.pitch, zero, c.address, dataTypeOf(c),
                     c.pitch, compute, DefaultAlgorithm));
  else
    check(api().gemmBatched(handle, b.transposed, a.transposed, n, m, k, one, b.address,
                            dataTypeOf(b), b.pitch, b.batchStride, a.address, dataTypeOf(a),
                            a.pitch, a.batchStride, zero, c.address, dataTypeOf(c), c.pitch,
                            c.batchStride, batch, compute, DefaultAlgorithm));
}

} // namespace tcc::rt
