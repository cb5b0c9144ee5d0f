// Runs the entry function. What it returns, and what it writes to, become the graph's results.

#include "Elaborator.h"
#include "Gradients/Saved.h"

namespace tcc::frontend {

/// The name of the variable that the `return` gives as result `i` of `count`, or "".
static StringRef returnedName(const Statement &statement, size_t i, size_t count) {
  const Expression *value = statement.expressions[0];
  if (value->kind == Expression::Tuple && value->operands.size() == count)
    value = value->operands[i];
  else if (count > 1)
    return "";
  return value->kind == Expression::Name ? value->text : "";
}

Graph Elaborator::buildEntry(const Function &entry, const Bindings &bindings,
                             const NumberUses &uses, NumberProgram *numbers,
                             std::vector<Part> *returned) {
  b.location = {};
  enter(entry);
  bindEntry(bindings, uses);
  llvm::StringSet<> taken;
  for (StringRef name : frame().locals.keys())
    taken.insert(name);

  for (auto &local : frame().locals)
    local.second = objects.adoptParameter(local.second);
  b.watchNodes();

  const Value whole = backward ? runBackward(*backward, bindings) : objects.refresh(runBody());
  std::vector<Part> parts;
  Values results;
  takeApart(whole, "", parts, results);
  if (results.empty() && objects.getUpdates().empty())
    fail("the entry must return at least one tensor, or write to a parameter");
  for (Value &result : results) {
    if (!result.getType())
      failKind(b, result, "each result", "a tensor");
    result = toTensor(b, result, "");
  }
  for (const Buffer &input : b.graph.buffers)
    taken.insert(input.name);
  for (auto [input, value] : objects.getUpdates()) {
    Buffer update = b.graph.buffers[b[input].buffer];
    update.role = Buffer::Result;
    update.aliasOf = b[input].buffer;
    update.isUpdate = b.graph.buffers[b[input].buffer].overwritten = true;
    b.graph.buffers.push_back(std::move(update));
    b.graph.results.push_back(value);
  }
  const bool isFlat = areFlat(parts);
  size_t count = 0;
  for (const Part &part : parts) {
    if (part.kind != Part::Leaf)
      continue;
    const size_t i = count++;
    const Tensor &result = *results[i].getStrong();
    std::string name = !isFlat     ? "out." + part.path
                       : !backward ? returnedName(*frame().returnedAt, i, results.size()).str()
                       : backward->wanted.size() == results.size() ? "d_" + backward->wanted[i]
                                                                   : "";
    if (name.empty() || (isFlat && taken.count(name)))
      name = results.size() == 1 ? "out" : "out" + std::to_string(i);
    while (!taken.insert(name).second)
      name += '_';
    b.graph.results.push_back(b.cast(result.node, result.type));
    b.graph.buffers.push_back(Buffer::dense(name, Buffer::Result, result.type, b.shapeOf(result)));
    b.countOperation(0);
  }
  if (numbers)
    *numbers = std::move(b.varyings.program);
  std::vector<bool> isRead = b.findNoticedInputs();
  Graph graph = b.finish();
  dropUnreadLeaves(graph, std::move(isRead));
  if (backward && backward->pass == Pass::Forward)
    returnSaved(graph, whole.getSequence()->items[1].getSequence()->items.size(), parts);
  else if (backward && backward->pass == Pass::Backward)
    loadSaved(graph, bindings);
  if (returned)
    *returned = std::move(parts);
  return graph;
}

} // namespace tcc::frontend
