// Hands the steps that Expr counts to the thread's meter, if it has one.

#include "ExprDetail.h"

namespace tcc {

static thread_local const std::function<void()> *activeTick = nullptr;

ExprMeter::ExprMeter(std::function<void()> tick) : tick(std::move(tick)) {
  assert(!activeTick && "meters do not nest");
  activeTick = &this->tick;
  // What this thread did before must not change the count.
  detail::unreportedSteps = 0;
  ++detail::meterEpoch;
}

ExprMeter::~ExprMeter() { activeTick = nullptr; }

void detail::reportSteps() {
  size_t ticks = unreportedSteps / ExprMeter::StepsPerTick;
  unreportedSteps %= ExprMeter::StepsPerTick;
  for (; activeTick && ticks > 0; --ticks)
    (*activeTick)();
}

} // namespace tcc
