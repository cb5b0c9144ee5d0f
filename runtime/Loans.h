// The memory that one call takes from the caller's allocator, and gives back as soon as it can.

#pragma once

#include "Binder.h"

namespace tcc::rt {

class Loans {
public:
  Loans(const Call &call, const tcc_allocator &allocator) : call(call), allocator(allocator) {}
  Loans(const Loans &) = delete;
  Loans &operator=(const Loans &) = delete;
  /// Gives back the temporaries that are left, as after a failure.
  ~Loans();

  /// Gives `address` the memory of a result that has none. Does nothing for other operands.
  void supply(unsigned operand, uint64_t &address) const;
  /// Tells the caller that the work on an argument has been queued. Does nothing for a result.
  void finish(unsigned operand) const;

  uint64_t borrow(size_t bytes);
  void giveBack(uint64_t address);

private:
  uint64_t allocate(int32_t result, size_t bytes) const;

  const Call &call;
  const tcc_allocator &allocator;
  SmallVector<uint64_t, InlineOperands> temporaries;
};

} // namespace tcc::rt
