// The model of the memory system: how an access becomes instructions, and how many sectors of
// global memory or passes through the shared banks each instruction takes.

#include "Requests.h"

#include "BlockCache.h"
#include "Handlers.h"
#include "Intrinsics.h"

#include "tcc/Simulator/Profile.h"

namespace tcc::sim {
namespace {

constexpr int Banks = 32, BankBytes = 4;
/// Judging a request takes as long as this many other instructions.
constexpr int StepsPerRequest = 40;

/// The passes that serve `pieces` together: each bank gives one word a pass, to any who want it.
int countWavefronts(ArrayRef<Piece> pieces) {
  std::array<SmallVector<int64_t, 4>, Banks> wordsOfBank;
  size_t most = 0;
  // The pieces are aligned and of one size, so they collide in all their banks or in none.
  for (const Piece &piece : pieces) {
    int64_t word = piece.address / BankBytes;
    auto &words = wordsOfBank[uint64_t(word) % Banks];
    if (!llvm::is_contained(words, word))
      words.push_back(word);
    most = std::max(most, words.size());
  }
  return int(most);
}

/// Whether each active lane has the same address as lane `lane ^ distance`, if that is active.
bool isPaired(ArrayRef<Piece> request, int distance) {
  std::array<std::optional<int64_t>, WarpSize> addresses;
  return llvm::all_of(request, [&](const Piece &piece) {
    addresses[piece.lane] = piece.address;
    return addresses[piece.lane ^ distance].value_or(piece.address) == piece.address;
  });
}

/// How a lane's access is cut into instructions. Lanes that cut theirs differently run different
/// instructions. This follows `loadUnaligned` and `storeUnaligned` in the device library.
enum Cut : uint8_t { Whole, Pairs, Words, Halves, Elements, CutCount };

Cut chooseCut(int64_t address, int bytes, int size) {
  if (address % std::clamp(bytes, 1, VectorBytes) == 0)
    return Whole;
  if (size == 1 && address % 2 != 0)
    return Elements;
  if (bytes < 4 || address % 4 != 0)
    return Halves;
  return bytes < VectorBytes || address % 8 != 0 ? Words : Pairs;
}

/// The bytes of the piece that starts `done` bytes into an access of `bytes`.
int getPieceBytes(Cut cut, int done, int bytes, int size, bool isStore) {
  const bool isFirst = done == 0;
  switch (cut) {
  case Whole:
    return std::min(bytes, VectorBytes);
  case Pairs:
    return 8;
  case Words:
    return isStore && !isFirst && done + 8 <= bytes ? 8 : 4;
  case Halves:
    return !isFirst && done + 4 <= bytes ? 4 : 2;
  default:
    return size;
  }
}

/// How many bytes past a sector's start a buffer is taken to begin. A plan for any sizes assumes
/// no alignment, though most tensors have it; any other plan lacks it only where its call does.
int getStart(const Plan &plan, const kir::Array &array) {
  return plan.symbols.empty() ? plan.buffers[array.buffer].alignment % VectorBytes : 0;
}

} // namespace

void countGlobalRequest(Warp &warp, const kir::Array &array, Request request, GlobalUse use,
                        double share) {
  if (request.empty())
    return;
  auto byAddress = [](const Piece &a, const Piece &b) { return a.address < b.address; };
  if (!llvm::is_sorted(request, byAddress))
    llvm::sort(request, byAddress);
  SmallVector<Line, WarpSize> lines;
  int64_t usefulBytes = 0, end = INT64_MIN;
  for (const Piece &piece : request) {
    constexpr int SectorShift = std::countr_zero(unsigned(SectorBytes));
    const int64_t begin = std::max(end, piece.address);
    end = std::max(end, piece.address + piece.bytes);
    usefulBytes += end - begin;
    for (int64_t sector = begin >> SectorShift; sector <= (end - 1) >> SectorShift; ++sector) {
      if (lines.empty() || lines.back().number != sector / Line::Sectors)
        lines.push_back({sector / Line::Sectors, 0});
      lines.back().sectors |= 1U << uint64_t(sector) % Line::Sectors;
    }
  }

  GlobalTraffic traffic{.requests = 1, .usefulBytes = double(usefulBytes)};
  for (const Line &line : lines)
    traffic.sectors += std::popcount(line.sectors);
  traffic.missedSectors = traffic.sectors;
  traffic.bypassesL1 = use != GlobalUse::Load;
  if (use == GlobalUse::Load)
    warp.cache->load(warp, array.buffer, lines, traffic);
  if (use != GlobalUse::Store)
    warp.cache->noteAddress(array.buffer, request.front().address);

  Counters &counters = *warp.counters;
  (use == GlobalUse::Store ? counters.stores : counters.loads)[array.buffer] +=
      traffic * warp.weight;
  counters.lines += use == GlobalUse::Box ? 0 : share * warp.weight * double(lines.size());
  // One instruction makes the address.
  warp.tally.instructions += 2 * share * warp.weight;
  if (use == GlobalUse::Load && traffic.missedSectors > 0 &&
      !std::exchange(warp.tally.isLoading, true))
    warp.tally.waits += warp.weight;
  warp.steps += StepsPerRequest + int64_t(lines.size());
}

/// The banks move 128 bytes a pass, so wide accesses are served a half or a quarter of the warp at
/// a time, and only lanes that are served together can conflict. A load whose lanes come in pairs
/// with one address is served twice as many at a time.
void countSharedRequest(Warp &warp, const kir::Array &array, Request request, SharedUse use) {
  if (request.empty())
    return;
  if (array.swizzled)
    for (Piece &piece : request)
      piece.address ^= piece.address / SwizzleBytes % SwizzleRows * VectorBytes;
  int together = std::min(WarpSize, Banks * BankBytes / request[0].bytes);
  if (together < WarpSize && use == SharedUse::Load &&
      (isPaired(request, 1) || isPaired(request, 2)))
    together *= 2;

  int wavefronts = 0, ideal = 0;
  for (ArrayRef<Piece> rest = request; !rest.empty(); ++ideal) {
    ArrayRef<Piece> group = rest.take_while(
        [&](const Piece &piece) { return piece.lane / together == rest[0].lane / together; });
    wavefronts += countWavefronts(group);
    rest = rest.drop_front(group.size());
  }
  Counters &counters = *warp.counters;
  SharedTraffic &traffic = use == SharedUse::Store ? counters.sharedStores : counters.sharedLoads;
  warp.tally.instructions += warp.weight;
  traffic.requests += warp.weight;
  traffic.wavefronts += warp.weight * wavefronts;
  traffic.idealWavefronts += warp.weight * ideal;
  counters.bankConflictWays = std::max(counters.bankConflictWays, double(wavefronts) / ideal);
  warp.steps += StepsPerRequest;
}

void countAccess(Warp &warp, const Instruction &instruction) {
  const auto &access = instruction.get<Access>();
  const kir::Array &array = *access.memory.array;
  const int size = byteSize(array.type), bytes = access.width * size;
  const bool isGlobal = array.space == kir::Array::Global;
  if (!access.isStore)
    std::memset(warp.lanes<std::byte>(instruction.a), 0,
                size_t(access.width) * registerBytes(array.type));

  const int start = isGlobal ? getStart(warp.launch.device.plan, array) : 0;
  auto addressOf = [&](int lane) { return start + warp.at(access.memory.offset, lane) * size; };
  std::array<Mask, CutCount> lanesOfCut{};
  Request sides[2];
  forEachLane(warp.mask, [&](int lane) {
    if (isGlobal && !access.isStore && isInteger(array.type))
      warp.tally.origins[lane] = addressOf(lane) + array.buffer;
    if (readsAcross(warp, access, lane)) {
      sides[0].push_back({lane, addressOf(lane) & -bytes, bytes});
      sides[1].push_back({lane, (addressOf(lane) + bytes - 1) & -bytes, bytes});
      return;
    }
    auto [first, last] = getWindow(warp, access, lane);
    Cut cut = last - first < access.width || access.across ? Elements
              : access.aligned                             ? Whole
                               : chooseCut(addressOf(lane), bytes, size);
    lanesOfCut[cut] |= Mask(first < last) << lane;
  });

  for (Request &side : sides)
    if (!side.empty())
      countGlobalRequest(warp, array, std::move(side), GlobalUse::Load, access.share);
  for (int cut = 0; cut < CutCount; ++cut) {
    for (int done = 0, pieceBytes = 0; lanesOfCut[cut] && done < bytes; done += pieceBytes) {
      pieceBytes = getPieceBytes(Cut(cut), done, bytes, size, access.isStore);
      Request request;
      forEachLane(lanesOfCut[cut], [&](int lane) {
        if (auto [first, last] = getWindow(warp, access, lane);
            done >= first * size && done < last * size)
          request.push_back({lane, addressOf(lane) + done, pieceBytes});
      });
      if (isGlobal)
        countGlobalRequest(warp, array, std::move(request),
                           access.isStore ? GlobalUse::Store : GlobalUse::Load, access.share);
      else
        countSharedRequest(warp, array, std::move(request),
                           access.isStore ? SharedUse::Store : SharedUse::Load);
    }
  }
}

} // namespace tcc::sim
