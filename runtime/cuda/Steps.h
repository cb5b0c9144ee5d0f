// The steps of a plan, with their sizes compiled to slots, ready to be queued on a stream. Queueing
// allocates nothing on the heap, and needs the context to be current.

#pragma once

#include "Binder.h"
#include "cuda/Cublas.h"

namespace tcc::rt {

class LaunchStep {
public:
  LaunchStep(const kir::Kernel &kernel, cu::Kernel handle, Binder &binder);
  void enqueue(Frame &frame, cu::Stream stream) const;
  SmallVector<unsigned> getBuffers() const;

  /// Opts the kernel into what it needs, and returns how many of its blocks the GPU holds at once.
  static int64_t configure(const kir::Kernel &kernel, cu::Kernel handle, const Target &gpu);

private:
  /// As the driver takes it: innermost axis first, in bytes, with no innermost stride.
  struct TensorMap {
    unsigned buffer;
    Slot offset;
    cu::TensorMapType type;
    SmallVector<Slot, 5> shape, strides;
    SmallVector<unsigned, 5> box, steps = {1, 1, 1, 1, 1};
    SmallVector<int, 3> before, after;

    void encode(const Frame &frame, cu::TensorMap &encoded) const;
  };

  struct Job {
    Slot blocks, size;
    SmallVector<unsigned, 4> buffers;
  };
  /// Appends the words of the table that `kir::Jobs` describes.
  void listJobs(const Frame &frame, SmallVectorImpl<uint64_t> &table) const;

  std::string name;
  cu::Kernel handle;
  /// Lacks the grid, the stream and the attributes.
  cu::LaunchConfig config;
  std::vector<cu::LaunchAttribute> attributes;
  Slot grid;
  /// The kernel's parameters.
  std::vector<Job> jobs;
  bool hasWideSizes;
  std::vector<unsigned> buffers;
  std::vector<Slot> symbols;
  std::vector<TensorMap> tensorMaps;
};

class FillStep {
public:
  FillStep(const ZeroFill &fill, const Plan &plan, Binder &binder);
  void enqueue(const Frame &frame, cu::Stream stream) const;
  SmallVector<unsigned> getBuffers() const { return {buffer}; }

private:
  unsigned buffer;
  Slot bytes;
};

class MatmulStep {
public:
  MatmulStep(const LibraryMatmul &matmul, const Plan &plan, Binder &binder, Cublas &cublas);
  void enqueue(const Frame &frame, cu::Stream stream) const;
  SmallVector<unsigned> getBuffers() const { return {a.buffer, b.buffer, c.buffer}; }

private:
  struct Matrix {
    Matrix(const LibraryMatmul::Matrix &matrix, const Plan &plan, Binder &binder);
    Gemm::Matrix bind(const Frame &frame) const;

    unsigned buffer;
    DType type;
    Slot offset, batchStride, pitch;
    bool transposed;
  };

  Cublas *cublas;
  Matrix a, b, c;
  Slot batch, m, n, k;
  bool tf32;
};

} // namespace tcc::rt
