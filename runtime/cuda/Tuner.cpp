// One group at a time, it climbs from the default schedule: it times the neighbours that the cost
// model likes best, moves to the fastest, and looks round again. A GPU's clock drifts as it warms,
// so a winner must also beat the default when the two are timed in turns.

#include "cuda/Tuner.h"

#include "Candidates.h"
#include "Failure.h"
#include "SlowWork.h"
#include "cuda/Referee.h"
#include "tcc/Explain/Explain.h"

#include "llvm/Support/FormatVariadic.h"

#include <thread>

namespace tcc::rt {

namespace {

/// For each group: no round starts that would end later, and no more schedules are timed.
constexpr std::chrono::seconds SearchTime(5);
constexpr size_t MostTimed = 48;
/// How much slower than the best the cost model may find a schedule that is still timed.
constexpr double MostDoubt = 1.5;
/// A smaller gain is within the noise.
constexpr double LeastGain = 1.02;
constexpr double SecondsForEach = 0.03;

class Tuner {
public:
  /// The call describes its results.
  Tuner(const Call &call, const NumberProgram &numbers, const Graph &graph,
        const CompileOptions &options, Context &context, CacheCounters &counters)
      : call(call), numbers(numbers), graph(graph), options(options), context(context),
        counters(counters), standard(compileAndLoad(call, graph, options, context, counters)),
        standIns(call, graph.buffers, context), standardPlayer(play(standard)),
        referee(standIns, graph, standardPlayer, stopwatch.getStream()) {}

  /// Fills in the entry's schedule and result.
  void run(TuningEntry &entry);

private:
  struct Times {
    double standard, other;
  };

  Replayer play(const LoadedPlan &loaded) { return {standIns, numbers, loaded, stopwatch}; }
  std::optional<LoadedPlan> load(const Plan &plan);
  std::optional<double> checkAndTime(const Candidate &candidate);
  Times timeInTurns(ArrayRef<size_t> standardSteps, Replayer &other, ArrayRef<size_t> steps);
  std::vector<std::string> tuneGroup(unsigned group, ArrayRef<size_t> standardSteps);

