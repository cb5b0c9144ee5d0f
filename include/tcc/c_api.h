/* The C interface of libtccrt: compiles TX functions on demand and runs them on the caller's
 * memory and streams.
 *
 * Every function may be called from many threads at once, on the same tcc_function too. None aborts
 * the process, and none changes the calling thread's CUDA context. A struct that is all zero holds
 * the defaults. */

#ifndef TCC_C_API_H
#define TCC_C_API_H

/* NOLINTBEGIN: this header follows the conventions of C. */

#include <stddef.h>
#include <stdint.h>

#define TCC_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum tcc_status {
  TCC_OK,
  /* The program is wrong, or is wrong for these arguments. */
  TCC_ERROR_PROGRAM,
  /* The arguments, results or workspace do not fit the function or each other. */
  TCC_ERROR_ARGUMENT,
  TCC_ERROR_OPTION,
  /* A file, the GPU, its driver, NVRTC or cuBLAS is missing. */
  TCC_ERROR_UNAVAILABLE,
  TCC_ERROR_OUT_OF_MEMORY,
  /* CUDA reported an error, or the simulator found a fault. */
  TCC_ERROR_DEVICE,
  TCC_ERROR_INTERNAL,
  /* The function's tcc_cancel_check asked for it. */
  TCC_ERROR_CANCELLED,
  /* A write had an index out of range. It skipped those elements, and wrote the others. */
  TCC_ERROR_INDEX
} tcc_status;

/* The message of this thread's last failure. Valid until its next one. */
TCC_API const char *tcc_last_error(void);
TCC_API const char *tcc_version(void);

/* Bytes that the caller releases with tcc_text_free. A zero follows the last of them. */
typedef struct tcc_text {
  char *data;
  size_t size;
} tcc_text;

TCC_API void tcc_text_free(tcc_text text);

/* ---- Devices and memory ---- */

typedef enum tcc_device_kind {
  /* Host memory; the unfused program runs in f64. */
  TCC_DEVICE_CPU,
  TCC_DEVICE_CUDA,
  /* Host memory; the generated kernels run in the simulator. */
  TCC_DEVICE_SIM
} tcc_device_kind;

typedef struct tcc_device {
  tcc_device_kind kind;
  /* The ordinal of a CUDA device; otherwise 0. */
  int32_t index;
} tcc_device;

/* 0 where there is no driver. */
TCC_API int32_t tcc_cuda_device_count(void);
/* The device's name. Fails, and says what is missing, if the device cannot be used. */
TCC_API tcc_status tcc_device_name(tcc_device device, tcc_text *name);

/* For programs with no allocator of their own. The memory is aligned to 256 bytes. */
TCC_API tcc_status tcc_allocate(tcc_device device, size_t bytes, void **data);
TCC_API void tcc_deallocate(tcc_device device, void *data);
/* Copies between the host and `device`, or within either, after the work on `stream`, and waits. */
TCC_API tcc_status tcc_copy(tcc_device device, void *to, const void *from, size_t bytes,
                            void *stream);
TCC_API tcc_status tcc_synchronize(tcc_device device, void *stream);

/* ---- Tensors and arguments ---- */

typedef enum tcc_dtype {
  TCC_BOOL,
  TCC_I8,
  TCC_U8,
  TCC_I16,
  TCC_U16,
  TCC_I32,
  TCC_U32,
  TCC_I64,
  TCC_U64,
  TCC_F8E4M3,
  TCC_F8E5M2,
  TCC_F16,
  TCC_BF16,
  TCC_F32,
  TCC_F64
} tcc_dtype;

#define TCC_MAX_RANK 8

/* A view of memory that the caller owns. */
typedef struct tcc_tensor {
  /* The element at index 0. Only tcc_function_run reads through it; elsewhere it may be NULL, which
   * stands for aligned memory that overlaps nothing. */
  void *data;
  tcc_device device;
  tcc_dtype dtype;
  int32_t rank;
  int64_t shape[TCC_MAX_RANK];
  /* In elements. They may be negative, and an input's may be zero. */
  int64_t strides[TCC_MAX_RANK];
} tcc_tensor;

/* Fills in `tensor`. With `strides` NULL it is contiguous, in row-major order. */
TCC_API tcc_status tcc_tensor_init(tcc_tensor *tensor, void *data, tcc_device device,
                                   tcc_dtype dtype, int32_t rank, const int64_t *shape,
                                   const int64_t *strides);
