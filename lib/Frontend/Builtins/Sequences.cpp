// Python's tuples, lists, ranges, dicts and strings, and the operators on values of any kind.

#include "../Limits.h"
#include "../Paths.h"
#include "Builtins.h"

namespace tcc::frontend {

static Progression progression(int64_t start, int64_t stop, int64_t step) {
  if (step == 0)
    fail("a step must not be 0");
  if (step > 0 ? stop <= start : stop >= start)
    return {start, step, 0};
  uint64_t distance = step > 0 ? uint64_t(stop) - start : uint64_t(start) - stop;
  return {start, step, (distance - 1) / (step > 0 ? step : 0 - uint64_t(step)) + 1};
}

static Value range(const Call &call) {
  auto bound = [&](unsigned i) { return toInteger(call.b, call[i], "range"); };
  int64_t start = bound(0), stop = call[1].isNone() ? std::exchange(start, 0) : bound(1);
  return progression(start, stop, bound(2));
}

static Value sliceItems(GraphBuilder &b, ArrayRef<Value> items, const Sequence &slice,
                        Sequence::Kind kind) {
  int64_t size = items.size();
  int64_t step = slice.items[2].isNone() ? 1 : toInteger(b, slice.items[2], "the step of a slice");
  int64_t least = step < 0 ? -1 : 0, most = size + least;
  auto bound = [&](const Value &value, bool isStart) {
    if (value.isNone())
      return isStart == (step > 0) ? least : most;
    int64_t index = toInteger(b, value, "the bound of a slice");
    return std::clamp(index < 0 ? index + size : index, least, most);
  };
  int64_t start = bound(slice.items[0], /*isStart=*/true);
  Progression indices = progression(start, bound(slice.items[1], /*isStart=*/false), step);
  b.spend(3 * indices.count);
  Values picked;
  for (uint64_t i = 0; i < indices.count; ++i)
    picked.push_back(items[indices[i]]);
  return makeSequence(std::move(picked), kind);
}

Value indexSequence(GraphBuilder &b, const Value &sequence, const Value &key) {
  const Sequence *whole = sequence.getSequence();
  if (!whole)
    return indexSequence(b, makeSequence(toItems(b, sequence, "what is indexed")), key);
  if (const Sequence *slice = key.getSlice())
    return sliceItems(b, whole->items, *slice, whole->kind);
  int64_t size = whole->items.size();
  int64_t index = key.is<bool>() ? *key.getIf<bool>() : toInteger(b, key, "an index");
  if (index >= size && !whole->path.empty())
    fail("'" + whole->path + "." + Twine(index) + "' is missing",
         "'" + whole->path + "' has " + counted(size, "item"));
  if (index < -size || index >= size)
    fail("index " + Twine(index) + " is out of range for " + describe(b, sequence));
  return whole->items[index < 0 ? index + size : index];
}

Value lookUp(GraphBuilder &b, const Dict &dict, const Value &key) {
  StringRef name = toKey(b, key);
  if (const Value *value = dict.find(name))
    return *value;
  if (std::optional<Value> branch = findBranch(b, dict, name))
    return *branch;
  if (!dict.path.empty())
    fail("'" + dict.path + "." + name + "' is missing", suggest(name, dict.keys));
  fail("the dict has no key \"" + name + "\"", suggest(name, dict.keys));
}

static bool areEqual(GraphBuilder &b, const Value &x, const Value &y) {
  b.spend(1);
  if (x.getType() && y.getType())
    return toTruth(b, applyOp(b, Op::Eq, {x, y}, "'=='"), "a comparison of items");
  if (!x.hasSameKind(y))
    return false;
  if (const Sequence *p = x.getSequence(), *q = y.getSequence(); p && q)
    return p->kind == q->kind &&
           std::equal(p->items.begin(), p->items.end(), q->items.begin(), q->items.end(),
                      [&](const Value &u, const Value &v) { return areEqual(b, u, v); });
  if (const Dict *p = x.getDict(), *q = y.getDict(); p || q)
    return p && q && p->keys.size() == q->keys.size() && llvm::all_of(p->keys, [&](StringRef key) {
             return q->find(toKey(b, key)) && areEqual(b, *p->find(key), *q->find(key));
           });
  if (x.is<Progression>())
    return areEqual(b, makeSequence(toItems(b, x, "")), makeSequence(toItems(b, y, "")));
  if (const auto *text = x.getIf<StringRef>()) {
    b.spendOn(*text);
    return *text == *y.getIf<StringRef>();
  }
  if (const auto *type = x.getIf<DType>())
    return *type == *y.getIf<DType>();
  if (const auto *function = x.getIf<const Function *>())
    return *function == *y.getIf<const Function *>();
  return true; // None, or '...'.
}

static bool areIdentical(GraphBuilder &b, const Value &x, const Value &y) {
  if (x.is<Varying>() || y.is<Varying>())
    return x.getType() == y.getType() && !x.is<Tensor>() && !y.is<Tensor>() && areEqual(b, x, y);
  if (!x.hasSameKind(y))
    return false;
  const auto *tensor = x.getIf<Tensor>();
  return tensor ? tensor->node == y.getIf<Tensor>()->node : areEqual(b, x, y);
}

static bool contains(GraphBuilder &b, const Value &whole, const Value &part) {
  if (const Dict *dict = whole.getDict())
    return part.is<StringRef>() &&
           (dict->find(toKey(b, part)) || findBranch(b, *dict, toKey(b, part)));
  if (const auto *text = whole.getIf<StringRef>(), *piece = part.getIf<StringRef>();
      text && piece) {
    b.spend(text->size() * (1 + piece->size()) / 32);
    return text->contains(*piece);
  }
  return llvm::any_of(toItems(b, whole, "the right side of 'in'"),
                      [&](const Value &item) { return areEqual(b, part, item); });
}

static Value mergeDicts(GraphBuilder &b, const Dict &first, const Dict &second) {
  std::vector<StringRef> keys;
  Values values;
  for (const Dict *dict : {&first, &second}) {
    b.spend(32 + 16 * dict->keys.size());
    for (StringRef key : dict->keys)
      keys.push_back(toKey(b, key));
    llvm::append_range(values, dict->items);
  }
  return makeDict(keys, values);
}

/// `+` of two sequences or strings, `*` of a sequence and a count, or `|` of two dicts.
static std::optional<Value> combineSequences(GraphBuilder &b, Op op, const Value &left,
                                             const Value &right) {
  if (op == Op::Add && left.is<StringRef>() && right.is<StringRef>())
    return b.keep((*left.getIf<StringRef>() + *right.getIf<StringRef>()).str());
  if (op == Op::Or && left.getDict() && right.getDict())
    return mergeDicts(b, *left.getDict(), *right.getDict());
  const Sequence *p = left.getSequence(), *q = right.getSequence();
  if (op == Op::Add && p && q) {
    Values items = toItems(b, left, "");
    llvm::append_range(items, toItems(b, right, ""));
    return makeSequence(std::move(items), p->kind);
  }
  const Value &count = p ? right : left;
  const Sequence *part = p ? p : q;
  if (op != Op::Mul || !part || (!count.getSize() && !count.is<Varying>()))
    return std::nullopt;
  uint64_t times = std::max<int64_t>(toInteger(b, count, "repeating a sequence"), 0);
  if (part->items.empty())
    times = 0;
  else if (times > MaxItems / part->items.size())
    fail(ItemsMessage);
  b.spend(times * part->items.size());
  Values items;
  while (times-- > 0)
    llvm::append_range(items, part->items);
  return makeSequence(std::move(items), part->kind);
}

Value applyOperator(GraphBuilder &b, const Operator &op, const Value &left, const Value &right) {
  switch (op.kind) {
  case Operator::Matmul:
    return matmul(b, left, right);
  case Operator::Is:
  case Operator::IsNot:
    return areIdentical(b, left, right) == (op.kind == Operator::Is);
  case Operator::In:
  case Operator::NotIn:
    return contains(b, right, left) == (op.kind == Operator::In);
  case Operator::Elementwise:
    break;
  }
  // A long loop at compile time is mostly this.
  const auto *x = left.getIf<int64_t>(), *y = right.getIf<int64_t>();
  if (x && y && op.op != Op::Div && op.op != Op::Pow)
    return foldIntegers(op.op, *x, *y);
  if (!left.getType() || !right.getType()) {
    if (op.op == Op::Eq || op.op == Op::Ne)
      return areEqual(b, left, right) == (op.op == Op::Eq);
    if (std::optional<Value> sequence = combineSequences(b, op.op, left, right))
      return *sequence;
  }
  return applyOp(b, op.op, {left, right}, "'" + op.spelling + "'");
}

static Value length(const Call &call) {
  if (const Tensor *x = call[0].getStrong(); x && !call.b.shapeOf(*x).empty())
    return call.b.shapeOf(*x)[0];
  const Sequence *sequence = call[0].getDict() ? call[0].getDict() : call[0].getSequence();
  return int64_t(sequence ? sequence->items.size() : call.items(0).size());
}

static Value truncate(const Call &call) {
  if (call[0].getStrong())
    fail("TX has no 'int' of a tensor", "write 'x.to(i32)'");
  if (call[0].getSize())
    return call[0];
  if (const auto *varying = call[0].getIf<Varying>())
    return call.b.varyings.truncate(*varying, DType::I64);
  Scalar number = toNumber(call.b, call[0], "int");
  if (!(number.real >= -0x1p63 && number.real < 0x1p63))
    fail(IntegerMessage);
  return castTo(number, DType::I64);
}

static Value zipColumns(GraphBuilder &b, ArrayRef<Value> sequences) {
  SmallVector<Values, 2> columns;
  size_t count = sequences.empty() ? 0 : MaxItems;
  for (const Value &sequence : sequences)
    count = std::min(count, columns.emplace_back(toItems(b, sequence, "what is iterated")).size());
  b.spend(8 * count);
  Values rows;
  for (size_t i = 0; i < count; ++i) {
    Values row;
    for (const Values &column : columns)
      row.push_back(column[i]);
    rows.push_back(makeSequence(std::move(row)));
  }
  return makeSequence(std::move(rows), Sequence::List);
}

std::optional<Value> reduceItems(const Call &call, Op op) {
  if (!call[0].getSequence() && !call[0].is<Progression>())
    return std::nullopt;
  GraphBuilder &b = call.b;
  const Values items = call.items(0);
  const bool isExtreme = op == Op::Max || op == Op::Min, isLogical = op == Op::And || op == Op::Or;
  // Python's `sum` takes a start where NumPy's takes an axis. The two agree on 0.
  const bool hasStart = op == Op::Add && !call[1].isNone() && !call[1].is<int64_t>();
  for (unsigned i = 1 + (isExtreme || hasStart); i < call.arguments.size(); ++i)
    if (call[i].getStrong() || toTruth(b, call[i], call.what(i)) ||
        (isExtreme && call[i].getSize()))
      fail(call.name() + " of a list takes no '" + call.function.parameters[i].name + "'",
           "'stack' makes one tensor of several");
  if (isLogical) {
    const bool decisive = op == Op::Or;
    return decisive == llvm::any_of(items, [&](const Value &item) {
             return toTruth(b, item, "each item of " + call.name()) == decisive;
           });
  }
  if (isExtreme && items.empty())
    fail(call.name() + " of nothing has no value: the list is empty");

  // An integer start would be an operation more, but it is what makes bools count.
  const bool needsStart = items.empty() || (!isExtreme && items[0].getType() == DType::Bool);
  Value result = hasStart ? call[1] : needsStart ? Value(int64_t(op == Op::Mul)) : items[0];
  for (const Value &item : items) {
    if (isExtreme && item.getStrong() && !b.shapeOf(*item.getStrong()).empty())
      fail(call.name() + " of a list of tensors is ambiguous",
           "write '" + call.name() + "(stack(items), axis=0)' to compare elementwise");
    if (&item == items.begin() && !hasStart && !needsStart)
      continue;
    const NodeId before = b.size();
    b.spend(2);
    result = applyOperator(b, {Operator::Elementwise, op, call.name()}, result, item);
    b.countOperation(before);
  }
  return result;
}

/// `startswith` or `endswith`, of one string or a tuple of them.
static Value hasAffix(const Call &call, bool atEnd) {
  StringRef text = *call[0].getIf<StringRef>();
  return llvm::any_of(toOneOrMore(call.b, call[1]), [&](const Value &affix) {
    const auto *piece = affix.getIf<StringRef>();
    if (!piece)
      failKind(call.b, affix, "what a string starts or ends with", "a string");
    call.b.spendOn(*piece);
    return (atEnd ? text.take_back(piece->size()) : text.take_front(piece->size())) == *piece;
  });
}

void addSequences(Builtins &builtins) {
  builtins["range"] = range;
  builtins["len"] = length;
  builtins["_is_sequence"] = [](const Call &call) { return call[0].getSequence() != nullptr; };
  builtins["_with_items"] = [](const Call &call) {
    return withItems(*call[0].getContainer(), call.items(1));
  };
  builtins["_is_dict"] = [](const Call &call) { return call[0].getDict() != nullptr; };
  builtins["_is_text"] = [](const Call &call) { return call[0].is<StringRef>(); };
  builtins["_str_startswith"] = [](const Call &call) { return hasAffix(call, /*atEnd=*/false); };
  builtins["_str_endswith"] = [](const Call &call) { return hasAffix(call, /*atEnd=*/true); };
  builtins["int"] = truncate;
  builtins["tuple"] = [](const Call &call) { return makeSequence(call.items(0)); };
  builtins["zip"] = [](const Call &call) { return zipColumns(call.b, call.items(0)); };
}

} // namespace tcc::frontend
