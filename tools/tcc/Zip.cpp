// The zip format: members, each behind a header; a directory of them; and a last record that says
// where the directory is. What is too large for its field is all ones there, and stands in a zip64
// record instead.

#include "Zip.h"

#include <cstring>
#include <zlib.h>

namespace tcc::tool {

namespace {

constexpr StringRef MemberMark = "PK\3\4", EntryMark = "PK\1\2", EndMark = "PK\5\6",
                    End64Mark = "PK\6\6", Locator64Mark = "PK\6\7";
constexpr uint64_t Stored = 0, Deflated = 8;

/// Takes little-endian fields off the front of some bytes of an archive.
class Fields {
public:
  Fields(const InputFile &archive, StringRef bytes) : archive(archive), rest(bytes) {}

  bool empty() const { return rest.empty(); }
  StringRef take(uint64_t count) {
    require(count <= rest.size());
    return std::exchange(rest, rest.drop_front(count)).take_front(count);
  }
  uint64_t number(unsigned bytes) {
    uint64_t value = 0;
    std::memcpy(&value, take(bytes).data(), bytes);
    return value;
  }
  void expect(StringRef bytes) { require(take(bytes.size()) == bytes); }

private:
  void require(bool holds) const {
    if (!holds)
      archive.fail("it is damaged: its zip directory does not match its contents");
  }

  const InputFile &archive;
  StringRef rest;
};

ZipEntry takeEntry(const InputFile &archive, Fields &directory) {
  ZipEntry entry;
  directory.expect(EntryMark);
  directory.take(4); // Versions.
  entry.flags = directory.number(2);
  entry.method = directory.number(2);
  directory.take(4); // The time.
  entry.checksum = directory.number(4);
  entry.packedSize = directory.number(4);
  entry.size = directory.number(4);
  uint64_t nameLength = directory.number(2), extrasLength = directory.number(2),
           commentLength = directory.number(2);
  directory.take(8); // The disk and the attributes.
  entry.headerOffset = directory.number(4);
  entry.name = directory.take(nameLength).str();
  for (Fields extras(archive, directory.take(extrasLength)); !extras.empty();) {
    bool isZip64 = extras.number(2) == 1;
    Fields extra(archive, extras.take(extras.number(2)));
    for (uint64_t *field : {&entry.size, &entry.packedSize, &entry.headerOffset})
      if (isZip64 && *field == UINT32_MAX)
        *field = extra.number(8);
  }
  directory.take(commentLength);
  return entry;
}

class ZipMember : public InputFile {
public:
  ZipMember(std::shared_ptr<const InputFile> file, const ZipEntry &entry)
      : InputFile(file->getPath() + ":" + entry.name, entry.size), archive(std::move(file)),
        entry(entry) {
    if (entry.flags & 1)
      fail("it is encrypted");
    if (entry.method != Stored && entry.method != Deflated)
      fail("it is packed by a method other than deflate; write it with numpy.savez_compressed");

    constexpr uint64_t FixedBytes = 30;
    std::string bytes = archive->read(entry.headerOffset, FixedBytes + entry.name.size());
    Fields header(*archive, bytes);
    header.expect(MemberMark);
    header.take(24); // What the directory says too.
    start = entry.headerOffset + bytes.size() + header.number(2);
    header.expect(entry.name);
    archive->requireRange(start, entry.packedSize);
    // At best, deflate spends two bits on a run of 258 bytes. So no size asks for memory in vain.
    if (entry.method == Stored ? entry.size != entry.packedSize
                               : entry.size / (258 * 4ULL) > entry.packedSize)
      fail("it is damaged: its size is impossible");
  }

private:
  void fetch(uint64_t offset, uint64_t count, char *to) const override {
    std::string skipped(offset, '\0');
    Piece pieces[] = {{reinterpret_cast<Bytef *>(skipped.data()), offset},
                      {reinterpret_cast<Bytef *>(to), count}};
    if (entry.method == Deflated) {
      inflateInto(pieces);
    } else {
      archive->read(start, offset, skipped.data());
      archive->read(start + offset, count, to);
    }
    uLong checksum = 0;
    for (Piece piece : pieces)
      checksum = crc32_z(checksum, piece.data(), piece.size());
    if (offset + count == entry.size && checksum != entry.checksum)
      fail("it is damaged: its checksum is wrong");
  }

  using Piece = llvm::MutableArrayRef<Bytef>;

  /// Fills one piece after the other.
  void inflateInto(ArrayRef<Piece> pieces) const {
    z_stream stream = {};
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
      throw std::bad_alloc();
    std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&stream, inflateEnd);
    Bytef packed[1 << 16];
    uint64_t consumed = 0;
    for (Piece piece : pieces) {
      for (stream.next_out = piece.begin(); stream.next_out != piece.end();) {
        if (stream.avail_in == 0) {
          stream.next_in = packed;
          stream.avail_in = std::min<uint64_t>(sizeof packed, entry.packedSize - consumed);
          archive->read(start + consumed, stream.avail_in, packed);
          consumed += stream.avail_in;
        }
        stream.avail_out = std::min<uint64_t>(piece.end() - stream.next_out, UINT32_MAX);
        int status = inflate(&stream, Z_NO_FLUSH);
        if (status != Z_OK && (status != Z_STREAM_END || stream.next_out != piece.end()))
          fail(Twine("it is damaged: ") + (stream.msg ? stream.msg : "its data ends too soon"));
      }
    }
  }

  std::shared_ptr<const InputFile> archive;
  ZipEntry entry;
  /// Of the packed data, in the archive.
  uint64_t start;
};

} // namespace

std::optional<std::vector<ZipEntry>> readZipDirectory(const InputFile &archive) {
  // A comment may follow the last record, and the locator of its zip64 form may precede it.
  constexpr uint64_t LocatorBytes = 20, EndBytes = 22, End64Bytes = 56;
  uint64_t tailBytes = std::min(archive.getSize(), LocatorBytes + EndBytes + UINT16_MAX);
  std::string tail = archive.read(archive.getSize() - tailBytes, tailBytes);
  size_t last = tailBytes < EndBytes ? tail.npos : tail.rfind(EndMark, tailBytes - EndBytes);
  if (last == tail.npos)
    return std::nullopt;

  Fields end(archive, StringRef(tail).substr(last + 12));
  uint64_t length = end.number(4), offset = end.number(4);
  if (last >= LocatorBytes && tail.substr(last - LocatorBytes, 4) == Locator64Mark) {
    Fields locator(archive, StringRef(tail).substr(last - LocatorBytes + 8));
    std::string bytes = archive.read(locator.number(8), End64Bytes);
    Fields end64(archive, bytes);
    end64.expect(End64Mark);
    end64.take(36); // Its length, versions, disks and counts.
    length = end64.number(8);
    offset = end64.number(8);
  }

  std::string bytes = archive.read(offset, length);
  std::vector<ZipEntry> entries;
  for (Fields directory(archive, bytes); !directory.empty();)
    entries.push_back(takeEntry(archive, directory));
  return entries;
}

std::shared_ptr<const InputFile> openZipMember(std::shared_ptr<const InputFile> archive,
                                               const ZipEntry &entry) {
  return std::make_shared<ZipMember>(std::move(archive), entry);
}

} // namespace tcc::tool
