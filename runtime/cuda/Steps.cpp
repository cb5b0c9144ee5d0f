// Queues kernels, fills and library calls.

#include "cuda/Steps.h"

#include "Failure.h"

namespace tcc::rt {

using cu::driver;

constexpr int LargestPortableCluster = 8;
/// As many as fit in a kernel's 4 KiB of parameters.
constexpr size_t MostTensorMaps = 32;

/// The cluster's comes first.
static std::vector<cu::LaunchAttribute> getAttributes(const kir::Kernel &kernel) {
  std::vector<cu::LaunchAttribute> attributes;
  if (kernel.cluster > 1)
    attributes.push_back({cu::LaunchAttribute::ClusterDimension, {unsigned(kernel.cluster), 1, 1}});
  if (kernel.cooperative)
    attributes.push_back({cu::LaunchAttribute::Cooperative, {1}});
  if (kernel.dependentLaunch)
    attributes.push_back({cu::LaunchAttribute::DependentLaunch, {1}});
  return attributes;
}

/// The launch of a single cluster.
static cu::LaunchConfig getConfig(const kir::Kernel &kernel) {
  return {{unsigned(kernel.cluster), 1, 1},
          {unsigned(kernel.threads), 1, 1},
          unsigned(kernel.getDynamicSharedBytes())};
}

int64_t LaunchStep::configure(const kir::Kernel &kernel, cu::Kernel handle, const Target &gpu) {
  const cu::Driver &api = driver();
  cu::LaunchConfig config = getConfig(kernel);
  auto allow = [&](cu::KernelAttribute attribute, unsigned value) {
    return value == 0 || api.cuFuncSetAttribute(handle, attribute, int(value)) == cu::Success;
  };
  if (!allow(cu::KernelAttribute::MaxDynamicShared, config.sharedBytes) ||
      !allow(cu::KernelAttribute::NonPortableClusters, kernel.cluster > LargestPortableCluster))
    return 0;

  int count = 0;
  if (kernel.cluster == 1) {
    cu::check(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, handle, kernel.threads,
                                                              config.sharedBytes),
              "find the occupancy of " + kernel.name);
    return int64_t(count) * gpu.multiprocessors;
  }
  std::vector<cu::LaunchAttribute> attributes = getAttributes(kernel);
  config.attributes = attributes.data();
  config.attributeCount = 1;
  bool isKnown = api.cuOccupancyMaxActiveClusters(&count, handle, &config) == cu::Success;
  return isKnown ? int64_t(count) * kernel.cluster : 0;
}

LaunchStep::LaunchStep(const kir::Kernel &kernel, cu::Kernel handle, Binder &binder)
    : name(kernel.name), handle(handle), config(getConfig(kernel)),
      attributes(getAttributes(kernel)), grid(binder.addSize(kernel.grid)),
      hasWideSizes(kernel.wideIndices) {
  for (const kir::Jobs::Job &job : kernel.jobs.list) {
    jobs.push_back({binder.addSize(job.blocks), binder.addSize(job.size)});
    for (unsigned parameter : kernel.jobs.owners)
      jobs.back().buffers.push_back(job.buffers[parameter]);
  }
  for (size_t i = 0; i < kernel.parameters.size(); ++i)
    if (!kernel.jobs.isInTable(i))
      buffers.push_back(kernel.parameters[i]->buffer);
  for (const std::string &symbol : kernel.symbols)
    symbols.push_back(binder.addSize(Expr::symbol(symbol)));

  if (kernel.tensorMaps.size() > MostTensorMaps)
    throw Failure(TCC_ERROR_INTERNAL, "the kernel " + name + " has too many tensor maps");
  for (const kir::TensorMap &map : kernel.tensorMaps) {
    int size = byteSize(map.origin.array->type);
    TensorMap &prepared = tensorMaps.emplace_back();
    prepared.buffer = map.origin.array->buffer;
    prepared.offset = binder.addSize(map.origin.index[0] * size);
    prepared.type = size == 1   ? cu::TensorMapType::U8
                    : size == 2 ? cu::TensorMapType::U16
                                : cu::TensorMapType::TF32;
    for (size_t axis = map.shape.size(); axis-- > 0;) {
      prepared.shape.push_back(binder.addSize(map.shape[axis]));
      prepared.box.push_back(map.box[axis]);
      if (axis + 1 != map.shape.size())
        prepared.strides.push_back(binder.addSize(map.strides[axis] * size));
    }
    for (const Slide &slide : llvm::reverse(map.slides)) {
      prepared.before.push_back(slide.before);
      prepared.after.push_back(slide.after);
      prepared.steps[prepared.before.size()] = slide.step;
    }
  }
}

SmallVector<unsigned> LaunchStep::getBuffers() const {
  SmallVector<unsigned> used(buffers.begin(), buffers.end());
  for (const TensorMap &map : tensorMaps)
    used.push_back(map.buffer);
  for (const Job &job : jobs)
    used.append(job.buffers);
  return used;
}

