// Schedules reductions along rows. A row that is used twice stays in registers, spread over as many
// threads and blocks as that takes; a long row that is used once is streamed.

#include "../Families.h"
#include "../Vectors.h"

#include "tcc/Rewrites/Rewrites.h"

#include "llvm/Support/MathExtras.h"

namespace tcc {

/// No more vectors fit in a thread's registers, whatever their size.
static constexpr int MostSlots = 64;

namespace {
/// How many rows there are, as coarsely as will do: each class costs the JIT a compile.
enum class Crowd : uint8_t { Handful, Few, Some, Many };

/// The threads that share a row, and the vectors that each takes at a time.
struct Team {
  int threads, cluster, slots;
  bool streams;
};

class RowScheduler {
public:
  RowScheduler(const Group &group, ScheduleContext &context, bool cooperative)
      : group(group), program(context.program), sizes(program.sizes), target(context.target),
        choices(context.choices), cooperative(cooperative), extents(group.getColumnExtents()),
        accesses(findRowAccesses(group)), reducesRows(group.reduces(Axis::Row)),
        isSplit(group.parts != 1 && !reducesRows) {}

  RowSchedule run();

private:
  void chooseVectors();
  bool canGoViaShared() const;
  std::optional<int64_t> countVectors();
  Crowd classifyRows();
  int largestCluster() const;
  bool isSlight(int64_t vectors);
  size_t countShared() const {
    return accessesAlong(group, setOf(Axis::Column)).size() - accesses.size();
  }
  size_t countRealigned() const;
  int registersPerSlot() const {
    return tcc::registersPerSlot(accesses, {Axis::Column, schedule.vector}, program);
  }
  Team holdRow(int64_t vectors);
  Team spreadRow(int64_t vectors, int heavy);
  Team streamRow(std::optional<int64_t> vectors);
  Team chooseTeam(std::optional<int64_t> vectors);
  int preferredThreads(int64_t slots) const;
  void choosePrefetch(int64_t vectors);

