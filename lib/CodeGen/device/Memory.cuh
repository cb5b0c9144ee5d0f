// Vectors in registers, and their loads and stores.

//: Vec
// N elements in 32-bit registers, so that narrow ones stay packed.
template <typename T, int N>
struct alignas(sizeof(T) * N >= 16 ? 16 : sizeof(T) * N >= 8 ? 8 : 4) Vec {
  unsigned words[(sizeof(T) * N + 3) / 4];

  __device__ T operator[](int i) const {
    const int first = i * sizeof(T), last = first + sizeof(T) - 1;
    const unsigned bits[] = {words[first / 4] >> (first % 4 * 8), words[last / 4]};
    T x;
    memcpy(&x, bits, sizeof(T));
    return x;
  }
};

//: byteAsFloat
// Puts the byte into the fraction of 2^23, which is much faster than a conversion instruction.
template <typename Byte, int N>
__device__ float byteAsFloat(const Vec<Byte, N> &v, int i) {
  constexpr unsigned Bias = int(Byte(-1)) == -1 ? 128 : 0;
  const unsigned bits = __byte_perm(v.words[i / 4] ^ Bias * 0x01010101, 0x4b000000, 0x7440 + i % 4);
  return __uint_as_float(bits) - (0x1p23f + Bias);
}

//: pairedAsFloat
// Converts the element with its neighbour, so that the two share an instruction.
template <int N>
__device__ float pairedAsFloat(const Vec<f8e4m3, N> &v, int i) {
#if __CUDA_ARCH__ >= 890
  const unsigned short bytes = v.words[i / 4] >> (i / 2 % 2 * 16);
  unsigned short halves[2];
  asm("{ .reg .b32 pair; cvt.rn.f16x2.e4m3x2 pair, %2; mov.b32 {%0, %1}, pair; }"
      : "=h"(halves[0]), "=h"(halves[1])
      : "h"(bytes));
  return float(f16{halves[i % 2]});
#else
  return float(v[i]);
#endif
}

//: addAndScale
// `(x + addend) * scale` for both of the 16-bit floats in a word. The sum must be exact.
__device__ inline unsigned addAndScale(unsigned x, f16 addend, f16 scale) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(addend.bits * 0x10001u));
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(scale.bits * 0x10001u));
  return x;
}
__device__ inline unsigned addAndScale(unsigned x, bf16 addend, bf16 scale) {
#if __CUDA_ARCH__ >= 800
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(0x3f803f80), "r"(addend.bits * 0x10001u));
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(scale.bits * 0x10001u), "r"(0x80008000));
  return x;
#else
  return bf16::roundPair((__uint_as_float(x << 16) + float(addend)) * float(scale),
                         (__uint_as_float(x >> 16 << 16) + float(addend)) * float(scale));
#endif
}

//: unpackPair
// Two fields of up to 8 bits, from bit `i` of `a` and bit `j` of `b` on, become the fractions of two
// 16-bit floats. All fields of a word share two or three shifts.
template <typename T>
__device__ unsigned unpackPair(unsigned a, int i, unsigned b, int j, unsigned mask, unsigned flip,
                               T addend, T scale) {
  unsigned pair = __byte_perm(a >> i % 8, b >> j % 8, i / 8 + (4 + j / 8) * 0x100);
  // (pair & mask) ^ flip, which the compiler would make two instructions of.
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(pair) : "r"(mask * 0x10001), "r"(flip * 0x10001));
  return addAndScale(pair, addend, scale);
}

//: smallAsFloat
// Adds it to the fraction of 1.5 * 2^23, which is much faster than converting a byte.
__device__ inline float smallAsFloat(int x) { return __int_as_float(0x4b400000 + x) - 0x1.8p23f; }

//: keepPacked
// Does nothing, in a way that makes the compiler unpack the elements anew. Otherwise it keeps them
// all widened between two sweeps, in two to four times the registers.
template <typename T, int N>
__device__ __forceinline__ void keepPacked(Vec<T, N> &v) {
#pragma unroll
  for (unsigned &word : v.words)
    asm volatile("prmt.b32 %0, %0, 0, 0x3210;" : "+r"(word));
}

//: detach
// Does nothing, in a way that lets `x` change registers. A sum that went straight to a vector store
// would be tied to the same bank as its factors, and its multiplications would wait for that bank.
__device__ __forceinline__ void detach(float &x) {
  asm volatile("prmt.b32 %0, %0, 0, 0x3210;" : "+f"(x));
}

//: setElement
template <typename T, int N, typename Value>
__device__ void setElement(Vec<T, N> &v, int i, Value value) {
  const T x = value;
  const int first = i * sizeof(T), shift = first % 4 * 8;
  unsigned bits[2] = {};
  memcpy(bits, &x, sizeof(T));
  const unsigned kept = sizeof(T) >= 4 ? 0 : ~((sizeof(T) == 2 ? 0xffffu : 0xffu) << shift);
  v.words[first / 4] = (v.words[first / 4] & kept) | bits[0] << shift;
  if (sizeof(T) == 8)
    v.words[first / 4 + 1] = bits[1];
}