void LaunchStep::listJobs(const Frame &frame, SmallVectorImpl<uint64_t> &table) const {
  uint64_t firstBlock = 0;
  for (const Job &job : jobs) {
    const uint64_t size = frame.sizes[job.size];
    table.append(hasWideSizes ? SmallVector<uint64_t, 2>{firstBlock, size}
                              : SmallVector<uint64_t, 2>{firstBlock | size << 32});
    for (unsigned buffer : job.buffers)
      table.push_back(frame.buffers[buffer]);
    firstBlock += frame.sizes[job.blocks];
  }
}

void LaunchStep::TensorMap::encode(const Frame &frame, cu::TensorMap &encoded) const {
  auto valueOf = [&](Slot slot) { return uint64_t(frame.sizes[slot]); };
  uint64_t extents[5] = {}, pitches[5] = {};
  llvm::transform(shape, extents, valueOf);
  llvm::transform(strides, pitches, valueOf);
  auto encodeWith = [&](auto function, auto... extentsOfBox) {
    return function(
        &encoded, type, shape.size(), toPointer(frame.buffers[buffer] + valueOf(offset)), extents,
        pitches, extentsOfBox..., steps.data(), cu::TensorMap::NoInterleave,
        cu::TensorMap::Swizzle128, cu::TensorMap::Promote128, cu::TensorMap::FillWithZero);
  };
  cu::check(before.empty() ? encodeWith(driver().cuTensorMapEncodeTiled, box.data())
                           : encodeWith(driver().cuTensorMapEncodeIm2col, before.data(),
                                        after.data(), box[0], box[1]),
            "encode a tensor map");
}

void LaunchStep::enqueue(Frame &frame, cu::Stream stream) const {
  int64_t blocks = frame.sizes[grid];
  if (blocks <= 0)
    return;
  if (blocks > INT32_MAX)
    throw Failure(TCC_ERROR_ARGUMENT, "the kernel " + name + " would need " + Twine(blocks) +
                                          " blocks, which is more than a grid holds");

  // The driver copies as many bytes as each parameter has: the low ones, on a little-endian host.
  SmallVector<void *, 2 * InlineOperands> parameters;
  SmallVector<uint64_t, 512> table;
  listJobs(frame, table);
  if (!table.empty())
    parameters.push_back(table.data());
  for (unsigned buffer : buffers)
    parameters.push_back(&frame.buffers[buffer]);
  for (Slot symbol : symbols)
    parameters.push_back(&frame.sizes[symbol]);
  cu::TensorMap encoded[MostTensorMaps];
  for (size_t i = 0; i < tensorMaps.size(); ++i) {
    tensorMaps[i].encode(frame, encoded[i]);
    parameters.push_back(&encoded[i]);
  }

  cu::LaunchConfig launch = config;
  launch.grid[0] = blocks;
  launch.stream = stream;
  launch.attributes = const_cast<cu::LaunchAttribute *>(attributes.data());
  launch.attributeCount = attributes.size();
  cu::check(driver().cuLaunchKernelEx(&launch, handle, parameters.data(), nullptr),
            Twine("launch ") + name);
}

FillStep::FillStep(const ZeroFill &fill, const Plan &plan, Binder &binder)
    : buffer(fill.buffer), bytes(binder.addSize(elementCount(plan.buffers[buffer].shape) *
                                                byteSize(plan.buffers[buffer].type))) {}

void FillStep::enqueue(const Frame &frame, cu::Stream stream) const {
  if (frame.sizes[bytes] > 0)
    cu::check(driver().cuMemsetD8Async(frame.buffers[buffer], 0, frame.sizes[bytes], stream),
              "clear the workspace");
}

MatmulStep::Matrix::Matrix(const LibraryMatmul::Matrix &matrix, const Plan &plan, Binder &binder)
    : buffer(matrix.buffer), type(plan.buffers[buffer].type),
      offset(binder.addSize(matrix.offset * byteSize(type))),
      batchStride(binder.addSize(matrix.batchStride)), pitch(binder.addSize(matrix.pitch)),
      transposed(matrix.transposed) {}

Gemm::Matrix MatmulStep::Matrix::bind(const Frame &frame) const {
  return {frame.buffers[buffer] + frame.sizes[offset], type, frame.sizes[batchStride],
          frame.sizes[pitch], transposed};
}

MatmulStep::MatmulStep(const LibraryMatmul &matmul, const Plan &plan, Binder &binder,
                       Cublas &cublas)
    : cublas(&cublas), a(matmul.a, plan, binder), b(matmul.b, plan, binder),
      c(matmul.c, plan, binder), batch(binder.addSize(matmul.batch)), m(binder.addSize(matmul.m)),
      n(binder.addSize(matmul.n)), k(binder.addSize(matmul.k)), tf32(matmul.tf32) {
  cublas.prepare();
}

void MatmulStep::enqueue(const Frame &frame, cu::Stream stream) const {
  const auto &sizes = frame.sizes;
  cublas->enqueue({a.bind(frame), b.bind(frame), c.bind(frame), sizes[batch], sizes[m], sizes[n],
                   sizes[k], tf32},
                  frame.libraryWorkspace, stream);
}

} // namespace tcc::rt
