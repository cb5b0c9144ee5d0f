// A fragment is a thread's share of a tile of values. Its layout says which element each of the
// thread's registers stands for: a row kernel's vectors, the accumulators of `mma` and `wgmma`, an
// operand on its way to shared memory and an attention's scores differ in nothing else. Loads,
// elementwise work and stores are written here once, and folds in Accumulators.h.

#pragma once

#include "Generator.h"
#include "Layout.h"

#include "tcc/Group/Sharing.h"

#include "llvm/ADT/MapVector.h"

namespace tcc {

/// Values in registers, as [row][slot][lane], without the axes along which they do not change.
struct Registers {
  kir::ArrayPtr array;
  Pattern pattern = Pattern::Consecutive;
  bool perRow = false, perSlot = false;
  /// Of a Scattered load that is made as one vector all the same.
  std::optional<Neighbourhood> nearby;

  bool isVector() const { return pattern == Pattern::Consecutive || nearby; }
  kir::Address at(const Element &element) const;
};

class Fragment {
public:
  using Visitor = function_ref<void(const Element &)>;
  using Reader = std::function<kir::Value(const Element &)>;

  Fragment(Generator &generator, Layout layout)
      : layout(std::move(layout)), generator(generator), builder(generator.builder),
        analysis(this->layout.lanes, generator.program) {}

  /// Issues `loads` for all slots, ahead of any use, and keeps them in registers. With `once`,
  /// those that no other thread repeats leave the L1 cache to the rest.
  void fetch(ArrayRef<TermRef> loads, bool once = false);
  /// The same for the loads that `write` or `evaluate` needs for `value`, or with `onlyFinal` for
  /// those of them that read nothing that the program writes.
  void fetchFor(TermRef value, bool once, bool onlyFinal = false);
  /// Keeps `load` in registers too, but takes each element from `source`, in shared memory.
  void fetchFrom(TermRef load, function_ref<kir::Address()> source);
  /// As `fetch`, for all that `roots` load, but makes whole vectors of a stencil's taps: of a load
  /// or else a constant, and of a load that lies across two aligned vectors. Without `all`, it
  /// leaves the other loads to `compute`.
  void fetchTaps(ArrayRef<TermRef> roots, bool all);
  /// Gives a term the values that are in registers already, such as a product's.
  void bind(TermRef term, Reader reader) { bound[term] = std::move(reader); }

  /// Computes `terms` for all slots, and keeps them in registers.
  void keep(ArrayRef<TermRef> terms);

  /// For each element that exists: `visit`, which may define or evaluate `roots`, then the
  /// `stores`.
  void compute(ArrayRef<TermRef> roots, ArrayRef<Store> stores, Visitor visit = nullptr);
  /// For every element, with no test. What it evaluates must have been fetched.
  void forEach(Visitor visit);
  /// Writes each vector of `value` to `target`, in a shared or register `array`, whose type it
  /// takes. Unless `guarded`, it does so even where the vector does not exist.
  void write(TermRef value, const kir::ArrayPtr &array, bool guarded,
             function_ref<kir::Address(const Element &)> target);
  /// `value` as `type`, and zero where an element does not exist. With `keepsZero` that needs no
  /// test, because it is at most a cast of a fetched load.
  Registers evaluate(TermRef value, DType type, bool keepsZero);

  const Layout layout;
  /// Whether the L2 cache need not keep what is fetched `once` either.
  bool isLastUse = false;
  /// If given, where each element that is stored to a buffer goes instead. For single lanes.
  std::function<kir::Address(unsigned buffer)> redirect;

private:
  using Loaded = llvm::MapVector<TermRef, Registers>;
  using SlotVisitor = function_ref<void(const Element &, const Window &)>;
  /// A store of one slot. If that is one vector, the registers of its elements.
  struct Output {
    const Store *store;
    TermRef value;
    kir::ArrayPtr vector = nullptr;
  };

  // Taps.cpp
  bool fetchPadded(TermRef choice);
  bool fetchShifted(TermRef load);

  Registers classify(TermRef load) const;
  Registers declare(const Twine &name, DType type, Registers shape, kir::Value fill);
  Registers declare(TermRef term, const Registers &shape);
  bool mayOverread(TermRef load) const;
  void forEachSlot(SlotVisitor body, bool guarded = true, bool rows = true, bool slots = true);
  void forEachLane(Element slot, const Window &window, bool masked, Visitor body);
  void define(const Loaded &loaded, const Element &element, bool onlyUniform = false);
  void loadVector(TermRef load, const Registers &into, const Element &slot, const Window &window,
                  bool once = false);
  SmallVector<kir::ArrayPtr> computeShares(const LaneShares &shares);
  bool isReady(TermRef access) const;
  kir::Copy makeCopy(const Store &store, const kir::Address &from, const Window &window);
  bool isOneVector(const Store &store) const;
  void fetchOld(const Store &store);
  Output beginStore(const Store &store);
  void computeSlot(const Element &slot, const Window &window, ArrayRef<TermRef> loads,
                   const LaneShares &shares, ArrayRef<Store> stores, Visitor visit);

  Generator &generator;
  kir::Builder &builder;
  LaneAnalysis analysis;
  Loaded held;
  llvm::MapVector<TermRef, Reader> bound;
  /// What the targets held before, of the stores that combine.
  llvm::DenseMap<const Store *, Registers> old;
  /// Whether `compute` has run.
  bool used = false;
};

} // namespace tcc
