// A function and its specialisations: finds the one that a call needs, or compiles it.
//
// A warm call takes no lock. It hashes its class and sizes into a table of hints, and checks the
// hinted specialisation in full, so a stale or colliding hint costs time and nothing else.

#pragma once

#include "Executable.h"
#include "Specialize.h"

#include <deque>
#include <mutex>

namespace tcc::rt {

class Context;

class Function {
public:
  Function(Source source, const tcc_options &options) : definition(std::move(source), options) {}

  /// Returns the number of results, and describes as many of them as fit.
  size_t describeResults(const tcc_call &raw, llvm::MutableArrayRef<tcc_tensor> results);
  tcc_tensor inferArgument(const tcc_call &raw, size_t position) const;
  /// Returns the bytes of workspace that the call needs.
  size_t prepare(const tcc_call &raw);
  void run(const tcc_call &raw);

  const Definition definition;
  CacheCounters counters;

private:
  /// What a specialisation is for.
  struct Purpose {
    enum Kind : uint8_t { Describe, Interpret, Simulate, Launch } kind;
    Context *context = nullptr;

    bool operator==(const Purpose &other) const = default;
  };

  struct Specialization {
    Purpose purpose;
    std::vector<OperandClass> callClass;
    std::unique_ptr<const Executable> executable;

    bool accepts(Purpose wanted, const Call &call, Frame &frame) const;
  };

  template <typename Use>
  auto onDevice(const Call &call, Use use);
  /// Each of these binds `frame.sizes` for what it returns.
  const Executable &select(Purpose purpose, const Call &call, Frame &frame);
  const Specialization *search(Purpose purpose, const Call &call, Frame &frame);
  const Specialization &specialize(Purpose purpose, const Call &call, Frame &frame);

  static constexpr unsigned HintBits = 10;
  std::array<std::atomic<const Specialization *>, 1 << HintBits> hints = {};

  /// Oldest first, which is the most specialised first. They never move and are never removed.
  std::deque<Specialization> specializations;
  std::mutex listMutex;

  SizeHistory history;
  /// Held while compiling, so that threads which miss together compile once.
  std::mutex compileMutex;
};

} // namespace tcc::rt
