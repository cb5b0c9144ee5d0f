// What it takes to compute an element of a node again, rather than load it.

#pragma once

#include "Storage.h"

#include "tcc/Cost/Cost.h"

namespace tcc {

/// About how many elements a thread takes, among which it shares what they have in common.
constexpr double ThreadShare = 8;

/// For one element. It looks ahead: on the way back to memory it stops at the *sources*, the nodes
/// that are likely to be stored anyway or that are cheaper to store than to compute.
struct Recipe {
  double instructions = 0;
  /// The sources, and the bytes of each that no cache serves.
  SmallVector<std::pair<NodeId, double>> sources;
  /// A fair share of writing those sources, and of the launches that this takes.
  double written = 0, launches = 0;
  /// Whether it does more than load, view and convert.
  bool computes = false;
  /// Whether it is a mask or a function of positions, which an attention can reason about.
  bool masks = false;
  /// The tensors in which it looks up floats, each by an index of its own from memory.
  SmallVector<NodeId, 2> tables;

  Work getWork() const;
};

class Recipes {
public:
  explicit Recipes(const Planning &planning);

  Recipe of(NodeId id) const;
  /// The narrower type in which a node may be stored: a product's, also after a Gather.
  std::optional<DType> findRounding(NodeId id) const;
  /// Of an element in memory.
  double getBytes(NodeId id) const;
  /// The time that `extra` adds to a kernel that does `base`, for each element.
  double getTime(const Work &extra, const Work &base = Ordinary) const;

  /// An element of a kernel of which nothing more is known: it is bound by memory.
  static constexpr Work Ordinary{4, 4, 12};

private:
  /// Whether it takes more than a few steps from positions and scalars.
  bool needsSource(NodeId root) const;

  const Graph &graph;
  const Partition &partition;
  Sizes &sizes;
  const Target &target;
  std::vector<bool> isSource;
  std::vector<unsigned> users;
  /// How many neighbouring elements share one computation of each node.
  std::vector<double> runs;
};

} // namespace tcc
