// What a forward pass hands to a backward pass that is called later. Matmuls are saved, and all
// work between them is done again, in kernels that read their results anyway. But a shallow product
// is quicker to compute than to load, as an attention's scores are. Reductions are small, and are
// saved too.
//
// The logits of a language model are too large to save, and too slow to compute again. But if the
// only result is a loss, its gradients are known at once, up to a factor. Then those are saved.

#include "Saved.h"

#include "tcc/IR/Rewrite.h"

namespace tcc::frontend {

void numberFolds(GraphBuilder &b) {
  unsigned count = 0;
  for (NodeId id = 0; id < b.size(); ++id)
    if (b.kindOf(id) == Node::Contract || b.kindOf(id) == Node::Reduce)
      b[id].buffer = ++count;
}

static unsigned numberOf(const Node &node) {
  return node.kind == Node::Contract || node.kind == Node::Reduce ? node.buffer : 0;
}

static Node unnumbered(Node node) {
  node.buffer -= numberOf(node);
  return node;
}

/// Sets `repeatsProduct` if a value is too large to save.
static std::vector<bool> chooseSaved(Graph &graph, ArrayRef<NodeId> gradients,
                                     bool &repeatsProduct) {
  constexpr int64_t Shallow = 256, MostElements = 1 << 29;
  std::vector<bool> isScore(graph.nodes.size());
  for (NodeId id = 0; id < isScore.size(); ++id) {
    const Node &node = graph[id];
    isScore[id] = node.kind == Node::Contract
                      ? graph.sizes.atMost(graph[node.operands[0]].shape.back(),
                                           minOf(Shallow, node.shape.back() - 1))
                      : node.kind != Node::Reduce &&
                            llvm::any_of(node.operands, [&](NodeId x) { return isScore[x]; });
  }

  // What is computed again may differ in its last bits, so no comparison may depend on its saved
  // maximum.
  std::vector<bool> isNeeded(isScore.size()), isCompared(isScore.size()), isSaved(isScore.size());
  for (NodeId id : gradients)
    isNeeded[id] = true;
  for (NodeId id = isScore.size(); id-- > 0;) {
    const Node &node = graph[id];
    isSaved[id] = isNeeded[id] && numberOf(node) != 0 &&
                  (node.kind == Node::Reduce ? !isCompared[id] : !isScore[id]);
    if (isSaved[id] && !graph.sizes.atMost(elementCount(node.shape), MostElements)) {
      isSaved[id] = false;
      repeatsProduct = true;
    }
    for (NodeId operand : node.operands)
      if (isNeeded[id] && !isSaved[id]) {
        isNeeded[operand] = true;
        isCompared[operand] = isCompared[operand] || isCompared[id] ||
                              (node.kind == Node::Elementwise && isComparison(node.op));
      }
  }
  return isSaved;
}

void returnSaved(Graph &graph, size_t gradients, std::vector<Part> &parts) {
  const ArrayRef<NodeId> last = ArrayRef<NodeId>(graph.results).take_back(gradients);
  bool repeatsProduct = false;
  std::vector<bool> isSaved = chooseSaved(graph, last, repeatsProduct);
  // Without the factor, which may be there to scale a loss, f16 would lose small gradients.
  const bool savesGradients =
      repeatsProduct && graph.results.size() == gradients + 1 &&
      graph[graph.results[0]].shape.empty() &&
      llvm::all_of(last, [&](NodeId id) { return graph[id].type >= DType::BF16; });
  const size_t dict = parts.size() - gradients - 1, kept = savesGradients ? gradients : 0;
  graph.results.pop_back_n(gradients - kept);
  graph.buffers.resize(graph.buffers.size() - gradients + kept);
  parts.resize(dict + 1);
  parts[dict] = {"1", Part::Dict};
  for (; parts[dict].items < kept; ++parts[dict].items)
    parts.push_back({"1.d" + std::to_string(parts[dict].items), Part::Leaf});
  if (savesGradients)
    isSaved.assign(isSaved.size(), false);

  std::vector<Node> old = std::exchange(graph.nodes, {});
  std::vector<NodeId> moved;
  SmallVector<NodeId> saved;
  for (Node &node : old) {
    for (NodeId &operand : node.operands)
      operand = moved[operand];
    const bool saves = isSaved[moved.size()];
    NodeId &id = moved.emplace_back(graph.add(unnumbered(node)));
    if (!saves)
      continue;
    // Both passes then see the same value.
    const DType type = node.mayRoundTo.value_or(node.type);
    id = addCast(graph, saved.emplace_back(addCast(graph, id, type)), node.type);
    const std::string key = std::to_string(numberOf(node));
    graph.buffers.push_back(Buffer::dense("saved." + key, Buffer::Result, type, node.shape));
    parts.push_back({"1." + key, Part::Leaf});
    ++parts[dict].items;
  }
  for (NodeId &result : graph.results)
    result = moved[result];
  graph.results.append(saved);
  dropDeadNodes(graph);
}

/// As a node `like` the one that it stands for.
static std::optional<NodeId> load(Graph &graph, const Twine &key, const Node &like,
                                  const Bindings &bindings) {
  const std::string name = ("_saved." + key).str();
  const auto given = bindings.tensors.find(name);
  if (given == bindings.tensors.end())
    return std::nullopt;
  Node input = makeNode(Node::Input, like, {});
  input.type = given->second.type;
  input.buffer = std::min(findStatus(graph.buffers), graph.resultBuffer(0));
  graph.buffers.insert(graph.buffers.begin() + input.buffer,
                       Buffer::dense(name, Buffer::Input, input.type, like.shape));
  return addCast(graph, graph.add(std::move(input)), like.type);
}

void loadSaved(Graph &graph, const Bindings &bindings) {
  // The loss's gradient comes after the entry's own parameters, whose names may start alike.
  NodeId factor = 0;
  for (NodeId id = 0; id < graph.nodes.size(); ++id)
    if (graph[id].kind == Node::Input &&
        StringRef(graph.buffers[graph[id].buffer].name).startswith("d_out"))
      factor = id;
  for (unsigned i = 0; i < graph.results.size(); ++i) {
    Node wide = graph[graph.results[i]];
    const DType type = std::exchange(wide.type, computeType(wide.type));
    if (const std::optional<NodeId> saved = load(graph, "d" + Twine(i), wide, bindings))
      graph.results[i] = addCast(
          graph,
          graph.add(makeElementwise(Op::Mul, wide, {*saved, addCast(graph, factor, wide.type)})),
          type);
  }
  rewriteGraph(graph, [&](const Node &node, NodeId) {
    const std::optional<NodeId> value =
        numberOf(node) == 0 ? std::nullopt : load(graph, Twine(numberOf(node)), node, bindings);
    if (!value)
      return graph.add(unnumbered(node));
    // Later passes must still see that a softmax's sum is not negative.
    const bool isTotal = node.kind == Node::Reduce && node.reducer == Reducer::Sum &&
                         graph[node.operands[0]].op == Op::Exp;
    return isTotal ? graph.add(makeElementwise(Op::Abs, node, *value)) : *value;
  });
}

} // namespace tcc::frontend
