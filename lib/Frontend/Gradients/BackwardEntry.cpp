// The backward function of the entry. It takes the entry's arguments and then the gradients of its
// float results, and returns the gradients of some of the parameters.

#include "../Elaborator.h"
#include "../Trees.h"
#include "Saved.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Support/SaveAndRestore.h"

namespace tcc::frontend {

static std::string nameGradient(size_t result, size_t count) {
  return count == 1 ? "d_out" : "d_out" + std::to_string(result);
}

std::vector<Parameter> describeGradients(const Graph *forward, ArrayRef<Part> returned) {
  if (!forward || !areFlat(returned))
    return {{.name = "d_out", .kind = Parameter::Any}};
  std::vector<Parameter> parameters;
  for (size_t i = 0; i < forward->results.size(); ++i)
    if (isFloat((*forward)[forward->results[i]].type))
      parameters.push_back({nameGradient(i, forward->results.size()), Parameter::Tensor});
  return parameters;
}

static Tensor addGradient(GraphBuilder &b, const std::string &name, const Tensor &result,
                          const Bindings &bindings) {
  const Shape &shape = b.shapeOf(result);
  const auto given = bindings.tensors.find(name);
  auto fits = [&](const Expr &wanted, int64_t extent) {
    return bindings.ignoreTensorSizes || b.sizes.example(wanted).value_or(extent) == extent;
  };
  if (given == bindings.tensors.end() ? isLeafPath(name) || bindings.constants.count(name) != 0
                                      : given->second.type != result.type ||
                                            !std::ranges::equal(shape, given->second.shape, fits))
    fail("'" + name + "' is the gradient of a result, so it must be given as " +
         describe(b, result));
  return {b.input(Buffer::dense(name, Buffer::Input, result.type, shape)), result.type};
}

Values Elaborator::watchParameters(ArrayRef<std::string> names) {
  llvm::StringMap<Value> watched;
  llvm::SetVector<StringRef> roots;
  for (StringRef name : names) {
    watched[name];
    roots.insert(name.split('.').first);
  }
  auto take = [&](StringRef name, const Value &value) {
    const auto found = watched.find(name);
    if (found == watched.end())
      return value;
    if (!value.getContainer() && !(value.getStrong() && isFloat(*value.getType())))
      failKind(b, value, "'" + name + "'", "a tensor of floats to have a gradient");
    return objects.adoptParameter(found->second = watch(b, value));
  };
  for (StringRef root : roots) {
    Value &local = frame().locals[root];
    local = take(root, mapLeaves(local, [&](const Value &leaf) {
                   const Tensor *x = local.getContainer() ? leaf.getStrong() : nullptr;
                   return x ? take(b[x->node].name, leaf) : leaf;
                 }));
  }
  Values inputs;
  for (StringRef name : names)
    if (inputs.emplace_back(watched[name]).isNone())
      fail("a gradient is asked of '" + name + "', which is no tensor among the arguments");
  return inputs;
}

Value Elaborator::runBackward(const BackwardEntry &backward, const Bindings &bindings) {
  const Values inputs = watchParameters(backward.wanted);
  const Value whole = [&] {
    const llvm::SaveAndRestore depth(b.tape.depth, 1U);
    return objects.refresh(runBody());
  }();
  if (!objects.getUpdates().empty())
    fail("a function that writes to a parameter has no backward function",
         "return a new value, with 'x.at[i].set(v)'");

  if (backward.pass != Pass::Whole)
    numberFolds(b);
  if (backward.pass == Pass::Forward) {
    // These gradients show what the real ones will need.
    const Value ones = mapLeaves(whole, [](const Value &) { return int64_t(1); });
    const Value gradients = callLibrary("_backward", {makeSequence(inputs), whole, ones});
    return makeSequence({whole, makeSequence(leavesOf(gradients))});
  }

  std::vector<Part> parts;
  Values results, gradients;
  takeApart(whole, "", parts, results);
  const bool isOne = results.size() == 1 && areFlat(parts) && bindings.tensors.count("d_out");
  const bool arePaths =
      backward.gradients.size() == 1 && backward.gradients[0].kind == Parameter::Any;
  for (const Part &part : parts) {
    if (part.kind != Part::Leaf)
      continue;
    const Tensor result = toTensor(b, results[gradients.size()], "each result");
    const std::string name = arePaths && !isOne && !part.path.empty()
                                 ? "d_out." + part.path
                                 : nameGradient(gradients.size(), results.size());
    auto declares = [&](const Parameter &parameter) { return parameter.name == name; };
    if (isFloat(result.type) && !arePaths && llvm::none_of(backward.gradients, declares))
      fail("a backward function needs the results that the parameters' defaults give");
    // Zeros would not do for a result that went unused: its derivative may be infinite.
    const bool isUnused = backward.pass == Pass::Backward && !bindings.tensors.empty() &&
                          !bindings.tensors.count(name);
    gradients.push_back(isFloat(result.type) && !isUnused ? addGradient(b, name, result, bindings)
                                                          : Value());
  }
  if (llvm::all_of(gradients, std::mem_fn(&Value::isNone)))
    fail("only floats have gradients, and no result is one");

  const Value xs = inputs.size() == 1 ? inputs[0] : makeSequence(inputs);
  return callLibrary("_backward", {xs, makeSequence(results), makeSequence(gradients)});
}

} // namespace tcc::frontend
