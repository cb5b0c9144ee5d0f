// Which reductions a matmul takes in: a norm before a thin one, whose blocks each repeat it for
// less than a launch costs; and any fold of a large one's results, which then need not be stored.

#include "Preparation.h"

#include "tcc/Group/Lanes.h"
#include "tcc/Rewrites/Rewrites.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Support/MathExtras.h"

namespace tcc {

int findHeldRun(const Group &group, ScheduleContext &context) {
  // Four threads take a run, in vectors of 8, and a row of wgmma's finished tile has 512 bytes.
  constexpr int64_t Shortest = 32, MostBytes = 512;
  Sizes &sizes = context.program.sizes;
  const Expr run = group.getReductions().front()->expr;
  const MatmulProblem problem = analyzeMatmul(group, context.program, 1);
  const int64_t longest =
      MostBytes / byteSize(problem.handOverType) / int64_t(problem.products.size());
  if (!fitsTensorCores(group, context) || !sizes.atMost(run, longest))
    return 0;
  const int64_t span = classOf(run, Shortest, longest, 0, sizes);
  return run == group.columns || run == span ? int(span) : 0;
}

namespace {

/// Whether a load, or else a store, is of memory that the plan writes over. A group with such a
/// load must keep its place, and one with such a store its threads, or they could read what has
/// been overwritten.
bool worksInPlace(const Group &group, const FusedProgram &program, bool loads) {
  return llvm::any_of(accessesAlong(group, 0), [&](const Access &access) {
    const Buffer &buffer = program.buffers[access.buffer];
    return buffer.aliasOf || (buffer.overwritten && loads == (access.load != nullptr));
  });
}

class Absorber {
public:
  explicit Absorber(ScheduleContext &context)
      : context(context), program(context.program), sizes(program.sizes),
        users(program.buffers.size()) {
    // Groups are tried in order, so one that moves brings no new reader to those still to be tried.
    for (Group &group : program.groups)
      for (const Access &access : accessesAlong(group, 0))
        users[access.buffer].insert(&group);
  }

  /// Moves `rows` into all the users of what it stores, if it can.
  bool intoPrologues(Group &rows) {
    // The repeated work grows with the rows, and hides behind the loads of the right operand.
    constexpr int64_t MostRows = 16;
    const unsigned buffer = rows.stores.front().buffer;
    if (rows.stores.size() != 1 || program.buffers[buffer].role != Buffer::Workspace)
      return false;
    std::vector<std::pair<Group *, Group>> changes;
    for (Group *user : llvm::drop_begin(users[buffer])) {
      std::optional<Group> merged;
      // An epilogue that repairs a masked product could not compute the weights.
      if (user->getKind() == Group::Matmul &&
          llvm::none_of(user->getContractions(), [](TermRef p) { return p->maskedSide; }))
        merged = absorbPrologue(orientMatmul(*user, program), rows, *program.terms);
      if (!merged || !sizes.atMost(rows.rows, MostRows))
        return false;
      changes.emplace_back(user, std::move(*merged));
    }
    for (auto &[group, merged] : changes)
      *group = std::move(merged);
    return !changes.empty();
  }

  /// Makes `rows` the epilogue of a matmul whose results it loads, if it can. The matmul moves to
  /// it, or else it to the matmul.
  void intoEpilogue(Group &rows) {
    for (const Access &access : accessesAlong(rows, RowsAndColumns)) {
      Group &matmul = *users[access.buffer].front();
      if (&matmul == &rows || program.buffers[access.buffer].role < Buffer::Result ||
          matmul.getKind() != Group::Matmul || matmul.reduces(Axis::Depth) ||
          matmul.reduces(Axis::Column) || matmul.reduces(Axis::Batch) ||
          worksInPlace(matmul, program, /*loads=*/true))
        continue;
      auto writesOver = [&](const Store &store) {
        return program.buffers[store.buffer].overwritten && users[store.buffer].front() != &matmul;
      };
      const bool waits = canWait(matmul, rows);
      if (llvm::any_of(matmul.stores, writesOver) || (!waits && !canHurry(rows, matmul)))
        continue;
      auto isOnlyForRows = [&](const Store &store) {
        return program.buffers[store.buffer].role == Buffer::Workspace &&
               (waits || users[store.buffer].size() == 2) && users[store.buffer].back() == &rows &&
               users[store.buffer].front() == &matmul;
      };
      // All who see a value must see the same one.
      for (Store &store : matmul.stores)
        store.narrows &= matmul.stores.size() == 1 && isOnlyForRows(store);
      std::optional<Group> merged = absorbEpilogue(matmul, rows, *program.terms);
      if (merged)
        llvm::erase_if(merged->stores, isOnlyForRows);
      else if (llvm::all_of(matmul.stores, isOnlyForRows) && hasSliceForEach(matmul))
        merged = absorbSumOverBatch(matmul, rows, *program.terms);
      if (!merged ||
          (merged->reduces(Axis::Batch) ? !context.choices.flag("fold_results", true)
                                        : !paysToFold(*merged, rows.getColumnExtents().front())))
        continue;
      for (const Store &store : llvm::make_filter_range(matmul.stores, isOnlyForRows))
        program.buffers[store.buffer].shape = {0};
      (waits ? rows : matmul) = std::move(*merged);
      return (waits ? matmul : rows).stores.clear();
    }
  }

private:
  bool canWait(const Group &matmul, const Group &until) const {
    return llvm::all_of(matmul.stores, [&](const Store &store) {
      return llvm::all_of(users[store.buffer],
                          [&](Group *user) { return user == &matmul || user >= &until; });
    });
  }

