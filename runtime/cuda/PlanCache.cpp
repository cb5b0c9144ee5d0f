// A plan is a pure function of the graph, the options and the compiler, so those are its key. The
// entry has what it takes to launch the kernels, and their CUDA, by which their cubins are found.

#include "cuda/PlanCache.h"

#include "Archive.h"
#include "DiskCache.h"

#include <link.h>

/// The header of the file that this code was linked into.
extern "C" const ElfW(Ehdr) __ehdr_start; // NOLINT: the linker names it

namespace tcc::rt {

// The source reaches a plan only as comments, and as the line numbers that the nodes have.
static void transfer(Archive &, std::shared_ptr<const Source> &) {}
static void transfer(Archive &, kir::Block &) {}
static void transfer(Archive &, kir::Description &) {}
static void transfer(Archive &archive, Graph &whole);

TCC_ARCHIVE_FIELDS(Buffer, name, role, type, shape, strides, alignment, aliasOf, isUpdate,
                   overwritten, isPadded, namedShape)
TCC_ARCHIVE_FIELDS(Symbol, name, buffer, axis, isStride, divisor)
TCC_ARCHIVE_FIELDS(Condition, lhs, relation, rhs)
TCC_ARCHIVE_FIELDS(Guard, condition, reason, isAdvice)
TCC_ARCHIVE_FIELDS(Sizes, symbols, examples, guards, constants, servesOthers, isEstimating)
TCC_ARCHIVE_FIELDS(Scalar, type, real, integer)
TCC_ARCHIVE_FIELDS(Ordering, states, serial, reverse, bitonic)
TCC_ARCHIVE_FIELDS(Location, line, column)
TCC_ARCHIVE_FIELDS(Node, kind, type, shape, operands, buffer, value, op, reducer, axes, map, limit,
                   reports, covers, approximate, mayRoundTo, maskedSide, ordering, body, location,
                   name)
TCC_ARCHIVE_FIELDS(Graph, name, source, buffers, nodes, results, sizes)
TCC_ARCHIVE_FIELDS(Target, name, sm, multiprocessors, threads, blocks, registers, shared,
                   sharedPerBlock, maxCluster, l2Bytes, bandwidth, f64Flops, f32Flops, tensorFlops)
TCC_ARCHIVE_FIELDS(CompileOptions, target, tf32, matmul, schedule)

TCC_ARCHIVE_FIELDS(Slide, before, after, step)
TCC_ARCHIVE_FIELDS(kir::Array, name, space, type, shape, padding, alignment, buffer, swizzled)
TCC_ARCHIVE_FIELDS(kir::Address, array, index)
TCC_ARCHIVE_FIELDS(kir::TensorMap, name, origin, shape, strides, box, slides)
TCC_ARCHIVE_FIELDS(kir::Jobs::Job, buffers, size, blocks)
TCC_ARCHIVE_FIELDS(kir::Jobs, list, size, columns, owners)
TCC_ARCHIVE_FIELDS(kir::Kernel, name, parameters, symbols, tensorMaps, shared, jobs, grid, threads,
                   cluster, minBlocks, cooperative, dependentLaunch, wideIndices, threadIndex,
                   blockIndex, body, description)
TCC_ARCHIVE_FIELDS(ZeroFill, buffer)
TCC_ARCHIVE_FIELDS(LibraryMatmul::Matrix, buffer, offset, batchStride, pitch, transposed)
TCC_ARCHIVE_FIELDS(LibraryMatmul, a, b, c, batch, m, n, k, tf32)
TCC_ARCHIVE_FIELDS(Plan, name, source, target, buffers, symbols, guards, constants, steps,
                   workspaceOffsets, workspaceBytes)
TCC_ARCHIVE_FIELDS(CudaSource, text, kernelNames, arch)
TCC_ARCHIVE_FIELDS(KernelCode, keys, sources)

/// The linker's notes, among which is its digest of the compiler's code.
static std::string getBuildIdentity() {
  const char *start = reinterpret_cast<const char *>(&__ehdr_start);
  const auto *segments = reinterpret_cast<const ElfW(Phdr) *>(start + __ehdr_start.e_phoff);
  std::string notes;
  for (const auto &segment : ArrayRef<ElfW(Phdr)>(segments, __ehdr_start.e_phnum))
    if (segment.p_type == PT_NOTE)
      notes.append(start + segment.p_offset, segment.p_filesz);
  return notes;
}

LoadedPlan loadThroughCache(const Call &call, const Graph &graph, const CompileOptions &options,
                            Context &context, CacheCounters &counters) {
  const DiskCache cache = DiskCache::fromEnvironment();
  Archive request, answer;
  request(graph, options, context.target);
  const std::string key = makeCacheKey({getBuildIdentity(), request.getBytes()});

  LoadedPlan loaded;
  if (std::optional<std::string> entry = cache.load(key)) {
    Archive(std::move(*entry))(loaded.plan, loaded.code);
    loaded.kernels = context.load(loaded.code, counters);
    if (!configureKernels(call, loaded, context))
      return loaded;
  }
  loaded = compileAndLoad(call, graph, options, context, counters);
  // A plan that had to make do with less room is no plan for the next process.
  if (!loaded.hasRetreated) {
    answer(loaded.plan, loaded.code);
    cache.store(key, answer.getBytes());
  }
  return loaded;
}

} // namespace tcc::rt
