// The layout of a plan's workspace. Sizes may be symbolic, so buffers are not packed by address:
// each takes a slot that no live buffer holds, and a slot is as large as its largest tenant.

#include "tcc/Kernel/Plan.h"

namespace tcc {

SmallVector<const kir::Kernel *> Plan::getKernels() const {
  SmallVector<const kir::Kernel *> kernels;
  for (const Step &step : steps)
    if (const auto *kernel = std::get_if<kir::Kernel>(&step))
      kernels.push_back(kernel);
  return kernels;
}

namespace {

constexpr int64_t SlotAlignment = 256;

SmallVector<unsigned> workspaceUsedBy(const Plan &plan, const Step &step) {
  SmallVector<unsigned> used;
  auto use = [&](unsigned id) {
    if (plan.buffers[id].role == Buffer::Workspace && !llvm::is_contained(used, id))
      used.push_back(id);
  };
  if (const auto *fill = std::get_if<ZeroFill>(&step))
    use(fill->buffer);
  else if (const auto *matmul = std::get_if<LibraryMatmul>(&step))
    llvm::for_each(std::array{matmul->a.buffer, matmul->b.buffer, matmul->c.buffer}, use);
  else
    for (const kir::ArrayPtr &array : std::get<kir::Kernel>(step).parameters)
      use(array->buffer);
  return used;
}

class Slots {
public:
  /// Takes a vacant slot that is known to be large enough, else any vacant one, else a new one.
  unsigned take(const Expr &bytes) {
    if (vacant.empty()) {
      sizes.push_back(bytes);
      return sizes.size() - 1;
    }
    auto found =
        llvm::find_if(vacant, [&](unsigned slot) { return (sizes[slot] - bytes).isNonNegative(); });
    if (found == vacant.end())
      found = vacant.begin();
    unsigned slot = *found;
    vacant.erase(found);
    sizes[slot] = maxOf(sizes[slot], bytes);
    return slot;
  }

  void release(unsigned slot) { vacant.push_back(slot); }

  /// The offset of each slot, then the end of the last.
  std::vector<Expr> getOffsets() const {
    std::vector<Expr> offsets{0};
    for (const Expr &bytes : sizes)
      offsets.push_back(offsets.back() + ceilDiv(bytes, SlotAlignment) * SlotAlignment);
    return offsets;
  }

private:
  std::vector<Expr> sizes;
  std::vector<unsigned> vacant;
};

} // namespace

void layOutWorkspace(Plan &plan) {
  std::vector<const Step *> lastUse(plan.buffers.size());
  for (const Step &step : plan.steps)
    for (unsigned id : workspaceUsedBy(plan, step))
      lastUse[id] = &step;

  Slots slots;
  std::vector<std::optional<unsigned>> slotOf(plan.buffers.size());
  for (const Step &step : plan.steps) {
    SmallVector<unsigned> used = workspaceUsedBy(plan, step);
    for (unsigned id : used)
      if (const Buffer &buffer = plan.buffers[id]; !slotOf[id])
        slotOf[id] = slots.take(elementCount(buffer.shape) * byteSize(buffer.type));
    for (unsigned id : used)
      if (lastUse[id] == &step)
        slots.release(*slotOf[id]);
  }

  std::vector<Expr> offsets = slots.getOffsets();
  plan.workspaceBytes = offsets.back();
  plan.workspaceOffsets.clear();
  for (std::optional<unsigned> slot : slotOf)
    plan.workspaceOffsets.push_back(slot ? offsets[*slot] : Expr(0));
}

} // namespace tcc
