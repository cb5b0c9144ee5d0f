// Sources are chosen operands first, each by a walk of bounded length.

#include "Recomputation.h"

#include "Policy.h"

#include "tcc/IR/Digits.h"

#include "llvm/ADT/MapVector.h"

#include <set>

namespace tcc {

Work Recipe::getWork() const {
  Work work{.instructions = instructions};
  for (auto [source, bytes] : sources)
    work = work + Work::moving(bytes);
  return work;
}

/// A value that is made of nothing but `position // n` is the same for n elements in a row.
static std::vector<double> findRuns(const Graph &graph) {
  std::vector<double> runs(graph.nodes.size(), 1);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node &node = graph[id];
    if (node.shape.empty() || (!node.keepsIndex() && node.kind != Node::Iota))
      continue;
    double run = ThreadShare;
    for (NodeId operand : node.operands)
      run = graph[operand].shape.empty() ? run : std::min(run, runs[operand]);
    if (node.kind == Node::Iota)
      for (const LinearTerm &term : linearTerms(node.map[0]))
        if (const Atom *atom = term.factor.getAtom(); term.factor.uses(axesOf(node.shape).back()))
          run = std::min<double>(
              run, atom && atom->kind == Atom::Div ? atom->rhs.getConstant().value_or(1) : 1);
    runs[id] = run == ThreadShare ? 1 : run;
  }
  return runs;
}

Recipes::Recipes(const Planning &planning)
    : graph(planning.graph), partition(planning.partition), sizes(planning.sizes),
      target(planning.target), isSource(graph.nodes.size()), users(graph.nodes.size()),
      runs(findRuns(graph)) {
  std::vector<unsigned> slices(graph.nodes.size());
  for (NodeId id = graph.nodes.size(); id-- > 0;) {
    const Node &node = graph[id];
    // These are never stored, so their users count as their operand's.
    const bool passes = graph.rearranges(node) || graph.widens(node);
    for (const NodeId &operand : node.operands) {
      users[operand] += passes ? users[id] : llvm::find(node.operands, operand) == &operand;
      slices[operand] += passes ? slices[id] : node.kind == Node::View;
    }
    users[id] = std::max(users[id], 1U);
  }
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node &node = graph[id];
    const NodePlan &plan = partition.nodes[id];
    isSource[id] = node.kind == Node::Input || node.isFold() || plan.isStored || plan.isResult;
    // A value with no home and one user would need a kernel of its own, and spare none any work.
    if (isSource[id] || node.kind == Node::View || graph.widens(node) || runs[id] > 1 ||
        (!plan.home && users[id] < 2))
      continue;
    Recipe recipe = of(id);
    recipe.instructions *= std::max(slices[id], 1U);
    isSource[id] = getTime(Work::moving(getBytes(id) * (1 + 1.0 / users[id]))) <=
                   getTime(recipe.getWork() + Work::moving(recipe.written));
  }
}

std::optional<DType> Recipes::findRounding(NodeId id) const {
  if (graph[id].kind == Node::Gather)
    id = graph[id].operands[0];
  return partition.nodes[id].isResult ? std::nullopt : graph[id].mayRoundTo;
}

double Recipes::getBytes(NodeId id) const {
  return byteSize(partition.nodes[id].isResult ? graph[id].type
                                               : findRounding(id).value_or(graph[id].type));
}

double Recipes::getTime(const Work &extra, const Work &base) const {
  return estimate(base + extra, target).seconds - estimate(base, target).seconds;
}

/// Whether each of a view's neighbouring elements lies in a sector of its own.
static bool transposes(const Graph &graph, const Node &view) {
  if (!graph.rearranges(view) || view.shape.empty())
    return false;
  const Node &source = graph[view.operands[0]];
  return !stepsByOne(source.kind == Node::Input ? graph.buffers[source.buffer].offsetOf(view.map)
                                                : flatten(view.map, source.shape),
                     axesOf(view.shape).back());
}

