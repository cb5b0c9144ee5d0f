// Finds the kernels that do the same work, by a hash of all that affects it.

#include "Likeness.h"

#include "llvm/ADT/DenseMap.h"

namespace tcc {
namespace {

class Hasher {
public:
  Hasher(const Plan &plan, const kir::Kernel &kernel) : plan(plan) {
    add(kernel.grid, kernel.threads, kernel.cluster, kernel.minBlocks, kernel.dependentLaunch);
    for (const kir::TensorMap &map : kernel.tensorMaps) {
      addAddress(map.origin);
      add(ArrayRef<Expr>(map.shape), ArrayRef<Expr>(map.strides), ArrayRef<int64_t>(map.box));
      for (const Slide &slide : map.slides)
        add(slide.before, slide.after, slide.step);
    }
    kir::walk(kernel.body, [&](const kir::Stmt &stmt) { addStatement(stmt); });
    // Its counters are by the buffers of its jobs, so they are no other kernel's.
    if (!kernel.jobs.list.empty())
      add(&kernel);
  }

  size_t get() const { return hash; }
  /// In the order of their first use.
  ArrayRef<unsigned> getBuffers() const { return buffers; }

private:
  void add(const auto &...parts) { hash = llvm::hash_combine(hash, parts...); }

  unsigned numberOf(const kir::Array &array) {
    auto [entry, isNew] = numbers.try_emplace(&array, numbers.size());
    if (isNew)
      add(array.space, array.type, ArrayRef<int64_t>(array.shape), array.padding, array.swizzled);
    if (isNew && array.space == kir::Array::Global)
      add(plan.buffers[buffers.emplace_back(array.buffer)].alignment);
    return entry->second;
  }

  void addAddress(const kir::Address &address) {
    const kir::Array &array = *address.array;
    add(numberOf(array));
    if (array.space != kir::Array::Global)
      return add(ArrayRef<Expr>(address.index));
    const Expr &offset = address.index[0];
    const int64_t start = starts.try_emplace(&array, offset.getOffset()).first->second;
    add(offset.plus(-start), start * byteSize(array.type) % SectorBytes);
  }

  void addValue(const kir::ValueNode &value) {
    add(value.kind, value.type, value.op, value.approximate, value.constant.integer, value.expr);
    if (value.condition)
      add(value.condition->lhs, value.condition->relation, value.condition->rhs);
  }

  void addStatement(const kir::Stmt &stmt) {
    add(stmt.node.index());
    if (const auto *let = std::get_if<kir::Let>(&stmt.node))
      add(numberOf(*let->array));
    else if (const auto *loop = std::get_if<kir::For>(&stmt.node))
      add(loop->begin, loop->end, loop->step, loop->unrolled, loop->body.size());
    else if (const auto *branch = std::get_if<kir::If>(&stmt.node))
      add(branch->body.size(), branch->otherwise.size());
    else if (const auto *copy = std::get_if<kir::Copy>(&stmt.node))
      add(copy->width, copy->aligned, copy->manner, copy->first.value_or(0),
          copy->last.value_or(0));
    else if (const auto *call = std::get_if<kir::Call>(&stmt.node))
      add(call->intrinsic);
    kir::walkOperands(
        stmt, [&](const kir::ValueNode &value) { addValue(value); },
        [&](const kir::Address &address) { addAddress(address); });
  }

  const Plan &plan;
  llvm::hash_code hash = 0;
  std::vector<unsigned> buffers;
  llvm::DenseMap<const kir::Array *, unsigned> numbers;
  /// The constant in the first offset into each Global array.
  llvm::DenseMap<const kir::Array *, int64_t> starts;
};

} // namespace

std::vector<size_t> findFirstAlike(const Plan &plan) {
  std::map<size_t, size_t> firstByHash;
  std::vector<size_t> firsts;
  for (const kir::Kernel *kernel : plan.getKernels())
    firsts.push_back(
        firstByHash.try_emplace(Hasher(plan, *kernel).get(), firsts.size()).first->second);
  return firsts;
}

Counters explaining::transferCounters(const Plan &plan, const KernelReport &from,
                                      const kir::Kernel &to) {
  const Hasher source(plan, *from.kernel), target(plan, to);
  Counters counters = *from.counters;
  for (std::map<unsigned, GlobalTraffic> *traffic : {&counters.loads, &counters.stores}) {
    const std::map<unsigned, GlobalTraffic> old = std::exchange(*traffic, {});
    for (auto [theirs, ours] : llvm::zip(source.getBuffers(), target.getBuffers()))
      if (old.contains(theirs))
        (*traffic)[ours] += old.at(theirs);
  }
  return counters;
}

} // namespace tcc
