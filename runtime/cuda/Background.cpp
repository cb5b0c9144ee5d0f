// Detached threads that drain a batch of jobs.

#include "cuda/Background.h"

#include "SlowWork.h"

#include <pthread.h>

namespace tcc::rt {

namespace {

struct Batch {
  std::vector<Job> jobs;
  std::vector<std::promise<void>> endings;
  std::atomic<size_t> next = 0;
  std::atomic<bool> isAbandoned = false;

  void drain() {
    for (size_t i = next++; i < jobs.size(); i = next++) {
      ForkGuard guard;
      if (isAbandoned)
        return;
      try {
        jobs[i](isAbandoned);
        endings[i].set_value();
      } catch (const std::exception &) {
        endings[i].set_exception(std::current_exception());
      }
    }
  }
};

bool startThread(const std::shared_ptr<Batch> &batch) {
  using Share = std::shared_ptr<Batch>;
  // NVRTC recurses deeply on a long kernel, and can raise the limit of the first thread's only.
  constexpr size_t StackBytes = 64 << 20;
  auto run = [](void *share) -> void * {
    (*std::unique_ptr<Share>(static_cast<Share *>(share)))->drain();
    return nullptr;
  };
  auto *share = new Share(batch);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, StackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread;
  bool hasStarted = pthread_create(&thread, &attributes, run, share) == 0;
  pthread_attr_destroy(&attributes);
  if (!hasStarted)
    delete share;
  return hasStarted;
}

} // namespace

void runInBackground(std::vector<Job> jobs) {
  auto batch = std::make_shared<Batch>();
  batch->jobs = std::move(jobs);
  batch->endings.resize(batch->jobs.size());
  std::vector<std::future<void>> endings;
  for (std::promise<void> &ending : batch->endings)
    endings.push_back(ending.get_future());

  size_t threads = 0,
         wanted = std::min<size_t>(endings.size(), std::thread::hardware_concurrency());
  while (threads < wanted && startThread(batch))
    ++threads;
  if (threads == 0) {
    SlowWork::Pause pause;
    batch->drain();
  }
  try {
    for (std::future<void> &ending : endings) {
      pollCaller();
      awaitPolling(ending);
    }
  } catch (...) {
    batch->isAbandoned = true;
    // `exit` destroys its thread's objects before the static ones that a job may still be using.
    thread_local struct AtExit {
      ~AtExit() { ForkGuard::awaitAll(); }
    } atExit;
    throw;
  }
}

} // namespace tcc::rt
