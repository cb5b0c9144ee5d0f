// How work that may take long lets its caller stop it.

#pragma once

#include "tcc/IR/LLVM.h"

#include <future>

namespace tcc {

/// What this thread does at each `pollCaller()`. It may throw, which abandons the work.
inline thread_local function_ref<void()> activePoll;

/// For any loop that may run long, between its steps. It takes some tens of nanoseconds.
inline void pollCaller() {
  if (activePoll)
    activePoll();
}

/// `future.get()`, with polls while it waits.
template <typename T>
T awaitPolling(std::future<T> &future) {
  while (future.wait_for(std::chrono::milliseconds(10)) == std::future_status::timeout)
    pollCaller();
  return future.get();
}

} // namespace tcc
