// Fused groups: each is the work of one kernel, with nothing yet said about threads.

#pragma once

#include "tcc/Group/Term.h"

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
  /// Whether `value` is a product's cast that only saves memory, so that a reader who gets the
  /// product in registers can do without it.
  bool narrows = false;
  /// If it changes a part of what its buffer holds: the buffer that fusion had for the old
  /// contents.
  std::optional<unsigned> changes = std::nullopt;

  bool isPut() const { return value->kind == Term::Put; }
  /// Whether it needs the element's old value.
  bool combines() const { return isPut() && value->op != Op::Select; }
};

SmallVector<TermRef> valuesOf(ArrayRef<Store> stores);

/// One of several pieces of pointwise work that differ only in their buffers and their length.
struct Job {
  /// What it has in the place of each of the first job's.
  std::vector<unsigned> buffers;
  Expr columns;
};

struct Group {
  /// How its folds nest.
  enum Kind : uint8_t {
    /// It has none, and every store covers the same `columns`.
    Pointwise,
    /// Stores and folds may each have their own number of Columns. A fold over Row is only ever
    /// stored as it is.
    Reduction,
    /// Contractions of the same extents. Their left operands may need folds over Depth, and their
    /// results may be folded over Column.
    Matmul,
    /// A contraction over Key of what is made of one over Depth, and any folds over Key of that.
    /// With no such folds, it may be a *pair* of contractions of the same two over Depth.
    Chain,
  };
  Expr batch = 1, rows = 1, columns = 1, depth = 1, keys = 1;
  /// The Parts among which the `split` axis is shared out. Which positions fall to which part is
  /// the schedule's choice.
  Expr parts = 1;
  Axis split = Axis::Column;
  std::vector<Store> stores;
  /// Why what it stores is not used in place by those who load it; a sentence each.
  std::vector<std::string> notFused;
  /// If it has any, it stands for them all, and they are independent. Its terms have the first's
  /// buffers, and `columns` is a symbol of its own, which is each job's in turn.
  std::vector<Job> jobs = {};

  Kind getKind() const;
  const Expr &getExtent(Axis axis) const;
  Expr getVariable(Axis axis) const { return axisVariable(axis, getExtent(axis)); }
  /// Of Batch, Row, Column and Depth.
  Index getVariables() const;
  Expr getParts(Axis axis) const { return axis == split ? parts : 1; }
  SmallVector<TermRef> getStoredValues() const { return valuesOf(stores); }
  /// Every term, operands first.
  SmallVector<TermRef> getTerms() const { return collect(getStoredValues()); }
  SmallVector<TermRef> getTerms(Term::Kind wanted) const;
  /// The folds over `axis` that are contractions, and those that are not.
  SmallVector<TermRef> getContractions(Axis axis = Axis::Depth) const;
  SmallVector<TermRef> getReductions(Axis axis = Axis::Column) const;
  bool reduces(Axis axis) const { return !getReductions(axis).empty(); }
  /// That of its scans and sorts, which all go the same way; nothing if it has none.
  std::optional<Ordering> getOrdering() const;
  /// Whether nothing that it does per element needs the result of a reduction.
  bool needsOneSweep() const;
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
llvm::Error verify(const FusedProgram &program, ArrayRef<const Group *> groups);
llvm::Error verify(const FusedProgram &program);

} // namespace tcc
