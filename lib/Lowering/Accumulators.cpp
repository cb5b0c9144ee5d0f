// Folds elements into a thread's own state. TeamReduce.cpp joins the threads.

#include "Accumulators.h"

#include "tcc/IR/Reducers.h"

#include <numbers>

namespace tcc {

using kir::Value;

Accumulators::Accumulators(Generator &generator, ArrayRef<TermRef> folds, ArrayRef<int64_t> copies)
    : generator(generator), builder(generator.builder), copies(copies.begin(), copies.end()) {
  for (TermRef fold : folds) {
    TermRef key = generator.program.terms->keyOf(fold);
    declare(fold, key ? std::optional(declare(key, std::nullopt)) : std::nullopt);
  }
}

size_t Accumulators::declare(TermRef fold, std::optional<size_t> key) {
  constexpr const char *Names[] = {"sum",  "product", "largest", "smallest",
                                   "best", "best",    "sum_exp"};
  for (const State &state : states)
    if (state.fold == fold)
      return indexOf(state);
  // Of the positions that stand, the first wins.
  const Reducer plain = findsPosition(fold->reducer) ? Reducer::Min : fold->reducer;
  // A position of this kernel's own is as narrow as its indices. One that it loads need not be.
  bool isNarrow = findsPosition(fold->reducer) && fold->operands.back()->kind == Term::Position &&
                  !builder.getKernel().wideIndices;
  DType type = isNarrow ? DType::I32 : fold->type;
  kir::ArrayPtr array =
      builder.registers(fold->name.empty() ? Names[static_cast<size_t>(fold->reducer)] : fold->name,
                        type, copies, kir::constant(identityOf(plain, type)));
  states.push_back({fold, foldingOp(plain), array, key});
  return states.size() - 1;
}

SmallVector<TermRef> Accumulators::getElements() const {
  SmallVector<TermRef> elements;
  for (const State &state : states)
    elements.append(state.fold->operands);
  return elements;
}

void Accumulators::forEachCopy(function_ref<void(const Index &)> body) {
  if (copies.empty())
    return body({});
  builder.unrolled("e", copies[0], [&](const Expr &copy) { body({copy}); });
}

/// `payload`, which belongs to the key `from`, as it counts under the current key.
Value Accumulators::rebase(const State &state, Value payload, const Value &from,
                           const Index &copy) {
  Value key = kir::read({states[*state.key].array, copy});
  if (findsPosition(state.fold->reducer)) {
    Value stands = kir::apply(Op::Eq, {from, key});
    if (isFloat(key->type))
      stands = kir::apply(Op::Or, {stands, kir::apply(Op::Ne, {from, from})});
    return kir::apply(Op::Select,
                      {stands, payload, kir::constant(identityOf(Reducer::Min, payload->type))});
  }
  // What has seen only -inf must add nothing, where -inf - -inf would give NaN.
  Value floor = real(key->type, key->type == DType::F32 ? -std::numeric_limits<float>::max()
                                                        : -std::numeric_limits<double>::max());
  Value gap = kir::apply(Op::Sub, {from, kir::apply(Op::Max, {key, floor})});
  // The approximation is exact at 0, and its error grows only as the term itself vanishes.
  Value scale =
      key->type == DType::F32
          ? kir::apply(Op::Exp2, {kir::apply(Op::Mul, {gap, real(key->type, std::numbers::log2e)})},
                       /*approximate=*/true)
          : kir::apply(Op::Exp, {gap});
  return payload ? kir::apply(Op::Mul, {payload, scale}) : scale;
}

void Accumulators::inTwoSteps(Step step) {
  SmallVector<kir::ArrayPtr> before(states.size());
  for (const State &state : states) {
    if (!state.key || before[*state.key])
      continue;
    const kir::ArrayPtr &key = states[*state.key].array;
    kir::ArrayPtr &saved = before[*state.key];
    saved = builder.registers("old_" + key->name, key->type, copies,
                              copies.empty() ? kir::read({key, {}}) : nullptr);
    if (!copies.empty())
      forEachCopy([&](const Index &copy) {
        builder.assign({saved, copy}, kir::read({key, copy}));
      });
  }
  step(/*payloads=*/false);
  if (llvm::none_of(states, [](const State &state) { return state.key.has_value(); }))
    return;
  forEachCopy([&](const Index &copy) {
    for (const State &state : states)
      if (state.key)
        builder.assign({state.array, copy}, rebase(state, kir::read({state.array, copy}),
                                                   kir::read({before[*state.key], copy}), copy));
  });
  step(/*payloads=*/true);
}

void Accumulators::foldIn(bool payloads, const Index &copy, Element element) {
  for (const State &state : states)
    if (state.key.has_value() == payloads)
      update(builder, {state.array, copy}, state.op, element(state));
}

void Accumulators::addElement(const State &state, const Index &copy) {
  kir::Address address{state.array, copy};
  ArrayRef<TermRef> operands = state.fold->operands;
  TermRef last = operands.back();
  if (!state.key && state.op == Op::Add && isFloat(last->type) && last->kind == Term::Apply &&
      last->op == Op::Mul && generator.hasOneUse(last)) {
    Value a = generator.evaluate(last->operands[0]), b = generator.evaluate(last->operands[1]);
    return addProduct(builder, address, a, b);
  }
  Value element = generator.evaluate(operands[0]);
  if (state.key) {
    Value payload;
    if (last->kind == Term::Position && findsPosition(state.fold->reducer))
      payload = kir::integer(generator.at(last->expr, last), state.array->type);
    else if (operands.size() == 2)
      payload = kir::convert(generator.evaluate(last), state.array->type);
    element = rebase(state, payload, element, copy);
  }
  update(builder, address, state.op, element);
}

void Accumulators::add(Strip &strip, function_ref<Index(const Expr &, const Expr &)> enter) {
  if (states.empty())
    return;
  inTwoSteps([&](bool payloads) {
    SmallVector<TermRef> elements;
    for (const State &state : states)
      if (state.key.has_value() == payloads)
        elements.append(state.fold->operands);
    strip.compute(elements, {}, [&](const Expr &slot, const Expr &lane) {
      Index copy = enter(slot, lane);
      for (const State &state : states)
        if (state.key.has_value() == payloads)
          addElement(state, copy);
    });
  });
}

void Accumulators::publish(const Index &copy) {
  for (const State &state : states)
    generator.define(state.fold, kir::convert(kir::read({state.array, copy}), state.fold->type));
}

} // namespace tcc
