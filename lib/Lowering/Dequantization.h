// Makes 16-bit floats of quantised weights, two to an instruction. A few bits that are put into the
// fraction of a power of two are a float already, and taking the power away again is exact.

#pragma once

#include "Generator.h"

#include "tcc/Group/Lanes.h"

namespace tcc {

/// `(field + offset) * scale` as a 16-bit float, where only the product rounds, and the offset and
/// the scale are the same for a whole vector.
struct Dequantization {
  /// The integer of so many `bits` of `source`, from bit `shift` on.
  struct Field {
    TermRef source, shift;
    int bits;
    bool isSigned;
    /// Whether the term has further bits above those, as after a shift that varies.
    bool hasMore = false;
  };

  /// The field's source is one that `isHeld` in registers.
  static std::optional<Dequantization> match(TermRef value, const LaneAnalysis &lanes,
                                             TermPool &terms, function_ref<bool(TermRef)> isHeld);

  /// Computes two elements. `enter` binds the generator to one of them.
  void compute(Generator &generator, const kir::Address &pair, function_ref<void(int)> enter) const;

  Field field;
  /// The addend is the offset less the power. Both have the value's type.
  TermRef addend, scale;
};

} // namespace tcc
