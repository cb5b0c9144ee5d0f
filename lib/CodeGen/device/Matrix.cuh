// Asynchronous copies and the tensor cores.
//
// PTX spells types and lists registers inside an instruction's text, where no C++ template
// reaches. Such a piece is a pattern, whose `${holes}` the emitter fills.
// clang-format off

//: asyncCopy
// Starts to copy `valid` bytes to shared memory, and fills the rest of `Bytes` with zeros.
template <int Bytes>
__device__ void asyncCopy(void *to, const void *from, int valid) {
  if (Bytes == 16)
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(sharedAddress(to)), "l"(from), "r"(valid) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
                 :: "r"(sharedAddress(to)), "l"(from), "r"(valid), "n"(Bytes) : "memory");
}

//: asyncCommit
__device__ inline void asyncCommit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

//: asyncWait
template <int Pending>
__device__ void asyncWait() {
  asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
}

//: loadMatrices
// Four 8x8 matrices of 16-bit elements. Each lane names one row.
__device__ inline void ${name}(unsigned *words, const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4${transpose}.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(sharedAddress(row)) : "memory");
}

//: storeMatrices
// Four 8x8 matrices. Each lane names one row.
template <typename T>
__device__ void storeMatrices(T *row, const Vec<T, 8> &v) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(sharedAddress(row)),
                  "r"(v.words[0]), "r"(v.words[1]), "r"(v.words[2]), "r"(v.words[3]) : "memory");
}

//: toTf32
// To nearest. The tensor cores would cut the low bits off, which biases every sum.
__device__ inline unsigned toTf32(unsigned bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

//: mma
// D[16][8] += A[16][${k}] * B[${k}][8], by a warp.
__device__ inline void ${name}(${sum} *d, const unsigned *a, const unsigned *b) {
  asm volatile("mma.sync.aligned.m16n8k${k}.row.col.${types}"
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : ${outputs}
               : ${inputs});
}

//: TensorMap
// A CUtensorMap.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

//: tensorLoad
// Starts to copy ${what} to shared memory. Its bytes then count at the barrier.
__device__ inline void ${name}(void *to, long long *barrier, const TensorMap &map,
    ${parameters}) {
  asm volatile("cp.async.bulk.tensor.${rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
               "${mode} [%0], [%2, {${coordinates}}], [%1]${more};"
               :: "r"(sharedAddress(to)), "r"(sharedAddress(barrier)), "l"(&map),
                  ${inputs} : "memory");
}

//: proxyFence
// Puts threads' accesses to shared memory before those of the copy engine or wgmma that follow.
__device__ inline void proxyFence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

//: describeMatrix
// The wgmma operand that starts `chunk` times 16 bytes into swizzled rows of 128 bytes. A transposed
// one has panels of 64 columns.
__device__ inline unsigned long long describeMatrix(const void *rows, unsigned chunk,
    unsigned panelBytes = 16) {
  const unsigned low = ((sharedAddress(rows) & 0x3ffff) >> 4 | panelBytes >> 4 << 16) + chunk;
  return 1ull << 62 | (1024ull >> 4) << 32 | low;
}

//: wgmma
// Starts D[64][${n}] = A[64][${k}] * B[${k}][${n}] (+ D), by a warpgroup.
__device__ __forceinline__ void ${name}(${sum} *d, ${left},
    unsigned long long b, bool accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, ${accumulate}, 0;\n"
               "wgmma.mma_async.sync.aligned.m64n${n}k${k}.${types} {"
               ${registers}
               "}, ${operands}, p${modifiers}; }"
               : ${outputs}
               : ${inputs}, "l"(b), "r"(int(accumulate)) : "memory");
}

//: warpgroupFence
__device__ inline void warpgroupFence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

//: warpgroupCommit
__device__ inline void warpgroupCommit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

//: warpgroupWait
template <int Pending>
__device__ void warpgroupWait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(Pending) : "memory");
}

//: settle
// Keeps the compiler from moving work on a wgmma's registers across the wait above this call, or
// the fence below it.
__device__ inline void settle(float &sum) { asm volatile("" : "+f"(sum) :: "memory"); }
__device__ inline void settle(int &sum) { asm volatile("" : "+r"(sum) :: "memory"); }
template <typename Packed>
__device__ auto settle(Packed &v) -> decltype(void(v.words)) {
#pragma unroll
  for (unsigned &word : v.words)
    asm volatile("" : "+r"(word) :: "memory");
}
template <typename T, int N>
__device__ void settle(T (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i)
    settle(sums[i]);
}
