// The walk from the outputs back to the inputs. The gradient of a narrow float is an F32.

#include "Tape.h"

#include "../Builtins/Builtins.h"
#include "../Trees.h"

#include "tcc/IR/Rewrite.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/Support/SaveAndRestore.h"

namespace tcc::frontend {
namespace {

class Backward {
public:
  Backward(GraphBuilder &b, LibraryCaller library, ArrayRef<NodeId> inputs,
           ArrayRef<NodeId> outputs)
      : b(b), library(library), end(b.size()), first(end) {
    for (NodeId id : inputs)
      if (isFloat(b[id].type)) {
        users[id];
        first = std::min(first, id);
      }
    for (NodeId id = first; id < end; ++id) {
      b.spend(2);
      const SmallVector<NodeId> sources = sourcesOf(id);
      if (isFloat(b[id].type) && !isActive(id) &&
          llvm::any_of(sources, [&](NodeId source) { return isActive(source); })) {
        users[id];
        for (NodeId source : sources)
          if (isActive(source))
            users[source].push_back(id);
      }
    }
    for (NodeId id : outputs)
      if (isActive(id))
        users[id].push_back(id);
  }

  /// Adds to the gradient of `target`, and sums over the axes along which that was broadcast.
  void accumulate(NodeId target, const Value &given) {
    if (given.isNone() || !isActive(target))
      return;
    const Shape &shape = b[target].shape;
    NodeId term = toNode(b, given, computeType(b[target].type));
    if (const size_t rank = b[term].shape.size(); rank > shape.size())
      term = b.reduce(Reducer::Sum, term, naturalOrder(rank - shape.size()));
    Axes ones;
    const Shape &have = b[term].shape;
    for (unsigned axis = 0; axis < have.size(); ++axis)
      if (have[axis] != 1 && shape[shape.size() - have.size() + axis] == 1)
        ones.push_back(axis);
    term = b.broadcast(b.unsqueeze(b.reduce(Reducer::Sum, term, ones), ones), shape);
    if (auto [entry, isNew] = gradients.try_emplace(target, term); !isNew)
      entry->second = addGradients(b, entry->second, term);
  }

  void run(const llvm::DenseSet<NodeId> &inputs) {
    for (NodeId id = end; id-- > first;) {
      if (!gradients.count(id))
        continue;
      const llvm::SaveAndRestore place(b.location, b[id].location);
      if (Node &gradient = b[gradients[id]]; gradients[id] >= end && !b[id].name.empty())
        gradient.name = "d_" + b[id].name;
      if (inputs.contains(id))
        continue;
      const NodeId before = b.size();
      if (const Tape::Entry *entry = b.tape.find(id); !entry || !passByRule(*entry))
        pass(id, gradients[id]);
      b.countOperation(before);
    }
  }

  std::optional<NodeId> find(NodeId id) const {
    return gradients.count(id) ? std::optional(gradients.lookup(id)) : std::nullopt;
  }

private:
  /// Whether it is a float that depends on the inputs.
  bool isActive(NodeId id) const { return users.count(id); }
  Tensor valueOf(NodeId id) const { return {id, b[id].type}; }

  SmallVector<NodeId> sourcesOf(NodeId id) const {
    if (const Tape::Entry *entry = b.tape.find(id))
      return nodesOf(makeSequence(entry->arguments));
    return {b[id].operands.begin(), b[id].operands.end()};
  }

  /// What a rule gave: one gradient, or a tuple of them.
  static Values listOf(const Value &given) {
    return given.getSequence() ? given.getSequence()->items : Values{given};
  }

  /// False if the rule declines, or leaves out an argument that needs a gradient.
  bool passByRule(const Tape::Entry &entry) {
    Values arguments = {mapLeaves(entry.result,
                                  [&](const Value &leaf) -> Value {
                                    const Tensor *y = leaf.getStrong();
                                    return y && find(y->node) ? valueOf(*find(y->node)) : Value();
                                  }),
                        entry.result};
    arguments.append(entry.arguments);
    const Value given = library(entry.rule, std::move(arguments));
    const Values terms = listOf(given);
    const Value others =
        makeSequence(Values(entry.arguments.begin() + terms.size(), entry.arguments.end()));
    if (given.isNone() || llvm::any_of(nodesOf(others), [&](NodeId id) { return isActive(id); }))
      return false;
    for (NodeId id : nodesOf(entry.result))
      if (b.tape.find(id) == &entry)
        gradients.erase(id);
    for (auto [argument, term] : llvm::zip(entry.arguments, terms))
      for (auto [leaf, own] :
           llvm::zip(leavesOf(argument), matchLeaves(b, argument, term, "a gradient", true)))
        if (const auto *x = leaf.getIf<Tensor>())
          accumulate(x->node, own);
    return true;
  }

  /// A rule takes the gradient, the node, its first `count` operands, and `more`.
  void passByRule(const Twine &name, NodeId id, NodeId gradient, size_t count, Values more = {}) {
    const ArrayRef<NodeId> operands = ArrayRef<NodeId>(b[id].operands).take_front(count);
    Values arguments = {valueOf(gradient), valueOf(id)};
    for (NodeId operand : operands)
      arguments.push_back(valueOf(operand));
    arguments.append(more);
    const Value given = library(("_d_" + name).str(), std::move(arguments));
    for (auto [operand, term] : llvm::zip(operands, listOf(given)))
      accumulate(operand, term);
  }

