// NumPy's .npz format: a zip archive with the member KEY.npy for each tensor.

#include "Checkpoint.h"
#include "Zip.h"

namespace tcc::tool {

Checkpoint openNpz(const std::string &path) {
  std::shared_ptr<const InputFile> file = InputFile::open(path);
  std::optional<std::vector<ZipEntry>> entries = readZipDirectory(*file);
  if (!entries && file->getSize() >= 4 && file->read(0, 4) == "PK\3\4")
    file->fail("it is truncated: its zip directory is missing");
  if (!entries)
    file->failFormat(".npz");

  Checkpoint checkpoint = {path};
  for (const ZipEntry &entry : *entries) {
    StringRef key = entry.name;
    if (hasSuffix(key, "/data.pkl"))
      file->failFormat(".npz");
    if (!key.consume_back(".npy"))
      continue;
    checkpoint.tensors[key.str()] = [file, entry] {
      StoredTensor tensor = openNpy(openZipMember(file, entry));
      // The checksum would otherwise go unchecked.
      if (tensor.offset + tensor.validate() != entry.size)
        tensor.file->fail("it is damaged: it is longer than its shape says");
      return tensor;
    };
  }
  return checkpoint;
}

} // namespace tcc::tool
