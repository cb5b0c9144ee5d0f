// How the runtime fails: it throws a Failure, which the C interface turns into a status.

#pragma once

#include "tcc/IR/LLVM.h"
#include "tcc/c_api.h"

#include <stdexcept>

namespace tcc::rt {

struct Failure : std::runtime_error {
  Failure(tcc_status status, const Twine &message) : runtime_error(message.str()), status(status) {}
  tcc_status status;
};

inline void check(llvm::Error error, tcc_status status = TCC_ERROR_PROGRAM) {
  if (error)
    throw Failure(status, llvm::toString(std::move(error)));
}

template <typename T>
T unwrap(Expected<T> value, tcc_status status = TCC_ERROR_PROGRAM) {
  check(value.takeError(), status);
  return std::move(*value);
}

} // namespace tcc::rt
