// The state of the sweep that makes a Partition.

#pragma once

#include "Partition.h"

namespace tcc {

/// The home that an operand would pass on to its user, or why it cannot.
struct Offer {
  NodeId operand;
  std::optional<Home> home;
  const char *refusal = nullptr;
};

class Partitioner {
public:
  Partitioner(const Graph &graph, std::vector<NodePlan> given, Sizes &sizes, const Target &target,
              const FusionOptions &options)
      : graph(graph), sizes(sizes), target(target), options(options), result{std::move(given)},
        affinity(graph.nodes.size()) {}

  Partition run(llvm::MutableArrayRef<Chain> chains);

private:
  std::string explain(const Node &user, const char *why) const;
  void visit(NodeId id);
  std::optional<Expr> rowOfUser(const Node &user, unsigned operand) const;
  std::optional<Home> joinPair(const Node &user, unsigned operand);
  Offer offer(const Node &user, unsigned operand);
  bool merge(const Home &a, const Home &b);
  bool postpone(const Home &home, Level level);
  void orderOffers(SmallVectorImpl<Offer> &offers);
  void join(NodeId id);
  std::optional<Home> findReader(NodeId id) const;
  bool reduceAcrossRows(NodeId id);
  void anchor(NodeId id);
  Level release(NodeId id, const Node &user, const char *why);
  void spreadAffinity(NodeId id, const Home &home);
  std::optional<Home> findAffinity(NodeId id) const;

  // PartitionOrdered.cpp
  bool canShareWalk(const Space &a, const Space &b) const;
  const char *refuseOrdered(const Node &user, const Home &from, const Expr &columns) const;
  bool joinOtherResults(NodeId id);

  // PartitionChains.cpp
  void visitInChain(NodeId id, Chain &chain);
  bool agreeInChain(const Home &a, const Home &b) const;

  const Graph &graph;
  Sizes &sizes;
  const Target &target;
  const FusionOptions &options;
  Partition result;
  /// Of a node with no home: a space that reads it row by row.
  std::vector<std::optional<Home>> affinity;
  /// For a matmul's space: a node of its epilogue that a row kernel reduces, and its home there.
  std::map<unsigned, std::pair<NodeId, Home>> readers;
  /// The latest chain of one product and no softmax.
  std::optional<Home> single;
  /// For a scan's body and operands: the first node with one of its results.
  std::map<std::pair<const Graph *, std::vector<NodeId>>, NodeId> firstResults;
};

} // namespace tcc
