// Finds the specialisation that a call needs, or compiles it, and runs it.

#include "Function.h"

#include "Failure.h"
#include "cuda/CudaExecutable.h"

namespace tcc::rt {

bool Function::Specialization::accepts(Purpose wanted, const Call &call, Frame &frame) const {
  return (purpose == wanted || wanted.kind == Purpose::Describe) && arranged == &call.definition &&
         call.getClass() == ArrayRef(callClass) && bindNumbers(numbers, call, frame) &&
         executable->getBinder().bindSizes(call, frame);
}

const Executable &Function::selectForGpu(Context &context, const Call &call, Frame &frame) {
  Purpose purpose = {Purpose::Launch, &context};
  uint64_t salt = reinterpret_cast<uintptr_t>(&context);
  auto &hint = hints[(call.hash() + salt) * 0x9E3779B97F4A7C15 >> (64 - HintBits)];

  const Specialization *found = hint.load(std::memory_order_acquire);
  if (!found || !found->accepts(purpose, call, frame)) {
    found = searchGpus(purpose, call, frame);
    if (!found) {
      SlowWork work(cancelCheck);
      return *select(purpose, call, frame)->executable;
    }
    hint.store(found, std::memory_order_release);
  }
  counters.hits.fetch_add(1, std::memory_order_relaxed);
  return *found->executable;
}

const Function::Specialization *Function::searchGpus(Purpose purpose, const Call &call,
                                                     Frame &frame) const {
  const Specialization *found = firstForGpu;
  while (found && !found->accepts(purpose, call, frame))
    found = found->next;
  return found;
}

Function::Shared Function::search(Purpose purpose, const Call &call, Frame &frame) {
  std::lock_guard lock(listMutex);
  for (const auto *list : {&forHost, &forGpus})
    for (const auto &specialization : *list)
      if (specialization->accepts(purpose, call, frame))
        return specialization;
  return nullptr;
}

Function::Shared Function::select(Purpose purpose, const Call &call, Frame &frame) {
  Shared found = search(purpose, call, frame);
  bool compiled = false;
  if (!found) {
    const Turn turn(compiler);
    found = search(purpose, call, frame);
    compiled = !found;
    if (compiled)
      found = specialize(purpose, call, frame);
  }
  if (purpose.kind != Purpose::Describe)
    (compiled ? counters.compiles : counters.hits).fetch_add(1, std::memory_order_relaxed);
  return found;
}

Function::Shared Function::specialize(Purpose purpose, const Call &call, Frame &frame) {
  NumberProgram numbers;
  std::vector<Part> returned;
  Graph graph = elaborateCall(call, &numbers, &returned);
  bindNumbers(numbers, call, frame);
  // A wrong call is refused before it costs a compilation or enters the history.
  auto executable = std::make_unique<Executable>(call.definition, graph);
  executable->getBinder().requireSizes(call, frame);

  if (purpose.kind == Purpose::Interpret) {
    executable = buildForInterpreter(call.definition, std::move(graph));
  } else if (purpose.kind != Purpose::Describe) {
    definition.requireOneTarget();
    history.bakeSteadySizes(graph);
    executable = purpose.kind == Purpose::Simulate
                     ? buildForSimulator(call, numbers, std::move(graph))
                     : buildForGpu(call, numbers, std::move(graph), *purpose.context, counters);
  }
  executable->getBinder().requireSizes(call, frame);

  std::shared_ptr<Specialization> added(new Specialization{
      purpose, call.getClass(), std::move(numbers), std::move(executable), &call.definition});
  std::lock_guard lock(listMutex);
  const auto known = llvm::find(returns, returned);
  added->returned = known != returns.end() ? &*known : &returns.emplace_back(std::move(returned));
  if (purpose.kind == Purpose::Launch) {
    auto &link = forGpus.empty() ? firstForGpu : forGpus.back()->next;
    link = forGpus.emplace_back(added).get();
  } else {
    if (forHost.size() == MostForHost)
      forHost.pop_front();
    forHost.push_back(added);
  }
  return added;
}

/// Calls `use(executable, frame)` with the call's device current.
template <typename Use>
auto Function::onDevice(const Call &call, Use use) {
  Frame frame;
  if (call.getDevice().kind == TCC_DEVICE_CUDA) {
    ContextScope scope(call.getDevice().index);
    return use(selectForGpu(scope.get(), call, frame), frame);
  }
  SlowWork work(cancelCheck);
  bool simulates = call.getDevice().kind == TCC_DEVICE_SIM;
  Shared found = select({simulates ? Purpose::Simulate : Purpose::Interpret}, call, frame);
  return use(*found->executable, frame);
}

size_t Function::prepare(const tcc_call &raw) {
  return onDevice(Call(definition, raw, Call::Arguments),
                  [](const Executable &executable, const Frame &frame) {
                    return executable.getWorkspaceBytes(frame);
                  });
}

void Function::checkEarlierCalls() const {
  checkStatus(definition, definition.status->take(), " in an earlier call");
}

void Function::check() const {
  SmallVector<int, 1> ordinals;
  for (const Specialization *found = firstForGpu; found; found = found->next)
    if (!llvm::is_contained(ordinals, found->purpose.context->ordinal))
      ordinals.push_back(found->purpose.context->ordinal);
  for (int ordinal : ordinals) {
    ContextScope scope(ordinal);
    cu::check(cu::driver().cuCtxSynchronize(), "wait for cuda:" + Twine(ordinal));
  }
  checkEarlierCalls();
}

void Function::run(const tcc_call &raw) {
  checkEarlierCalls();
  Call call(definition, raw, Call::Everything);
  onDevice(call, [&](const Executable &executable, Frame &frame) {
    executable.getBinder().bindBuffers(call, frame);
    executable.run(call, frame);
  });
}

void Function::runAllocating(const tcc_call &raw, const tcc_allocator &allocator) {
  checkEarlierCalls();
  Call call(definition, raw, Call::ResultShapes);
  onDevice(call, [&](const Executable &executable, Frame &frame) {
    executable.getBinder().bindBuffers(call, frame);
    Loans loans(call, allocator);
    executable.runAllocating(call, frame, loans);
  });
}

size_t Function::describeResults(const tcc_call &raw, llvm::MutableArrayRef<tcc_tensor> results) {
  tcc_call arguments = {raw.arguments, raw.argument_count};
  Call call(definition, arguments, Call::Arguments);
  Frame frame;
  SlowWork work(cancelCheck);
  Shared found = select({Purpose::Describe}, call, frame);
  const Binder &binder = found->executable->getBinder();
  for (unsigned i = 0; i < binder.getResultCount() && i < results.size(); ++i)
    results[i] = binder.describeResult(i, frame, call.getDevice());
  return binder.getResultCount();
}

Function::Shared Function::describe(const tcc_call &raw) {
  const tcc_call arguments = {raw.arguments, raw.argument_count};
  const Call call(definition, arguments, Call::Arguments);
  Frame frame;
  SlowWork work(cancelCheck);
  return select({Purpose::Describe}, call, frame);
}

size_t Function::findWritten(const tcc_call &raw, llvm::MutableArrayRef<size_t> positions) {
  const Shared found = describe(raw);
  const ArrayRef<unsigned> written = found->executable->getBinder().getWritten();
  llvm::copy(written.take_front(positions.size()), positions.begin());
  return written.size();
}

size_t Function::findUsed(const tcc_call &raw, llvm::MutableArrayRef<size_t> positions) const {
  const Call call(definition, raw, Call::Nothing);
  std::vector<unsigned> used = findOperands(call.definition, elaborateTypes(call).buffers);
  llvm::erase_if(used, [&](unsigned i) { return i >= raw.argument_count || !call.getTensor(i); });
  llvm::sort(used);
  used.erase(std::unique(used.begin(), used.end()), used.end());
  llvm::copy(ArrayRef(used).take_front(positions.size()), positions.begin());
  return used.size();
}

size_t Function::describeReturned(const tcc_call &raw, llvm::MutableArrayRef<tcc_argument> parts) {
  constexpr tcc_argument_kind Kinds[] = {TCC_ARGUMENT_TENSOR, TCC_ARGUMENT_ABSENT,
                                         TCC_ARGUMENT_TUPLE, TCC_ARGUMENT_LIST, TCC_ARGUMENT_DICT};
  const std::vector<Part> &returned = *describe(raw)->returned;
  for (auto [part, to] : llvm::zip(returned, parts))
    to = {.kind = Kinds[part.kind], .integer = int64_t(part.items), .path = part.path.c_str()};
  return returned.size();
}

tcc_tensor Function::inferArgument(const tcc_call &raw, size_t position) const {
  if (position >= definition.arrangeFor(raw).parameters.size())
    throw Failure(TCC_ERROR_ARGUMENT,
                  "'" + definition.name + "' has no parameter at position " + Twine(position));
  Call call(definition, raw, Call::Nothing);
  Graph graph = elaborateTypes(call);
  std::vector<unsigned> operands = findOperands(call.definition, graph.buffers);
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
