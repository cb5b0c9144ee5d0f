// A strip is the share of a group's elements that one thread handles at a time: a few slots, each a
// vector of consecutive elements. It loads them, computes on them lane by lane, and stores them.
// A family only says where each slot lies.

#pragma once

#include "Generator.h"

#include "tcc/Schedule/Lanes.h"

#include "llvm/ADT/MapVector.h"

#include <functional>

namespace tcc {

/// Which of a slot's lanes exist: none unless `guard` holds, and then those in [first, last).
struct Window {
  SmallVector<Condition> guard;
  std::optional<Expr> first, last;
  /// If given, `last` as it would be for a vector of twice the width.
  std::optional<Expr> room;

  /// Adds that `position`, that of the first lane, and the other lanes lie before `extent`.
  void limit(const Expr &position, const Expr &extent, int width, Sizes &sizes);
  /// The same for a vector that may start anywhere, even before position 0.
  void clip(const Expr &position, const Expr &extent);
};

class Strip {
public:
  /// Binds the generator's axes to the first lane of a slot.
  using Place = std::function<Window(const Expr &slot)>;
  using Visitor = function_ref<void(const Expr &slot, const Expr &lane)>;

  Strip(Generator &generator, const Lanes &lanes, int slots, Place place)
      : generator(generator), builder(generator.builder), analysis(lanes, generator.program),
        lanes(lanes), slots(slots), place(std::move(place)) {}

  /// Issues `loads` for all slots, ahead of any use, and keeps them in registers.
  void fetch(ArrayRef<TermRef> loads);
  /// Keeps `load` in registers too, but takes each element from `source`.
  void fetchFrom(TermRef load, function_ref<kir::Value()> source);

  /// For each element: `visit`, which may define or evaluate `roots`, and then the `stores`.
  void compute(ArrayRef<TermRef> roots, ArrayRef<Store> stores, Visitor visit = nullptr);

private:
  struct Held {
    kir::ArrayPtr array;
    Pattern pattern;
    /// Whether the array has an axis for the slots.
    bool perSlot;
    /// Of a Scattered load that is made as one vector all the same.
    std::optional<Neighbourhood> nearby;

    bool isVector() const { return pattern == Pattern::Consecutive || nearby; }

    kir::Address at(const Expr &slot, const Expr &lane) const;
  };
  using Registers = llvm::MapVector<TermRef, Held>;

  Held classify(TermRef load, bool perSlot) const;
  Held declare(TermRef load, Held vector);
  bool mayOverread(TermRef load) const;
  void forEachSlot(function_ref<void(const Expr &slot, const Window &)> body);
  void forEachLane(const Window &window, bool masked, function_ref<void(const Expr &lane)> body);
  void define(const Registers &registers, const Expr &slot, const std::optional<Expr> &lane);
  void loadVector(TermRef load, const Held &vector, const Expr &slot, const Window &window);
  void computeSlot(const Expr &slot, const Window &window, ArrayRef<TermRef> loads,
                   ArrayRef<Store> stores, Visitor visit);

  Generator &generator;
  kir::Builder &builder;
  LaneAnalysis analysis;
  Lanes lanes;
  int slots;
  Place place;
  Registers held;
  /// Whether `compute` has run.
  bool used = false;
};

} // namespace tcc