  const Group &group;
  FusedProgram &program;
  Sizes &sizes;
  const Target &target;
  Choices &choices;
  bool cooperative;
  SmallVector<Expr, 2> extents;
  SmallVector<Access> accesses;
  bool reducesRows, isSplit;
  RowSchedule schedule{};
};
} // namespace

bool RowScheduler::canGoViaShared() const {
  // A block's rows must fit in shared memory several times over.
  constexpr int64_t LongestRow = 1024;
  constexpr size_t MostTiles = 4;
  if (extents.size() != 1 || group.parts != 1 || cooperative || group.rows == 1 ||
      accesses.empty() || accesses.size() > MostTiles || !group.getTerms(Term::Put).empty())
    return false;
  Expr dense =
      axisVariable(Axis::Row, group.rows) * extents[0] + axisVariable(Axis::Column, extents[0]);
  return llvm::all_of(accesses,
                      [&](const Access &access) {
                        return access.offset == dense &&
                               byteSize(program.buffers[access.buffer].type) <= 4 &&
                               (!access.load || access.load->conditions.empty());
                      }) &&
         sizes.atMost(extents[0], LongestRow);
}

void RowScheduler::chooseVectors() {
  // With fewer, the two partial vectors at a row's ends are too large a share of it.
  constexpr int64_t FewestPeeled = 48;
  int widest = widestVector(accesses, Axis::Column, program);
  const int given =
      choices.isOverridden("vector") ? choices.powerOfTwo("vector", widest, 1, 16) : 0;
  // Beside `stage`, a width of 1 is what staging leaves, and no reason to do without it.
  if (given > (choices.isOverridden("stage") ? 1 : 0))
    widest = given;
  bool known = llvm::all_of(extents, [&](const Expr &extent) { return sizes.knows(extent); });
  bool aligned =
      !known || areAligned(ArrayRef<Access>(accesses).take_front(1), Axis::Column, widest, program);
  bool isShort = !aligned && sizes.atMost(group.columns, FewestPeeled * widest);
  bool isOneVector =
      isShort && sizes.atMost(group.columns, widest / 2) &&
      sizes.atMost(group.columns, alignedVector(accesses, Axis::Column, widest, program));
  schedule.viaShared =
      !aligned && canGoViaShared() && choices.flag("stage", isShort && !isOneVector);
  std::optional<Expr> anchor = aligned || schedule.viaShared || extents.size() != 1 || reducesRows
                                   ? std::nullopt
                                   : findAnchor(accesses, extents[0], program);
  if (anchor && choices.flag("peel", !isShort))
    schedule.peelTo = anchor;

  schedule.vector = schedule.viaShared ? 1 : given != 0 ? given : widest;
  if (given == 0) {
    if (isShort && !schedule.viaShared && !schedule.peelTo)
      schedule.vector = alignedVector(accesses, Axis::Column, widest, program);
    choices.powerOfTwo("vector", schedule.vector, 1, 16);
  }
}

/// A power of two that bounds the vectors in a row.
std::optional<int64_t> RowScheduler::countVectors() {
  int64_t vectors = 1;
  for (const Expr &extent : extents) {
    std::optional<int64_t> bound =
        sizes.sizeClass(extent + (schedule.peelTo ? schedule.vector - 1 : 0));
    if (!bound)
      return std::nullopt;
    vectors = std::max(vectors, *bound / schedule.vector);
  }
  return vectors;
}

Crowd RowScheduler::classifyRows() {
  int64_t multiprocessors = target.multiprocessors;
  if (!sizes.atMost(group.rows, 4 * multiprocessors))
    return Crowd::Many;
  if (!sizes.atMost(group.rows, multiprocessors / 2))
    return Crowd::Some;
  return sizes.atMost(group.rows, multiprocessors / 8) ? Crowd::Handful : Crowd::Few;
}

int RowScheduler::largestCluster() const {
  bool alone = group.parts != 1 || cooperative || schedule.viaShared ||
               schedule.blockReduce == BlockReduce::Tree;
  return alone ? 1 : target.maxCluster;
}

/// Whether the row is just past a power of two, and so fills little more than half of its class.
bool RowScheduler::isSlight(int64_t vectors) {
  return sizes.atMost(group.columns, vectors * schedule.vector / 8 * 5);
}

/// The operands that all rows share, and that must be shifted to match each row's vectors.
size_t RowScheduler::countRealigned() const { return schedule.peelTo ? countShared() : 0; }

Team RowScheduler::holdRow(int64_t vectors) {
  // 16 registers of data leave room for a full multiprocessor of threads; 32 for half of one.
  int light = std::min(floorPowerOfTwo(16 / registersPerSlot()), 16);
  int heavy = floorPowerOfTwo(32 / registersPerSlot());
  // What comes from a cache needs fewer threads to hide it, and those need fewer shuffles.
  if (!accesses.empty() && llvm::all_of(accesses, isBroadcast))
    light = heavy;
  if (schedule.viaShared) {
    // Half a warp to a row would take 32 rows a block to keep the banks apart.
    int threads = floorPowerOfTwo(vectors / 32);
    if (threads == WarpSize / 2)
      threads = WarpSize;
    return {threads, 1, static_cast<int>(vectors / threads), false};
  }
  // Up to 256 bytes, neighbouring threads take neighbouring vectors rather than a second slot.
  // In a pooling's window, a vector's neighbours belong to the next rows.
  const bool isWindow =
      schedule.vector * vectors <= 16 && llvm::none_of(accesses, [](const Access &access) {
        return isDense(access.offset, Axis::Column);
      });
  auto threads = std::max(vectors / light, isWindow ? 1 : std::min<int64_t>(vectors, 16));
  if (countRealigned() > 0 && threads > 16 && threads <= 2 * WarpSize && isSlight(vectors))
    threads /= 2;
  Crowd crowd = vectors <= WarpSize || reducesRows ? Crowd::Many : classifyRows();
  // With multiprocessors to spare, what counts is the length of each thread's work.
  int64_t widest = crowd == Crowd::Handful ? 8 * 512 : crowd == Crowd::Few ? 8 * 256 : 256;
  if (crowd <= Crowd::Few)
    threads = std::max(threads, std::min(vectors, vectors <= 2048 ? 512 : widest));
  if (threads > widest)
    threads = std::max(widest, vectors / heavy);
  if (crowd > Crowd::Few && threads > 512 && largestCluster() > 1)
    return spreadRow(vectors, heavy);

  int64_t block = crowd == Crowd::Few && threads > 512 ? 256 : 512;
  int cluster = static_cast<int>(std::clamp<int64_t>(threads / block, 1, largestCluster()));
  threads = std::min<int64_t>(threads / cluster, cluster == 1 ? 1024 : 512);
  int64_t slots = vectors / (threads * cluster);
  int64_t most = threads == 1024 ? heavy : 2 * heavy;
  bool streams = slots > most && !reducesRows;
  return {static_cast<int>(threads), cluster, static_cast<int>(streams ? heavy : slots), streams};
}

/// Small blocks, so that a multiprocessor holds several rows' in different phases; and 64 elements
/// to a thread, over which its part in the cluster's exchange is spread. A realigned load is waited
/// for slot by slot, so it takes more threads to hide.
Team RowScheduler::spreadRow(int64_t vectors, int heavy) {
  size_t realigned = countRealigned();
  int slots = realigned == 0   ? std::clamp(64 / schedule.vector, heavy, 2 * heavy)
              : realigned == 1 ? std::max(heavy / 2, 1)
                               : heavy;
  int64_t threads = vectors / slots / (isSlight(vectors) ? 2 : 1);
  int64_t smallest = realigned == 1 ? 256 : 128, largest = realigned == 0 ? 256 : 512;
  if (threads > largest * largestCluster() && slots <= heavy)
    threads /= 2;
  int64_t block = std::clamp<int64_t>(threads / (realigned > 1 && schedule.vector >= 8 ? 16 : 8),
                                      smallest, 2 * smallest);
  int64_t cluster = std::clamp<int64_t>(threads / block, 1, largestCluster());
  block = std::min<int64_t>(threads / cluster, 512);
  bool streams = block * cluster < threads;
  return {static_cast<int>(block), static_cast<int>(cluster),
          streams ? heavy : static_cast<int>(vectors / threads), streams};
}

Team RowScheduler::streamRow(std::optional<int64_t> vectors) {
  int slots = std::min(floorPowerOfTwo(16 / registersPerSlot()), 8);
  if (!vectors || group.parts != 1)
    return {256, 1, slots, true};
  // Many threads with few vectors each end together, and leave the GPU no long tail.
  Crowd crowd = classifyRows();
  if (crowd == Crowd::Many && *vectors < 8192)
    return {256, 1, slots, true};
  if (crowd == Crowd::Many)
    return {512, std::min(largestCluster(), 2), slots, true};
  int wanted = crowd == Crowd::Some ? 1 : crowd == Crowd::Few ? 8 : 16;
  int cluster = std::min({wanted, largestCluster(), floorPowerOfTwo(*vectors / 1024)});
  return {cluster == 1 ? 1024 : 512, cluster, std::max(slots / 2, 1), true};
}

Team RowScheduler::chooseTeam(std::optional<int64_t> vectors) {
  // Beyond this, a row that is read once gains nothing from being held.
  constexpr int64_t LongestHeld = 1024;
  if (!vectors || isSplit || (group.needsOneSweep() && !reducesRows && *vectors > LongestHeld))
    return streamRow(vectors);
  return holdRow(*vectors);
}

int RowScheduler::preferredThreads(int64_t slots) const {
  // The GPU starts a block every 1.2 ns at best, in which time its memory moves this much.
  constexpr int64_t LeastBytes = 4096;
  if (group.rows == 1)
    return WarpSize;
  int64_t bytes = 0;
  for (const Access &access : accesses)
    if (!isBroadcast(access))
      bytes += slots * schedule.vector * byteSize(program.buffers[access.buffer].type);
  // An odd row may fill little more than half of its slots.
  if (schedule.viaShared)
    bytes /= 2;
  int threads = 128;
  while (threads < 512 && threads * bytes < LeastBytes && !reducesRows)
    threads *= 2;
  // With a row for each bank, the teams of a warp can read shared memory without conflicts.
  if (schedule.viaShared && schedule.threadsPerRow <= 8)
    threads = std::max(threads, WarpSize * schedule.threadsPerRow);
  return threads;
}

void RowScheduler::choosePrefetch(int64_t vectors) {
  // About two microseconds of loads. Much more would be evicted before its turn.
  constexpr int Mebibytes = 5;
  int64_t rowBytes = vectors * registersPerSlot() * 4;
  bool isLong = rowBytes >= 64 << 10;
  if (isLong && isSlight(vectors))
    rowBytes /= 2;
  // The longest rows crowd the cache with what they share.
  bool pays = isLong && classifyRows() >= Crowd::Some && (rowBytes < 1 << 20 || countShared() == 0);
  int64_t ahead = choices.number("prefetch", pays ? Mebibytes : 0, 0, 64);
  schedule.rowsAhead = int64_t(llvm::divideCeil(ahead << 20, rowBytes));
}

RowSchedule RowScheduler::run() {
  chooseVectors();
  schedule.blockReduce =
      chooseBlockReduce(choices, llvm::all_of(group.stores, std::mem_fn(&Store::accumulates)));
  std::optional<int64_t> vectors = countVectors();
  Team team = chooseTeam(vectors);

  int largestBlock = cooperative ? CooperativeThreads : 1024;
  schedule.threadsPerRow = choices.powerOfTwo("threads_per_row", team.threads, 1, largestBlock);
  schedule.cluster = choices.powerOfTwo("cluster", team.cluster, 1,
                                        schedule.threadsPerRow < WarpSize ? 1 : largestCluster());
  int smallest = std::max(schedule.threadsPerRow, WarpSize);
  int preferred = preferredThreads(team.streams ? MostSlots : team.slots);
  schedule.threads = cooperative ? CooperativeThreads
                                 : choices.powerOfTwo("threads", preferred, smallest,
                                                      schedule.cluster > 1 ? smallest : 1024);

  int64_t width = int64_t(schedule.threadsPerRow) * schedule.cluster;
  int64_t needed = vectors ? std::max<int64_t>(*vectors / width, 1) : INT64_MAX;
  int64_t held = !team.streams && needed <= MostSlots ? needed
                 : group.needsOneSweep()              ? 0
                                                      : team.slots;
  int64_t least = schedule.viaShared ? needed : 0;
  if (reducesRows)
    least = std::max<int64_t>(*sizes.sizeClass(group.columns) / schedule.vector / width, 1);
  if (least > MostSlots)
    choices.refuse("threads_per_row", "the row would not fit in the registers of so few threads");
  schedule.resident =
      choices.number("resident", held, static_cast<int>(std::min<int64_t>(least, MostSlots)),
                     isSplit ? 0 : MostSlots);
  if (schedule.resident < needed || isSplit)
    schedule.unroll = choices.number("unroll", schedule.resident == 0 ? team.slots : 1, 1, 16);
  if (schedule.resident >= needed && !schedule.viaShared && extents.size() == 1 && !isSplit)
    choosePrefetch(*vectors);
  // Left to itself, the assembler saves registers by waiting for each shared load before the next.
  bool waits = schedule.cluster > 1 && countShared() > 1 && schedule.unroll == 0 &&
               (schedule.peelTo || schedule.resident * registersPerSlot() > 32);
  int blocks = std::max(512 / schedule.threads, schedule.peelTo ? 2 : 1);
  schedule.minBlocks = choices.number("min_blocks", waits ? blocks : 0, 0,
                                      target.threadsPerMultiprocessor / schedule.threads);
  return schedule;
}

static std::string summarize(const RowSchedule &schedule) {
  std::string threads = std::to_string(schedule.threadsPerRow);
  std::string text = schedule.threadsPerRow == 1 ? "One thread takes each row"
                                                 : threads + " threads share each row";
  if (schedule.cluster > 1)
    text = "A cluster of " + std::to_string(schedule.cluster) + " blocks shares each row";
  text += ". A thread";
  if (schedule.resident > 0)
    text += " keeps " + std::string(schedule.unroll > 0 ? "the first " : "up to ") +
            describeVectors(schedule.resident, schedule.vector) + " in registers";
  if (schedule.unroll > 0)
    text += schedule.resident > 0
                ? ", and reads the rest of a longer row in every sweep"
                : " streams " + describeVectors(schedule.unroll, schedule.vector) + " at a time";
  if (schedule.peelTo)
    text += ". Vectors start at aligned addresses, so the first and last of a row are partial";
  if (schedule.rowsAhead > 0)
    text += ". The L2 cache is asked for the row " + std::to_string(schedule.rowsAhead) + " ahead";
  if (schedule.viaShared)
    text += ". A block's rows pass through shared memory as one run of whole vectors";
  return text + ".";
}

/// It costs a second join, which is slow in a cluster, and a register for each element.
static void keepExponentials(Group &group, RowSchedule &schedule, ScheduleContext &context) {
  constexpr int MostElements = 32;
  if (schedule.unroll != 0 || group.parts != 1)
    return;
  std::optional<Group> shared = shareExponentials(group, *context.program.terms);
  const bool pays = schedule.cluster == 1 && schedule.resident * schedule.vector <= MostElements;
  if ((schedule.keepsExponentials = shared && context.choices.flag("keep_exp", pays)))
    group = std::move(*shared);
}

ScheduledGroup scheduleRows(Group group, ScheduleContext &context, bool cooperative) {
  RowSchedule schedule = RowScheduler(group, context, cooperative).run();
  keepExponentials(group, schedule, context);
  ScheduledGroup scheduled{std::move(group), schedule, "row", summarize(schedule)};
  scheduled.dependentLaunch =
      schedule.cluster == 1 ||
      !context.program.sizes.atMost(scheduled.group.rows, context.target.multiprocessors / 2);
  return scheduled;
}

Expr chooseRowParts(const Group &group, ScheduleContext &context) {
  // A share is at least one step of a block, and a cluster is quicker than a second kernel until
  // each of its blocks has several.
  constexpr int64_t Step = 4096, BlocksPerMultiprocessor = 32;
  const Target &target = context.target;
  Sizes &sizes = context.program.sizes;
  int64_t mostRows = target.multiprocessors / (target.maxCluster > 1 ? 8 : 1);
  if (sizes.atMost(group.columns, Step * std::max(2 * target.maxCluster, 8)) ||
      !sizes.atMost(group.rows, mostRows))
    return 1;
  Expr blocks = floorDiv(target.multiprocessors * BlocksPerMultiprocessor, maxOf(group.rows, 1));
  return maxOf(minOf(blocks, ceilDiv(group.columns, Step)), 2);
}

} // namespace tcc
