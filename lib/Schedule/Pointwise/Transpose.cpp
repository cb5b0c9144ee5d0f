// Where a pointwise group's reads and writes disagree on the fast axis: follows the most of them,
// or finds the two axes and tiles them.

#include "../Families.h"
#include "../Vectors.h"
#include "tcc/Group/Rewriter.h"

#include "tcc/IR/Digits.h"
#include "tcc/Rewrites/Rewrites.h"

namespace tcc {

/// A store that is scattered writes parts of sectors, which costs as much as several such loads.
constexpr int LoadsPerStore = 5;

static int countScattered(const Group &group) {
  int count = 0;
  for (const Access &access : withoutBroadcasts(accessesAlong(group, setOf(Axis::Column))))
    if (!runsAlong(access.offset, Axis::Column))
      count += access.load ? 1 : LoadsPerStore;
  return count;
}

Group orderElements(Group pointwise, ScheduleContext &context) {
  const SmallVector<Access> accesses =
      withoutBroadcasts(accessesAlong(pointwise, setOf(Axis::Column)));
  Group best = pointwise;
  for (const bool isLoad : {false, true}) {
    const Access *first = llvm::find_if(accesses, [&](const Access &access) {
      return (access.load != nullptr) == isLoad && !runsAlong(access.offset, Axis::Column);
    });
    if (first == accesses.end() || !pointwise.jobs.empty())
      continue;
    if (const auto other = followOffset(pointwise, first->offset, *context.program.terms);
        other && countScattered(*other) < countScattered(best))
      best = *other;
  }
  const bool gains = countScattered(best) < countScattered(pointwise);
  return gains && context.choices.flag("reorder", true) ? best : pointwise;
}

static bool isTransposed(const Expr &offset) {
  return (axesIn(offset) & setOf(Axis::Column)) != 0 && !runsAlong(offset, Axis::Column) &&
         runsAlong(offset, Axis::Row);
}

/// The group with `digit` and all below it as its rows and columns, such that the first store runs
/// along the columns, if some load then runs along the rows.
static std::optional<Group> tileAt(Group group, const Digit &digit, FusedProgram &program) {
  // Along a shorter axis most of a tile would be empty, and neighbours share sectors anyway.
  constexpr int64_t ShortestAxis = 8;
  Expr batch = *exactDiv(group.columns, digit.stride * digit.extent);
  Expr old = axisVariable(Axis::Column, group.columns);
  for (bool swapped : {false, true}) {
    Expr rows = swapped ? digit.stride : digit.extent,
         columns = swapped ? digit.extent : digit.stride;
    Expr row = axisVariable(Axis::Row, rows), column = axisVariable(Axis::Column, columns);
    Expr position =
        flatten({axisVariable(Axis::Batch, batch), swapped ? column : row, swapped ? row : column},
                {batch, digit.extent, digit.stride});
    auto crosses = [&](TermRef load) { return isTransposed(load->expr.substitute(old, position)); };
    if (!runsAlong(group.stores[0].offset.substitute(old, position), Axis::Column) ||
        llvm::none_of(group.getTerms(Term::Load), crosses) ||
        program.sizes.atMost(rows, ShortestAxis) || program.sizes.atMost(columns, ShortestAxis))
      continue;
    restate(group, batch, rows, columns, position, *program.terms);
    return group;
  }
  return std::nullopt;
}

static std::optional<Group> findTiles(const Group &group, FusedProgram &program) {
  for (const Access &access : accessesAlong(group, setOf(Axis::Column)))
    for (const Digit &digit : findDigits(access.offset))
      if (digit.weight == 1 && digit.stride != 1 && axesIn(digit.variable) != 0)
        if (std::optional<Group> tiled = tileAt(group, digit, program))
          return tiled;
  return std::nullopt;
}

/// Where tiles would be mostly empty, the L1 cache gathers a pointwise kernel's loads as well.
static bool fillsTiles(const Group &group, int elementBytes, Sizes &sizes) {
  return !sizes.atMost(group.columns, 31) &&
         !sizes.atMost(group.rows * group.columns, 4096 / elementBytes);
}

std::optional<ScheduledGroup> scheduleTranspose(const Group &flat, ScheduleContext &context) {
  FusedProgram &program = context.program;
  Choices &choices = context.choices;
  std::optional<Group> group = findTiles(flat, program);
  auto crosses = [](TermRef load) { return isTransposed(load->expr); };
  // The taps of a stencil would each need a tile.
  if (!group || llvm::count_if(group->getTerms(Term::Load), crosses) > 16)
    return std::nullopt;

  // More tiles than this would leave too few blocks on a multiprocessor.
  constexpr int MostBytesPerElement = 32;
  TransposeSchedule schedule{};
  int bytes = 0, narrowest = 8, widest = 1;
  for (TermRef load : group->getTerms(Term::Load)) {
    int size = byteSize(load->type);
    if (!isTransposed(load->expr) || !load->operands.empty() || bytes + size > MostBytesPerElement)
      continue;
    schedule.transposed.push_back(load);
    bytes += size;
    narrowest = std::min(narrowest, size);
    widest = std::max(widest, size);
  }
  if (schedule.transposed.empty() ||
      !choices.flag("tiled", fillsTiles(*group, narrowest, program.sizes)))
    return std::nullopt;

  SmallVector<Access> accesses = accessesAlong(*group, RowsAndColumns);
  int vector = std::min(widestVector(accesses, Axis::Column, program), VectorBytes / widest);
  // Vectors that are known to be misaligned are slower than single elements.
  if (program.sizes.knows(flat.columns))
    for (Axis axis : {Axis::Row, Axis::Column})
      vector = alignedVector(accesses, axis, vector, program);
  schedule.vector = choices.powerOfTwo("vector", vector, 1, 16);

  // A side spans a 128-byte line or two, and the tiles fit in static shared memory.
  int largest = bytes <= 2 ? 128 : bytes <= 8 ? 64 : 32;
  schedule.tile = choices.powerOfTwo("tile",
                                     narrowest == 1 ? 128
                                     : bytes >= 8   ? 32
                                                    : 64,
                                     32, largest);
  int items = schedule.tile * schedule.tile / schedule.vector;
  // Single words are loaded four to a thread; anything else, eight elements or more.
  bool words = schedule.vector == 1 && narrowest == 4;
  schedule.threads = choices.powerOfTwo("threads",
                                        schedule.tile < 64 ? 256
                                        : words            ? 1024
                                                           : 512,
                                        64, std::min(items, 1024));
  schedule.pad = choices.flag("pad", true);
  std::string side = std::to_string(schedule.tile);
  return ScheduledGroup{std::move(*group), schedule, "transpose",
                        "Each block turns a " + side + " by " + side + " tile round in " +
                            (schedule.pad ? "padded " : "") + "shared memory."};
}

} // namespace tcc
