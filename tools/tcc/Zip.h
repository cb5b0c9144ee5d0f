// Reads zip archives, zip64 too, whose members are stored or deflated.

#pragma once

#include "InputFile.h"

namespace tcc::tool {

/// A member, as the archive's directory describes it.
struct ZipEntry {
  std::string name;
  uint64_t flags, method, checksum, size, packedSize, headerOffset;
};

/// Nothing if the file does not end as a zip archive does.
std::optional<std::vector<ZipEntry>> readZipDirectory(const InputFile &archive);

/// Each read unpacks the member from its start, and one that reaches its end checks the checksum.
std::shared_ptr<const InputFile> openZipMember(std::shared_ptr<const InputFile> archive,
                                               const ZipEntry &entry);

} // namespace tcc::tool