/* Views the memory of a `DLTensor`. */
TCC_API tcc_status tcc_tensor_from_dlpack(tcc_tensor *tensor, const void *dl_tensor);

typedef enum tcc_argument_kind {
  /* The parameter takes its default, or its value from `tcc_options::defines`. */
  TCC_ARGUMENT_ABSENT,
  TCC_ARGUMENT_TENSOR,
  TCC_ARGUMENT_REAL,
  /* A parameter of type u64 takes `integer` as unsigned. */
  TCC_ARGUMENT_INTEGER,
  /* Held in `integer`. */
  TCC_ARGUMENT_BOOL,
  /* These say what kind of container is at a path. */
  TCC_ARGUMENT_TUPLE,
  TCC_ARGUMENT_LIST,
  TCC_ARGUMENT_DICT
} tcc_argument_kind;

typedef struct tcc_argument {
  tcc_argument_kind kind;
  double real;
  int64_t integer;
  tcc_tensor tensor;
  /* NULL, or a parameter's name, or the path of a leaf in one, such as "layers.0.q". A leaf is a
   * tensor or a number, or is absent for None. One that the function does not read needs no data.
   *
   * The paths and the annotation imply the containers: positions from 0 up make a list, and all
   * that follows a dict's path is one key. To choose otherwise, or for an empty one, pass the
   * container as an argument too. */
  const char *path;
} tcc_argument;

/* All tensors of a call are on one device, which runs it. A result may be the very memory of an
 * argument; any other overlap with a result is refused. So is any overlap with an argument that the
 * function writes to. */
typedef struct tcc_call {
  /* Those with no path go, in order, to the parameters that no path names. Any others are absent.
   * A position, below, counts in this array. */
  const tcc_argument *arguments;
  size_t argument_count;
  /* Only tcc_function_run needs them; elsewhere none means contiguous ones that overlap nothing. */
  const tcc_tensor *results;
  size_t result_count;
  /* A cudaStream_t or CUstream; NULL is the default stream. */
  void *stream;
  /* Scratch memory, aligned to 256 bytes, that nothing else uses until the call's work is done.
   * With NULL, the call takes what it needs from a stream-ordered pool. */
  void *workspace;
  size_t workspace_bytes;
} tcc_call;

/* ---- Functions ---- */

/* With `grad`: a backward function that needs nothing but the arguments, or one of a pair. */
typedef enum tcc_pass {
  TCC_PASS_WHOLE,
  /* Takes the entry's arguments, and returns its results and a dict of values to save. */
  TCC_PASS_FORWARD,
  /* Takes that dict too, as its last argument `_saved`. */
  TCC_PASS_BACKWARD
} tcc_pass;

/* Who runs a matmul that has nothing fused into it. */
typedef enum tcc_matmul { TCC_MATMUL_AUTO, TCC_MATMUL_TCC, TCC_MATMUL_CUBLAS } tcc_matmul;

typedef struct tcc_options {
  /* The `def` to compile; NULL is the last. */
  const char *entry;
  /* `sm_80`, or a card such as `a100`; NULL is the present GPU, else `sm_90`. Emitted CUDA
   * takes several, with commas between them. */
  const char *arch;
  /* Each is `NAME=VALUE` for a symbol, a type variable or a constant parameter. */
  const char *const *defines;
  size_t define_count;
  /* Each is `NAME=VALUE` for choices of the scheduler, or lines of TCC_OUTPUT_IR_SCHEDULED. */
  const char *const *schedule;
  size_t schedule_count;
  /* Nonzero lets f32 matmuls use TF32. */
  int32_t tf32;
  /* Nonzero compiles kernels that take every size but the defined ones at run time. */
  int32_t no_specialize;
  tcc_matmul matmul;
  /* What the kernels and the launcher are named after; NULL is the entry. */
  const char *export_name;
  /* Where an imported file is looked for, if it is not beside the file that imports it. */
  const char *const *import_paths;
  size_t import_path_count;
  /* Parameters, as in "x,w". The function is then the entry's backward function: it takes the
   * arguments and then the gradients of the float results, and returns those of these. */
  const char *grad;
  tcc_pass grad_pass;
} tcc_options;

typedef struct tcc_function tcc_function;

/* Parses a program. Diagnostics call it `name`, and if that is a file, imports are looked for
 * beside it. Both `name` and `options` may be NULL. */
