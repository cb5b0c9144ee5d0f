// The state of the sweep that makes a Partition.

#pragma once

#include "Footprint.h"

namespace tcc {

/// The home that an operand would pass on to its user, or why it cannot.
struct Offer {
  NodeId operand;
  std::optional<Home> home;
  const char *refusal = nullptr;
};

class Partitioner {
public:
  Partitioner(const Graph &graph, Sizes &sizes, const Target &target, const FusionOptions &options)
      : graph(graph), sizes(sizes), target(target), options(options), footprint(graph, result),
        released(graph.nodes.size()), returned(graph.nodes.size()), uses(graph.nodes.size()),
        affinity(graph.nodes.size()) {
    result.nodes.resize(graph.nodes.size());
    for (const Node &node : graph.nodes)
      for (const NodeId &operand : node.operands)
        uses[operand] += llvm::find(node.operands, operand) == &operand;
    for (NodeId id : graph.results) {
      returned[id] = true;
      ++uses[id];
    }
  }

  Partition run(llvm::MutableArrayRef<Chain> chains);

private:
  static std::string explain(const Node &user, const char *why);
  void visit(NodeId id);
  void limitSize(NodeId id);
  void limitPrologue(NodeId id, unsigned operand, bool loadedOnce = false);
  std::optional<Expr> rowOfUser(const Node &user, unsigned operand) const;
  Offer offer(const Node &user, unsigned operand);
  bool merge(const Home &a, const Home &b);
  bool postpone(const Home &home, unsigned level);
  void orderOffers(SmallVectorImpl<Offer> &offers);
  void join(NodeId id);
  bool reduceAcrossRows(NodeId id);
  void anchor(NodeId id);
  void store(NodeId id, const std::string &why);
  bool followsFromBetterStore(NodeId id) const;
  bool followsFromNarrowProduct(NodeId id) const;
  void release(NodeId id, const std::string &why);
  unsigned firstLevel(const Node &user) const;
  void spreadAffinity(NodeId id, const Home &home);

  // PartitionChains.cpp
  void visitInChain(NodeId id, Chain &chain);
  bool agreeInChain(const Home &a, const Home &b) const;
  void reviewChain(Chain &chain);

  const Graph &graph;
  Sizes &sizes;
  const Target &target;
  const FusionOptions &options;
  Partition result;
  Footprint footprint;
  /// Of a node with a home: whether later levels can get its value.
  std::vector<bool> released;
  std::vector<bool> returned;
  /// The nodes and results that take each node.
  std::vector<unsigned> uses;
  /// Of a node with no home: a space that reads it, or what it is made of, row by row.
  std::vector<std::optional<Home>> affinity;
};

} // namespace tcc