//: setElements
template <typename T, int N, int Count>
__device__ void setElements(Vec<T, N> &v, int first, const Vec<T, Count> &part) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    setElement(v, first + i, part[i]);
}

//: pack
template <typename T, int N, typename Elements>
__device__ Vec<T, N> pack(const Elements &from, int first = 0) {
  Vec<T, N> v = {};
#pragma unroll
  for (int i = 0; i < N; ++i)
    setElement(v, i, from[first + i]);
  return v;
}

//: narrow
// Rounds N floats, two to an instruction.
template <typename T, int N, typename Floats>
__device__ Vec<T, N> narrow(const Floats &from, int first = 0) {
  Vec<T, N> v = {};
#pragma unroll
  for (int i = 0; i < N; i += 2)
    v.words[i * sizeof(T) / 4] |= T::roundPair(from[first + i], from[first + i + 1])
                                  << (i * sizeof(T) % 4 * 8);
  return v;
}

//: load
template <int N, typename T>
__device__ Vec<T, N> load(const T *p) {
  return *reinterpret_cast<const Vec<T, N> *>(p);
}

//: loadOnce
// Leaves the L1 cache to data that is read again. Unlike a read-only load, it stays above a barrier.
template <int N, typename T>
__device__ __forceinline__ Vec<T, N> loadOnce(const T *p) {
  constexpr int Words = sizeof(T) * N / 4;
  Vec<T, N> v;
#pragma unroll
  for (int i = 0; i < Words; i += 4) {
    unsigned *to = v.words + i;
    const unsigned *from = reinterpret_cast<const unsigned *>(p) + i;
    if constexpr (Words >= 4)
      asm volatile("ld.global.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "l"(from)
                   : "memory");
    else if constexpr (Words == 2)
      asm volatile("ld.global.L1::no_allocate.L2::128B.v2.b32 {%0, %1}, [%2];"
                   : "=r"(to[0]), "=r"(to[1])
                   : "l"(from)
                   : "memory");
    else // A warp's words may share sectors with those of its next load.
      asm volatile("ld.global.L2::128B.b32 %0, [%1];" : "=r"(to[0]) : "l"(from) : "memory");
  }
  return v;
}

//: loadLast
// The same for 16 bytes that the L2 cache may drop first, too.
template <int N, typename T>
__device__ __forceinline__ Vec<T, N> loadLast(const T *p) {
#if __CUDA_ARCH__ >= 800
  Vec<T, N> v;
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(v.words[0]), "=r"(v.words[1]), "=r"(v.words[2]), "=r"(v.words[3])
               : "l"(p), "l"(policy)
               : "memory");
  return v;
#else
  return loadOnce<N>(p);
#endif
}

//: prefetch
__device__ inline void prefetch(const void *p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

//: store
template <typename T, int N>
__device__ void store(T *p, const Vec<T, N> &v) {
  *reinterpret_cast<Vec<T, N> *>(p) = v;
}

//: storeWhole
// For a store beside narrower ones to the same place, which the compiler would cut to match them.
template <typename T, int N>
__device__ __forceinline__ void storeWhole(T *p, const Vec<T, N> &v) {
  if constexpr (sizeof(v) == 16)
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(p), "r"(v.words[0]), "r"(v.words[1]), "r"(v.words[2]), "r"(v.words[3])
                 : "memory");
  else
    store(p, v);
}

//: loadIf
template <int N, typename T>
__device__ Vec<T, N> loadIf(bool condition, const T *p) {
  Vec<T, N> v = {};
  if (condition)
    v = load<N>(p);
  return v;
}

//: loadElements
// Elements [first, last), one at a time. The others are zero.
template <int N, typename T>
__device__ __forceinline__ Vec<T, N> loadElements(const T *p, long long first, long long last) {
  Vec<T, N> v = {};
  if (first < N && last > 0) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      setElement(v, i, first <= i && i < last ? p[i] : T{});
  }
  return v;
}

//: storeElements
// Elements [first, last), one at a time.
template <typename T, int N>
__device__ __forceinline__ void storeElements(T *p, const Vec<T, N> &v, long long first,
                                              long long last) {
  if (first < N && last > 0) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      if (first <= i && i < last)
        p[i] = v[i];
  }
}

//: loadWindow
// Elements [first, last) from an aligned address. The others are zero.
template <int N, typename T>
__device__ __forceinline__ Vec<T, N> loadWindow(const T *p, long long first, long long last) {
  return first <= 0 && last >= N ? load<N>(p) : loadElements<N>(p, first, last);
}

//: loadAcross
// Elements [first, last) of 16 bytes at any address. With room after them, they are cut from two
// aligned vectors. That takes no branch, so the loads of several calls can be in flight together.
template <int N, typename T>
__device__ __forceinline__ Vec<T, N> loadAcross(const T *p, long long first, long long last) {
  if (first > 0 || last < 2 * N)
    return loadElements<N>(p, first, last);
  const unsigned offset = (unsigned long long)p % 16;
  const T *start = p - offset / sizeof(T);
  const Vec<T, N> low = load<N>(start), high = load<N>(offset ? start + N : start);
  unsigned words[8];
#pragma unroll
  for (int i = 0; i < 8; ++i)
    words[i] = i < 4 ? low.words[i] : high.words[i - 4];
#pragma unroll
  for (int i = 0; i < 6; ++i)
    words[i] = offset & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i)
    words[i] = offset & 4 ? words[i + 1] : words[i];
  Vec<T, N> v;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    v.words[i] = sizeof(T) < 4 ? __funnelshift_r(words[i], words[i + 1], offset * 8) : words[i];
  return v;
}

