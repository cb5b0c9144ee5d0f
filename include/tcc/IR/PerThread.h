// State that each thread has its own copy of.

#pragma once

#include <utility>

namespace tcc {

/// The calling thread's one `T`. A plain `thread_local T` is destroyed before a host's static
/// objects are, and those may still call tcc. This one is then made anew, and is never freed.
template <typename T>
T &perThread() {
  thread_local T *value = nullptr;
  if (!value) {
    thread_local struct Owner {
      ~Owner() { delete std::exchange(value, nullptr); }
    } owner;
    value = new T();
  }
  return *value;
}

} // namespace tcc
