// Storage, strided walks and the division of work among threads.

#include "Tensor.h"

#include "tcc/IR/Poll.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/Threading.h"

namespace tcc::interpreter {

int64_t product(ArrayRef<int64_t> extents) {
  uint64_t count = 1;
  for (int64_t extent : extents)
    count = llvm::SaturatingMultiply<uint64_t>(count, extent);
  return std::min<uint64_t>(count, INT64_MAX);
}

void forEachRange(int64_t count, int64_t cost, function_ref<void(int64_t, int64_t)> work) {
  constexpr int64_t OperationsPerThread = 1 << 20;
  int64_t threads = count / std::max<int64_t>(OperationsPerThread / std::max<int64_t>(cost, 1), 1);
  if (threads <= 1)
    return work(0, count);
  threads = std::min<int64_t>(threads, llvm::hardware_concurrency().compute_thread_count());

  struct Abandoned {};
  std::atomic<bool> isAbandoned = false;
  auto stopIfAbandoned = [&] {
    if (isAbandoned)
      throw Abandoned();
  };
  auto runShare = [&](int64_t i) {
    llvm::SaveAndRestore<function_ref<void()>> poll(activePoll,
                                                    activePoll ? activePoll : stopIfAbandoned);
    work(count * i / threads, count * (i + 1) / threads);
  };
  // Not llvm::parallelForEach, whose pool would outlive the call and not survive the host's fork.
  // `deferred` lets a share run on this thread if no other can be started. Each future waits when
  // it is destroyed.
  std::vector<std::future<void>> shares;
  auto abandon = llvm::make_scope_exit([&] { isAbandoned = true; });
  for (int64_t i = 0; i < threads; ++i)
    shares.push_back(std::async(std::launch::async | std::launch::deferred, runShare, i));
  for (std::future<void> &share : shares)
    awaitPolling(share);
}

void forEachChunk(int64_t count, function_ref<void(Chunk)> work) {
  forEachRange(count, 1, [&](int64_t begin, int64_t end) {
    for (; begin < end; begin += Chunk::MaxSize) {
      pollCaller();
      work({begin, std::min(Chunk::MaxSize, end - begin)});
    }
  });
}

Layout Layout::dense(Extents shape) {
  Extents strides(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides[axis] = product(ArrayRef<int64_t>(shape).drop_front(axis + 1));
  return {std::move(shape), std::move(strides)};
}

bool Layout::isDense() const {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis])
    if (shape[axis] != 1 && strides[axis] != expected)
      return false;
  return true;
}

void Layout::getOffsets(Chunk chunk, int64_t *offsets) const {
  if (shape.empty()) {
    *offsets = origin;
    return;
  }
  const size_t last = shape.size() - 1;
  Extents index(shape.size());
  int64_t offset = origin, rest = chunk.first;
  for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
    index[axis] = rest % shape[axis];
    offset += index[axis] * strides[axis];
  }
  for (const int64_t *end = offsets + chunk.size; offsets != end;) {
    const int64_t run = std::min(shape[last] - index[last], end - offsets), step = strides[last];
    for (int64_t i = 0; i < run; ++i, offset += step)
      *offsets++ = offset;
    index[last] += run;
    for (size_t axis = last; axis > 0 && index[axis] == shape[axis]; ++index[--axis]) {
      offset += strides[axis - 1] - shape[axis] * strides[axis];
      index[axis] = 0;
    }
  }
}

Expected<Tensor> Tensor::allocate(DType type, Extents shape) {
  const int64_t count = product(shape);
  Cell *cells = nullptr;
  if (count <= PTRDIFF_MAX / static_cast<int64_t>(sizeof(Cell)))
    cells = new (std::nothrow) Cell[count];
  if (!cells)
    return makeError("out of memory: the reference interpreter needs 8 bytes for each of the " +
                     Twine(count) + " elements of a tensor");
  return Tensor{type, Layout::dense(std::move(shape)), std::shared_ptr<Cell[]>(cells)};
}

const Cell *Tensor::read(Chunk chunk, Scratch &scratch) const {
  if (layout.isDense())
    return &cells[layout.origin + chunk.first];
  int64_t offsets[Chunk::MaxSize];
  layout.getOffsets(chunk, offsets);
  for (int64_t i = 0; i < chunk.size; ++i)
    scratch[i] = cells[offsets[i]];
  return scratch;
}

} // namespace tcc::interpreter