TCC_API tcc_status tcc_function_from_source(const char *source, size_t size, const char *name,
                                            const tcc_options *options, tcc_function **function);
TCC_API tcc_status tcc_function_from_file(const char *path, const tcc_options *options,
                                          tcc_function **function);
/* Work that is in flight, or captured in a CUDA graph, stays valid. */
TCC_API void tcc_function_destroy(tcc_function *function);

/* Returns nonzero to cancel. It may call tcc. */
typedef int32_t (*tcc_cancel_check)(void *context);

/* While a call of the function compiles or runs on the host, its thread calls `check` about 20
 * times a second. A call that is cancelled may have written part of its results, and touches none
 * of the caller's memory once it has returned. Set this before threads share the function. */
TCC_API void tcc_function_set_cancel_check(tcc_function *function, tcc_cancel_check check,
                                           void *context);

/* Has the function follow the tuned schedules in the file at `path`. If `tune` is nonzero, the
 * first call of each shape on a GPU that has no entry there takes some seconds to time schedules,
 * on memory of its own, and adds the fastest to the file. That file need not exist yet, and with
 * `path` NULL none is kept. Set this before the function's first call, and before threads share it.
 */
TCC_API tcc_status tcc_function_set_tuning(tcc_function *function, const char *path, int32_t tune);

typedef enum tcc_parameter_kind {
  TCC_PARAMETER_TENSOR,
  /* A run-time scalar: a new value never recompiles. */
  TCC_PARAMETER_SCALAR,
  /* An `int` or a `bool`, fixed at compile time. */
  TCC_PARAMETER_CONSTANT,
  /* Not annotated. */
  TCC_PARAMETER_ANY,
  /* A list, a tuple or a dict. */
  TCC_PARAMETER_CONTAINER
} tcc_parameter_kind;

typedef struct tcc_parameter {
  const char *name;
  tcc_parameter_kind kind;
  /* A tcc_dtype, or -1 if the argument decides. A container has that of all its leaves. */
  int32_t dtype;
  /* NULL if the annotation has none. */
  const char *type_variable;
  /* Whether the argument may be absent. */
  int32_t optional;
} tcc_parameter;

/* What these three return lives as long as the function. */
TCC_API const char *tcc_function_name(const tcc_function *function);
TCC_API const tcc_parameter *tcc_function_parameters(const tcc_function *function, size_t *count);
/* The path of each file that the program has imported, and then NULL. */
TCC_API const char *tcc_function_import(const tcc_function *function, size_t index);

/* The number that the parameter at `position` takes when it is absent, or an absent argument. */
TCC_API tcc_argument tcc_function_default(const tcc_function *function, size_t position);

/* Describes the results of `call` as contiguous tensors with no data. Sets `*count` to their number
 * and writes the first `capacity` of them. Compiles no kernel. */
TCC_API tcc_status tcc_function_results(tcc_function *function, const tcc_call *call,
                                        tcc_tensor *results, size_t capacity, size_t *count);

/* Likewise gives the positions of the arguments that `call` writes to, in ascending order. */
TCC_API tcc_status tcc_function_written(tcc_function *function, const tcc_call *call,
                                        size_t *positions, size_t capacity, size_t *count);

/* Likewise for the tensors that it reads or writes, which leaves out the leaves that it has no use
 * for. Tensor arguments may be absent. */
TCC_API tcc_status tcc_function_used(tcc_function *function, const tcc_call *call,
                                     size_t *positions, size_t capacity, size_t *count);

/* Likewise gives the containers and the leaves that it returns, each container before its items,
 * whose number is its `integer`. The outermost has the path "". Those of the kind
 * TCC_ARGUMENT_TENSOR are the results, in order. The paths live as long as the function. */
TCC_API tcc_status tcc_function_returned(tcc_function *function, const tcc_call *call,
                                         tcc_argument *parts, size_t capacity, size_t *count);

/* Describes the tensor that the parameter at `position` needs, as far as the defines and the other
 * arguments of `call` fix it. Fails, naming the symbol, if they do not. */
TCC_API tcc_status tcc_function_infer_argument(tcc_function *function, const tcc_call *call,
                                               size_t position, tcc_tensor *tensor);

/* Compiles and loads all that `call` needs, and runs nothing. `workspace_bytes` may be NULL. */
TCC_API tcc_status tcc_function_prepare(tcc_function *function, const tcc_call *call,
                                        size_t *workspace_bytes);

