// Walks the graph in order, keeps each value until its last use, and moves inputs and results
// between their memory formats and the interpreter's cells.

#include "tcc/Interpreter/Interpreter.h"

#include "Operations.h"

namespace tcc::interpreter {
namespace {

class Interpreter {
public:
  Interpreter(const Graph &graph, const SizeValues &sizes, ArrayRef<void *> buffers)
      : graph(graph), sizes(sizes), buffers(buffers), values(graph.nodes.size()) {}

  llvm::Error run() {
    if (llvm::Error error = prepare())
      return error;
    const std::vector<NodeId> lastUse = findLastUses();
    const std::vector<bool> needsPrefixes = findNeededPrefixes();
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      if (lastUse[id] == Unused)
        continue;
      Expected<Tensor> value = evaluateNode(graph[id], needsPrefixes[id]);
      if (!value)
        return value.takeError();
      values[id] = std::move(*value);
      for (NodeId operand : graph[id].operands)
        if (lastUse[operand] == id)
          values[operand] = {};
    }
    for (unsigned i = 0; i < graph.results.size(); ++i) {
      const Tensor &value = values[graph.results[i]];
      // What is not written keeps its very bits.
      const bool isUpdate = graph.buffers[graph.resultBuffer(i)].isUpdate;
      transfer(graph.resultBuffer(i), [&](Chunk chunk, char *const *addresses) {
        Scratch scratch;
        const Cell *cells = value.read(chunk, scratch);
        for (int64_t j = 0; j < chunk.size; ++j)
          if (const Scalar element = toScalar(value.type, cells[j]);
              !isUpdate || element != Scalar::load(value.type, addresses[j]))
            element.store(addresses[j]);
      });
    }
    return llvm::Error::success();
  }

private:
  static constexpr NodeId Unused = 0, Returned = ~0U;

  Expected<Extents> evaluateAll(ArrayRef<Expr> exprs) const {
    Extents numbers;
    for (const Expr &expr : exprs) {
      std::optional<int64_t> number = evaluate(expr, sizes);
      if (!number)
        return makeError("cannot evaluate the size " + printed(expr));
      numbers.push_back(*number);
    }
    return numbers;
  }

  /// Views stay in range only under the guards, so these are checked before anything is read.
  llvm::Error prepare() {
    for (const Symbol &symbol : graph.sizes.symbols)
      if (!sizes.count(symbol.name))
        return makeError("the size " + symbol.name + " has no value");
    for (const Guard &guard : graph.sizes.guards) {
      const Condition &condition = guard.condition;
      Expected<Extents> sides = evaluateAll({condition.lhs, condition.rhs});
      if (!sides)
        return sides.takeError();
      if (Condition{sides->front(), condition.relation, sides->back()}.prove() != true)
        return makeError("the sizes do not satisfy " + printed(condition) +
                         (guard.reason.empty() ? "" : ": ") + guard.reason);
    }
    for (const Buffer &buffer : graph.buffers) {
      Layout &layout = layouts.emplace_back();
      if (llvm::Error error = evaluateAll(buffer.shape).moveInto(layout.shape))
        return error;
      if (llvm::Error error = evaluateAll(buffer.strides).moveInto(layout.strides))
        return error;
    }
    return llvm::Error::success();
  }

  std::vector<NodeId> findLastUses() const {
    std::vector<NodeId> lastUse(graph.nodes.size(), Unused);
    for (NodeId id : graph.results)
      lastUse[id] = Returned;
    for (NodeId id = graph.nodes.size(); id-- > 0;)
      if (lastUse[id] != Unused && tcc::evaluate(elementCount(graph[id].shape), sizes) != 0)
        for (NodeId operand : graph[id].operands)
          lastUse[operand] = std::max(lastUse[operand], id);
    return lastUse;
  }

  /// For each Scan, whether more is used of it than its final values.
  std::vector<bool> findNeededPrefixes() const {
    std::vector<bool> needed(graph.nodes.size());
    for (NodeId id : graph.results)
      needed[id] = true;
    for (const Node &user : graph.nodes)
      for (NodeId id : user.operands)
        if (const Node &scan = graph[id]; scan.body && !needed[id])
          needed[id] = user.kind != Node::View || user.map[scan.axes[0]] != scan.getFinalIndex();
    return needed;
  }

