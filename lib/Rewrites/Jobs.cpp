// An optimizer does the same to each of hundreds of tensors, most of them too small to be worth a
// launch or a compilation. Such groups become jobs of one.
//
// Large groups only move within a run of pointwise ones that store no workspace. Nothing is
// allocated during such a run, so no order of it needs more memory than another. Small ones, such
// as those that prepare each layer's norm, also move to the start or to the end of the plan.

#include "tcc/Rewrites/Rewrites.h"

#include "tcc/Group/Lanes.h"
#include "tcc/Group/Rewriter.h"

#include "llvm/ADT/SetVector.h"

#include <bit>

namespace tcc {
namespace {

/// Fewer would save too little to be worth a table.
constexpr size_t FewestJobs = 3;

/// Equal for groups that differ only in their tensors and their length.
struct Likeness {
  std::vector<int64_t> code;
  /// In the order in which `code` meets them.
  llvm::SetVector<unsigned> buffers;
};

bool isAtColumn(const Group &group, TermRef load, const FusedProgram &program) {
  // With one column every offset is 0. Then a tensor of lower rank is taken to be broadcast.
  const Buffer &buffer = program.buffers[load->buffer];
  return load->expr == group.getVariable(Axis::Column) && buffer.role != Buffer::ScalarInput &&
         (group.columns != 1 || buffer.overwritten || !buffer.shape.empty() ||
          program.buffers[group.stores[0].buffer].shape.empty());
}

std::optional<Likeness> findLikeness(const Group &group, const FusedProgram &program) {
  Likeness likeness;
  std::vector<int64_t> &code = likeness.code;
  auto addBuffer = [&](unsigned id) {
    const Buffer &buffer = program.buffers[id];
    likeness.buffers.insert(id);
    code.insert(code.end(), {llvm::find(likeness.buffers, id) - likeness.buffers.begin(),
                             buffer.role == Buffer::ScalarInput ? int64_t(id) : -1,
                             buffer.alignment, buffer.aliasOf.has_value(), buffer.overwritten});
  };
  llvm::DenseMap<TermRef, int64_t> numbers;
  SmallVector<TermRef> pending;
  auto addUse = [&](TermRef term) {
    const auto [entry, isNew] = numbers.try_emplace(term, numbers.size());
    code.push_back(entry->second);
    if (isNew)
      pending.push_back(term);
  };

  if (group.rows != 1 || group.columns == 0)
    return std::nullopt;
  for (const Store &store : group.stores) {
    if (store.accumulates || store.offset != group.getVariable(Axis::Column) ||
        store.columns != group.columns)
      return std::nullopt;
    addBuffer(store.buffer);
    addUse(store.value);
  }
  code.push_back(-1);
  while (!pending.empty()) {
    const TermRef term = pending.pop_back_val();
    code.insert(code.end(), {term->kind, int64_t(term->type)});
    if (term->kind == Term::Constant) {
      code.insert(code.end(), {term->value.integer, std::bit_cast<int64_t>(term->value.real)});
    } else if (term->kind == Term::Load && term->conditions.empty()) {
      const bool runs = isAtColumn(group, term, program);
      if (!runs && !term->expr.getConstant())
        return std::nullopt;
      code.insert(code.end(), {runs, term->expr.getOffset()});
      addBuffer(term->buffer);
    } else if (term->kind == Term::Apply || term->kind == Term::Cast) {
      code.insert(code.end(), {int64_t(term->op), term->approximate});
      llvm::for_each(term->operands, addUse);
    } else {
      return std::nullopt;
    }
  }
  for (unsigned id : likeness.buffers)
    if (const std::optional<unsigned> input = program.buffers[id].aliasOf)
      code.push_back(llvm::find(likeness.buffers, *input) - likeness.buffers.begin());
  return likeness;
}

/// The first job's group, for any length.
Group generalize(const Group &first, std::vector<Job> jobs, FusedProgram &program) {
  std::string name = "count";
  while (llvm::any_of(program.sizes.symbols, [&](const Symbol &s) { return s.name == name; }) ||
         program.sizes.examples.contains(name))
    name += '_';
  Group group{.columns = Expr::symbol(name), .stores = first.stores, .jobs = std::move(jobs)};
  const Expr column = group.getVariable(Axis::Column);
  Rewriter rewriter(*program.terms);
  for (TermRef load : first.getTerms(Term::Load))
    if (isAtColumn(first, load, program))
      rewriter.replace(load, program.terms->load(load->buffer, load->type, column));
  for (Store &store : group.stores) {
    store.value = rewriter.rewrite(store.value);
    store.offset = column;
    store.columns = group.columns;
  }
  return group;
}

/// Gives each of a sequence of groups a level above those of the earlier ones that it must follow.
class Levels {
public:
  explicit Levels(const FusedProgram &program) : program(program) {}