//: storeWindow
// Elements [first, last) to an aligned address.
template <typename T, int N>
__device__ __forceinline__ void storeWindow(T *p, const Vec<T, N> &v, long long first,
                                            long long last) {
  if (first <= 0 && last >= N)
    storeWhole(p, v);
  else
    storeElements(p, v, first, last);
}

//: storeWords
// Words [Lead, Words - Lead) are 8-byte aligned, and are written in pairs.
template <int Words, int Lead>
__device__ __forceinline__ void storeWords(unsigned *p, const unsigned *words) {
#pragma unroll
  for (int i = Lead; i + 1 < Words; i += 2)
    *reinterpret_cast<unsigned long long *>(p + i) =
        (unsigned long long)words[i + 1] << 32 | words[i];
  if (Lead) {
    p[0] = words[0];
    p[Words - 1] = words[Words - 1];
  }
}

//: loadUnaligned
// Elements [first, last), in the widest pieces that the address allows. The others are zero.
template <int N, typename T>
__device__ __forceinline__ Vec<T, N> loadUnaligned(const T *p, long long first = 0,
                                                   long long last = N) {
  constexpr int Words = sizeof(T) * N / 4;
  const unsigned offset = (unsigned long long)p % alignof(Vec<T, N>);
  const bool whole = first <= 0 && last >= N;
  if (whole && offset == 0)
    return load<N>(p);
  if (!whole || (sizeof(T) == 1 && offset % 2 != 0))
    return loadElements<N>(p, first, last);
  Vec<T, N> v;
  if (sizeof(T) < 4 && offset % 4 != 0) {
    const auto *halves = reinterpret_cast<const unsigned short *>(p);
    unsigned low = unsigned(halves[0]) << 16;
#pragma unroll
    for (int i = 0; i < Words; ++i) {
      const unsigned short *next = halves + 2 * i + 1;
      const unsigned high = i + 1 < Words ? *reinterpret_cast<const unsigned *>(next) : *next;
      v.words[i] = __funnelshift_r(low, high, 16);
      low = high;
    }
  } else if (Words < 4 || (sizeof(T) < 8 && offset % 8 != 0)) {
    // Not 4 + 8 + 4: that pair would need other registers than the whole vector, and the moves
    // between them would make the aligned case wait for its load.
#pragma unroll
    for (int i = 0; i < Words; ++i)
      v.words[i] = reinterpret_cast<const unsigned *>(p)[i];
  } else {
#pragma unroll
    for (int i = 0; i < Words / 2; ++i) {
      const unsigned long long pair = reinterpret_cast<const unsigned long long *>(p)[i];
      v.words[2 * i] = unsigned(pair);
      v.words[2 * i + 1] = unsigned(pair >> 32);
    }
  }
  return v;
}

//: storeUnaligned
// Elements [first, last), in the widest pieces that the address allows.
template <typename T, int N>
__device__ __forceinline__ void storeUnaligned(T *p, const Vec<T, N> &v, long long first = 0,
                                               long long last = N) {
  constexpr int Words = sizeof(T) * N / 4;
  const unsigned offset = (unsigned long long)p % alignof(Vec<T, N>);
  const bool whole = first <= 0 && last >= N;
  if (whole && offset == 0) {
    storeWhole(p, v);
  } else if (!whole || (sizeof(T) == 1 && offset % 2 != 0)) {
    storeElements(p, v, first, last);
  } else if (sizeof(T) < 4 && offset % 4 != 0) {
    auto *halves = reinterpret_cast<unsigned short *>(p);
    halves[0] = v.words[0] & 0xffff;
#pragma unroll
    for (int i = 1; i < Words; ++i)
      *reinterpret_cast<unsigned *>(halves + 2 * i - 1) =
          __funnelshift_r(v.words[i - 1], v.words[i], 16);
    halves[2 * Words - 1] = v.words[Words - 1] >> 16;
  } else if (Words < 4 || (sizeof(T) < 8 && offset % 8 != 0)) {
    storeWords<Words, 1>(reinterpret_cast<unsigned *>(p), v.words);
  } else {
    storeWords<Words, 0>(reinterpret_cast<unsigned *>(p), v.words);
  }
}

//: swizzle
// Where a column of a 128-byte row is stored: the row's 16-byte chunks are permuted, so that the
// same chunk of eight rows lies in eight different groups of banks.
template <int ChunkElements>
__device__ int swizzle(int row, int column) {
  return column ^ (row & 7) * ChunkElements;
}

//: sharedAddress
__device__ inline unsigned sharedAddress(const void *p) { return __cvta_generic_to_shared(p); }
