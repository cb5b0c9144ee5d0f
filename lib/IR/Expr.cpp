// The polynomial form of Expr: construction, order, ring arithmetic, substitution and printing.

#include "ExprDetail.h"

#include "llvm/Support/MathExtras.h"

namespace tcc {

using namespace detail;

/// What it costs, in the meter's steps, to allocate an Expr and to copy one of its factors.
constexpr size_t StepsPerExpr = 8, StepsPerFactor = 2;

static size_t stepsToRead(const Atom &atom) { return 1 + atom.name.size() / 64; }

static int compareAtoms(const Atom &a, const Atom &b) {
  if (&a == &b)
    return 0;
  meterSteps(stepsToRead(a));
  if (a.kind != b.kind)
    return a.kind < b.kind ? -1 : 1;
  if (int order = a.name.compare(b.name))
    return order;
  if (int order = compare(a.lhs, b.lhs))
    return order;
  return compare(a.rhs, b.rhs);
}

static int compareFactors(const Monomial &a, const Monomial &b) {
  for (auto [x, y] : llvm::zip(a.factors, b.factors))
    if (int order = compareAtoms(*x, *y))
      return order;
  // The longer product comes first, so that `i * N + j` prints in that order.
  return static_cast<int>(b.factors.size()) - static_cast<int>(a.factors.size());
}

int compare(const Expr &a, const Expr &b) {
  if (a.getTerms().size() != b.getTerms().size())
    return a.getTerms().size() < b.getTerms().size() ? -1 : 1;
  if (a.getTerms().data() != b.getTerms().data()) {
    for (auto [x, y] : llvm::zip(a.getTerms(), b.getTerms())) {
      if (int order = compareFactors(x, y))
        return order;
      if (x.coefficient != y.coefficient)
        return x.coefficient < y.coefficient ? -1 : 1;
    }
  }
  if (a.getOffset() != b.getOffset())
    return a.getOffset() < b.getOffset() ? -1 : 1;
  return static_cast<int>(a.isValid()) - static_cast<int>(b.isValid());
}

bool Atom::operator==(const Atom &other) const {
  return hash == other.hash && compareAtoms(*this, other) == 0;
}

bool Expr::operator==(const Expr &other) const {
  meterSteps(1);
  return compare(*this, other) == 0;
}

llvm::hash_code hash_value(const Expr &expr) { // NOLINT(readability-identifier-naming)
  llvm::hash_code hash = llvm::hash_value(expr.getOffset());
  for (const Monomial &term : expr.getTerms())
    for (const AtomRef &factor : term.factors) {
      meterSteps(1);
      hash = llvm::hash_combine(hash, term.coefficient, factor->hash);
    }
  return hash;
}

Expr::Expr(AtomRef atom)
    : terms(std::make_shared<std::vector<Monomial>>(1, Monomial{1, {std::move(atom)}})) {
  meterSteps(StepsPerExpr);
}

Expr detail::makeAtom(Atom::Kind kind, StringRef name, Expr lhs, Expr rhs) {
  if (!lhs.isValid() || !rhs.isValid())
    return Expr::invalid();
  meterSteps(StepsPerExpr + name.size() / 8);
  size_t hash = llvm::hash_combine(kind, name, lhs, rhs);
  Atom atom{kind, name.str(), std::move(lhs), std::move(rhs), {}, hash};
  atom.range = computeRange(atom);
  return Expr(std::make_shared<const Atom>(std::move(atom)));
}

Expr Expr::symbol(StringRef name) { return makeAtom(Atom::Symbol, name, 0, 0); }

Expr Expr::variable(StringRef name, Expr min, Expr max) {
  return makeAtom(Atom::Variable, name, std::move(min), std::move(max));
}

Expr Expr::index(StringRef name, const Expr &extent) { return variable(name, 0, extent - 1); }

Expr Expr::invalid() {
  Expr result;
  result.valid = false;
  return result;
}

Expr Expr::sum(std::vector<Monomial> terms, int64_t offset) {
  meterSteps(StepsPerExpr);
  auto atomPrecedes = [](const AtomRef &a, const AtomRef &b) { return compareAtoms(*a, *b) < 0; };
  for (Monomial &term : terms) {
    meterSteps(StepsPerFactor * (1 + term.factors.size()));
    if (!llvm::is_sorted(term.factors, atomPrecedes))
      llvm::sort(term.factors, atomPrecedes);
  }
  auto precedes = [](const Monomial &a, const Monomial &b) { return compareFactors(a, b) < 0; };
  if (!llvm::is_sorted(terms, precedes))
    llvm::sort(terms, precedes);

  // Like terms are gathered in the first of them, and the constant ones in the offset.
  Monomial *first = nullptr;
  for (Monomial &term : terms) {
    if (!term.factors.empty() && (!first || compareFactors(*first, term) != 0)) {
      first = &term;
      continue;
    }
    int64_t &total = term.factors.empty() ? offset : first->coefficient;
    if (llvm::AddOverflow(total, std::exchange(term.coefficient, 0), total))
      return invalid();
  }
  llvm::erase_if(terms, [](const Monomial &term) { return term.coefficient == 0; });

  Expr result(offset);
  if (!terms.empty())
    result.terms = std::make_shared<std::vector<Monomial>>(std::move(terms));
  return result;
}

Expr Expr::plus(int64_t constant) const {
  Expr result = *this;
  return valid && !llvm::AddOverflow(offset, constant, result.offset) ? result : invalid();
}

std::optional<int64_t> Expr::getConstant() const {
  return terms || !valid ? std::nullopt : std::optional(offset);
}

ArrayRef<Monomial> Expr::getTerms() const {
  return terms ? ArrayRef<Monomial>(*terms) : ArrayRef<Monomial>();
}

const Atom *Expr::getAtom() const {
  if (offset != 0 || getTerms().size() != 1)
    return nullptr;
  const Monomial &term = terms->front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

Expr detail::toExpr(const Monomial &term) { return Expr::sum({term}, 0); }

Expr detail::cofactor(const Monomial &term, size_t position) {
  Monomial rest = term;
  rest.factors.erase(rest.factors.begin() + position);
  return toExpr(rest);
}

bool detail::containsTerms(const Expr &whole, const Expr &part) {
  return llvm::all_of(part.getTerms(), [&](const Monomial &wanted) {
    return llvm::any_of(whole.getTerms(), [&](const Monomial &term) {
      return term.coefficient == wanted.coefficient && compareFactors(term, wanted) == 0;
    });
  });
}

/// The terms of `expr`, with its offset as one that has no factors.
static std::vector<Monomial> allTerms(const Expr &expr) {
  std::vector<Monomial> terms = expr.getTerms().vec();
  if (expr.getOffset() != 0)
    terms.push_back({expr.getOffset(), {}});
  return terms;
}

Expr detail::addScaled(const Expr &a, const Expr &b, int64_t scale) {
  meterSteps(2);
  if (!a.isValid() || !b.isValid())
    return Expr::invalid();
  int64_t offset = 0;
  if (llvm::MulOverflow(b.getOffset(), scale, offset))
    return Expr::invalid();
  if (b.getTerms().empty() || scale == 0)
    return a.plus(offset);
  if (a.getTerms().empty() && scale == 1)
    return b.plus(a.getOffset());
  std::vector<Monomial> terms;
  terms.reserve(a.getTerms().size() + b.getTerms().size());
  // Merged in order, so that `sum` has nothing to sort.
  ArrayRef<Monomial> rest = a.getTerms();
  for (const Monomial &term : b.getTerms()) {
    for (; !rest.empty() && compareFactors(rest.front(), term) <= 0; rest = rest.drop_front())
      terms.push_back(rest.front());
    if (llvm::MulOverflow(term.coefficient, scale, terms.emplace_back(term).coefficient))
      return Expr::invalid();
  }
  llvm::append_range(terms, rest);
  return Expr::sum(std::move(terms), a.getOffset()).plus(offset);
}

Expr operator+(const Expr &a, const Expr &b) { return a == 0 ? b : joinDigits(addScaled(a, b, 1)); }
Expr operator-(const Expr &a, const Expr &b) { return joinDigits(addScaled(a, b, -1)); }
Expr operator-(const Expr &a) { return addScaled(0, a, -1); }

Expr operator*(const Expr &a, const Expr &b) {
  // Beyond these a size is no tensor's, and expanding it further would take exponential time.
  constexpr size_t MaxTerms = 4096, MaxDegree = 64;
  if (!a.isValid() || !b.isValid() || a.getTerms().size() * b.getTerms().size() > MaxTerms)
    return Expr::invalid();
  if (std::optional<int64_t> scale = a.getConstant())
    return addScaled(0, b, *scale);
  if (std::optional<int64_t> scale = b.getConstant())
    return addScaled(0, a, *scale);
  std::vector<Monomial> terms, right = allTerms(b);
  for (const Monomial &x : allTerms(a)) {
    for (const Monomial &y : right) {
      Monomial &product = terms.emplace_back(x);
      product.factors.append(y.factors);
      if (llvm::MulOverflow(x.coefficient, y.coefficient, product.coefficient) ||
          product.factors.size() > MaxDegree)
        return Expr::invalid();
    }
  }
  return Expr::sum(std::move(terms), 0);
}

Expr &Expr::operator+=(const Expr &other) { return *this = *this + other; }
Expr &Expr::operator*=(const Expr &other) { return *this = *this * other; }

void Expr::walk(function_ref<void(const AtomRef &)> visit) const {
  for (const Monomial &term : getTerms()) {
    for (const AtomRef &factor : term.factors) {
      if (!factor->isLeaf()) {
        factor->lhs.walk(visit);
        factor->rhs.walk(visit);
      }
      meterSteps(stepsToRead(*factor));
      visit(factor);
    }
  }
}

bool Expr::uses(const Expr &leaf) const {
  const Atom *wanted = leaf.getAtom();
  bool found = false;
  if (wanted)
    walk([&](const AtomRef &atom) { found = found || *atom == *wanted; });
  return found;
}

using Replacer = function_ref<std::optional<Expr>(const AtomRef &)>;

/// The atom after substitution, or nothing if that leaves it as it is.
static std::optional<Expr> substituteAtom(const AtomRef &atom, Replacer replace) {
  meterSteps(4);
  if (atom->isLeaf())
    if (std::optional<Expr> replacement = replace(atom))
      return replacement;
  Expr lhs = atom->lhs.substitute(replace), rhs = atom->rhs.substitute(replace);
  if (lhs == atom->lhs && rhs == atom->rhs)
    return std::nullopt;
  switch (atom->kind) {
  case Atom::Div:
    return floorDiv(lhs, rhs);
  case Atom::Mod:
    return floorMod(lhs, rhs);
  case Atom::Min:
    return minOf(lhs, rhs);
  case Atom::Max:
    return maxOf(lhs, rhs);
  default:
    return lhs == rhs ? lhs : Expr::variable(atom->name, lhs, rhs);
  }
}

Expr Expr::substitute(Replacer replace) const {
  SmallVector<std::optional<Expr>, 8> replacements;
  for (const Monomial &term : getTerms())
    for (const AtomRef &factor : term.factors)
      replacements.push_back(substituteAtom(factor, replace));
  if (llvm::none_of(replacements, std::mem_fn(&std::optional<Expr>::has_value)))
    return *this;

  Expr result = offset;
  const std::optional<Expr> *replacement = replacements.begin();
  for (const Monomial &term : getTerms()) {
    Expr product = 1;
    for (const AtomRef &factor : term.factors) {
      product *= *replacement ? **replacement : Expr(factor);
      ++replacement;
    }
    result = addScaled(result, product, term.coefficient);
  }
  return joinDigits(result);
}

Expr Expr::substitute(ArrayRef<Expr> leaves, ArrayRef<Expr> replacements) const {
  return substitute([&](const AtomRef &atom) -> std::optional<Expr> {
    for (auto [leaf, replacement] : llvm::zip(leaves, replacements))
      if (leaf.getAtom() && *leaf.getAtom() == *atom)
        return replacement;
    return std::nullopt;
  });
}

using LeafValues = function_ref<std::optional<int64_t>(const Atom &)>;

static std::optional<int64_t> evaluateAtom(const Atom &atom, LeafValues leaf) {
  meterSteps(2 * stepsToRead(atom));
  if (atom.isLeaf())
    return leaf(atom);
  std::optional<int64_t> a = atom.lhs.evaluate(leaf), b = atom.rhs.evaluate(leaf);
  if (!a || !b || (*a == INT64_MIN && *b == -1))
    return std::nullopt;
  switch (atom.kind) {
  case Atom::Div:
    return divideFloor(*a, *b);
  case Atom::Mod:
    return moduloFloor(*a, *b);
  case Atom::Min:
    return std::min(*a, *b);
  default:
    return std::max(*a, *b);
  }
}

std::optional<int64_t> Expr::evaluate(LeafValues leaf) const {
  int64_t total = offset;
  for (const Monomial &term : getTerms()) {
    int64_t product = term.coefficient;
    for (const AtomRef &factor : term.factors) {
      std::optional<int64_t> value = evaluateAtom(*factor, leaf);
      if (!value || llvm::MulOverflow(product, *value, product))
        return std::nullopt;
    }
    if (llvm::AddOverflow(total, product, total))
      return std::nullopt;
  }
  return valid ? std::optional(total) : std::nullopt;
}

static void printAtom(raw_ostream &os, const Atom &atom, bool inProduct) {
  meterSteps(StepsPerExpr * stepsToRead(atom));
  auto operand = [](const Expr &expr) {
    bool plain = expr.getConstant() || (expr.getAtom() && expr.getAtom()->isLeaf());
    return plain ? printed(expr) : "(" + printed(expr) + ")";
  };
  if (atom.isLeaf())
    os << atom.name;
  else if (atom.kind == Atom::Min || atom.kind == Atom::Max)
    os << (atom.kind == Atom::Min ? "min(" : "max(") << atom.lhs << ", " << atom.rhs << ")";
  else
    os << (inProduct ? "(" : "") << operand(atom.lhs) << (atom.kind == Atom::Div ? " // " : " % ")
       << operand(atom.rhs) << (inProduct ? ")" : "");
}

raw_ostream &operator<<(raw_ostream &os, const Expr &expr) {
  if (!expr.isValid())
    return os << "<overflow>";
  std::vector<Monomial> terms = allTerms(expr);
  if (terms.empty())
    return os << 0;
  // `5 - N` reads better than `-N + 5`.
  const auto positive = llvm::find_if(terms, [](const Monomial &t) { return t.coefficient > 0; });
  if (positive != terms.end())
    std::rotate(terms.begin(), positive, positive + 1);
  for (const Monomial &term : terms) {
    bool first = &term == &terms.front(), negative = term.coefficient < 0;
    os << (first ? (negative ? "-" : "") : (negative ? " - " : " + "));
    auto magnitude = static_cast<uint64_t>(term.coefficient);
    magnitude = negative ? -magnitude : magnitude;
    StringRef separator;
    if (magnitude != 1 || term.factors.empty()) {
      os << magnitude;
      separator = " * ";
    }
    for (const AtomRef &factor : term.factors) {
      os << separator;
      printAtom(os, *factor, magnitude != 1 || term.factors.size() > 1 || (first && negative));
      separator = " * ";
    }
  }
  return os;
}

} // namespace tcc
