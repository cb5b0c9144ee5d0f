// Operands in shared memory, as the tensor cores read them: swizzled rows of 128 bytes.

#pragma once

#include "MatmulBuilder.h"

namespace tcc::matmul {

/// The depth of one tensor-core instruction.
inline int64_t stepDepth(DType type) { return 32 / byteSize(type); }

/// A ring of slices, each `extent` rows or columns by the schedule's depth.
struct Stages {
  kir::ArrayPtr array;
  /// Whether a 128-byte row runs along the outer axis rather than the depth. Only 16-bit elements
  /// can be read so; they then lie in panels of 64.
  bool transposed;

  Stages(MatmulBuilder &m, const MatmulOperand &operand, int64_t extent)
      : transposed(!operand.alongDepth && byteSize(operand.value->type) == 2) {
    const MatmulSchedule &s = m.schedule;
    kir::Array wanted{operand.name + "Tile", kir::Array::Shared, operand.value->type};
    if (transposed)
      wanted.shape = {s.stages, extent / Panel, s.tileDepth, Panel};
    else
      wanted.shape = {s.stages, extent, s.tileDepth};
    wanted.alignment = 1024;
    wanted.swizzled = true;
    array = m.b.getKernel().shared.emplace_back(std::make_shared<kir::Array>(std::move(wanted)));
  }

  kir::Address at(const Expr &stage, const Expr &outer, const Expr &depth) const {
    if (transposed)
      return {array, {stage, floorDiv(outer, Panel), depth, floorMod(outer, Panel)}};
    return {array, {stage, outer, depth}};
  }

  static constexpr int64_t Panel = 64;
};

} // namespace tcc::matmul
