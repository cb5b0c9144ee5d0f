// Schedules elementwise work: one flat run of 16-byte vectors, with several loads in flight.

#include "../Families.h"
#include "../Vectors.h"

#include "tcc/Group/Rewriter.h"
#include "tcc/Group/Sharing.h"
#include "tcc/Rewrites/Rewrites.h"

#include "tcc/IR/Digits.h"

#include <set>

namespace tcc {

/// Unless the last axis is a whole number of vectors, a flat vector may straddle two rows, and a
/// broadcast or sliced operand would have to be read element by element. Rows avoid that.
static void exposeOddRows(Group &group, int vector, FusedProgram &program) {
  // Shorter rows would be mostly partial vectors.
  constexpr int64_t FewestVectors = 32;
  for (const Access &access : accessesAlong(group, setOf(Axis::Column))) {
    for (const Digit &digit : findDigits(access.offset)) {
      Expr length = digit.stride == 1 ? digit.extent : digit.stride;
      if (axesIn(digit.variable) == 0 || length == group.columns ||
          program.sizes.divides(vector, length) ||
          program.sizes.atMost(length, FewestVectors * vector))
        continue;
      Expr rows = *exactDiv(group.columns, length);
      Expr position = axisVariable(Axis::Row, rows) * length + axisVariable(Axis::Column, length);
      return restate(group, 1, rows, length, position, *program.terms);
    }
  }
}

/// Whether a tensor is read at so many places that most of those loads hit a cache.
static bool isStencil(ArrayRef<Access> accesses) {
  llvm::SmallDenseMap<unsigned, int> loads;
  return llvm::any_of(withoutBroadcasts(accesses), [&](const Access &access) {
    return access.load && runsAlong(access.offset, Axis::Column) && ++loads[access.buffer] > 2;
  });
}

constexpr int64_t ShortestRow = 32;

/// The length of a stencil's rows: the least long distance between two loads of one tensor.
static std::optional<Expr> findPitch(const Group &group, Sizes &sizes) {
  const SmallVector<TermRef> loads = group.getTerms(Term::Load);
  std::optional<Expr> pitch;
  for (TermRef a : loads)
    for (TermRef b : loads)
      if (const Expr gap = a->expr - b->expr;
          a->buffer == b->buffer && !hasVariables(gap) && gap.isNonNegative() &&
          exactDiv(pitch.value_or(group.columns), gap) && sizes.atMost(ShortestRow, gap))
        pitch = gap;
  return pitch;
}

/// How many rows of this `pitch` there are before the loads or their guards start over.
static Expr countRows(const Group &group, const Expr &pitch) {
  Expr count = *exactDiv(group.columns, pitch);
  auto visit = [&](const AtomRef &atom) {
    if (atom->kind == Atom::Mod && exactDiv(count, atom->rhs) &&
        atom->lhs == floorDiv(group.getVariable(Axis::Column), pitch))
      count = atom->rhs;
  };
  for (TermRef load : group.getTerms(Term::Load)) {
    load->expr.walk(visit);
    for (const Condition &condition : load->conditions)
      (condition.lhs - condition.rhs).walk(visit);
  }
  return count;
}

/// Of the loads, whatever their guards.
static size_t countPlaces(const Group &group) {
  std::set<size_t> places;
  for (TermRef load : group.getTerms(Term::Load))
    places.insert(llvm::hash_combine(load->buffer, load->expr));
  return places.size();
}

/// The distance between neighbouring rows and their period, if a guarded load depends on a row's
/// place in a short cycle. So it is where an element looks for the strided windows that hold it.
static std::optional<std::pair<Expr, int>> findPhases(const Group &group, Sizes &sizes) {
  constexpr int64_t LongestCycle = 3, MostStores = 9;
  std::optional<std::pair<Expr, int>> found;
  auto visit = [&](const AtomRef &atom) {
    const int64_t cycle = atom->rhs.getConstant().value_or(MostStores + 1);
    const Expr position = atom->lhs - atom->lhs.getOffset();
    const Atom *row = position.getAtom();
    if (!found && atom->kind == Atom::Mod && cycle <= LongestCycle && row &&
        cycle * int64_t(group.stores.size()) <= MostStores && row->kind == Atom::Div &&
        row->lhs == group.getVariable(Axis::Column) && exactDiv(group.columns, row->rhs * cycle) &&
        sizes.atMost(ShortestRow, row->rhs))
      found = {row->rhs, int(cycle)};
  };
  for (TermRef load : group.getTerms(Term::Load))
    if (!load->conditions.empty() && load->operands.empty())
      load->expr.walk(visit);
  return found;
}

/// With many taps a thread's tile has two axes, so that most of its instructions are arithmetic.
static void stackTile(Group &group, const Expr &pitch, bool isLarge, ScheduleContext &context) {
  constexpr size_t ManyLoads = 32;
  constexpr int MostResults = 16;
  Sizes &sizes = context.program.sizes;
  auto choose = [&](StringRef field, const Expr &extent, int most) {
    for (int count : {4, 5, 6, 7, 3, 2})
      if (isLarge && count <= most && (count == 4 || extent.getConstant()) &&
          sizes.divides(count, extent))
        return context.choices.number(field, count, 1, MostResults);
    return context.choices.number(field, 1, 1, MostResults);
  };
  auto stack = [&](const Expr &distance, int count) {
    if (count > 1 && sizes.divides(count, *exactDiv(group.columns, distance)))
      if (Group stacked = stackRows(group, distance, count, *context.program.terms);
          countPlaces(stacked) < count * countPlaces(group))
        group = std::move(stacked);
  };
  const Expr extent = countRows(group, pitch), plane = pitch * extent;
  const int rows = choose("stack_rows", extent, MostResults);
  if (plane != group.columns)
    stack(plane, choose("stack_planes", countRows(group, plane),
                        countPlaces(group) > ManyLoads ? MostResults / rows : 1));
  stack(pitch, rows);
}

/// Gives a thread several rows of a large stencil, which share most of their loads.
static void shareTaps(Group &group, ScheduleContext &context) {
  constexpr int64_t FewestElements = 1 << 20;
  FusedProgram &program = context.program;
  const bool mayStack = group.stores.size() <= 3 && llvm::none_of(group.stores, [&](auto &store) {
                          return program.buffers[store.buffer].aliasOf || store.changes;
                        });
  auto isLarge = [&] { return program.sizes.atMost(FewestElements, group.columns); };
  if (mayStack && findPhases(group, program.sizes) &&
      context.choices.flag("stack_phases", isLarge())) {
    while (const auto phases = findPhases(group, program.sizes))
      group = stackRows(group, phases->first, phases->second, *program.terms);
  } else if (const std::optional<Expr> pitch = findPitch(group, program.sizes); pitch && mayStack) {
    stackTile(group, *pitch, isLarge(), context);
  }
  if (context.choices.flag("loose_guards", true))
    loosenGuards(group, program);
}

/// Where a load's elements lie apart, a wider vector touches more lines for a warp, and may span
/// more than a thread can load in one piece.
static bool prefersHalfVector(ArrayRef<Access> accesses, int widest, FusedProgram &program) {
  SmallVector<TermRef> strided;
  for (const Access &access : withoutBroadcasts(accesses))
    if (access.load && !runsAlong(access.offset, Axis::Column))
      strided.push_back(access.load);
  auto areNear = [&](int width) {
    const LaneAnalysis analysis({Axis::Column, width}, program);
    return llvm::all_of(strided,
                        [&](TermRef load) { return analysis.neighbourhoodOf(load).has_value(); });
  };
  return widest > 1 && (strided.size() > 4 || (!areNear(widest) && areNear(widest / 2)));
}

/// A vector that is not aligned is loaded lane by lane, and each lane's load spans all of the
/// warp's lines. Past a few of those for each result, single elements are quicker.
static bool hasManyOddTaps(const Group &group, ArrayRef<Access> accesses, int width,
                           FusedProgram &program) {
  constexpr size_t MostOddTaps = 8;
  auto isOdd = [&](Access access) {
    // One that lies a constant from an aligned vector is cut from two of those.
    access.offset = access.offset - access.offset.getOffset();
    access.load = nullptr;
    return !areAligned(access, Axis::Column, width, program);
  };
  return isStencil(accesses) && program.sizes.knows(group.columns) &&
         size_t(llvm::count_if(accesses, isOdd)) > MostOddTaps * group.stores.size();
}

/// Whether vectors would straddle the short rows of a store, and be written lane by lane. A warp
/// then writes a part of each sector at a time, where single elements would fill them.
static bool storesOddRows(const Group &group, int width, FusedProgram &program) {
  Group exposed = group;
  exposeOddRows(exposed, width, program);
  const LaneAnalysis lanes({Axis::Column, width}, program);
  return exposed.rows == 1 && program.sizes.knows(group.columns) &&
         llvm::any_of(group.stores, [&](const Store &store) {
           return !store.isPut() && runsAlong(store.offset, Axis::Column) &&
                  lanes.patternOf(store.offset) != Pattern::Consecutive;
         });
}

ScheduledGroup schedulePointwise(Group group, ScheduleContext &context) {
  FusedProgram &program = context.program;
  Choices &choices = context.choices;
  SmallVector<Access> accesses = accessesAlong(group, setOf(Axis::Column));

  // Unrolling a long body costs compile time, and its arithmetic hides the latency anyway.
  constexpr size_t LongBody = 128;
  const SmallVector<TermRef> values = group.getStoredValues();
  const LaneShares shares = findLaneShares(
      values, {Axis::Column, widestVector(accesses, Axis::Column, program)}, program);
  auto isShared = [&](TermRef term) { return llvm::is_contained(shares.terms, term); };
  const bool isLong = collect(values, isShared).size() > LongBody;
  if ((!isLong || accesses.size() < LongBody) && isStencil(accesses)) {
    shareTaps(group, context);
    accesses = accessesAlong(group, setOf(Axis::Column));
  }
  int widest = widestVector(accesses, Axis::Column, program);
  if (prefersHalfVector(accesses, widest, program))
    widest /= 2;
  if (hasManyOddTaps(group, accesses, widest, program))
    widest = 1;
  while (widest > 1 && storesOddRows(group, widest, program))
    widest /= 2;
  PointwiseSchedule schedule{};
  schedule.vector = choices.powerOfTwo(
      "vector", isLong ? std::min(widest, std::max(shares.run, 2)) : widest, 1, 16);
  exposeOddRows(group, schedule.vector, program);
  accesses = accessesAlong(group, setOf(Axis::Column));
  if (group.rows != 1 && program.sizes.knows(group.columns))
    if (std::optional<Expr> anchor = findAnchor(accesses, group.columns, program);
        anchor && choices.flag("peel", true))
      schedule.peelTo = anchor;
  schedule.threads = choices.powerOfTwo("threads", 256, WarpSize, 1024);

  // 32 bytes in flight per thread cover the latency of memory, once there is work for every thread.
  constexpr int RegistersInFlight = 8;
  int64_t oneWave = int64_t(context.target.multiprocessors) *
                    context.target.threadsPerMultiprocessor * schedule.vector;
  bool isSmall = program.sizes.atMost(group.rows * group.columns, oneWave);
  int registers = registersPerSlot(accesses, {Axis::Column, schedule.vector}, program);
  const bool hasRoom = registers <= 32 && group.stores.size() < 4;
  int unroll = isStencil(accesses) && hasRoom ? 2 : RegistersInFlight / registers;
  // What leads up to a shared term, such as the keys of a random draw, is computed once a thread.
  if (!shares.terms.empty())
    unroll = std::max(16 / schedule.vector, 1);
  schedule.unroll = choices.number("unroll", isSmall || isLong ? 1 : unroll, 1, 16);
  return {std::move(group), schedule, "pointwise",
          "Each thread takes " + describeVectors(schedule.unroll, schedule.vector) + "."};
}

} // namespace tcc
