// Calls the caller's allocator, and checks what it gives.

#include "Loans.h"

#include "Failure.h"

namespace tcc::rt {

Loans::~Loans() {
  while (!temporaries.empty())
    giveBack(temporaries.back());
}

uint64_t Loans::allocate(int32_t result, size_t bytes) const {
  void *data = allocator.allocate(allocator.context, result, bytes);
  if (!data)
    throw Failure(TCC_ERROR_OUT_OF_MEMORY, "the allocator gave no " + Twine(bytes) + " bytes");
  return reinterpret_cast<uintptr_t>(data);
}

static void requireAlignment(uint64_t address, uint64_t alignment) {
  if (address % alignment != 0)
    throw Failure(TCC_ERROR_ARGUMENT,
                  "the allocator's memory must be aligned to " + Twine(alignment) + " bytes");
}

void Loans::supply(unsigned operand, uint64_t &address) const {
  const tcc_tensor *tensor = call.getTensor(operand);
  if (!tensor || tensor->data || isEmpty(*tensor))
    return;
  ByteSpan span = spanOf(*tensor);
  address = allocate(int32_t(operand - call.getResultOperand(0)), span.end - span.begin);
  requireAlignment(address, VectorBytes);
}

void Loans::finish(unsigned operand) const {
  if (const tcc_tensor *tensor = call.getTensor(operand);
      tensor && operand < call.getResultOperand(0))
    allocator.release(allocator.context, int32_t(operand), tensor->data);
}

uint64_t Loans::borrow(size_t bytes) {
  if (bytes == 0)
    return 0;
  temporaries.push_back(allocate(TCC_TEMPORARY, llvm::alignTo(bytes, WorkspaceAlignment)));
  requireAlignment(temporaries.back(), WorkspaceAlignment);
  return temporaries.back();
}

void Loans::giveBack(uint64_t address) {
  if (address == 0)
    return;
  temporaries.erase(llvm::find(temporaries, address));
  allocator.release(allocator.context, TCC_TEMPORARY, toPointer(address));
}

} // namespace tcc::rt