  const Call &call;
  const NumberProgram &numbers;
  const Graph &graph;
  const CompileOptions &options;
  Context &context;
  CacheCounters &counters;
  Stopwatch stopwatch;
  LoadedPlan standard;
  StandIns standIns;
  Replayer standardPlayer;
  Referee referee;
  size_t timed = 0, wrong = 0;
};

/// Calls `attempt`, which NVRTC or the GPU may refuse.
void ifPossible(function_ref<void()> attempt) {
  try {
    attempt();
  } catch (const Failure &failure) {
    if (failure.status == TCC_ERROR_CANCELLED)
      throw;
  }
}

std::optional<LoadedPlan> Tuner::load(const Plan &plan) {
  LoadedPlan loaded = rt::load(plan, context, counters);
  return configureKernels(call, loaded, context) ? std::nullopt : std::optional(std::move(loaded));
}

std::optional<double> Tuner::checkAndTime(const Candidate &candidate) {
  std::optional<double> seconds;
  ifPossible([&] {
    const std::optional<LoadedPlan> loaded = load(candidate.plan);
    if (!loaded)
      return;
    Replayer player = play(*loaded);
    if (referee.accepts(player))
      seconds = player.time(candidate.steps, SecondsForEach);
    ++(seconds ? timed : wrong);
  });
  return seconds;
}

Tuner::Times Tuner::timeInTurns(ArrayRef<size_t> standardSteps, Replayer &other,
                                ArrayRef<size_t> steps) {
  std::array<Times, 3> turns;
  for (Times &turn : turns) {
    pollCaller();
    turn = {standardPlayer.time(standardSteps, SecondsForEach), other.time(steps, SecondsForEach)};
  }
  llvm::sort(turns, [](Times a, Times b) { return a.other * b.standard < b.other * a.standard; });
  return turns[1];
}

std::vector<std::string> Tuner::tuneGroup(unsigned group, ArrayRef<size_t> standardSteps) {
  const Deadline deadline = Deadline::clock::now() + SearchTime;
  const size_t perRound = std::clamp(std::thread::hardware_concurrency(), 2U, 8U);
  Candidates candidates(graph, options, group);
  std::optional<Candidate> best = candidates.make({});
  if (!best)
    return {};
  double bestSeconds = standardPlayer.time(standardSteps, SecondsForEach);
  const double mostEstimate = MostDoubt * best->seconds;

  bool hasMoved = true;
  Deadline::duration lastRound = {};
  for (size_t tried = 0; tried < MostTimed; tried += perRound) {
    if (std::exchange(hasMoved, false))
      candidates.addNeighbours(*best, Deadline::clock::now() + SearchTime / 2);
    const Deadline start = Deadline::clock::now();
    std::vector<Candidate> round = candidates.take(perRound, mostEstimate);
    if (round.empty() || start + lastRound > deadline)
      break;
    SmallVector<const Plan *> plans;
    for (const Candidate &candidate : round)
      plans.push_back(&candidate.plan);
    ifPossible([&] {
      KernelCode code = emitFor(context, plans);
      context.load(code, counters);
    });
    const Deadline end = std::max(deadline, Deadline::clock::now() + SearchTime / 5);
    for (Candidate &candidate : round) {
      pollCaller();
      if (Deadline::clock::now() > end)
        break;
      if (const std::optional<double> seconds = checkAndTime(candidate);
          seconds && *seconds * std::sqrt(LeastGain) < bestSeconds) {
        best = std::move(candidate);
        bestSeconds = *seconds;
        hasMoved = true;
      }
    }
    lastRound = Deadline::clock::now() - start;
  }

  const std::optional<LoadedPlan> loaded = best->changes.empty() ? std::nullopt : load(best->plan);
  if (!loaded)
    return {};
  Replayer player = play(*loaded);
  const Times times = timeInTurns(standardSteps, player, best->steps);
  return times.other * LeastGain < times.standard ? best->getSchedule()
                                                  : std::vector<std::string>();
}

void Tuner::run(TuningEntry &entry) {
  // Groups that do the same work, as in the layers of a model, get the schedule of the first.
  const std::vector<size_t> firsts = findFirstAlike(standard.plan);
  std::map<std::vector<size_t>, std::vector<std::string>> known;
  auto first = firsts.begin();
  for (const auto &[group, steps] : findStepsOfGroups(standard.plan)) {
    std::vector<size_t> kind;
    for (size_t step : steps)
      if (std::holds_alternative<kir::Kernel>(standard.plan.steps[step]))
        kind.push_back(*first++);
    if (known.count(kind) == 0)
      known[kind] = tuneGroup(group, steps);
    for (StringRef line : known[kind])
      entry.schedule.push_back("group=" + std::to_string(group) +
                               line.substr(line.find_first_of(". ")).str());
  }

  // What is written down is what has to be right and fast, so it is read back and tried whole.
  const std::vector<size_t> steps = listSteps(standard.plan);
  std::optional<Times> times;
  if (!entry.schedule.empty())
    ifPossible([&] {
      CompileOptions tuned = options;
      addSchedule(entry, tuned);
      if (const std::optional<LoadedPlan> loaded = load(unwrap(compile(graph, tuned))))
        if (Replayer player = play(*loaded); referee.accepts(player))
          times = timeInTurns(steps, player, listSteps(loaded->plan));
    });
  if (times && times->other < times->standard) {
    entry.result = llvm::formatv("{0:f2} us, where the default takes {1:f2} us", times->other * 1e6,
                                 times->standard * 1e6);
  } else {
    entry.schedule.clear();
    entry.result = llvm::formatv("{0:f2} us by default, which none beats",
                                 standardPlayer.time(steps, SecondsForEach) * 1e6);
  }
  entry.result += llvm::formatv("; {0} schedules timed", timed);
  if (wrong != 0)
    entry.result += llvm::formatv(", and {0} left out for their results", wrong);
}

TuningEntry measure(const Call &call, const NumberProgram &numbers, Graph graph,
                    const CompileOptions &options, Context &context, CacheCounters &counters) {
  TuningEntry entry = TuningQuery(call, graph, numbers, options).makeEntry(graph.sizes);
  entry.card = context.target.name;
  bakeAllSizes(graph);

  tcc_call whole = call.raw;
  std::vector<tcc_tensor> results;
  if (whole.result_count == 0) {
    const Binder binder(call.definition, graph.buffers, {}, {});
    Frame frame;
    binder.requireSizes(call, frame);
    for (unsigned i = 0; i < binder.getResultCount(); ++i)
      results.push_back(binder.describeResult(i, frame, call.getDevice()));
    whole.results = results.data();
    whole.result_count = results.size();
  }
  const Call described(call.definition, whole, Call::Arguments);
  Tuner(described, numbers, graph, options, context, counters).run(entry);
  return entry;
}

} // namespace

CompileOptions getTunedOptions(const Call &call, const NumberProgram &numbers, Graph &graph,
                               Context &context, CacheCounters &counters) {
  Tuning &tuning = *call.definition.tuning;
  CompileOptions options = getOptionsFor(call.definition, context.target);
  auto isMissing = [&] {
    const std::vector<TunedGraph> found = tuning.find(call, numbers, graph, options);
    return found.empty() || found.front().entry.card != context.target.name;
  };
  if (tuning.measures() && isMissing()) {
    // Two at once would time each other. The one before may also have made this entry.
    static Turn::Owner timer = 0;
    const Turn turn(timer);
    tuning.prepareToAdd();
    if (isMissing())
      tuning.add(measure(call, numbers, graph, options, context, counters));
  }
  tuning.apply(call, numbers, graph, options);
  return options;
}

} // namespace tcc::rt
