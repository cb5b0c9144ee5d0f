// Fused groups: each is the work of one kernel, with nothing yet said about threads.

#pragma once

#include "tcc/Fusion/Term.h"

namespace tcc {

struct Store {
  unsigned buffer;
  Expr offset;
  /// Has the buffer's type.
  TermRef value;
  /// How many Columns of each row it covers; 1 for a value that is stored once a row.
  Expr columns;
  /// Adds to the element atomically rather than writing it.
  bool accumulates = false;
  Location location;
};

SmallVector<TermRef> valuesOf(ArrayRef<Store> stores);

struct Group {
  enum Kind : uint8_t {
    /// Every store covers the same `columns`.
    Pointwise,
    /// Stores and Reduces may each have their own number of Columns.
    Reduction,
    /// One or several Contracts of the same extents, and stores that each cover the whole result.
    Matmul,
    /// One Attend, whose scores are made of one Contract, and the Max and SumExp of those scores.
    /// A store covers the whole result, or has one value for each row.
    Attention,
  };
  Kind kind;
  Expr batch = 1, rows = 1, columns = 1, depth = 1, keys = 1;
  /// If not 1, the Parts among which the folds, or the ReduceRows if there are any, are shared out.
  /// Which elements fall to which part is the schedule's choice.
  Expr parts = 1;
  std::vector<Store> stores;
  /// Why what it stores is not used in place by those who load it; a sentence each.
  std::vector<std::string> notFused;

  const Expr &getExtent(Axis axis) const;
  Expr getVariable(Axis axis) const { return axisVariable(axis, getExtent(axis)); }
  SmallVector<TermRef> getStoredValues() const { return valuesOf(stores); }
  /// Every term, operands first.
  SmallVector<TermRef> getTerms() const;
  SmallVector<TermRef> getTerms(Term::Kind wanted) const;
  bool has(Term::Kind wanted) const { return !getTerms(wanted).empty(); }
  /// Of a reduction: whether nothing that it does per element needs the result of a fold.
  bool needsOnePass() const;
  /// The extents that Column takes, other than 1, in order of first use.
  SmallVector<Expr, 2> getColumnExtents() const;
};

struct FusedProgram {
  std::string name;
  std::shared_ptr<const Source> source;
  /// The graph's buffers, then the workspace.
  std::vector<Buffer> buffers;
  Sizes sizes;
  std::unique_ptr<TermPool> terms = std::make_unique<TermPool>();
  /// In an order in which they can run.
  std::vector<Group> groups;

  unsigned addWorkspace(const Twine &wish, DType type, Shape shape);
};

void print(raw_ostream &os, const Group &group, const FusedProgram &program);
raw_ostream &operator<<(raw_ostream &os, const FusedProgram &program);

/// Checks that every axis is bound and that nothing is loaded before it is stored.
llvm::Error verify(const FusedProgram &program);

} // namespace tcc
