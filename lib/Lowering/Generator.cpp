// A term gets a variable if the user named it, if it is used twice, or if its expression has grown
// too long to read. All others are written where they are used.

#include "Generator.h"

namespace tcc {

using kir::Value;

Generator::Generator(FusedProgram &program, const Group &group, kir::Builder &builder)
    : program(program), group(group), builder(builder) {
  for (TermRef term : group.getTerms())
    for (TermRef operand : term->operands)
      ++uses[operand];
  for (const Store &store : group.stores)
    ++uses[store.value];
  // Until an axis is bound, the verifier refuses whatever uses it.
  for (unsigned axis = 0; axis < AxisCount; ++axis)
    axes.at[axis] = group.getVariable(static_cast<Axis>(axis));
}

Generator::Scope::Scope(Generator &generator)
    : generator(generator), axes(generator.axes), defined(generator.undo.size()) {}

Generator::Scope::~Scope() {
  generator.axes = axes;
  for (; generator.undo.size() > defined; generator.undo.pop_back()) {
    auto &[term, before] = generator.undo.back();
    if (before)
      generator.values[term] = before;
    else
      generator.values.erase(term);
  }
}

void Generator::define(TermRef term, Value value) {
  undo.emplace_back(term, std::exchange(values[term], std::move(value)));
}

Expr Generator::at(const Expr &expr, TermRef user) {
  return expr.substitute([&](const AtomRef &atom) -> std::optional<Expr> {
    if (std::optional<Axis> axis = getAxis(*atom))
      return get(*axis);
    if (!user || atom->kind != Atom::Variable)
      return std::nullopt;
    for (TermRef lookup : user->operands) {
      if (lookup->expr != Expr(atom))
        continue;
      Value value = evaluate(lookup);
      return value->kind == kir::ValueNode::Constant ? Expr(value->constant.integer) : value->expr;
    }
    return std::nullopt;
  });
}

Value Generator::holds(TermRef term) {
  SmallVector<Condition> conditions;
  for (const Condition &condition : term->conditions)
    conditions.push_back({at(condition.lhs, term), condition.relation, at(condition.rhs, term)});
  return kir::allOf(conditions);
}

kir::Address Generator::addressOf(unsigned buffer, const Expr &offset, TermRef user) {
  kir::Address address{builder.buffer(buffer, program.buffers[buffer]), {}};
  if (address.array->space == kir::Array::Global)
    address.index = {at(offset, user)};
  return address;
}

void Generator::store(const Store &store, Value value) {
  if (store.location.line != 0)
    builder.setLocation(store.location);
  const kir::Address address = addressOf(store);
  builder.when(happens(store), [&] {
    if (store.accumulates && tally)
      tally(address, value);
    else if (store.accumulates)
      builder.call(kir::Intrinsic::AtomicAdd, address, value);
    else
      builder.assign(address, kir::convert(combine(store, address, value), address.array->type));
  });
}

Value Generator::combine(const Store &store, const kir::Address &old, Value value) {
  return store.combines()
             ? kir::apply(store.value->op, {kir::convert(kir::read(old), value->type), value})
             : value;
}

Value Generator::load(TermRef term) {
  Value element = kir::read(addressOf(term->buffer, term->expr, term));
  return kir::apply(Op::Select, {holds(term), element, zeroOf(term->type)});
}

Value Generator::compute(TermRef term) {
  switch (term->kind) {
  case Term::Constant:
    return kir::constant(term->value);
  case Term::Position:
    return kir::integer(at(term->expr, term), DType::I64);
  case Term::Test:
    return holds(term);
  case Term::Load:
    return load(term);
  case Term::Lookup: {
    DType type = indexTypeOf(builder);
    const Atom &variable = *term->expr.getAtom();
    Value index = kir::convert(evaluate(term->operands[0]), type);
    return kir::integer(builder.letIndex("at", index, variable.lhs, variable.rhs), type);
  }
  case Term::Put:
    return evaluate(term->operands[0]);
  case Term::Cast:
    return kir::convert(evaluate(term->operands[0]), term->type);
  case Term::Apply: {
    SmallVector<Value, 3> operands;
    for (TermRef operand : term->operands)
      operands.push_back(evaluate(operand));
    return term->op == Op::Bitcast ? kir::bitcast(operands[0], term->type)
                                   : kir::apply(term->op, operands, term->approximate);
  }
  case Term::Argument:
  case Term::Fold:
    break;
  }
  // A fold that no schedule has defined: the verifier refuses a read of this undeclared variable.
  return kir::read(
      {std::make_shared<kir::Array>(kir::Array{"fold", kir::Array::Register, term->type}), {}});
}

static size_t countNodes(const Value &value) {
  size_t count = 1;
  for (const Value &operand : value->operands)
    count += countNodes(operand);
  return count;
}

std::string Generator::nameOf(TermRef term) const {
  TermRef source = term->kind == Term::Cast ? term->operands[0] : term;
  if (source->kind == Term::Load)
    return program.buffers[source->buffer].name + "_value";
  if (!term->name.empty())
    return term->name;
  if (term->is(Op::Select) && !term->operands[2]->name.empty())
    return "checked_" + term->operands[2]->name;
  return term->kind == Term::Apply && arity(term->op) == 1 ? tcc::nameOf(term->op).str() + "_value"
                                                           : "t";
}

Value Generator::evaluate(TermRef term) {
  constexpr size_t LongestExpression = 10;
  if (Value known = values.lookup(term))
    return known;
  Value value = compute(term);
  if (term->location.line != 0)
    builder.setLocation(term->location);

  bool readsMemory =
      term->kind == Term::Load && program.buffers[term->buffer].role != Buffer::ScalarInput;
  bool worthNaming = !value->operands.empty() && (!term->name.empty() || uses.lookup(term) > 1 ||
                                                  countNodes(value) > LongestExpression);
  // Memory is read here and now, before any store that follows.
  if (readsMemory || worthNaming)
    value = builder.let(nameOf(term), value);
  define(term, value);
  return value;
}

void Generator::hoist(ArrayRef<TermRef> roots, AxisSet varying) {
  auto isInvariant = [&](TermRef term) { return (term->axes & varying) == 0; };
  auto isLeaf = [&](TermRef term) { return isInvariant(term) || isFold(term) || isDefined(term); };
  for (TermRef term : collect(roots, isLeaf)) {
    if (!isInvariant(term) || isDefined(term))
      continue;
    Value value = evaluate(term);
    if (!value->operands.empty())
      define(term, builder.let(nameOf(term), value));
  }
}

SmallVector<unsigned> Generator::linesOf(ArrayRef<TermRef> roots) const {
  auto isDone = [&](TermRef term) { return isDefined(term) || isContraction(term); };
  SmallVector<TermRef> terms = collect(roots, isDone);
  llvm::erase_if(terms, [&](TermRef term) { return isDone(term) || term->kind == Term::Cast; });
  return sourceLinesOf(terms);
}

} // namespace tcc
