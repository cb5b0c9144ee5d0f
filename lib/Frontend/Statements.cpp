// The execution of statements. Conditions are decided and loops unrolled here.

#include "Elaborator.h"
#include "Limits.h"

namespace tcc::frontend {

void Elaborator::runModule(const Module &module, Scope &fileScope) {
  scope = &fileScope;
  frames.clear();
  frames.emplace_back();
  for (const Statement &statement : module.statements) {
    if (statement.kind == Statement::Def) {
      scope->define(statement.function->name, statement.function);
      continue;
    }
    execute(statement);
    for (auto &local : std::exchange(frame().locals, {}))
      scope->define(local.first(), std::move(local.second));
  }
  ends[&module] = scope->size();
}

void Elaborator::executeImport(const Import &import) {
  if (!import.module) {
    for (const Import::Name &name : import.names)
      skipped[name.alias] = &import;
    return;
  }
  const unsigned end = ends.lookup(import.module);
  auto listNames = [&] {
    SmallVector<StringRef, 0> names;
    b.spend(scope->size());
    llvm::copy_if(scope->names(), std::back_inserter(names),
                  [&](StringRef name) { return scope->find(name, end) && name.front() != '_'; });
    return names;
  };
  for (const auto &[original, alias, location] : import.names) {
    if (original == "*")
      for (StringRef name : listNames())
        bind(name, *scope->find(name, end));
    else if (const Value *value = scope->find(original, end))
      bind(alias, *value);
    else
      fail(location, "'" + import.path + "' defines no '" + original + "'",
           suggest(original, listNames()));
  }
}

void Elaborator::countStatement() {
  if (++statements > MaxStatements)
    fail("this runs too long: the limit is a million statements run at compile time");
}

Elaborator::Flow Elaborator::execute(Block block) {
  if (++depth > MaxEvaluationDepth)
    fail(NestingMessage);
  Flow flow = Flow::Next;
  for (; flow == Flow::Next && !block.empty(); block = block.drop_front())
    flow = execute(block.front());
  --depth;
  return flow;
}

Elaborator::Flow Elaborator::execute(const Statement &statement) {
  moveTo(statement.location);
  countStatement();
  if (!inLibrary())
    evaluated.clear();
  switch (statement.kind) {
  case Statement::Assign: {
    Value value = evaluate(*statement.expressions.back());
    for (const Expression *target : statement.expressions.drop_back())
      assign(*target, value);
    break;
  }
  case Statement::Return:
    frame().result = statement.expressions.empty() ? Value() : evaluate(*statement.expressions[0]);
    frame().returnedAt = &statement;
    return Flow::Return;
  case Statement::If:
    return executeIf(statement);
  case Statement::For:
    return executeFor(statement);
  case Statement::Assert:
    executeAssert(statement);
    break;
  case Statement::Discard: {
    const size_t writes = objects.countWrites();
    discarded = statement.expressions[0];
    if (!evaluate(*discarded).isNone() && writes == objects.countWrites())
      fail(statement.location, "the value of this statement is not used",
           "only 'x[...] = v' changes a tensor: assign this, or write 'return' before it");
    break;
  }
  case Statement::Break:
    return Flow::Break;
  case Statement::Continue:
    return Flow::Continue;
  case Statement::Def:
    bind(statement.function->name, makeClosure(*statement.function));
    break;
  case Statement::From:
    executeImport(*statement.import);
    break;
  case Statement::Pass:
    break;
  }
  return Flow::Next;
}

Elaborator::Flow Elaborator::executeIf(const Statement &statement) {
  for (size_t arm = 0; arm < statement.blocks.size(); ++arm)
    if (arm == statement.expressions.size() ||
        test(*statement.expressions[arm], "the condition of 'if'"))
      return execute(statement.blocks[arm]);
  return Flow::Next;
}

static bool binds(const Expression &target, StringRef name) {
  if (target.kind == Expression::Name)
    return target.text == name;
  return target.kind != Expression::Subscript &&
         llvm::any_of(target.operands, [&](const Expression *part) { return binds(*part, name); });
}

/// In NumPy, a loop that ends in `p -= step` changes each `p`. Here the next turn would drop that.
static void refuseLostUpdate(const Statement &loop) {
  const Statement &last = loop.blocks[0].back();
  if (last.kind != Statement::Assign)
    return;
  const Expression &target = *last.expressions.front(), &value = *last.expressions.back();
  if (value.kind == Expression::Binary && value.operands[0] == &target &&
      target.kind == Expression::Name && binds(*loop.expressions[0], target.text))
    fail(last.location, "the new value of '" + target.text + "' is lost at the loop's next turn",
         "to change the tensor in place, write '" + target.text + "[...]' on the left");
}

Elaborator::Flow Elaborator::executeFor(const Statement &statement) {
  refuseLostUpdate(statement);
  Flow flow = Flow::Next;
  iterate(*statement.expressions[1], [&](const Value &item) {
    assign(*statement.expressions[0], item);
    flow = execute(statement.blocks[0]);
    return flow == Flow::Next || flow == Flow::Continue;
  });
  return flow == Flow::Return ? flow : Flow::Next;
}

void Elaborator::iterate(const Expression &sequence, function_ref<bool(const Value &)> step) {
  Value value = evaluate(sequence);
  moveTo(sequence.location);
  if (const auto *range = value.getIf<Progression>()) {
    for (uint64_t i = 0; i < range->count && step((*range)[i]);)
      ++i;
    return;
  }
  for (const Value &item : unpack(value, "what 'for' runs over"))
    if (!step(item))
      return;
}

void Elaborator::executeAssert(const Statement &statement) {
  auto check = [&](const Value &condition) {
    moveTo(statement.location);
    std::optional<Condition> onSizes = getCondition(b, condition);
    if (!onSizes && toTruth(b, condition, "what 'assert' tests"))
      return true;
    std::string message = inLibrary() ? ""
                                      : "the assertion on line " +
                                            nameLine(source, statement.location.line) + " fails";
    if (statement.expressions.size() > 1)
      message += (message.empty() ? "" : ": ") +
                 format(*statement.expressions[1], /*isMessage=*/true).substr(0, 200);
    moveTo(statement.location);
    if (onSizes && b.sizes.need(*onSizes, message))
      return true;
    // The message may speak of sizes by names that the user has never seen.
    SmallVector<std::string> values;
    for (const auto &[name, value] : b.graph.sizes.examples)
      if (inLibrary() && onSizes && (onSizes->lhs - onSizes->rhs).uses(Expr::symbol(name)))
        values.push_back(name + " = " + std::to_string(value));
    fail(values.empty() ? message : message + " (" + llvm::join(values, ", ") + ")");
  };
  // Each part of `0 < N <= 8192 and N % 8 == 0` is asserted, and so needs no value yet.
  for (SmallVector<const Expression *> rest = {statement.expressions[0]}; !rest.empty();) {
    const Expression &part = *rest.pop_back_val();
    if (part.kind == Expression::And)
      rest.append(part.operands.rbegin(), part.operands.rend());
    else
      check(part.kind == Expression::Comparison ? evaluateComparison(part, check) : evaluate(part));
  }
}

Values Elaborator::unpack(const Value &value, const Twine &what) {
  const Tensor *tensor = value.getStrong();
  if (tensor && tensor->pair)
    failPair(*tensor);
  if (!tensor || b.shapeOf(*tensor).empty())
    return toItems(b, value, what);
  Values rows;
  for (int64_t i = 0, count = b.sizes.pin(b.shapeOf(*tensor)[0], what); i < count; ++i) {
    NodeId before = b.size();
    rows.push_back(objects.adopt(shareIndexed(indexTensor(b, *tensor, i), *tensor, i)));
    b.countOperation(before);
  }
  return rows;
}

void Elaborator::assign(const Expression &target, const Value &value) {
  b.spend(1);
  if (target.kind == Expression::Name)
    return bind(target.text, value);
  if (target.kind == Expression::Subscript)
    return assignElements(target, value);
  moveTo(target.location);
  Values items = unpack(hold(value), "what is unpacked");
  size_t names = target.operands.size();
  bool hasStar = llvm::any_of(
      target.operands, [](const Expression *name) { return name->kind == Expression::Starred; });
  if (hasStar ? items.size() + 1 < names : items.size() != names)
    fail("cannot unpack " + describe(b, value) + " into " + counted(names, "name"));
  const Value *next = items.begin();
  for (const Expression *name : target.operands) {
    if (name->kind != Expression::Starred) {
      assign(*name, *next++);
      continue;
    }
    const Value *first = std::exchange(next, next + (items.size() + 1 - names));
    assign((*name)[0], makeSequence(Values(first, next), Sequence::List));
  }
}

} // namespace tcc::frontend
