// An attention and its gradients are several contractions of what is made of the same scores. Those
// would have to be stored, which takes far longer than computing them again. So each contraction
// gets a copy of all the work on the scores, and becomes a chain of its own. One of them finds the
// softmax's maxima and sums, and the others load them.

#include "Chains.h"

#include "tcc/IR/PatternMatch.h"
#include "tcc/IR/Rewrite.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/EquivalenceClasses.h"

#include <numbers>

namespace tcc {

/// Whether it is a softmax's sum, perhaps with more exponentials, and so not negative.
static bool isTotal(const Graph &graph, NodeId id, int depth = 0) {
  constexpr int Deepest = 8;
  const Node &node = graph[id];
  const bool applies = node.kind == Node::Elementwise;
  if (node.kind == Node::View ||
      (applies && llvm::is_contained(std::array{Op::Add, Op::Mul, Op::Select}, node.op)))
    return depth < Deepest &&
           llvm::all_of(llvm::drop_begin(node.operands, node.op == Op::Select),
                        [&](NodeId operand) { return isTotal(graph, operand, depth + 1); });
  return node.kind == Node::Constant ? !(node.value.real < 0)
         : applies                   ? node.op == Op::Exp || node.op == Op::Abs
                                     : node.reducer == Reducer::SumExp && node.operands.size() == 1;
}

/// Adds `node`, but a softmax's weight `exp(x) / total` as one power of 2. That spares each score a
/// division, and shows that a masked one has no weight. The gradient of the scores gets the same
/// weight as a factor, so that a kernel which needs both computes it once.
static NodeId addWithoutDivision(Graph &graph, Node node, llvm::DenseMap<NodeId, NodeId> &shifts) {
  using namespace pattern;
  Capture x, total, totals, a, b, spread;
  const auto power = elementwise(Op::Exp, x);
  const auto divisor = named(totals, view(total));
  auto isSoftmax = [&] {
    return node.type == DType::F32 && isTotal(graph, total) &&
           (!spread.isBound || graph[spread].map == graph[totals].map);
  };
  const bool isGradient =
      match(graph, node, (a / divisor + named(spread, view(b / total))) * power, isSoftmax);
  if (!isGradient && !match(graph, node, power / divisor, isSoftmax))
    return graph.add(std::move(node));

  auto apply = [&](Op op, NodeId like, ArrayRef<NodeId> operands) {
    return graph.add(makeElementwise(op, graph[like], operands));
  };
  auto viewLike = [&](NodeId like, NodeId id) {
    return graph.add(makeView(graph, id, node.shape, graph[like].map));
  };
  if (shifts.count(total) == 0)
    shifts[total] = apply(Op::Neg, total, apply(Op::Log2, total, {total}));
  const NodeId shift = viewLike(totals, shifts[total]);
  const NodeId slope = addReal(graph, node, std::numbers::log2e);
  Node raised = makeElementwise(Op::Exp2, node, apply(Op::Fma, x, {x, slope, shift}));
  raised.approximate = true;
  const NodeId weight = graph.add(std::move(raised));
  return isGradient ? apply(Op::Mul, x, {apply(Op::Add, x, {a, viewLike(spread, b)}), weight})
                    : weight;
}

static std::vector<bool> findCompared(const Graph &graph) {
  std::vector<bool> found(graph.nodes.size());
  for (const Node &node : graph.nodes)
    if (node.kind == Node::Elementwise && isComparison(node.op) &&
        llvm::none_of(node.operands, [&](NodeId id) { return graph[id].shape.empty(); }))
      found[node.operands[0]] = found[node.operands[1]] = true;
  return found;
}

bool separateChains(Graph &graph, ArrayRef<Chain> chains) {
  llvm::EquivalenceClasses<NodeId> families;
  for (const Chain &chain : chains)
    for (NodeId product : chain.products)
      families.unionSets(chain.products[0], product);
  // If one of a family must store the scores, the others may as well load them.
  struct Family {
    unsigned chains = 0, softmaxes = 0;
    bool fuses = true;
  };
  llvm::DenseMap<NodeId, Family> byLeader;
  for (const Chain &chain : chains) {
    Family &family = byLeader[families.getLeaderValue(chain.products[0])];
    ++family.chains;
    family.softmaxes += chain.isSoftmax();
    family.fuses &= chain.refusal.empty();
  }
  // A copy may differ in its last bits, which would show if a score were compared with a maximum.
  const std::vector<bool> isCompared = findCompared(graph);
  for (const Chain &chain : chains)
    if (llvm::any_of(chain.members, [&](const auto &member) { return isCompared[member.first]; }))
      byLeader[families.getLeaderValue(chain.products[0])].fuses = false;

  // Of the folds that end a chain: its statistics and its result.
  llvm::DenseMap<NodeId, const Chain *> owners;
  for (const Chain &chain : chains)
    if (const Family &family = byLeader[families.getLeaderValue(chain.products[0])];
        family.fuses && family.chains > 1 && family.softmaxes <= 1)
      for (NodeId id : chain.getNodes())
        if (chain.members.count(id) == 0)
          owners.try_emplace(id, &chain);
  if (owners.empty())
    return false;

  // The copies come as late as they can, so that none waits for a chain that is not yet whole.
  const std::vector<Node> old = graph.nodes;
  std::vector<NodeId> moved(old.size());
  llvm::DenseMap<std::pair<const Chain *, NodeId>, NodeId> copies;
  llvm::DenseMap<NodeId, NodeId> shifts;
  auto copy = [&](NodeId id, const Chain *chain) {
    Node node = old[id];
    for (NodeId &operand : node.operands)
      operand = chain->members.count(operand) != 0 ? copies[{chain, operand}] : moved[operand];
    return chain->isSoftmax() ? graph.add(std::move(node))
                              : addWithoutDivision(graph, std::move(node), shifts);
  };
  rewriteGraph(graph, [&](Node node, NodeId id) {
    const Chain *chain = owners.lookup(id);
    if (!chain)
      return moved[id] = graph.add(std::move(node));
    for (NodeId member : llvm::make_first_range(chain->members))
      if (member < id && !copies.count({chain, member}))
        copies.try_emplace({chain, member}, copy(member, chain));
    return moved[id] = copy(id, chain);
  });
  return true;
}

} // namespace tcc