  /// Hands `move` each chunk of a buffer with the addresses of its elements.
  void transfer(unsigned buffer, function_ref<void(Chunk, char *const *)> move) const {
    const int width = byteSize(graph.buffers[buffer].type);
    forEachChunk(product(layouts[buffer].shape), [&](Chunk chunk) {
      int64_t offsets[Chunk::MaxSize];
      char *addresses[Chunk::MaxSize];
      layouts[buffer].getOffsets(chunk, offsets);
      for (int64_t i = 0; i < chunk.size; ++i)
        addresses[i] = static_cast<char *>(buffers[buffer]) + offsets[i] * width;
      move(chunk, addresses);
    });
  }

  Expected<Tensor> evaluateNode(const Node &node, bool needsPrefixes) const {
    Expected<Extents> shape = evaluateAll(node.shape);
    if (!shape)
      return shape.takeError();
    if (llvm::any_of(*shape, [](int64_t extent) { return extent < 0; }))
      return makeError("a size is negative on line " +
                       nameLine(graph.source.get(), node.location.line));
    SmallVector<Tensor, 3> operands;
    for (NodeId id : node.operands)
      operands.push_back(values[id]);
    const bool empty = product(*shape) == 0;
    if (node.kind == Node::View && !empty)
      if (std::optional<Tensor> view = restride(operands[0], node.map, *shape, sizes))
        return std::move(*view);
    // Each step of a long loop can then overwrite the one before.
    const bool overwrites = node.body && !needsPrefixes && !empty;
    const int64_t length = overwrites ? std::exchange((*shape)[node.axes[0]], 1) : 0;
    Expected<Tensor> result = Tensor::allocate(node.type, *shape);
    if (result && overwrites)
      std::tie(result->layout.shape[node.axes[0]], result->layout.strides[node.axes[0]]) =
          std::pair(length, 0);
    if (result && !empty)
      compute(node, operands, *result);
    return result;
  }

  void compute(const Node &node, ArrayRef<Tensor> operands, Tensor &result) const {
    switch (node.kind) {
    case Node::Input:
      return transfer(node.buffer, [&](Chunk chunk, char *const *addresses) {
        for (int64_t i = 0; i < chunk.size; ++i)
          result.cells[chunk.first + i] = toCell(Scalar::load(node.type, addresses[i]));
      });
    case Node::Constant:
      result.cells[0] = toCell(node.value);
      return;
    case Node::Iota:
      return computeIota(node.map[0], sizes, result);
    case Node::Elementwise:
      return computeElementwise(node.op, operands, result);
    case Node::Cast:
      return computeCast(operands[0], result);
    case Node::Reduce:
      return computeReduce(node, operands, result);
    case Node::Contract:
      return computeContract(operands[0], operands[1], node.maskedSide, result);
    case Node::View:
    case Node::Gather:
      return computeView(node, sizes, operands, result);
    case Node::Scatter:
    case Node::Put:
      if (!computeScatter(node, sizes, operands, result) && node.reports)
        *static_cast<int32_t *>(buffers[findStatus(graph.buffers)]) = int32_t(node.location.line);
      return;
    case Node::Concat:
      return computeConcat(node.axes[0], operands, result);
    case Node::Scan:
      return computeScan(node, operands, result);
    case Node::Sort:
      return computeSort(node.axes[0], operands[0], result);
    }
  }

  const Graph &graph;
  const SizeValues &sizes;
  ArrayRef<void *> buffers;
  std::vector<Layout> layouts;
  std::vector<Tensor> values;
};

} // namespace
} // namespace tcc::interpreter

llvm::Error tcc::interpret(const Graph &graph, const SizeValues &sizes, ArrayRef<void *> buffers) {
  assert(buffers.size() == graph.buffers.size());
  return interpreter::Interpreter(graph, sizes, buffers).run();
}
