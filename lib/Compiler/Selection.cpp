// Each probe is compiled as a call of the JIT would be, but for all sizes that the plan is right
// for. The plans are put in order, the choosiest first. Then the one that is missed least is struck
// out, again and again; its probes fall to the next plan that takes them, and the cost model says
// what they lose.

#include "Selection.h"

#include "Probes.h"

#include "tcc/CodeGen/EmitCuda.h"
#include "tcc/Explain/Explain.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/StringMap.h"

#include <cmath>
#include <list>

namespace tcc {

size_t countStatements(const Plan &plan) {
  size_t count = 0;
  for (const kir::Kernel *kernel : plan.getKernels())
    kir::walk(kernel->body, [&](const kir::Stmt &) { ++count; });
  return count;
}

namespace {

/// A loss is the logarithm of a ratio of times. The model cannot tell a smaller one from none.
constexpr double Noise = 0.04;
/// The model makes too little of threads and registers that stay idle. Twice as many of them were
/// measured to cost from nothing to 70%.
constexpr double WasteShare = 0.25;
/// The general plan tests addresses and bounds in registers that the model does not count.
constexpr double LeastGeneralLoss = 0.7;

struct Candidate {
  Plan plan;
  size_t statements;
  llvm::BitVector takes;
  /// By probe.
  std::map<size_t, QuickEstimate> estimates;
  /// What its probes would lose without it, when there were `weighedAmong` candidates.
  double worth = 0;
  size_t weighedAmong = 0;
};

class Selector {
public:
  Selector(ArrayRef<SizeValues> probes, const Plan &general) : probes(probes), general{general} {}

  void propose(const Graph &graph, const CompileOptions &options);
  void strikeOut(Budget budget);
  void dropAdvice();
  std::vector<Plan> takePlans();

private:
  void findTaken(Candidate &candidate) const;
  QuickEstimate estimate(Candidate &candidate, size_t probe) const;
  /// What `probe` loses under the first candidate that takes it, other than `absent`.
  double findLoss(size_t probe, const Candidate *absent = nullptr);
  double findTotalLoss();
  void weigh(Candidate &candidate);

