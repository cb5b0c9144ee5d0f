// An access that is consecutive across the lanes is one vector; one that is the same for all is
// made once; any other is made lane by lane.

#include "Strip.h"

#include "tcc/IR/Target.h"

namespace tcc {

using kir::Value;

void Window::limit(const Expr &position, const Expr &extent, int width, Sizes &sizes) {
  guard.push_back({position, Condition::Lt, extent});
  if (!sizes.divides(width, extent))
    last = extent - position;
}

void Window::clip(const Expr &position, const Expr &extent) {
  guard.push_back({position, Condition::Lt, extent});
  first = -position;
  last = extent - position;
}

kir::Address Strip::Held::at(const Expr &slot, const Expr &lane) const {
  kir::Address address{array, {pattern == Pattern::Uniform ? Expr(0) : lane}};
  if (perSlot)
    address.index.insert(address.index.begin(), slot);
  return address;
}

/// Whether a load may touch elements of its tensor that it does not use.
bool Strip::mayOverread(TermRef load) const {
  const Buffer &buffer = generator.program.buffers[load->buffer];
  return buffer.role == Buffer::Input && buffer.spanBegin() == 0 && load->conditions.empty() &&
         !buffer.overwritten;
}

Strip::Held Strip::classify(TermRef load, bool perSlot) const {
  Held vector{nullptr, analysis.patternOf(load), perSlot};
  if (vector.pattern == Pattern::Scattered && mayOverread(load))
    vector.nearby = analysis.neighbourhoodOf(load);
  return vector;
}

Strip::Held Strip::declare(TermRef load, Held vector) {
  int width = vector.nearby ? vector.nearby->width : lanes.width;
  SmallVector<int64_t, 2> shape = {vector.pattern == Pattern::Uniform ? 1 : width};
  if (vector.perSlot)
    shape.insert(shape.begin(), slots);
  // A load that its conditions skip still feeds arithmetic, whose result is then dropped.
  Value fill = load->conditions.empty() ? nullptr : zeroOf(load->type);
  const std::string &name = generator.program.buffers[load->buffer].name;
  vector.array = builder.registers(name + "_reg", load->type, shape, fill);
  return vector;
}

void Strip::forEachSlot(function_ref<void(const Expr &, const Window &)> body) {
  builder.unrolled("i", slots, [&](const Expr &slot) {
    Generator::Scope scope(generator);
    Window window = place(slot);
    builder.when(kir::allOf(window.guard), [&] { body(slot, window); });
  });
}

void Strip::forEachLane(const Window &window, bool masked, function_ref<void(const Expr &)> body) {
  Expr start = generator.get(lanes.axis);
  builder.unrolled("e", lanes.width, [&](const Expr &lane) {
    Generator::Scope scope(generator);
    generator.bind(lanes.axis, start + lane);
    SmallVector<Condition> exists;
    if (masked && window.first)
      exists.push_back({*window.first, Condition::Le, lane});
    if (masked && window.last)
      exists.push_back({lane, Condition::Lt, *window.last});
    builder.when(kir::allOf(exists), [&] { body(lane); });
  });
}

/// Without a lane, defines only what is the same for all of them.
void Strip::define(const Registers &registers, const Expr &slot, const std::optional<Expr> &lane) {
  for (const auto &[load, vector] : registers) {
    Expr position = lane.value_or(0);
    if (vector.nearby)
      position = vector.nearby->position.substitute(vector.nearby->lane, position);
    if (lane || vector.pattern == Pattern::Uniform)
      generator.define(load, kir::read(vector.at(slot, position)));
  }
}

void Strip::loadVector(TermRef load, const Held &vector, const Expr &slot, const Window &window) {
  const Buffer &buffer = generator.program.buffers[load->buffer];
  kir::Copy copy{vector.at(slot, 0),
                 generator.addressOf(load->buffer, load->expr, load),
                 static_cast<int>(vector.array->shape.back()),
                 vector.nearby || analysis.isAligned(load->buffer, load->expr),
                 window.first,
                 window.last};
  Expr &offset = copy.source.index[0];
  int bytes = copy.width * byteSize(buffer.type);
  if (!copy.aligned && window.room && bytes == VectorBytes && buffer.alignment >= VectorBytes &&
      mayOverread(load) && isDense(load->expr, lanes.axis)) {
    copy.manner = kir::Copy::Across;
    copy.last = window.room;
  }
  if (vector.nearby) {
    offset = offset - vector.nearby->before;
    copy.last.reset();
    if (!generator.program.sizes.divides(copy.width, buffer.spanEnd()))
      copy.last = buffer.spanEnd() - offset;
  } else if (lanes.anchor && copy.aligned && mayOverread(load)) {
    // A vector that sticks out of its row but not out of the tensor is loaded whole: assembling a
    // partial one would wait for memory before the next load could start.
    copy.first.reset();
    if (window.last)
      copy.last = chooseIndex(builder, "readable", {copy.width, Condition::Le, *window.last},
                              copy.width, buffer.spanEnd() - offset);
  } else {
    return builder.when(generator.holds(load), [&] { builder.copy(copy); });
  }
  // A vector that is wider than its alignment, or that serves lanes past the end, can lie anywhere.
  if (bytes > VectorBytes || (vector.nearby && window.last)) {
    copy.first = -offset;
    copy.last = buffer.spanEnd() - offset;
  }
  builder.copy(copy);
}

void Strip::fetch(ArrayRef<TermRef> loads) {
  Registers fetched;
  for (TermRef load : loads)
    if (load->passes == 0 && held.count(load) == 0)
      fetched[load] = declare(load, classify(load, slots > 1));
  if (fetched.empty())
    return;

  forEachSlot([&](const Expr &slot, const Window &window) {
    for (const auto &entry : fetched) {
      TermRef load = entry.first;
      const Held &vector = entry.second;
      auto loadElement = [&](const Expr &lane) {
        builder.assign(vector.at(slot, lane), generator.evaluate(load));
      };
      if (vector.isVector())
        loadVector(load, vector, slot, window);
      else if (vector.pattern == Pattern::Uniform)
        loadElement(0);
      else
        forEachLane(window, /*masked=*/true, loadElement);
    }
  });
  for (const auto &entry : fetched)
    held.insert(entry);
}

void Strip::fetchFrom(TermRef load, function_ref<Value()> source) {
  Held vector = held[load] = declare(load, {nullptr, Pattern::Scattered, slots > 1});
  forEachSlot([&](const Expr &slot, const Window &window) {
    forEachLane(window, /*masked=*/true,
                [&](const Expr &lane) { builder.assign(vector.at(slot, lane), source()); });
  });
}

void Strip::computeSlot(const Expr &slot, const Window &window, ArrayRef<TermRef> loads,
                        ArrayRef<Store> stores, Visitor visit) {
  // Lanes past the end may compute on junk, as long as they touch neither memory nor a fold.
  bool masked = static_cast<bool>(visit);
  define(held, slot, std::nullopt);
  Registers late;
  for (TermRef load : loads) {
    Held vector = classify(load, /*perSlot=*/false);
    masked |= !load->operands.empty();
    if (held.count(load) != 0)
      continue;
    if (vector.isVector()) {
      loadVector(load, late[load] = declare(load, vector), slot, window);
    } else if (vector.pattern == Pattern::Uniform && load->passes == 0) {
      generator.evaluate(load);
    } else {
      masked = true;
    }
  }

  SmallVector<kir::ArrayPtr> vectors;
  for (const Store &store : stores) {
    bool whole = !store.accumulates && analysis.patternOf(store.offset) == Pattern::Consecutive;
    masked |= !whole;
    const std::string &name = generator.program.buffers[store.buffer].name;
    vectors.push_back(
        whole ? builder.registers(name + "_reg", beforeRounding(store.value)->type, {lanes.width})
              : nullptr);
  }

  forEachLane(window, masked, [&](const Expr &lane) {
    define(held, slot, lane);
    define(late, slot, lane);
    if (visit)
      visit(slot, lane);
    SmallVector<Value> values;
    for (auto [store, vector] : llvm::zip(stores, vectors))
      values.push_back(generator.evaluate(vector ? beforeRounding(store.value) : store.value));
    for (auto [store, vector, value] : llvm::zip(stores, vectors, values)) {
      if (vector)
        builder.assign({vector, {lane}}, value);
      else
        generator.store(store, value);
    }
  });

  for (auto [store, vector] : llvm::zip(stores, vectors))
    if (vector)
      builder.copy({generator.addressOf(store.buffer, store.offset),
                    {vector, {0}},
                    lanes.width,
                    analysis.isAligned(store.buffer, store.offset),
                    window.first,
                    window.last});
}

void Strip::compute(ArrayRef<TermRef> roots, ArrayRef<Store> stores, Visitor visit) {
  SmallVector<TermRef> all = valuesOf(stores);
  all.append(roots.begin(), roots.end());
  SmallVector<TermRef> loads =
      collect(all, [&](TermRef term) { return isFold(term) || generator.isDefined(term); });
  llvm::erase_if(loads, [&](TermRef t) { return t->kind != Term::Load || generator.isDefined(t); });
  // Up to this many elements, registers are cheaper than unpacking them twice.
  constexpr int FewElements = 16;
  bool repacks = std::exchange(used, true) && slots * lanes.width > FewElements;
  forEachSlot([&](const Expr &slot, const Window &window) {
    for (const auto &[load, vector] : held)
      if (repacks && vector.pattern == Pattern::Consecutive && byteSize(load->type) < 4 &&
          llvm::is_contained(loads, load))
        builder.call(kir::Intrinsic::KeepPacked, vector.at(slot, 0));
    computeSlot(slot, window, loads, stores, visit);
  });
}

} // namespace tcc
