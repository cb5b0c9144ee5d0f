// Queries on fused groups, their printer and their verifier.

#include "tcc/Fusion/Group.h"

#include "llvm/ADT/DenseMap.h"

namespace tcc {

SmallVector<TermRef> valuesOf(ArrayRef<Store> stores) {
  SmallVector<TermRef> values;
  for (const Store &store : stores)
    values.push_back(store.value);
  return values;
}

const Expr &Group::getExtent(Axis axis) const {
  const Expr *const extents[AxisCount] = {&batch, &rows, &columns, &depth, &parts};
  return *extents[static_cast<unsigned>(axis)];
}

SmallVector<TermRef> Group::getTerms() const { return collect(getStoredValues()); }

SmallVector<TermRef> Group::getTerms(Term::Kind wanted) const {
  SmallVector<TermRef> terms = getTerms();
  llvm::erase_if(terms, [&](TermRef term) { return term->kind != wanted; });
  return terms;
}

bool Group::needsOnePass() const {
  return llvm::all_of(stores, [](const Store &store) {
    return store.value->passes <= (store.columns == 1 ? 1U : 0U);
  });
}

SmallVector<Expr, 2> Group::getColumnExtents() const {
  SmallVector<Expr, 2> extents;
  auto note = [&](const Expr &extent) {
    if (extent != 1 && !llvm::is_contained(extents, extent))
      extents.push_back(extent);
  };
  for (TermRef reduce : getTerms(Term::Reduce))
    note(reduce->expr);
  for (const Store &store : stores)
    note(store.columns);
  return extents;
}

unsigned FusedProgram::addWorkspace(const Twine &wish, DType type, Shape shape) {
  std::string unique = (wish + "_" + Twine(buffers.size())).str();
  buffers.push_back(Buffer::dense(unique, Buffer::Workspace, type, std::move(shape)));
  return buffers.size() - 1;
}

static void printHead(raw_ostream &os, const Term &term, const FusedProgram &program) {
  switch (term.kind) {
  case Term::Constant:
    os << "constant " << term.value;
    break;
  case Term::Position:
    os << "position " << term.expr;
    break;
  case Term::Test:
    os << "test";
    break;
  case Term::Load:
    os << "load " << program.buffers[term.buffer].name << '[' << term.expr << ']';
    break;
  case Term::Lookup:
    os << "lookup " << term.expr << " =";
    break;
  case Term::Apply:
    os << nameOf(term.op) << (term.approximate ? ".approx" : "");
    break;
  case Term::Cast:
    os << "cast";
    break;
  case Term::Reduce:
    os << nameOf(term.reducer) << " over col < " << term.expr << " of";
    break;
  case Term::ReduceRows:
    os << nameOf(term.reducer) << " over row of";
    break;
  case Term::Contract:
    os << "contract";
    break;
  case Term::Attend:
    os << "attend over " << term.expr << " keys";
    break;
  }
}

void print(raw_ostream &os, const Group &group, const FusedProgram &program) {
  constexpr const char *Kinds[] = {"pointwise", "reduction", "matmul", "attention"};
  os << Kinds[group.kind];
  for (auto [name, extent] : {std::pair("batch", &group.batch),
                              {"rows", &group.rows},
                              {"columns", &group.columns},
                              {"depth", &group.depth},
                              {"keys", &group.keys},
                              {"parts", &group.parts}})
    if (*extent != 1)
      os << ' ' << name << '=' << *extent;
  os << " {\n";

  llvm::DenseMap<TermRef, unsigned> numbers;
  for (TermRef term : group.getTerms()) {
    unsigned number = numbers.size();
    numbers[term] = number;
    os << "  %" << number << ": " << nameOf(term->type) << " = ";
    printHead(os, *term, program);
    for (TermRef operand : term->operands)
      if (operand->kind != Term::Lookup)
        os << " %" << numbers[operand];
    for (const Condition &condition : term->conditions)
      os << " if " << condition;
    os << '\n';
  }
  for (const Store &store : group.stores)
    os << "  " << (store.accumulates ? "accumulate " : "store ")
       << program.buffers[store.buffer].name << '[' << store.offset << "] = %"
       << numbers[store.value] << '\n';
  for (const std::string &reason : group.notFused)
    os << "  # " << reason << '\n';
  os << "}\n";
}

raw_ostream &operator<<(raw_ostream &os, const FusedProgram &program) {
  for (const Buffer &buffer : program.buffers)
    if (buffer.role == Buffer::Workspace)
      os << "workspace " << buffer << '\n';
  for (const Group &group : program.groups)
    print(os, group, program);
  return os;
}

static const char *findFault(const Group &group, const FusedProgram &program,
                             const std::vector<bool> &written) {
  for (TermRef term : group.getTerms()) {
    if (term->kind == Term::Load && !written[term->buffer])
      return "loads a buffer that no earlier group stores";
    if (!term->expr.isValid())
      return "has an index that overflows";
    if (isFold(term) && group.kind != Group::Attention &&
        (term->kind == Term::Attend ||
         group.kind != (term->kind == Term::Contract ? Group::Matmul : Group::Reduction)))
      return "holds a fold of another kind";
  }
  for (const Store &store : group.stores) {
    if (store.value->type != program.buffers[store.buffer].type)
      return "stores a value of another type than its buffer's";
    if (store.value->variesWith(Axis::Depth) ||
        (group.kind == Group::Pointwise && store.value->variesWith(Axis::Row)) ||
        (group.kind != Group::Matmul && store.columns == 1 &&
         store.value->variesWith(Axis::Column)))
      return "stores a value with an unbound axis";
  }
  return nullptr;
}

llvm::Error verify(const FusedProgram &program) {
  std::vector<bool> written;
  for (const Buffer &buffer : program.buffers)
    written.push_back(buffer.role == Buffer::Input || buffer.role == Buffer::ScalarInput ||
                      elementCount(buffer.shape) == 0);
  for (const Group &group : program.groups) {
    if (const char *fault = findFault(group, program, written))
      return makeError("internal error: fused group " + Twine(&group - program.groups.data()) +
                       " " + fault);
    for (const Store &store : group.stores)
      written[store.buffer] = true;
  }
  if (llvm::is_contained(written, false))
    return makeError("internal error: no fused group stores one of the buffers");
  return llvm::Error::success();
}

} // namespace tcc
