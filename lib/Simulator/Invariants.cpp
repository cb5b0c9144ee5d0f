// A value varies with the loops whose variables it uses, and with those that write what it reads.

#include "Invariants.h"

namespace tcc::sim {

static uint64_t bitOf(size_t depth) { return uint64_t(1) << std::min<size_t>(depth, 63); }

void Invariants::enter(const kir::For &loop, int64_t trips) {
  if (const Atom *variable = loop.variable.getAtom())
    variables[variable->name] = bitOf(loops.size()) | varies(loop.begin);
  Loop &entered = loops.emplace_back(Loop{std::max<int64_t>(trips, 1)});
  kir::walk(loop.body, [&](const kir::Stmt &stmt) {
    if (const kir::Address *target = getTarget(stmt))
      entered.written.insert(target->array.get());
    if (const auto *call = std::get_if<kir::Call>(&stmt.node))
      for (const kir::Address &address : call->addresses)
        entered.written.insert(address.array.get());
  });
}

void Invariants::define(const kir::Let &let) {
  arrays[let.array.get()] = let.value ? varies(*let.value) : 0;
}

void Invariants::define(const kir::LetIndex &let) {
  if (const Atom *variable = let.variable.getAtom())
    variables[variable->name] = varies(*let.value);
}

Invariants::LoopSet Invariants::varies(const Expr &expr) const {
  LoopSet set = 0;
  expr.walk([&](const AtomRef &atom) { set |= variables.lookup(atom->name); });
  return set;
}

Invariants::LoopSet Invariants::varies(const kir::Address &address) const {
  // Other warps write it.
  if (address.array->space == kir::Array::Shared)
    return ~LoopSet(0);
  LoopSet set = arrays.lookup(address.array.get());
  for (const Expr &index : address.index)
    set |= varies(index);
  for (size_t depth = 0; depth < loops.size(); ++depth)
    set |= loops[depth].written.contains(address.array.get()) ? bitOf(depth) : 0;
  return set;
}

Invariants::LoopSet Invariants::varies(const kir::ValueNode &value) const {
  if (value.kind == kir::ValueNode::Read)
    return varies(value.address);
  if (value.kind == kir::ValueNode::Test)
    return varies(value.condition->lhs) | varies(value.condition->rhs);
  LoopSet set = varies(value.expr);
  for (const kir::Value &operand : value.operands)
    set |= varies(*operand);
  return set;
}

double Invariants::getShare(LoopSet varying) const {
  double share = 1;
  for (size_t depth = 0; depth < loops.size(); ++depth)
    share /= varying & bitOf(depth) ? 1 : double(loops[depth].trips);
  return share;
}

} // namespace tcc::sim
