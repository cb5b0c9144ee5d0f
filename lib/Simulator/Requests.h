// What one memory instruction of one warp costs.

#pragma once

#include "Machine.h"

namespace tcc::sim {

/// The bytes that a lane accesses, from the start of the array.
struct Piece {
  int lane;
  int64_t address;
  int bytes;
};
/// In the order of the lanes.
using Request = SmallVector<Piece, WarpSize>;

enum class SharedUse : uint8_t { Load, LoadMatrices, Store };

void countGlobalRequest(Warp &warp, const kir::Array &array, Request request, bool isStore);
void countSharedRequest(Warp &warp, const kir::Array &array, Request request, SharedUse use);

} // namespace tcc::sim
