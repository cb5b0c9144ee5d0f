// Finds the specialisation that a call needs, or compiles it, and runs it.

#include "Function.h"

#include "Failure.h"
#include "cuda/CudaExecutable.h"

namespace tcc::rt {

bool Function::Specialization::accepts(Purpose wanted, const Call &call, Frame &frame) const {
  return purpose == wanted && call.getClass() == ArrayRef(callClass) &&
         executable->getBinder().bindSizes(call, frame);
}

const Executable &Function::select(Purpose purpose, const Call &call, Frame &frame) {
  uint64_t salt = purpose.kind + reinterpret_cast<uintptr_t>(purpose.context);
  auto &hint = hints[(call.hash() + salt) * 0x9E3779B97F4A7C15 >> (64 - HintBits)];

  const Specialization *found = hint.load(std::memory_order_acquire);
  bool compiled = false;
  if (!found || !found->accepts(purpose, call, frame)) {
    found = search(purpose, call, frame);
    if (!found) {
      std::lock_guard lock(compileMutex);
      found = search(purpose, call, frame);
      compiled = !found;
      if (compiled)
        found = &specialize(purpose, call, frame);
    }
    hint.store(found, std::memory_order_release);
  }
  if (purpose.kind != Purpose::Describe)
    (compiled ? counters.compiles : counters.hits).fetch_add(1, std::memory_order_relaxed);
  return *found->executable;
}

const Function::Specialization *Function::search(Purpose purpose, const Call &call, Frame &frame) {
  std::lock_guard lock(listMutex);
  for (const Specialization &specialization : specializations)
    if (specialization.accepts(purpose, call, frame))
      return &specialization;
  return nullptr;
}

const Function::Specialization &Function::specialize(Purpose purpose, const Call &call,
                                                     Frame &frame) {
  Graph graph = elaborateCall(call);
  // A wrong call is refused before it costs a compilation or enters the history.
  auto executable = std::make_unique<Executable>(definition, graph);
  executable->getBinder().requireSizes(call, frame);

  if (purpose.kind == Purpose::Interpret) {
    executable = buildForInterpreter(definition, std::move(graph));
  } else if (purpose.kind != Purpose::Describe) {
    history.bakeSteadySizes(graph);
    if (purpose.kind == Purpose::Simulate)
      executable = buildForSimulator(definition, std::move(graph));
    else
      executable = std::make_unique<CudaExecutable>(
          definition, compileAndLoad(call, graph, *purpose.context, counters), *purpose.context);
  }
  executable->getBinder().requireSizes(call, frame);

  std::lock_guard lock(listMutex);
  specializations.push_back({purpose, call.getClass(), std::move(executable)});
  return specializations.back();
}

/// Calls `use(executable, frame)` with the call's device current.
template <typename Use>
auto Function::onDevice(const Call &call, Use use) {
  Purpose purpose = {Purpose::Interpret};
  std::optional<ContextScope> scope;
  if (call.getDevice().kind == TCC_DEVICE_CUDA)
    purpose = {Purpose::Launch, &scope.emplace(call.getDevice().index).get()};
  else if (call.getDevice().kind == TCC_DEVICE_SIM)
    purpose = {Purpose::Simulate};
  Frame frame;
  return use(select(purpose, call, frame), frame);
}

size_t Function::prepare(const tcc_call &raw) {
  return onDevice(Call(definition, raw, Call::Arguments),
                  [](const Executable &executable, const Frame &frame) {
                    return executable.getWorkspaceBytes(frame);
                  });
}

void Function::run(const tcc_call &raw) {
  Call call(definition, raw, Call::Everything);
  onDevice(call, [&](const Executable &executable, Frame &frame) {
    executable.getBinder().bindBuffers(call, frame);
    executable.run(call, frame);
  });
}

size_t Function::describeResults(const tcc_call &raw, llvm::MutableArrayRef<tcc_tensor> results) {
  tcc_call arguments = {raw.arguments, raw.argument_count};
  Call call(definition, arguments, Call::Arguments);
  Frame frame;
  const Binder &binder = select({Purpose::Describe}, call, frame).getBinder();
  for (unsigned i = 0; i < binder.getResultCount() && i < results.size(); ++i)
    results[i] = binder.describeResult(i, frame, call.getDevice());
  return binder.getResultCount();
}

tcc_tensor Function::inferArgument(const tcc_call &raw, size_t position) const {
  if (position >= definition.parameters.size())
    throw Failure(TCC_ERROR_ARGUMENT,
                  "'" + definition.name + "' has no parameter at position " + Twine(position));
  Call call(definition, raw, Call::Nothing);
  Graph graph = elaborateTypes(call);
  std::vector<unsigned> operands = findOperands(definition, graph.buffers);
  size_t id = llvm::find(operands, position) - operands.begin();
  if (id == operands.size() || graph.buffers[id].role != Buffer::Input)
    call.refuse(position, "is not a tensor");

  SmallVector<int64_t> shape;
  for (const Expr &extent : graph.buffers[id].shape) {
    extent.walk([&](const AtomRef &atom) {
      if (atom->isLeaf() && graph.sizes.examples.count(atom->name) == 0)
        call.refuse(position, "is not given, and its size '" + atom->name + "' has no value");
    });
    shape.push_back(evaluate(extent, graph.sizes.examples).value_or(-1));
  }
  tcc_tensor tensor = contiguousTensor(graph.buffers[id].type, shape, call.getDevice());
  if (const char *defect = findDefect(tensor))
    call.refuse(position, defect);
  return tensor;
}

} // namespace tcc::rt
