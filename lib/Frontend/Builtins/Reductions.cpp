// The primitive reductions. `mean`, `var` and `logsumexp` are written with them in Layers.tx.

#include "Builtins.h"

#include "llvm/ADT/Sequence.h"

namespace tcc::frontend {
namespace {

/// The arguments that all reductions share.
struct Reduction {
  /// `axis` is parameter `axisAt`, and `keepdims` the next.
  explicit Reduction(const Call &call, unsigned axisAt = 1)
      : call(call), b(call.b), x(call.tensor(0)), keepsAt(axisAt + 1) {
    unsigned rank = b.shapeOf(x).size();
    // As in NumPy, a tensor of rank 0 may be reduced over axis 0 or -1.
    std::optional<Expr> axis = call[axisAt].getSize();
    if (call[axisAt].isNone() || (rank == 0 && (axis == Expr(0) || axis == Expr(-1))))
      llvm::append_range(axes, llvm::seq(0U, rank));
    else
      axes = toAxes(b, call[axisAt], rank, call.what(axisAt));
  }

  /// Reduces in `type`.
  NodeId run(Reducer reducer, DType type) const {
    checkComputable(x.type, call.name());
    if (!call[keepsAt].is<bool>() && !call[keepsAt].is<int64_t>())
      failKind(b, call[keepsAt], call.what(keepsAt), "True or False");
    NodeId node = b.reduce(reducer, b.cast(x.node, computeType(type)), axes);
    return toTruth(b, call[keepsAt], call.what(keepsAt)) ? b.unsqueeze(node, axes) : node;
  }

  void refuseEmpty() const {
    for (unsigned axis : axes) {
      const Expr &extent = b.shapeOf(x)[axis];
      if (!b.sizes.need({0, Condition::Lt, extent},
                        printed(extent) + " must not be 0 for " + call.name()))
        fail(call.name() + " of nothing has no value: axis " + Twine(axis) + " of " +
             describe(b, x) + " is empty");
    }
  }

  const Call &call;
  GraphBuilder &b;
  Tensor x;
  unsigned keepsAt;
  Axes axes;
};

Value accumulate(const Call &call, Reducer reducer) {
  if (std::optional<Value> total = reduceItems(call, reducer == Reducer::Sum ? Op::Add : Op::Mul))
    return *total;
  Reduction reduction(call);
  DType type = std::max(reduction.x.type, DType::I64);
  if (!call[3].isNone()) {
    type = call.type(3);
    reduction.x = {call.b.fixType(call.b.cast(reduction.x.node, type)), type};
  }
  if (type == DType::Bool)
    reducer = reducer == Reducer::Sum ? Reducer::Max : Reducer::Min;
  return Tensor{reduction.run(reducer, type), type};
}

Tensor extreme(const Call &call, Reducer reducer, unsigned axisAt = 1) {
  Reduction reduction(call, axisAt);
  reduction.refuseEmpty();
  return {reduction.run(reducer, reduction.x.type), reduction.x.type};
}

/// `max` and `min`, whose second argument NumPy, PyTorch and Python each read differently.
Value ambiguousExtreme(const Call &call, Reducer reducer) {
  Values operands{call[0]};
  llvm::append_range(operands, call[1].getSequence()->items);
  const Op op = reducer == Reducer::Max ? Op::Max : Op::Min;
  if (operands.size() == 1) {
    if (std::optional<Value> item = reduceItems(call, op))
      return *item;
    Tensor result = extreme(call, reducer, 2);
    result.pair = call[2].isNone() ? Tensor::NoPair : Tensor::PairUntilNamed;
    return result;
  }
  StringRef name = call.name();
  if (llvm::any_of(operands, std::mem_fn(&Value::getStrong)) || !call[2].isNone())
    fail("a second argument of " + name + " is ambiguous: it could be an axis or an operand",
         "write '" + name + "(x, axis=...)' to reduce, or '" + name +
             "imum(a, b)' to compare elementwise");
  Value result = operands[0];
  for (const Value &next : llvm::drop_begin(operands))
    result = applyOp(call.b, op, {result, next}, name);
  return result;
}

Value position(const Call &call, Reducer reducer) {
  if (call[1].getSequence())
    failKind(call.b, call[1], call.what(1), "one axis or None", "flatten those axes first");
  Reduction reduction(call);
  reduction.refuseEmpty();
  DType type = reduction.x.type == DType::Bool ? DType::I32 : reduction.x.type;
  return Tensor{reduction.run(reducer, type), DType::I64};
}

Value test(const Call &call, Reducer reducer) {
  if (std::optional<Value> truth = reduceItems(call, reducer == Reducer::Max ? Op::Or : Op::And))
    return *truth;
  return Tensor{Reduction(call).run(reducer, DType::Bool), DType::Bool};
}

/// Of nothing, it is the type's lowest or highest value.
Value extremeOrIdentity(const Call &call, Reducer reducer) {
  Reduction reduction(call);
  return Tensor{reduction.run(reducer, reduction.x.type), reduction.x.type};
}

Value count(const Call &call) {
  Reduction reduction(call);
  Shape extents;
  for (unsigned axis : reduction.axes)
    extents.push_back(call.b.shapeOf(reduction.x)[axis]);
  return elementCount(extents);
}

} // namespace

void addReductions(Builtins &builtins) {
  builtins["sum"] = [](const Call &call) { return accumulate(call, Reducer::Sum); };
  builtins["prod"] = [](const Call &call) { return accumulate(call, Reducer::Prod); };
  builtins["max"] = [](const Call &call) { return ambiguousExtreme(call, Reducer::Max); };
  builtins["min"] = [](const Call &call) { return ambiguousExtreme(call, Reducer::Min); };
  builtins["amax"] = [](const Call &call) { return extreme(call, Reducer::Max); };
  builtins["amin"] = [](const Call &call) { return extreme(call, Reducer::Min); };
  builtins["argmax"] = [](const Call &call) { return position(call, Reducer::ArgMax); };
  builtins["argmin"] = [](const Call &call) { return position(call, Reducer::ArgMin); };
  builtins["any"] = [](const Call &call) { return test(call, Reducer::Max); };
  builtins["all"] = [](const Call &call) { return test(call, Reducer::Min); };
  builtins["_highest"] = [](const Call &call) { return extremeOrIdentity(call, Reducer::Max); };
  builtins["_smallest"] = [](const Call &call) { return extremeOrIdentity(call, Reducer::Min); };
  builtins["_count"] = count;
}

} // namespace tcc::frontend
