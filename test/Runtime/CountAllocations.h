// Counts the calling thread's heap allocations, by standing in for malloc. One file of a program
// includes it.

#pragma once

#include <cstddef>

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define TCC_SANITIZED
#endif
#endif

// NOLINTBEGIN
inline thread_local size_t allocationCount = 0;

#if defined(TCC_SANITIZED) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool CountsAllocations = false;
#else
constexpr bool CountsAllocations = true;

extern "C" void *__libc_malloc(size_t);
extern "C" __attribute__((visibility("default"))) void *malloc(size_t bytes) noexcept {
  ++allocationCount;
  return __libc_malloc(bytes);
}
#endif
// NOLINTEND
