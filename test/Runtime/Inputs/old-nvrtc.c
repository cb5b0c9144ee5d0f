/* Stands for NVRTC 12.1 when it meets an instruction that it does not know. */

#include <string.h>

static const char report[] = "ptxas error: Unexpected instruction types specified for 'mma'";

int nvrtcVersion(int *major, int *minor) { return *major = 12, *minor = 1, 0; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = 1, 0; }
int nvrtcGetSupportedArchs(int *architectures) { return *architectures = 89, 0; }
int nvrtcCreateProgram(void) { return 0; }
int nvrtcDestroyProgram(void) { return 0; }
int nvrtcCompileProgram(void) { return 6; /* NVRTC_ERROR_COMPILATION */ }
const char *nvrtcGetErrorString(void) { return "NVRTC_ERROR_COMPILATION"; }
int nvrtcGetProgramLogSize(void *program, size_t *size) { return *size = sizeof report, 0; }
int nvrtcGetProgramLog(void *program, char *log) { return strcpy(log, report), 0; }
int nvrtcGetPTXSize(void) { return 4; }
int nvrtcGetPTX(void) { return 4; }
int nvrtcGetCUBINSize(void) { return 4; }
int nvrtcGetCUBIN(void) { return 4; }
