// Turns an element of a tensor into a term, by pulling its producers in.

#pragma once

#include "Partition.h"

#include "llvm/ADT/DenseMap.h"

#include <unordered_map>

namespace tcc {

/// Where a node is in memory: its element `axesOf(shape)` is the buffer's element `map`.
struct Address {
  unsigned buffer;
  Index map;

  Expr offsetOf(ArrayRef<Expr> index, const FusedProgram &program) const {
    // The digits of a reshape join up only while they are still in the node's own axes.
    return atIndex(program.buffers[buffer].offsetOf(map), index);
  }
};

/// The stored nodes, and the buffers with the partial results of reductions across rows.
struct Materialized {
  llvm::DenseMap<NodeId, Address> values;
  llvm::DenseMap<NodeId, unsigned> partials;
};

class Inliner {
public:
  /// For a kernel of `level`: what earlier levels have stored is loaded.
  Inliner(const Graph &graph, const Partition &partition, const Materialized &buffers,
          FusedProgram &program, Level level)
      : graph(graph), partition(partition), buffers(buffers), program(program),
        terms(*program.terms), level(level) {}

  TermRef pull(NodeId id, ArrayRef<Expr> index) {
    return pull({id, {index.begin(), index.end()}, {}});
  }
  /// In the type in which the node is kept in memory.
  TermRef pullForStore(NodeId id, ArrayRef<Expr> index);
  /// The store that a Put makes to `buffer`, and any that reports an index out of range.
  std::vector<Store> put(NodeId id, unsigned buffer, const Placement &placement);

  /// The scans and sorts of which it needed another element than the thread's own. They must be
  /// stored, and its terms are of no use.
  SmallVector<NodeId> outOfStep;

private:
  struct Element {
    NodeId id;
    Index index;
    /// Where these fail the value is not used, and the index may be out of range.
    SmallVector<Condition, 0> conditions;

    bool operator==(const Element &other) const = default;
  };
  struct Hash {
    size_t operator()(const Element &element) const;
  };

  TermRef pull(Element element);
  TermRef build(const Element &element);
  TermRef load(const Address &address, const Element &element);
  TermRef fold(NodeId id);
  TermRef reduce(NodeId id);
  TermRef contract(NodeId id);
  TermRef concat(const Element &element, ArrayRef<NodeId> pieces, const Expr &start);
  /// The position along an axis that an index from data means, or -1 if it is out of range.
  TermRef locate(TermRef given, const Expr &extent);
  TermRef gather(const Element &element);
  /// `term` with the type, name and location of the node.
  TermRef like(NodeId id, Term term);

  // InlineOrdered.cpp
  TermRef pullOrdered(const Element &element);
  TermRef scan(NodeId id, const Index &index);

  // InlineChain.cpp
  TermRef foldInChain(NodeId id, Chain &chain);
  TermRef multiplyKeys(NodeId id, Chain &chain);
  TermRef attend(Chain &chain);

  const Graph &graph;
  const Partition &partition;
  const Materialized &buffers;
  FusedProgram &program;
  TermPool &terms;
  Level level;
  std::unordered_map<Element, TermRef, Hash> pulled;
};

} // namespace tcc