  unsigned add(const Group &group) {
    const SmallVector<Access> accesses = accessesAlong(group, 0);
    unsigned level = 0;
    for (const Access &access : accesses)
      level = std::max(level, access.load ? memoryOf(access).forReads : memoryOf(access).forWrites);
    for (const Access &access : accesses) {
      FirstFree &memory = memoryOf(access);
      memory.forWrites = std::max(memory.forWrites, level + 1);
      memory.forReads = access.load ? memory.forReads : level + 1;
    }
    return level;
  }

private:
  struct FirstFree {
    unsigned forReads = 0, forWrites = 0;
  };
  FirstFree &memoryOf(const Access &access) {
    return memories[program.buffers[access.buffer].aliasOf.value_or(access.buffer)];
  }

  const FusedProgram &program;
  llvm::DenseMap<unsigned, FirstFree> memories;
};

/// Takes out the small groups that could run before all others, if enough of them are alike.
std::vector<Group> takeFirst(std::vector<Group> &groups, const FusedProgram &program) {
  auto isSmall = [&](unsigned buffer) {
    return elementCount(program.buffers[buffer].shape).getConstant().value_or(INT64_MAX) <= 1 << 16;
  };
  Levels levels(program);
  std::map<std::vector<int64_t>, SmallVector<Group *>> kinds;
  for (Group &group : groups)
    if (levels.add(group) == 0 && group.getKind() == Group::Pointwise)
      if (const std::optional<Likeness> likeness = findLikeness(group, program);
          likeness && llvm::all_of(likeness->buffers, isSmall))
        kinds[likeness->code].push_back(&group);
  std::vector<Group> taken;
  for (const auto &[code, members] : kinds)
    for (Group *group : members.size() >= FewestJobs ? members : ArrayRef<Group *>())
      taken.push_back(std::exchange(*group, {}));
  std::erase_if(groups, [](const Group &group) { return group.stores.empty(); });
  return taken;
}

void gatherRun(llvm::MutableArrayRef<Group> run, FusedProgram &program) {
  struct Kind {
    unsigned level;
    SmallVector<Group *, 1> members;
    std::vector<Job> jobs;
  };
  std::vector<Kind> kinds;
  std::map<std::pair<unsigned, std::vector<int64_t>>, size_t> known;
  Levels levels(program);
  bool gathers = false;
  for (Group &group : run) {
    const unsigned level = levels.add(group);
    const std::optional<Likeness> likeness = findLikeness(group, program);
    const size_t number =
        likeness ? known.try_emplace({level, likeness->code}, kinds.size()).first->second
                 : kinds.size();
    Kind &kind = number == kinds.size() ? kinds.emplace_back(Kind{level}) : kinds[number];
    kind.members.push_back(&group);
    if (likeness)
      kind.jobs.push_back({likeness->buffers.getArrayRef(), group.columns});
    gathers |= kind.jobs.size() >= FewestJobs;
  }
  if (!gathers) {
    std::move(run.begin(), run.end(), std::back_inserter(program.groups));
    return;
  }

  llvm::stable_sort(kinds, [](const Kind &a, const Kind &b) { return a.level < b.level; });
  for (Kind &kind : kinds)
    if (kind.jobs.size() >= FewestJobs)
      program.groups.push_back(generalize(*kind.members[0], std::move(kind.jobs), program));
    else
      for (Group *group : kind.members)
        program.groups.push_back(std::move(*group));
}

} // namespace

void gatherJobs(FusedProgram &program) {
  auto mayMove = [&](const Group &group) {
    return group.getKind() == Group::Pointwise && llvm::none_of(group.stores, [&](const Store &s) {
             return program.buffers[s.buffer].role == Buffer::Workspace;
           });
  };
  std::vector<Group> groups = std::exchange(program.groups, {});
  std::vector<Group> first, last;
  if (!llvm::all_of(groups, mayMove)) {
    first = takeFirst(groups, program);
    std::ranges::reverse(groups);
    last = takeFirst(groups, program);
    std::ranges::reverse(groups);
    std::ranges::reverse(last);
  }
  gatherRun(first, program);
  for (llvm::MutableArrayRef<Group> rest = groups; !rest.empty();) {
    const size_t length = std::max<size_t>(rest.take_while(mayMove).size(), 1);
    if (length == 1)
      program.groups.push_back(std::move(rest.front()));
    else
      gatherRun(rest.take_front(length), program);
    rest = rest.drop_front(length);
  }
  gatherRun(last, program);
}

} // namespace tcc