static double countInstructions(const Graph &graph, const Node &node, const Target &target) {
  constexpr double PerPiece = 2, PerGather = 8, PerSector = 60;
  switch (node.kind) {
  case Node::Constant:
    return 0;
  case Node::Elementwise:
    return countInstructions(node.op, graph[node.operands.back()].type, node.approximate, target);
  case Node::Cast:
    return countInstructions(graph[node.operands[0]].type, node.type, target);
  case Node::Concat:
    return PerPiece * double(node.operands.size());
  case Node::Gather:
    return PerGather;
  case Node::View:
    return double(countDivisions(node.map)) + (transposes(graph, node) ? PerSector : 0);
  default:
    return 1;
  }
}

bool Recipes::needsSource(NodeId root) const {
  constexpr int MostVisits = 32;
  SmallVector<NodeId> pending = {root};
  for (int visits = 0; !pending.empty(); ++visits) {
    const NodeId id = pending.pop_back_val();
    if (graph[id].shape.empty())
      continue;
    if (visits >= MostVisits || graph[id].kind == Node::Input ||
        (isSource[id] && !graph[id].operands.empty()))
      return true;
    pending.append(graph[id].operands);
  }
  return false;
}

Recipe Recipes::of(NodeId root) const {
  constexpr size_t MostVisits = 96;
  // A node; a number for the index at which it is needed; and whether a cache serves it.
  using Visit = std::tuple<NodeId, unsigned, bool>;
  std::set<Visit> seen;
  llvm::SmallMapVector<NodeId, double, 8> reads;
  Recipe recipe;
  unsigned paths = 0;
  double visits = 0;
  bool looksUp = false;
  for (SmallVector<Visit> pending = {{root, 0, false}}; !pending.empty();) {
    if (!seen.insert(pending.back()).second) {
      pending.pop_back();
      continue;
    }
    auto [id, path, cached] = pending.pop_back_val();
    const Node &node = graph[id];
    // What has no axis is computed once a thread.
    const double sharers =
        node.shape.empty() && !graph[root].shape.empty() ? ThreadShare : runs[id];
    visits += 1 / sharers;
    if (id != root && !node.operands.empty() ? isSource[id] || visits > MostVisits
                                             : node.kind == Node::Input) {
      // What is read at another index is seldom a whole vector.
      recipe.instructions += node.shape.empty() ? 0 : cached || path == 0 ? 1 : 4;
      reads[id] += !cached;
      continue;
    }
    recipe.instructions += countInstructions(graph, node, target) / sharers;
    if (node.kind == Node::Gather && isFloat(node.type)) {
      looksUp = true;
      if (!cached && needsSource(node.operands[1]))
        recipe.tables.push_back(node.operands[0]);
    }
    recipe.computes |= node.kind == Node::Elementwise || node.kind >= Node::Concat;
    recipe.masks |= node.type == DType::Bool || node.kind == Node::Iota;
    for (const NodeId &operand : node.operands)
      pending.push_back({operand,
                         keepsIndexOf(node, operand) || graph.rearranges(node) ? path : ++paths,
                         cached || graph[operand].shape.empty() || graph.broadcasts(node)});
  }

  recipe.masks &= !looksUp;
  for (auto [id, count] : reads) {
    // The taps of a stencil share their bytes; the halves of a row do not.
    const bool shares = count > 1 && !sizes.atMost(2 * elementCount(graph[root].shape),
                                                   elementCount(graph[id].shape));
    const double bytes = getBytes(id) * (shares ? 1 : count);
    recipe.sources.emplace_back(id, bytes);
    const NodePlan &plan = partition.nodes[id];
    if (graph[id].kind == Node::Input || plan.isStored || plan.isResult)
      continue;
    // Unless a later kernel has asked for it, the users of a value in a row kernel are there too,
    // and share no write.
    const bool isAlone = plan.home && !graph[id].isFold() && plan.why.empty() &&
                         partition.spaceOf(*plan.home).kind != Group::Matmul;
    recipe.written += isAlone ? bytes : bytes / users[id];
    recipe.launches += plan.home ? 0 : 1.0 / users[id];
  }
  return recipe;
}

} // namespace tcc