  /// Whether it needs nothing that is stored after `to`, and no other group would notice the move.
  bool canHurry(Group &rows, Group &to) const {
    return llvm::none_of(llvm::make_range(&to + 1, &rows), [&](const Group &between) {
      return llvm::any_of(between.stores,
                          [&](const Store &store) { return users[store.buffer].count(&rows); });
    });
  }

  /// Whether each matrix is one slice of bytes for the tensor cores, as a block with a scale of its
  /// own is.
  bool hasSliceForEach(const Group &matmul) const {
    // With so few, the products are a small part of the bytes, and tiles would leave the GPU idle.
    constexpr int64_t FewRows = 8;
    if (context.choices.isOverridden("loop") || !fitsTensorCores(matmul, context) ||
        matmul.getContractions().size() != 1)
      return false;
    const TermRef product = matmul.getContractions().front();
    const DType type = product->operands[0]->type;
    return byteSize(type) == 1 &&
           (!isF8(type) || product->approximate || context.target.sm != 89) &&
           sizes.atMost(matmul.depth, SliceBytes) && sizes.atMost(1, matmul.batch) &&
           !sizes.atMost(matmul.rows, FewRows) && !sizes.atMost(matmul.columns, FewRows);
  }

  /// Makes a batch of any runs that a warp cannot hold.
  bool paysToFold(Group &group, const Expr &run) {
    // A smaller product stays in the L2 cache, and may need its depth split to fill the GPU.
    constexpr int64_t FewestResults = 1 << 22;
    // Each matrix of a batch ends in a partial tile, which a deep product cannot afford too often.
    constexpr int64_t ShortRun = 1023, Shallow = 256;
    constexpr size_t MostTerms = 200;
    // The few threads that share a row would waste most of each sector on single elements.
    auto isScattered = [&](const Store &store) {
      Group alone = group;
      alone.stores = {store};
      return store.columns != 1 && (!runsAlong(store.offset, Axis::Column) ||
                                    (findStoreVector(alone, program, VectorBytes) < 4 &&
                                     !context.choices.isOverridden("fold_results")));
    };
    if (!group.reduces(Axis::Column) || group.getTerms().size() > MostTerms ||
        llvm::any_of(group.stores, isScattered) || isLongSum(group, sizes))
      return false;
    const bool batches = run != group.columns && !findHeldRun(group, context);
    if (batches)
      group = batchRuns(group, run, *program.terms);
    Choices &choices = context.choices;
    const bool pays =
        (!batches || !sizes.atMost(run, ShortRun) || sizes.atMost(group.depth, Shallow)) &&
        !sizes.atMost(group.batch * group.rows * group.columns, FewestResults - 1) &&
        !sizes.atMost(group.rows, ThinRows) && !sizes.atMost(group.columns, ThinRows) &&
        !choices.isOverridden("loop") && context.matmul != MatmulProvider::Cublas &&
        group.getContractions().front()->type != DType::F64;
    return choices.flag("fold_results", pays) &&
           (group.needsOneSweep() || findHeldRun(group, context));
  }

  ScheduleContext &context;
  FusedProgram &program;
  Sizes &sizes;
  /// Of each buffer, in the order in which they run.
  std::vector<llvm::SmallSetVector<Group *, 2>> users;
};

} // namespace

void absorbReductions(ScheduleContext &context) {
  FusedProgram &program = context.program;
  if (!context.choices.flag("fuse", true))
    return;
  Absorber absorber(context);
  for (Group &rows : program.groups) {
    if (rows.getKind() != Group::Reduction || rows.parts != 1 || rows.getOrdering() ||
        worksInPlace(rows, program, /*loads=*/false))
      continue;
    if (!worksInPlace(rows, program, /*loads=*/true) && absorber.intoPrologues(rows))
      rows.stores.clear();
    else
      absorber.intoEpilogue(rows);
  }
  llvm::erase_if(program.groups, [](const Group &group) { return group.stores.empty(); });
}

} // namespace tcc
