// The tensor cores and the loads that feed them. Each instruction gathers whole matrices from the
// lanes' fragments, multiplies them in f64, and rounds once into the accumulators.

#include "Handlers.h"
#include "Intrinsics.h"
#include "Lanes.h"

namespace tcc::sim {
namespace {

constexpr int WordBytes = 4;
/// The rows of A and D that one warp holds, and the bytes in a row of A or B.
constexpr int WarpRows = 16, DepthBytes = 32;

/// Row-major.
struct Matrix {
  Matrix(int rows, int columns) : rows(rows), columns(columns), elements(size_t(rows) * columns) {}
  double &at(int row, int column) { return elements[row * columns + column]; }

  int rows, columns;
  SmallVector<double, 256> elements;
};

Matrix multiply(Matrix &a, Matrix &b) {
  Matrix product(a.rows, b.columns);
  for (int i = 0; i < a.rows; ++i) {
    double *__restrict sums = &product.at(i, 0);
    for (int k = 0; k < a.columns; ++k) {
      const double factor = a.at(i, k), *row = &b.at(k, 0);
      for (int j = 0; j < b.columns; ++j)
        sums[j] += factor * row[j];
    }
  }
  return product;
}

/// What a tensor core makes of an element: an f32 is cut to TF32, unless it `rounds` first.
template <DType Type>
double toOperand(Lane<Type> element, bool rounds = false) {
  if constexpr (Type == DType::F32) {
    const uint32_t half = rounds && !std::isnan(element) ? (BelowTf32 + 1) / 2 : 0;
    return std::bit_cast<float>((std::bit_cast<uint32_t>(element) + half) & ~BelowTf32);
  } else {
    return toReal<Type>(element);
  }
}

/// Sets the accumulators to `product`, plus themselves if `accumulate`.
void addProduct(Warp &warp, const Place &d, Matrix product, bool accumulate) {
  for (int i = 0; i < product.columns / 2; ++i) {
    for (int lane = 0; lane < WarpSize; ++lane) {
      double term = product.at(lane / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2);
      if (d.array->type == DType::F32) {
        float &sum = warp.lanes<float>(d.registers)[i * WarpSize + lane];
        sum = float(accumulate ? sum + term : term);
      } else {
        uint32_t &sum = warp.lanes<uint32_t>(d.registers)[i * WarpSize + lane];
        sum = (accumulate ? sum : 0) + uint32_t(int64_t(term));
      }
    }
  }
}

/// Calls `visit(row, column, element)` for each element in `words` words of an Mma's fragment, in
/// which `blocks` words lie one under the other before the next lies to their right.
template <typename Visit>
void forEachInFragment(Warp &warp, const Place &place, int words, int blocks, Visit visit) {
  withType(place.array->type, [&]<DType Type>() {
    constexpr int PerWord = WordBytes / byteSize(Type);
    const auto *element = warp.lanes<Lane<Type>>(place.registers);
    for (int word = 0; word < words; ++word)
      for (int e = 0; e < PerWord; ++e)
        for (int lane = 0; lane < WarpSize; ++lane)
          visit(lane / 4 + word % blocks * 8, (lane % 4 + word / blocks * 4) * PerWord + e,
                toOperand<Type>(*element++, /*rounds=*/true));
  });
}

/// The address of each lane's row of an 8x8 matrix.
std::array<std::byte *, WarpSize> accessRows(Warp &warp, const Place &place, bool isStore) {
  warp.requireAllLanes(isStore ? "stmatrix" : "ldmatrix");
  std::array<std::byte *, WarpSize> rows;
  for (int lane = 0; lane < WarpSize; ++lane) {
    const Run run = Run::at(warp, place, lane, VectorBytes / byteSize(place.array->type));
    checkAlignment(warp, run);
    // The data passes between lanes, so the access is the whole warp's.
    Stamp stamp = warp.stamp(lane);
    stamp.byMany = true;
    rows[lane] = isStore ? writeShared(warp, run, *warp.block, stamp) : readShared(warp, run);
  }
  return rows;
}

/// Calls `visit(register, address)` for each element that LoadMatrices or StoreMatrices moves.
template <DType Type, typename Visit>
void forEachInMatrices(Warp &warp, ArrayRef<std::byte *> rows, Operand registers, bool isTransposed,
                       Visit visit) {
  constexpr int PerWord = WordBytes / byteSize(Type);
  auto *element = warp.lanes<Lane<Type>>(registers);
  for (int matrix = 0; matrix < 4; ++matrix) {
    for (int e = 0; e < PerWord; ++e) {
      for (int lane = 0; lane < WarpSize; ++lane) {
        int row = lane / 4, column = lane % 4 * PerWord + e;
        if (isTransposed)
          std::swap(row, column);
        visit(*element++, rows[8 * matrix + row] + column * byteSize(Type));
      }
    }
  }
}

/// An operand of a WarpgroupMma, in shared memory.
class OperandReader {
public:
  OperandReader(Warp &warp, const Place &place, bool isTransposed)
      : warp(warp), place(place), isTransposed(isTransposed), size(byteSize(place.array->type)),
        pitch(SwizzleBytes / size), origin(warp.at(place.offset, 0)),
        height(place.array->shape.end()[-2]) {}

