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

/// Only a Load goes through the L1 cache, and the warp waits for nothing else. A Box is TMA's.
enum class GlobalUse : uint8_t { Load, AsyncLoad, Box, Store };

/// `share` is as in an Access.
void countGlobalRequest(Warp &warp, const kir::Array &array, Request request, GlobalUse use,
                        double share = 1);
void countSharedRequest(Warp &warp, const kir::Array &array, Request request, SharedUse use);

} // namespace tcc::sim