/* On a CUDA device, queues the work on the call's stream and returns; a CUDA graph can capture it.
 * On the others, returns when the results are written. */
TCC_API tcc_status tcc_function_run(tcc_function *function, const tcc_call *call);

/* A GPU finds a write out of range only after its call has returned. The first call that starts
 * after that runs nothing, and fails with TCC_ERROR_INDEX. This waits for all work on the GPUs that
 * the function has run on, and fails in that call's place. */
TCC_API tcc_status tcc_function_check(tcc_function *function);

#define TCC_TEMPORARY (-1)

/* Memory that is ordered on the call's stream, as PyTorch's is: what is released while queued work
 * still uses it may be given out again only to later work on that stream. */
typedef struct tcc_allocator {
  void *context;
  /* For the result at that position, aligned to 16 bytes, or for a TCC_TEMPORARY, aligned to 256.
   * Returning NULL fails the call. */
  void *(*allocate)(void *context, int32_t result, size_t bytes);
  /* All work on a TCC_TEMPORARY, or on the argument at that position, has been queued. */
  void (*release)(void *context, int32_t argument, void *data);
} tcc_allocator;

/* Runs with little memory. A contiguous result that has no data is allocated just before its first
 * kernel, unless it is empty, and is then the caller's. Temporaries take the place of the
 * workspace. They and arguments are released after their last kernel; the arguments that
 * are left when the call returns are done with too. */
TCC_API tcc_status tcc_function_run_allocating(tcc_function *function, const tcc_call *call,
                                               const tcc_allocator *allocator);

typedef enum tcc_output {
  TCC_OUTPUT_CUDA,
  /* The CUDA source with a host function that launches it, and that function's C header. */
  TCC_OUTPUT_LAUNCHER,
  TCC_OUTPUT_HEADER,
  TCC_OUTPUT_PTX,
  TCC_OUTPUT_CUBIN,
  TCC_OUTPUT_IR_GRAPH,
  TCC_OUTPUT_IR_FUSED,
  TCC_OUTPUT_IR_SCHEDULED,
  TCC_OUTPUT_IR_KERNEL,
  TCC_OUTPUT_EXPLAIN,
  TCC_OUTPUT_EXPLAIN_JSON,
  TCC_OUTPUT_ROOFLINE_SVG,
  /* The results' shapes as formulas, for a host that traces with symbolic sizes. Each line is one
   * of `symbol NAME POSITION AXIS DIVISOR` (an argument's extent, divided), `argument POSITION
   * [EXTENTS]`, `guard CONDITION`, `written POSITION` and `result TYPE [EXTENTS]`. Formulas are in
   * Python's syntax, and hold for the calls whose arguments have those extents and that pass the
   * guards. */
  TCC_OUTPUT_SHAPES,
  /* A tuning file of the entries that serve the call; empty if none does. */
  TCC_OUTPUT_TUNING,
  /* The microseconds that the cost model expects the call to take, as a decimal number. It is
   * rougher than the figure of TCC_OUTPUT_EXPLAIN, and much quicker, since it needs no NVRTC. */
  TCC_OUTPUT_ESTIMATE
} tcc_output;

/* Prints the program as it would be compiled if `call` were the first. Needs no GPU. Tensor
 * arguments may be absent, and `call` may be NULL: sizes that nothing binds stay run-time values.
 */
TCC_API tcc_status tcc_function_emit(tcc_function *function, const tcc_call *call,
                                     tcc_output output, tcc_text *text);

/* Times `call` and each of its kernels on a CUDA device, on copies of its tensors. Gives the report
 * as a table, as JSON, and as a roofline in SVG; each of the three may be NULL. */
TCC_API tcc_status tcc_function_benchmark(tcc_function *function, const tcc_call *call,
                                          tcc_text *table, tcc_text *json, tcc_text *roofline);

typedef struct tcc_counters {
  /* Runs and preparations that compiled a new specialisation, and those that found one. */
  uint64_t compiles, hits;
  /* Kernels that NVRTC compiled, and those that came from the disk cache. */
  uint64_t nvrtc_compiles, disk_hits;
} tcc_counters;

TCC_API void tcc_function_counters(const tcc_function *function, tcc_counters *counters);

#ifdef __cplusplus
}
#endif

/* NOLINTEND */

#endif
