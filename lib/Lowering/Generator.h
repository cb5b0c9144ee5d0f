// Generates the Kernel IR of terms. Every family of schedules computes through this one class.

#pragma once

#include "Idioms.h"

#include "tcc/Group/Group.h"

#include "llvm/ADT/DenseMap.h"

#include <array>

namespace tcc {

/// A value for each axis.
struct Point {
  std::array<Expr, AxisCount> at;

  const Expr &operator[](Axis axis) const { return at[static_cast<unsigned>(axis)]; }
  Point moved(Axis axis, const Expr &by) const {
    Point point = *this;
    point.at[static_cast<unsigned>(axis)] += by;
    return point;
  }
};

class Generator {
public:
  Generator(FusedProgram &program, const Group &group, kir::Builder &builder);

  /// Axes bound and terms evaluated while it lives are forgotten when it ends. Open one with each
  /// block of statements, and for each new position on an axis.
  class Scope {
  public:
    explicit Scope(Generator &generator);
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();

  private:
    Generator &generator;
    Point axes;
    size_t defined;
  };

  /// An axis that was never bound is 0.
  void bind(Axis axis, Expr value) { axes.at[static_cast<unsigned>(axis)] = std::move(value); }
  void moveTo(const Point &point) { axes = point; }
  const Expr &get(Axis axis) const { return axes[axis]; }
  Condition isInside(Axis axis) const {
    return less(get(axis), axis == Axis::Key && keysInUse ? *keysInUse : group.getExtent(axis));
  }
  /// Gives a term its value: a fold's result, or a Load's element that is in a register already.
  void define(TermRef term, kir::Value value);
  bool isDefined(TermRef term) const { return values.count(term) != 0; }

  /// Emits what the term needs and has not been evaluated yet. Its folds must be defined.
  kir::Value evaluate(TermRef term);
  /// Evaluates now all under `roots` that varies with none of `varying`.
  void hoist(ArrayRef<TermRef> roots, AxisSet varying);

  /// An expression in the group's axes, at the current position. `user` holds its Lookups.
  Expr at(const Expr &expr, TermRef user = nullptr);
  Expr atRowStart(const Expr &expr) {
    const Scope scope(*this);
    bind(Axis::Column, 0);
    return at(expr);
  }
  /// Whether the conditions of a Load or a Test hold at the current position.
  kir::Value holds(TermRef term);
  kir::Address addressOf(unsigned buffer, const Expr &offset, TermRef user = nullptr);
  kir::Address addressOf(const Store &store) {
    return addressOf(store.buffer, store.offset, store.value);
  }
  kir::Value happens(const Store &store) {
    return store.isPut() ? holds(store.value) : boolean(true);
  }
  /// What the store makes of its `value` and the element's `old` one, before any rounding.
  static kir::Value combine(const Store &store, const kir::Address &old, kir::Value value);
  /// Writes one element, at the current position.
  void store(const Store &store, kir::Value value);

  /// Whether only one other term or store uses the term.
  bool hasOneUse(TermRef term) const { return uses.lookup(term) == 1; }
  /// The source lines of all under `roots` that has no value yet.
  SmallVector<unsigned> linesOf(ArrayRef<TermRef> roots) const;

  FusedProgram &program;
  const Group &group;
  kir::Builder &builder;
  /// If given, the keys from here on count as outside.
  std::optional<Expr> keysInUse;
  /// If given, it takes the place of each atomic addition.
  std::function<void(const kir::Address &, kir::Value)> tally;

private:
  kir::Value compute(TermRef term);
  kir::Value load(TermRef term);
  std::string nameOf(TermRef term) const;

  Point axes;
  llvm::DenseMap<TermRef, kir::Value> values;
  /// What each definition in the open scopes replaced.
  std::vector<std::pair<TermRef, kir::Value>> undo;
  llvm::DenseMap<TermRef, unsigned> uses;
};

} // namespace tcc