  ArrayRef<SizeValues> probes;
  Candidate general;
  std::list<Candidate> candidates;
  /// Of each probe's own plan.
  std::vector<std::optional<QuickEstimate>> best;
};

/// A plan for an odd `K` is also the best there is for any `K` that is no whole number of vectors.
/// So of its advice only `K % 8 != 0` stays, and not `K % 2 != 0` or `K * M % 8 != 0`.
void loosenOddAdvice(std::vector<Guard> &guards) {
  auto remainderIn = [](const Guard &guard) {
    const bool isOdd = guard.isAdvice && guard.condition.relation == Condition::Ne;
    return isOdd ? guard.condition.lhs.getAtom() : nullptr;
  };
  const std::vector<Guard> all = guards;
  llvm::erase_if(guards, [&](const Guard &guard) {
    const Atom *own = remainderIn(guard);
    return own && llvm::any_of(all, [&](const Guard &other) {
             const Atom *kept = remainderIn(other);
             return kept && kept->lhs.getAtom() && own->lhs.uses(kept->lhs) &&
                    (own->lhs != kept->lhs || own->rhs.getConstant() < kept->rhs.getConstant());
           });
  });
}

Expected<Plan> compileFor(Graph graph, const CompileOptions &options, const SizeValues &probe) {
  graph.sizes.examples.insert(probe.begin(), probe.end());
  graph.sizes.servesOthers = true;
  for (const Symbol &symbol : graph.sizes.symbols)
    graph.sizes.require(less(0, Expr::symbol(symbol.name)));
  for (Buffer &buffer : graph.buffers)
    if (buffer.role != Buffer::Status)
      buffer.alignment = VectorBytes;
  Expected<Plan> plan = compile(std::move(graph), options);
  if (plan) {
    Sizes sizes{.symbols = plan->symbols, .guards = std::move(plan->guards)};
    sizes.dropImpliedGuards();
    plan->guards = std::move(sizes.guards);
    loosenOddAdvice(plan->guards);
  }
  return plan;
}

/// A text that two plans share only if they differ in nothing but their advice.
std::string identify(const Plan &plan) {
  std::string text = printed(plan.workspaceBytes);
  for (const kir::Kernel *kernel : plan.getKernels())
    text += fingerprint(plan, *kernel) + printed(kernel->grid);
  for (const Guard &guard : plan.guards)
    text += guard.isAdvice ? "" : "\n" + printed(guard.condition);
  return text;
}

/// Loosens the advice of `plan` until it takes in that of `twin`.
void mergeAdvice(Plan &plan, const Plan &twin) {
  for (Guard &guard : std::exchange(plan.guards, {})) {
    Condition &own = guard.condition;
    const auto same = llvm::find_if(twin.guards, [&](const Guard &other) {
      return other.isAdvice && other.condition.lhs == own.lhs &&
             other.condition.relation == own.relation;
    });
    if (guard.isAdvice && same == twin.guards.end())
      continue;
    if (guard.isAdvice)
      own.rhs = maxOf(own.rhs, same->condition.rhs);
    plan.guards.push_back(std::move(guard));
  }
}

void Selector::findTaken(Candidate &candidate) const {
  candidate.takes.resize(probes.size());
  for (size_t probe = 0; probe < probes.size(); ++probe)
    candidate.takes[probe] = passes(candidate.plan.guards, probes[probe]);
}

QuickEstimate Selector::estimate(Candidate &candidate, size_t probe) const {
  auto [entry, isNew] = candidate.estimates.try_emplace(probe);
  if (isNew) {
    // The model refuses a launch that no GPU could make, as of too many blocks.
    constexpr QuickEstimate Forever = {1e3, 1};
    const auto found = llvm::expectedToOptional(estimateQuickly(candidate.plan, probes[probe]));
    entry->second = found ? *found : Forever;
  }
  return entry->second;
}

void Selector::propose(const Graph &graph, const CompileOptions &options) {
  llvm::StringMap<Candidate *> known;
  best.resize(probes.size());
  for (size_t probe = 0; probe < probes.size(); ++probe) {
    // What `--schedule` asks for may be impossible at these sizes.
    Expected<Plan> plan = compileFor(graph, options, probes[probe]);
    if (!plan) {
      llvm::consumeError(plan.takeError());
      continue;
    }
    Candidate *&candidate = known[identify(*plan)];
    if (const size_t statements = countStatements(*plan); candidate)
      mergeAdvice(candidate->plan, *plan);
    else
      candidate = &candidates.emplace_back(Candidate{std::move(*plan), statements});
    best[probe] = estimate(*candidate, probe);
  }
  for (Candidate &candidate : candidates)
    findTaken(candidate);
  candidates.sort(
      [](const Candidate &a, const Candidate &b) { return a.takes.count() < b.takes.count(); });
}

double Selector::findLoss(size_t probe, const Candidate *absent) {
  if (!best[probe] || best[probe]->registers == 0)
    return 0;
  auto lossUnder = [&](Candidate &candidate) {
    const QuickEstimate found = estimate(candidate, probe);
    const double waste = std::max(std::log(found.registers / best[probe]->registers), 0.0);
    return std::max(std::log(found.seconds / best[probe]->seconds), 0.0) + WasteShare * waste;
  };
  for (Candidate &candidate : candidates)
    if (&candidate != absent && candidate.takes[probe])
      return std::max(lossUnder(candidate) - Noise, 0.0);
  return std::max(lossUnder(general), LeastGeneralLoss);
}

double Selector::findTotalLoss() {
  double total = 0;
  for (size_t probe = 0; probe < probes.size(); ++probe)
    total += findLoss(probe);
  return total;
}

void Selector::weigh(Candidate &candidate) {
  llvm::BitVector served = candidate.takes;
  for (auto earlier = candidates.begin(); &*earlier != &candidate; ++earlier)
    served.reset(earlier->takes);
  candidate.worth = 0;
  for (size_t probe : served.set_bits())
    candidate.worth += findLoss(probe, &candidate) - findLoss(probe);
  candidate.weighedAmong = candidates.size();
}

void Selector::strikeOut(Budget budget) {
  size_t statements = 0;
  for (Candidate &candidate : candidates) {
    weigh(candidate);
    statements += candidate.statements;
  }
  while (candidates.size() > 1) {
    const auto least = std::ranges::min_element(candidates, {}, [](const Candidate &candidate) {
      return candidate.worth / double(candidate.statements + 1);
    });
    // As others go, a candidate's worth seldom falls. So only the least needs weighing again.
    if (least->weighedAmong != candidates.size()) {
      weigh(*least);
      continue;
    }
    if (least->worth > 2 * Noise && statements <= budget.statements &&
        candidates.size() <= budget.plans)
      return;
    statements -= least->statements;
    candidates.erase(least);
  }
}

/// Advice that no probe needs would only send the calls that break it to the general plan.
void Selector::dropAdvice() {
  double loss = findTotalLoss();
  for (auto it = candidates.rbegin(); it != candidates.rend(); ++it) {
    const bool hasHeir = std::any_of(candidates.rbegin(), it, [&](const Candidate &later) {
      return !it->takes.test(later.takes);
    });
    std::vector<Guard> &guards = it->plan.guards;
    for (size_t i = guards.size(); i-- > 0;) {
      if (!guards[i].isAdvice)
        continue;
      const bool isBound = guards[i].condition.relation != Condition::Ne;
      const std::vector<Guard> before = guards;
      guards.erase(guards.begin() + ptrdiff_t(i));
      findTaken(*it);
      // Where another plan may take those calls, the probes must show a gain.
      if (const double after = findTotalLoss();
          after < loss || (after == loss && !hasHeir && isBound)) {
        loss = after;
      } else {
        guards = before;
        findTaken(*it);
      }
    }
  }
}

std::vector<Plan> Selector::takePlans() {
  std::vector<Plan> plans;
  for (Candidate &candidate : candidates)
    plans.push_back(std::move(candidate.plan));
  return plans;
}

} // namespace

std::vector<Plan> selectPlans(const Graph &graph, const CompileOptions &options,
                              ArrayRef<SizeValues> probes, const Plan &general, Budget budget) {
  Selector selector(probes, general);
  selector.propose(graph, options);
  selector.strikeOut(budget);
  selector.dropAdvice();
  selector.strikeOut(budget);
  return selector.takePlans();
}

} // namespace tcc