  /// Calls `visit(row, k, element)` for rows [first, first + count) of the operand.
  template <typename Visit>
  void read(int first, int count, Visit visit) {
    const int depth = DepthBytes / size;
    checkOrigin(isTransposed ? depth : first + count);
    if (!isTransposed) {
      for (int row = first; row < first + count; ++row)
        readRun(origin + row * pitch, depth, [&](int k, double x) { visit(row - first, k, x); });
      return;
    }
    for (int row = first; row < first + count; row += 8)
      for (int k = 0; k < depth; ++k)
        readRun(origin + (row / pitch * height + k) * pitch + row % pitch, 8,
                [&](int i, double x) { visit(row - first + i, k, x); });
  }

private:
  void checkOrigin(int rows) const {
    const Run run{place, 0, origin, 1};
    int64_t row = origin / pitch % height, column = origin % pitch;
    if (lanesWhere([&](int lane) { return warp.at(place.offset, lane) != origin; }))
      warp.fail(fault::Divergent, 0, "the lanes of a wgmma name different operands");
    if (row % SwizzleRows != 0 || column * size % (isTransposed ? SwizzleBytes : DepthBytes) != 0)
      warp.fail(fault::Misaligned, 0, "a wgmma's operand starts at " + run.name(origin));
    if (row + rows > height)
      warp.fail(fault::OutOfBounds, 0,
                "a wgmma reads " + Twine(rows) + " rows from " + run.name(origin));
  }

  /// The tensor cores read by TMA's path, where no barrier alone orders a thread's write.
  bool isFenced(const Stamp &write, uint32_t unfenced) const {
    const unsigned writer = write.thread / WarpSize - warp.block->cluster->firstWarp,
                   entry = write.engine ? write.engine : writer;
    const Clock &fenced = warp.pending.fenced;
    return write.byTma || (entry < fenced.size() && write.time < fenced[entry]) ||
           (!write.engine && (unfenced >> writer % warp.block->warps.size() & 1) == 0);
  }

  template <typename Visit>
  void readRun(int64_t offset, int count, Visit visit) {
    const Run run{place, 0, offset, count};
    const SharedMemory &memory = warp.block->shared[place.sharedId];
    if (offset + count > memory.elements)
      warp.fail(fault::OutOfBounds, 0, "a wgmma reads " + run.name(offset));
    checkSharedIsReady(warp, run, *warp.block);
    for (int64_t element = offset; element < offset + count; ++element)
      if (!isFenced(memory.writes[element], memory.unfenced[element]))
        warp.fail(fault::SharedRace, 0,
                  "a wgmma reads " + run.name(element) +
                      ", which a thread wrote with no proxy fence since");
    warp.pending.operands.push_back(
        {&place, offset, count, warp.pending.mmaCommits, warp.stamp(0)});
    withType(place.array->type, [&]<DType Type>() {
      for (int i = 0; i < count; ++i)
        visit(i, toOperand<Type>(loadElement<Type>(&memory.data[(offset + i) * size])));
    });
  }

