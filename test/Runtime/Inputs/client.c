/* A C program that uses libtccrt. */

#include <tcc/c_api.h>

#include <stdio.h>
#include <string.h>

int main(void) {
  const char *source = "def axpy(a: f32, x: f32[N], y: f32[N]):\n  return a * x + y\n";
  float x[] = {1, 2, 3}, y[] = {10, 20, 30};
  const int64_t shape[] = {3};
  const tcc_device cpu = {TCC_DEVICE_CPU, 0};
  tcc_argument arguments[] = {
      {.kind = TCC_ARGUMENT_REAL, .real = 2}, {TCC_ARGUMENT_TENSOR}, {TCC_ARGUMENT_TENSOR}};
  const tcc_call call = {arguments, 3, &arguments[2].tensor, 1};
  tcc_function *axpy = NULL;

  if (tcc_tensor_init(&arguments[1].tensor, x, cpu, TCC_F32, 1, shape, NULL) ||
      tcc_tensor_init(&arguments[2].tensor, y, cpu, TCC_F32, 1, shape, NULL) ||
      tcc_function_from_source(source, strlen(source), NULL, NULL, &axpy) ||
      tcc_function_run(axpy, &call)) {
    fprintf(stderr, "%s\n", tcc_last_error());
    return 1;
  }
  printf("%g %g %g\n", y[0], y[1], y[2]);
  tcc_function_destroy(axpy);
  return 0;
}
