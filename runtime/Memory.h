// Memory and waiting on any device, for programs that have no CUDA code of their own.

#pragma once

#include "tcc/c_api.h"

#include <string>

namespace tcc::rt {

std::string getDeviceName(tcc_device device);
void *allocate(tcc_device device, size_t bytes);
void deallocate(tcc_device device, void *data) noexcept;
void copy(tcc_device device, void *to, const void *from, size_t bytes, void *stream);
void synchronize(tcc_device device, void *stream);

} // namespace tcc::rt
