// What shared memory need not hold of a chain's keys and values: a second copy, or wide elements.

#pragma once

#include "tcc/Schedule/Operands.h"

namespace tcc {

/// For each contraction over the keys, the product whose keys start with its values; or are
/// just those, and come `byTma`. Empty if one has none.
SmallVector<size_t, 2> findValuesAmongKeys(const Group &chain, FusedProgram &program,
                                           bool byTma = true);

/// The bytes of which `value` is made by casts, and by scales and offsets that all keys share. Null
/// if it is not made so.
TermRef findQuantised(TermRef value);
/// Those as an operand, if they can be copied a key to a row.
std::shared_ptr<const MatmulOperand> findBytes(const MatmulOperand &operand, const Group &chain,
                                               FusedProgram &program, int mostVector);

} // namespace tcc
