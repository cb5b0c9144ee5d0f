// How threads, blocks and kernels wait for each other.

//: AllLanes
[[maybe_unused]] constexpr unsigned AllLanes = 0xffffffff;

//: awaitPriorKernel
// Lets the next kernel on the stream start launching, and waits for the one before to finish.
__device__ inline void awaitPriorKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
  // Never taken. A read-only load may be moved above the wait, but not above a branch.
  if (gridDim.y != 1)
    __trap();
#endif
}

//: awaitCaller
// Waits first, so that no later kernel starts before the work ahead of this call has ended.
__device__ inline void awaitCaller() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
  // Never taken. A read-only load may be moved above the wait, but not above a branch.
  if (gridDim.y != 1)
    __trap();
#endif
}

//: issueLoads
// Never taken. Without a branch here, the assembler may put a load off until earlier ones arrive.
__device__ inline void issueLoads() {
  if (gridDim.z != 1)
    __trap();
}

//: clusterStart
__device__ inline void clusterStart() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

//: clusterWait
__device__ inline void clusterWait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

//: inBlock
// The address of the same shared variable in the cluster's block `rank`.
__device__ inline unsigned inBlock(const void *variable, int rank) {
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(sharedAddress(variable)), "r"(rank));
  return remote;
}

//: sendTo
// Starts to write to the block `rank`. The bytes then count at that block's barrier.
template <typename T, typename Value>
__device__ void sendTo(T *p, long long *barrier, Value value, int rank) {
  const T x = value;
  unsigned long long bits = 0;
  memcpy(&bits, &x, sizeof(T));
  if constexpr (sizeof(T) == 4)
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
                 :
                 : "r"(inBlock(p, rank)), "r"(unsigned(bits)), "r"(inBlock(barrier, rank))
                 : "memory");
  else
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];"
                 :
                 : "r"(inBlock(p, rank)), "l"(bits), "r"(inBlock(barrier, rank))
                 : "memory");
}

//: atomicAddLong
__device__ inline void atomicAddLong(long long *p, long long x) {
  atomicAdd(reinterpret_cast<unsigned long long *>(p), (unsigned long long)x);
}

//: gridBarrier
// Every block of a cooperative grid meets here, once. `arrived` was zero at launch.
__device__ inline void gridBarrier(int *arrived) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    unsigned count = atomicAdd(arrived, 1) + 1;
    while (count < gridDim.x)
      count = *static_cast<volatile int *>(arrived);
    __threadfence();
  }
  __syncthreads();
}

//: takeTicket
// How many came before. Work that is dealt out so has started before any work that waits for it.
__device__ inline void takeTicket(int &ticket, long long *taken) {
  ticket = atomicAdd(reinterpret_cast<int *>(taken), 1);
}

//: publish
// Each word goes with a flag in one store, so it needs no fence. `board` was zero at launch.
template <typename T>
__device__ void publish(long long *board, T value) {
  unsigned words[2] = {};
  memcpy(words, &value, sizeof(T));
  for (int i = 0; i * 4 < sizeof(T); ++i)
    static_cast<volatile long long *>(board)[i] = 1LL << 32 | words[i];
}

//: awaitPublished
// Waits for what another block publishes.
template <typename T>
__device__ void awaitPublished(T &value, const long long *board) {
  unsigned words[2];
  for (int i = 0; i * 4 < sizeof(T); ++i) {
    long long entry = 0;
    while (entry == 0)
      entry = static_cast<const volatile long long *>(board)[i];
    words[i] = unsigned(entry);
  }
  memcpy(&value, words, sizeof(T));
}

//: barrierInit
__device__ inline void barrierInit(long long *barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\n"
               "fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;"
               :
               : "r"(sharedAddress(barrier)), "r"(arrivals)
               : "memory");
}

//: barrierArrive
__device__ inline void barrierArrive(long long *barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(sharedAddress(barrier)) : "memory");
}

//: barrierArriveAt
// Arrives at the barrier's twin in the cluster's block `rank`.
__device__ inline void barrierArriveAt(long long *barrier, int rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(inBlock(barrier, rank)) : "memory");
}

//: barrierExpect
// Arrives, and makes the phase wait for `bytes` from the copy engine too.
__device__ inline void barrierExpect(long long *barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(sharedAddress(barrier)), "r"(bytes)
               : "memory");
}

//: barrierArriveAfterCopies
// Arrives once this thread's asynchronous copies so far are complete, without waiting for them.
__device__ inline void barrierArriveAfterCopies(long long *barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];"
               :
               : "r"(sharedAddress(barrier))
               : "memory");
}

//: barrierWait
// Waits for the end of the phase with this parity.
__device__ inline void barrierWait(long long *barrier, int parity) {
  asm volatile("{ .reg .pred ended;\n"
               "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
               "@!ended bra again; }"
               :
               : "r"(sharedAddress(barrier)), "r"(parity)
               : "memory");
}

//: releaseRegisters
template <int Count>
__device__ void releaseRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

//: acquireRegisters
template <int Count>
__device__ void acquireRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}
