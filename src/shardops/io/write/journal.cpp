#include "shardops/io/write/journal.hpp"

#include <cstring>

#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/write/disk.hpp"
#include "shardops/io/write/output_format.hpp"

namespace shardops::io {

// A journal is a list of entries: a Range, then the bytes that the file had there. The last ends where the file did.

void begin_change(OutputNames const& names) {
  DiskFile const file(names.working, DiskFile::Mode::existing);
  auto values = value_bytes_in(open_input(names.working));
  values.push_back({file.size(), file.size()});
  std::string entries;
  Index begin = 0;
  for (Range const skipped : values) {
    Range const kept{begin, skipped.begin};
    entries.append(reinterpret_cast<char const*>(&kept), sizeof kept).append(file.read(kept));
    begin = skipped.end;
  }
  DiskFile const journal(names.scratch, DiskFile::Mode::emptied);
  journal.write(0, entries);
  journal.sync();
  rename_file(names.scratch, names.journal);
}

void commit_change(OutputNames const& names) {
  DiskFile(names.working, DiskFile::Mode::existing).sync();
  remove_file(names.journal);
}

void undo_change(OutputNames const& names) {
  if (!exists(names.journal)) return;
  if (exists(names.working)) {
    DiskFile const journal(names.journal, DiskFile::Mode::existing);
    DiskFile const file(names.working, DiskFile::Mode::existing);
    std::vector<std::pair<Index, std::string>> entries;
    Range kept;
    for (Index at = 0; at < journal.size(); at += kept.size()) {
      Index const header = at;
      at += sizeof kept;
      std::memcpy(static_cast<void*>(&kept), journal.read({header, at}).data(), sizeof kept);
      if (kept.begin < 0 || kept.end < kept.begin || kept.size() > journal.size() - at) {
        throw RunError(names.journal + " is damaged: remove it and " + names.working);
      }
      entries.emplace_back(kept.begin, journal.read({at, at + kept.size()}));
    }
    // This comes first, as it makes room on a full disk.
    file.truncate(kept.end);
    for (auto const& [offset, bytes] : entries) file.write(offset, bytes);
    file.sync();
  }
  remove_file(names.journal);
}

}  // namespace shardops::io
