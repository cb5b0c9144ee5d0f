// What counting takes an index to be when it is made of data, which it does not have.

#pragma once

#include "tcc/Kernel/Kernel.h"

namespace tcc::sim {

/// Where in its bounds an index lies. Scattered ones are equal only if loaded from one place.
enum class StandIn : uint8_t { Scattered, Least, Largest };
using StandIns = std::map<const kir::LetIndex *, StandIn>;

struct IndicesFromData {
  /// Largest for the `bounds`, and Scattered for the others.
  StandIns standIns;
  /// Those on which the trips of a loop depend.
  std::vector<const kir::LetIndex *> bounds;
};

IndicesFromData findIndicesFromData(const kir::Kernel &kernel);

/// The values that `standIn` takes of an index within `bounds`.
Range narrowTo(StandIn standIn, Range bounds);

} // namespace tcc::sim