  /// Whether it works on a maximum or a minimum of each row, as to keep that finite.
  bool adjustsExtreme(const Node &node) const {
    return llvm::any_of(node.operands, [&](NodeId id) {
      const Node &source = b[b[id].kind == Node::View ? b[id].operands[0] : id];
      return source.kind == Node::Reduce && source.reducer != Reducer::Sum &&
             elementCount(source.shape) == elementCount(node.shape);
    });
  }

  /// If it adds a bias to a product of 16-bit floats: their type. The product's rule rounds the
  /// gradient to that, and so the bias need not have a wider copy stored for it.
  std::optional<DType> findBiasedProduct(const Node &node) const {
    auto isBias = [&](NodeId id) {
      return b[id].kind == Node::View && !b.isReshape(id) &&
             b[b[id].operands[0]].shape.size() < node.shape.size();
    };
    if (node.op != Op::Add || !isBias(node.operands[1]))
      return std::nullopt;
    const NodeId product = node.operands[0];
    return b[b.isReshape(product) ? b[product].operands[0] : product].mayRoundTo;
  }

  void passFromProduct(NodeId x, const ScaledProduct &scaled) {
    const Node &product = b[scaled.product];
    Node spread{Node::View, b[x].type, product.shape, {x}};
    spread.map = scaled.at;
    // The product's gradient enters the other rules as rounded to its operands' type.
    const NodeId gradient =
        b.cast(b.cast(*find(scaled.product), b[product.operands[0]].type), product.type);
    const NodeId total = transposeView(b, library, b.add(std::move(spread)),
                                       b.apply(Op::Mul, {gradient, scaled.product}));
    const Value slope = applyOp(b, Op::Mul, {valueOf(total), scaled.rate}, "");
    accumulate(x, scaled.isFactor ? applyOp(b, Op::Div, {slope, valueOf(x)}, "") : slope);
  }

  void pass(NodeId id, NodeId gradient) {
    const Node &node = b[id];
    if (isEmpty(node.shape))
      return;
    const NodeId x = node.operands[0];
    switch (node.kind) {
    case Node::Elementwise:
      if (node.op == Op::Select && b[x].kind == Node::Constant)
        return accumulate(node.operands[b[x].value.integer ? 1 : 2], valueOf(gradient));
      if (adjustsExtreme(node) && cancelsOut(b, id, users))
        return;
      if (const std::optional<DType> type = findBiasedProduct(node))
        gradient = b.cast(b.cast(gradient, *type), node.type);
      // The others are constant between their steps.
      if (!roundsToInteger(node.op) &&
          !llvm::is_contained(std::array{Op::Sign, Op::FloorDiv, Op::Bitcast}, node.op))
        passByRule(nameOf(node.op), id, gradient, arity(node.op));
      return;
    case Node::Cast:
      return accumulate(x, valueOf(gradient));
    case Node::Reduce: {
      if (node.reducer == Reducer::Sum)
        return accumulate(x, valueOf(b.unsqueeze(gradient, node.axes)));
      const bool multiplies = node.reducer == Reducer::Prod;
      Values axes;
      for (unsigned axis : node.axes)
        axes.push_back(int64_t(axis));
      if (multiplies || !cancelsOut(b, id, users))
        passByRule(multiplies ? "product" : "extreme", id, gradient, 1, {makeSequence(axes)});
      return;
    }
    case Node::Contract:
      return passByRule("contract", id, gradient, 2);
    case Node::View:
      if (const std::optional<ScaledProduct> scaled = findScaledProduct(b, id, users))
        return passFromProduct(x, *scaled);
      return accumulate(x, valueOf(transposeView(b, library, id, gradient)));
    case Node::Concat: {
      Expr start;
      for (NodeId piece : node.operands) {
        const Expr &length = b[piece].shape[node.axes[0]];
        accumulate(piece, narrow(b, valueOf(gradient), node.axes[0], start, length));
        start += length;
      }
      return;
    }
    case Node::Gather:
      return accumulate(x, valueOf(transposeGather(b, library, id, gradient)));
    case Node::Scatter:
      return passByRule("write", id, gradient, 2, {nameOf(node.op)});
    default:
      // A scan lies under a mark, and no other kind has floats for operands.
      fail("this operation has no gradient");
    }
  }

  GraphBuilder &b;
  LibraryCaller library;
  NodeId end, first;
  /// Of each active node.
  Users users;
  llvm::DenseMap<NodeId, NodeId> gradients;
};

} // namespace

Value pullBack(GraphBuilder &b, LibraryCaller library, const Value &inputs, const Value &outputs,
               const Value &gradients) {
  const SmallVector<NodeId> watched = nodesOf(inputs);
  Backward backward(b, library, watched, nodesOf(outputs));
  const char *what = "the gradient of a result";
  for (auto [output, given] :
       llvm::zip(leavesOf(outputs), matchLeaves(b, outputs, gradients, what, /*mayLack=*/true))) {
    const Tensor *y = output.getStrong();
    if (!y)
      continue;
    auto fits = [&](const Expr &have, const Expr &wanted) {
      return b.sizes.same(have, wanted, what);
    };
    if (const Tensor *g = given.getStrong();
        g && !std::ranges::equal(b.shapeOf(*g), b.shapeOf(*y), fits))
      failKind(b, given, what, "of its shape, " + describe(b.shapeOf(*y)));
    backward.accumulate(y->node, given);
  }
  backward.run({watched.begin(), watched.end()});
  return mapLeaves(inputs, [&](const Value &leaf) -> Value {
    const Tensor *x = leaf.getStrong();
    const std::optional<NodeId> found = x ? backward.find(x->node) : std::nullopt;
    return found ? Tensor{*found, x->type} : Value();
  });
}

} // namespace tcc::frontend