  Warp &warp;
  const Place &place;
  const bool isTransposed;
  const int size, pitch;
  const int64_t origin, height;
};

/// A WarpgroupMma may have read its operand at any time up to now.
void finishReading(Warp &warp, const PendingRun &operand) {
  const Run run{*operand.place, 0, operand.offset, operand.count};
  const SharedMemory &memory = warp.block->shared[run.place.sharedId];
  for (int64_t element = run.offset; element < run.offset + run.count; ++element)
    if (const Stamp &write = memory.writes[element]; write.time >= operand.start.time)
      warp.fail(fault::SharedRace, 0,
                run.name(element) + " was written by " + warp.describe(write) +
                    ", while a wgmma was reading it");
  readShared(warp, run, /*byTensorCores=*/true);
}

} // namespace

void loadMatrices(Warp &warp, const CallSite &site) {
  const auto rows = accessRows(warp, site.places[1], false);
  withType(site.places[1].array->type, [&]<DType Type>() {
    forEachInMatrices<Type>(
        warp, rows, site.places[0].registers, site.getConstant(0),
        [](auto &element, const std::byte *address) { element = loadElement<Type>(address); });
  });
}

/// The registers have been rounded already.
void storeMatrices(Warp &warp, const CallSite &site) {
  forEachInMatrices<DType::F16>(
      warp, accessRows(warp, site.places[0], true), site.places[1].registers, false,
      [](auto element, std::byte *address) { storeElement<DType::F16>(address, element); });
}

void unpackPair(Warp &warp, const CallSite &site) {
  const bool isF16 = site.places[0].array->type == DType::F16;
  const auto decode = isF16 ? NarrowFloat<DType::F16>::decode : NarrowFloat<DType::BF16>::decode;
  const auto encode = isF16 ? NarrowFloat<DType::F16>::encode : NarrowFloat<DType::BF16>::encode;
  forEachLane(warp.mask, [&](int lane) {
    auto value = [&](unsigned i) { return uint32_t(valueAt(warp, site, i, lane)); };
    for (unsigned e = 0; e < 2; ++e) {
      const uint32_t source = warp.lanes<uint32_t>(site.places[1 + e].registers)[lane];
      const double field = decode((source >> value(e) % 32 & value(2)) ^ value(3));
      warp.lanes<uint32_t>(site.places[0].registers)[e * WarpSize + lane] =
          encode(double(decode(encode(field + decode(value(4))))) * decode(value(5)));
    }
  });
}

void mma(Warp &warp, const CallSite &site) {
  warp.requireAllLanes("an mma");
  const int depth = DepthBytes / byteSize(site.places[1].array->type);
  Matrix a(WarpRows, depth), b(depth, 8);
  forEachInFragment(warp, site.places[1], 4, 2, [&](int i, int k, double x) { a.at(i, k) = x; });
  forEachInFragment(warp, site.places[2], 2, 1, [&](int j, int k, double x) { b.at(k, j) = x; });
  addProduct(warp, site.places[0], multiply(a, b), true);
  if (isF8(site.places[1].array->type) && warp.launch.device.plan.target.sm == 89)
    for (int i = 0; i < 4 * WarpSize; ++i)
      warp.lanes<uint32_t>(site.places[0].registers)[i] &= ~uint32_t(0) << 10;
}

void warpgroupMma(Warp &warp, const CallSite &site) {
  warp.requireAllLanes("a wgmma");
  Asynchrony &pending = warp.pending;
  const Place &d = site.places[0];
  auto claim = [&](const Place &place, int count) {
    if (!pending.hasFenced || pending.unfenced.contains(place.array))
      warp.fail(fault::Protocol, 0,
                "a wgmma on '" + place.array->name + "' needs a fence before it");
    const auto *begin = warp.lanes<std::byte>(place.registers);
    pending.accumulators.push_back(
        {begin, begin + size_t(count) * registerBytes(place.array->type), pending.mmaCommits});
  };
  const int columns = int(site.getConstant(0));
  claim(d, columns / 2);

  // Later writes of the operands are told from earlier ones by their time.
  ++warp.launch.device.now;
  Matrix a(WarpRows, DepthBytes / byteSize(site.places[1].array->type)), b(a.columns, columns);
  auto setLeft = [&](int i, int k, double x) { a.at(i, k) = x; };
  if (site.places[1].array->space == kir::Array::Register) {
    claim(site.places[1], getRunLength(*site.call, 1));
    forEachInFragment(warp, site.places[1], 4, 2, setLeft);
  } else {
    OperandReader(warp, site.places[1], site.getConstant(1))
        .read(warp.number % 4 * WarpRows, WarpRows, setLeft);
  }
  OperandReader(warp, site.places[2], site.getConstant(2))
      .read(0, columns, [&](int j, int k, double x) { b.at(k, j) = x; });
  addProduct(warp, d, multiply(a, b), valueAt(warp, site, 3, 0));
}

void warpgroupFence(Warp &warp, const CallSite &) {
  warp.requireAllLanes("a wgmma fence");
  warp.pending.hasFenced = true;
  warp.pending.unfenced.clear();
}

void warpgroupCommit(Warp &warp, const CallSite &) {
  warp.requireAllLanes("a wgmma commit");
  ++warp.pending.mmaCommits;
}

void warpgroupWait(Warp &warp, const CallSite &site) {
  warp.requireAllLanes("a wgmma wait");
  auto isComplete = [&](const auto &operation) {
    return operation.group + site.getConstant(0) < warp.pending.mmaCommits;
  };
  for (const PendingRun &operand : warp.pending.operands)
    if (isComplete(operand))
      finishReading(warp, operand);
  llvm::erase_if(warp.pending.operands, isComplete);
  llvm::erase_if(warp.pending.accumulators, isComplete);
  warp.release(warp.clock);
}

void setRegisters(Warp &warp, const CallSite &site) {
  warp.requireAllLanes("setmaxnreg");
  // The block has only the registers that it was launched with, an equal multiple of 8 for each.
  const int64_t atLaunch = std::min(65536 / warp.launch.kernel.threads / 8 * 8, 256);
  warp.block->registersOwed += site.getConstant(0) - atLaunch;
}

void touchAccumulators(Warp &warp, const Instruction &instruction) {
  if (!warp.mask)
    return;
  const auto &array = instruction.get<kir::Array>();
  const auto *begin = warp.lanes<std::byte>(instruction.a);
  const std::byte *end = begin + warp.scalar(instruction.b) * registerBytes(array.type);
  for (const PendingAccumulator &busy : warp.pending.accumulators)
    if (begin < busy.end && busy.begin < end)
      warp.fail(fault::Protocol, warp.getFirstLane(),
                "uses '" + array.name + "' before waiting for the wgmma that writes it");
  warp.pending.unfenced.insert(&array);
}

} // namespace tcc::sim
