#include "shardops/io/write/journal.hpp"

#include <cstring>

#include "shardops/core/error.hpp"
#include "shardops/io/write/dry_run.hpp"

namespace shardops::io {
namespace {

// A journal is a list of entries: a Range, then the bytes that the file had there. Where they overlap, the later one
// holds. The last ends where the file did.

std::vector<Patch> read_journal(OutputNames const& names) {
  DiskFile const journal(names.journal, DiskFile::Mode::existing);
  std::vector<Patch> entries;
  Range kept;
  for (Index at = 0; at < journal.size() || entries.empty(); at += kept.size()) {
    Index const header = at;
    at += sizeof kept;
    bool const has_header = at <= journal.size();
    if (has_header) std::memcpy(static_cast<void*>(&kept), journal.read({header, at}).data(), sizeof kept);
    if (!has_header || kept.begin < 0 || kept.end < kept.begin || kept.size() > journal.size() - at) {
      throw RunError(names.journal + " is damaged: remove it and " + names.working);
    }
    entries.push_back({kept.begin, journal.read({at, at + kept.size()})});
  }
  return entries;
}

void write_journal(OutputNames const& names, std::vector<Patch> const& entries) {
  std::string text;
  for (Patch const& entry : entries) {
    Range const kept = entry.range();
    text.append(reinterpret_cast<char const*>(&kept), sizeof kept).append(entry.bytes);
  }
  DiskFile const journal(names.scratch, DiskFile::Mode::emptied);
  journal.write(0, text);
  journal.sync();
  rename_file(names.scratch, names.journal);
}

}  // namespace

void make_change(OutputNames const& names, FunctionRef<void(hid_t file)> edit) {
  DiskFile const file(names.working, DiskFile::Mode::existing);
  Writes const writes = dry_run(file, edit);
  auto const earlier = exists(names.journal) ? read_journal(names) : std::vector<Patch>{{file.size(), {}}};
  std::vector<Patch> entries;
  for (Patch const& patch : writes.patches) {
    Range const lost = intersect(patch.range(), {0, earlier.back().range().end});
    if (!lost.empty()) entries.push_back({lost.begin, file.read(lost)});
  }
  entries.insert(entries.end(), earlier.begin(), earlier.end());
  write_journal(names, entries);
  if (writes.size > file.size()) file.reserve(writes.size - file.size());
  for (Patch const& patch : writes.patches) file.write(patch.offset, patch.bytes);
}

void commit_change(OutputNames const& names) {
  DiskFile(names.working, DiskFile::Mode::existing).sync();
  remove_file(names.journal);
}

void undo_change(OutputNames const& names) {
  if (!exists(names.journal)) return;
  if (exists(names.working)) {
    auto const entries = read_journal(names);
    DiskFile const file(names.working, DiskFile::Mode::existing);
    // This comes first, as it makes room on a full disk.
    file.truncate(entries.back().range().end);
    for (Patch const& entry : entries) file.write(entry.offset, entry.bytes);
    file.sync();
  }
  remove_file(names.journal);
}

}  // namespace shardops::io
