// An access that is consecutive across the lanes is one vector; one that is the same for all is
// made once; any other is made lane by lane.

#include "Fragment.h"

#include "Dequantization.h"

#include "tcc/IR/Target.h"

namespace tcc {

using kir::Value;

kir::Address Registers::at(const Element &element) const {
  kir::Address address{array, {}};
  if (perRow)
    address.index.push_back(element.row);
  if (perSlot)
    address.index.push_back(element.slot);
  address.index.push_back(pattern == Pattern::Uniform ? 0 : element.lane);
  return address;
}

/// Whether the term is a load where that happens, and else a constant, as a gather is. It is
/// fetched as a whole, into registers that start as the constant.
static bool isFilledLoad(TermRef term) {
  return term->is(Op::Select) && term->operands[0]->kind == Term::Test &&
         term->operands[1]->kind == Term::Load && term->operands[2]->kind == Term::Constant &&
         term->operands[0]->conditions == term->operands[1]->conditions;
}

static TermRef loadOf(TermRef term) { return isFilledLoad(term) ? term->operands[1] : term; }

/// Whether a load may touch elements of its tensor that it does not use.
bool Fragment::mayOverread(TermRef load) const {
  const Buffer &buffer = generator.program.buffers[load->buffer];
  return buffer.role == Buffer::Input && buffer.spanBegin() == 0 && load->conditions.empty() &&
         !buffer.overwritten;
}

Registers Fragment::classify(TermRef load) const {
  Registers shape{nullptr, analysis.patternOf(load)};
  if (shape.pattern == Pattern::Scattered && mayOverread(load))
    shape.nearby = analysis.neighbourhoodOf(load);
  return shape;
}

Registers Fragment::declare(const Twine &name, DType type, Registers shape, Value fill) {
  SmallVector<int64_t, 3> extents;
  if ((shape.perRow &= layout.rows > 1))
    extents.push_back(layout.rows);
  if ((shape.perSlot &= layout.slots > 1))
    extents.push_back(layout.slots);
  extents.push_back(shape.nearby                        ? shape.nearby->width
                    : shape.pattern == Pattern::Uniform ? 1
                                                        : layout.lanes.width);
  shape.array = builder.registers(name, type, extents, std::move(fill));
  return shape;
}

Registers Fragment::declare(TermRef term, const Registers &shape) {
  const TermRef load = loadOf(term);
  // A load that its conditions skip still feeds arithmetic, whose result is then dropped.
  const bool zeroed =
      !load->conditions.empty() || (layout.zeroOutside && shape.perRow + shape.perSlot > 0);
  return declare(generator.program.buffers[load->buffer].name + "_reg", load->type, shape,
                 load != term ? kir::constant(term->operands[2]->value)
                 : zeroed     ? zeroOf(load->type)
                              : nullptr);
}

/// Without `rows` or `slots`, only the first.
void Fragment::forEachSlot(SlotVisitor body, bool guarded, bool rows, bool slots) {
  unrolled(builder, "i", rows ? layout.rows : 1, layout.rowAxis ? "j" : "i",
           slots ? layout.slots : 1, [&](const Expr &row, const Expr &number) {
             Generator::Scope scope(generator);
             const Element slot = layout.at(row, number * layout.lanes.width);
             const Window window = layout.place(slot);
             builder.when(guarded ? kir::allOf(window.guard) : boolean(true),
                          [&] { body(slot, window); });
           });
}

void Fragment::forEachLane(Element slot, const Window &window, bool masked, Visitor body) {
  const Axis axis = layout.lanes.axis;
  const Expr start = generator.get(axis);
  builder.unrolled("e", layout.lanes.width, [&](const Expr &lane) {
    Generator::Scope scope(generator);
    generator.bind(axis, start + lane);
    SmallVector<Condition> exists;
    if (masked && window.first)
      exists.push_back(lessOrEqual(*window.first, lane));
    if (masked && window.last)
      exists.push_back(less(lane, *window.last));
    builder.when(exists, [&] { body({slot.row, slot.slot, lane, slot.column + lane}); });
  });
}

/// Defines the bound terms too.
void Fragment::define(const Loaded &loaded, const Element &element, bool onlyUniform) {
  for (const auto &[load, values] : loaded) {
    Element at = element;
    if (values.nearby)
      at.lane = values.nearby->position.substitute(values.nearby->lane, at.lane);
    if (!onlyUniform || values.pattern == Pattern::Uniform)
      generator.define(load, kir::read(values.at(at)));
  }
  for (const auto &[term, reader] : bound)
    if (!onlyUniform || !term->variesWith(layout.lanes.axis))
      generator.define(term, reader(element));
}

void Fragment::loadVector(TermRef load, const Registers &vector, const Element &slot,
                          const Window &window, bool once) {
  const Lanes &lanes = layout.lanes;
  const Buffer &buffer = generator.program.buffers[load->buffer];
  kir::Copy copy{vector.at(slot),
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
  const bool overreads = vector.nearby || (lanes.anchor && copy.aligned && mayOverread(load));
  if (vector.nearby) {
    offset = offset - vector.nearby->before;
    copy.last.reset();
    if (!generator.program.sizes.divides(copy.width, buffer.spanEnd()))
      copy.last = buffer.spanEnd() - offset;
  } else if (overreads) {
    // A vector that sticks out of its row but not out of the tensor is loaded whole: assembling a
    // partial one would wait for memory before the next load could start.
    copy.first.reset();
    if (window.last)
      copy.last = chooseIndex(builder, "readable", lessOrEqual(copy.width, *window.last),
                              copy.width, buffer.spanEnd() - offset);
  }
  // A vector that is wider than its alignment, or that serves lanes past the end, can lie anywhere.
  if (overreads && (bytes > VectorBytes || (vector.nearby && window.last))) {
    copy.first = -offset;
    copy.last = buffer.spanEnd() - offset;
  }
  if (once && copy.aligned && !copy.first && !copy.last && bytes >= 4)
    copy.manner = isLastUse && bytes == VectorBytes ? kir::Copy::Last : kir::Copy::Once;
  builder.when(generator.holds(load), [&] { builder.copy(copy); });
}

void Fragment::fetch(ArrayRef<TermRef> loads, bool once) {
  // What is the same for all rows, or for all slots, is loaded for the first.
  Loaded fetched[2][2];
  for (TermRef load : loads) {
    if (needsFold(load) || held.count(load) != 0)
      continue;
    Registers shape = classify(loadOf(load));
    shape.perRow = layout.rowAxis && load->variesWith(*layout.rowAxis);
    shape.perSlot = !layout.rowAxis || load->variesWith(layout.lanes.axis);
    fetched[shape.perRow][shape.perSlot][load] = held[load] = declare(load, shape);
  }
  for (bool rows : {true, false})
    for (bool slots : {true, false}) {
      auto loadSlot = [&](const Element &slot, const Window &window) {
        for (const auto &[load, values] : fetched[rows][slots]) {
          auto loadElement = [&, load = load, &values = values](const Element &at) {
            builder.assign(values.at(at), generator.evaluate(load));
          };
          const bool alone = once && rows && slots && (isPlainLoad(load) || isFilledLoad(load));
          if (values.isVector() || (alone && layout.lanes.width == 1))
            loadVector(loadOf(load), values, slot, window, alone);
          else if (values.pattern == Pattern::Uniform)
            loadElement(slot);
          else
            forEachLane(slot, window, /*masked=*/true, loadElement);
        }
      };
      if (!fetched[rows][slots].empty())
        forEachSlot(loadSlot, /*guarded=*/true, rows, slots);
    }
}

void Fragment::fetchFor(TermRef value, bool once, bool onlyFinal) {
  auto mayChange = [&](TermRef term) {
    return term->kind == Term::Load &&
           (generator.program.buffers[term->buffer].role > Buffer::ScalarInput ||
            generator.program.buffers[term->buffer].overwritten);
  };
  SmallVector<TermRef> loads =
      collect(value, [](TermRef t) { return isFold(t) || isFilledLoad(t); });
  llvm::erase_if(loads, [&](TermRef t) {
    return loadOf(t)->kind != Term::Load || t->axes == 0 ||
           (onlyFinal && llvm::any_of(collect(t), mayChange));
  });
  fetch(loads, once);
}

void Fragment::fetchFrom(TermRef load, function_ref<kir::Address()> source) {
  const Registers values = held[load] = declare(load, {nullptr, Pattern::Scattered, true, true});
  forEachSlot([&](const Element &slot, const Window &window) {
    forEachLane(slot, window, /*masked=*/true,
                [&](const Element &at) { builder.assign(values.at(at), kir::read(source())); });
  });
}

void Fragment::keep(ArrayRef<TermRef> terms) {
  SmallVector<Registers> kept;
  for (TermRef term : terms)
    kept.push_back(declare(term->name.empty() ? "kept" : term->name + "_reg", term->type,
                           {nullptr, Pattern::Consecutive, true, true}, zeroOf(term->type)));
  compute(terms, {}, [&](const Element &at) {
    for (auto [term, values] : llvm::zip(terms, kept))
      builder.assign(values.at(at), generator.evaluate(term));
  });
  for (auto [term, values] : llvm::zip(terms, kept))
    bind(term, [values = values](const Element &at) { return kir::read(values.at(at)); });
}

/// For the slot at hand: an array for each term, with a value for each run of lanes.
SmallVector<kir::ArrayPtr> Fragment::computeShares(const LaneShares &shares) {
  SmallVector<kir::ArrayPtr> arrays;
  if (shares.terms.empty())
    return arrays;
  const int runs = layout.lanes.width / shares.run;
  for (TermRef term : shares.terms)
    arrays.push_back(
        builder.registers(term->name.empty() ? "common" : term->name, term->type, {runs}));
  const Expr start = generator.get(layout.lanes.axis);
  builder.unrolled("run", runs, [&](const Expr &run) {
    Generator::Scope scope(generator);
    generator.bind(layout.lanes.axis, start + run * shares.run);
    for (auto [term, array] : llvm::zip(shares.terms, arrays))
      builder.assign({array, {run}}, generator.evaluate(term));
  });
  return arrays;
}

/// Whether the place of a Load or a Put needs no fold that has no value yet.
bool Fragment::isReady(TermRef access) const {
  return llvm::all_of(
      collect(ArrayRef<TermRef>(access->operands).drop_front(access->kind == Term::Put), isFold),
      [&](TermRef t) {
        return !isFold(t) || generator.isDefined(t) ||
               (bound.count(t) != 0 && !t->variesWith(layout.lanes.axis));
      });
}

kir::Copy Fragment::makeCopy(const Store &store, const kir::Address &from, const Window &window) {
  return {generator.addressOf(store),
          from,
          layout.lanes.width,
          analysis.isAligned(store.buffer, store.offset),
          window.first,
          window.last};
}

bool Fragment::isOneVector(const Store &store) const {
  return !store.accumulates &&
         (store.isPut()
              ? isReady(store.value) && analysis.patternOf(store.value) == Pattern::Consecutive
              : analysis.patternOf(store.offset) == Pattern::Consecutive);
}

/// No two elements have one target, which the assembler cannot know: it would wait for each load
/// before the next.
void Fragment::fetchOld(const Store &store) {
  const Buffer &buffer = generator.program.buffers[store.buffer];
  const Registers values = old[&store] =
      declare(buffer.name + "_old", buffer.type, {nullptr, Pattern::Consecutive, true, true},
              zeroOf(buffer.type));
  forEachSlot([&](const Element &slot, const Window &window) {
    define(held, slot, /*onlyUniform=*/true);
    const Value happens = generator.happens(store);
    kir::Copy copy = makeCopy(store, values.at(slot), window);
    std::swap(copy.target, copy.source);
    builder.when(happens, [&] { builder.copy(copy); });
  });
}

Fragment::Output Fragment::beginStore(const Store &store) {
  if (!isOneVector(store))
    return {&store, store.value};
  Output output{&store, beforeRounding(store.isPut() ? store.value->operands[0] : store.value)};
  output.vector = builder.registers(generator.program.buffers[store.buffer].name + "_reg",
                                    output.value->type, {layout.lanes.width});
  // This finds the place before any lane is written.
  generator.happens(store);
  return output;
}

void Fragment::computeSlot(const Element &slot, const Window &window, ArrayRef<TermRef> loads,
                           const LaneShares &shares, ArrayRef<Store> stores, Visitor visit) {
  // Lanes past the end may compute on junk, as long as they touch neither memory nor a fold.
  bool masked = static_cast<bool>(visit);
  define(held, slot, /*onlyUniform=*/true);
  Loaded loaded = held;
  for (TermRef load : loads) {
    Registers shape = classify(load);
    masked |= !load->operands.empty();
    // The assembler cannot see that the lanes of a gathered vector have one index.
    if (shape.pattern == Pattern::Consecutive && !needsFold(load))
      generator.hoist(load->operands, 0);
    if (held.count(load) != 0)
      continue;
    if (shape.isVector() && isReady(load)) {
      loadVector(load, loaded[load] = declare(load, shape), slot, window);
    } else if (shape.pattern == Pattern::Uniform && !needsFold(load)) {
      generator.evaluate(load);
    } else {
      masked = true;
    }
  }

  SmallVector<Output> outputs;
  for (const Store &store : stores) {
    // All lanes would report the same.
    if (generator.program.buffers[store.buffer].role == Buffer::Status && isReady(store.value) &&
        analysis.isUniform(store.value))
      generator.store(store, generator.evaluate(store.value));
    else
      masked |= !outputs.emplace_back(beginStore(store)).vector;
  }

  const SmallVector<kir::ArrayPtr> common = computeShares(shares);
  forEachLane(slot, window, masked, [&](const Element &at) {
    define(loaded, at);
    for (auto [term, array] : llvm::zip(shares.terms, common))
      generator.define(term, kir::read({array, {floorDiv(at.lane, shares.run)}}));
    for (TermRef place : shares.places)
      generator.define(place, kir::integer(floorMod(at.lane, shares.run), DType::I64));
    if (visit)
      visit(at);
    SmallVector<Value> values;
    // A store may overwrite what the value or the place of a later one is made of.
    for (const Output &output : outputs) {
      values.push_back(generator.evaluate(output.value));
      generator.happens(*output.store);
    }
    for (auto [output, value] : llvm::zip(outputs, values)) {
      if (output.vector)
        builder.assign({output.vector, {at.lane}},
                       Generator::combine(*output.store, old.lookup(output.store).at(at), value));
      else if (redirect)
        builder.assign(redirect(output.store->buffer), value);
      else
        generator.store(*output.store, value);
    }
  });

  for (const Output &output : outputs)
    if (output.vector)
      builder.when(generator.happens(*output.store), [&] {
        builder.copy(makeCopy(*output.store, {output.vector, {0}}, window));
      });
}

void Fragment::compute(ArrayRef<TermRef> roots, ArrayRef<Store> stores, Visitor visit) {
  SmallVector<TermRef> all = valuesOf(stores);
  all.append(roots.begin(), roots.end());
  auto isKnown = [&](TermRef term) { return generator.isDefined(term) || bound.count(term) != 0; };
  SmallVector<TermRef> loads = collect(all, [&](TermRef t) { return isFold(t) || isKnown(t); });
  llvm::erase_if(loads, [&](TermRef t) { return t->kind != Term::Load || isKnown(t); });
  const LaneShares shares = findLaneShares(all, layout.lanes, generator.program, isKnown);
  // Up to this many elements, registers are cheaper than unpacking them twice.
  constexpr int FewElements = 16;
  bool repacks = std::exchange(used, true) && layout.slots * layout.lanes.width > FewElements;
  for (const Store &store : stores)
    if (store.combines() && isOneVector(store))
      fetchOld(store);
  forEachSlot([&](const Element &slot, const Window &window) {
    for (const auto &[load, vector] : held)
      if (repacks && vector.pattern == Pattern::Consecutive && byteSize(load->type) < 4 &&
          llvm::is_contained(loads, load))
        builder.call(kir::Intrinsic::KeepPacked, vector.at(slot));
    computeSlot(slot, window, loads, shares, stores, visit);
  });
}

void Fragment::forEach(Visitor visit) {
  auto visitSlot = [&](const Element &slot, const Window &window) {
    forEachLane(slot, window, /*masked=*/false, [&](const Element &at) {
      define(held, at);
      visit(at);
    });
  };
  forEachSlot(visitSlot, /*guarded=*/false);
}

void Fragment::write(TermRef value, const kir::ArrayPtr &array, bool guarded,
                     function_ref<kir::Address(const Element &)> target) {
  const int width = layout.lanes.width;
  // Both of these take two elements an instruction: a Copy as it rounds.
  const bool hasPairs = array->type == value->type && width > 1;
  const auto quantised =
      hasPairs ? Dequantization::match(value, analysis, *generator.program.terms,
                                       [&](TermRef term) { return held.count(term) != 0; })
               : std::nullopt;
  const TermRef source = hasPairs && !quantised ? beforeRounding(value) : value;
  const bool isDirect = source == value && array->space == kir::Array::Register;
  auto writeSlot = [&](const Element &slot, const Window &window) {
    const kir::ArrayPtr run = isDirect ? array : builder.registers("run", source->type, {width});
    auto placeOf = [&](const Element &at) {
      return isDirect ? target(at) : kir::Address{run, {at.lane}};
    };
    const Expr start = generator.get(layout.lanes.axis);
    auto laneAt = [&](const Expr &lane) {
      return Element{slot.row, slot.slot, lane, slot.column + lane};
    };
    if (quantised)
      builder.unrolled("e", width / 2, [&](const Expr &e) {
        quantised->compute(generator, placeOf(laneAt(2 * e)), [&](int element) {
          generator.bind(layout.lanes.axis, start + 2 * e + element);
          define(held, laneAt(2 * e + element));
        });
      });
    else
      forEachLane(slot, window, /*masked=*/false, [&](const Element &at) {
        define(held, at);
        builder.assign(placeOf(at), kir::convert(generator.evaluate(source), run->type));
      });
    if (!isDirect)
      builder.copy({target(slot), {run, {0}}, width});
  };
  forEachSlot(writeSlot, guarded);
}

Registers Fragment::evaluate(TermRef value, DType type, bool keepsZero) {
  const Registers loaded = held.lookup(value);
  if (keepsZero && loaded.array && value->type == type && !loaded.nearby)
    return loaded;
  const Registers values = declare("values", type, {nullptr, Pattern::Consecutive, true, true},
                                   keepsZero ? nullptr : zeroOf(type));
  write(value, values.array, !keepsZero, [&](const Element &at) { return values.at(at); });
  return values;
}

} // namespace tcc
