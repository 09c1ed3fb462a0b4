#include "shardops/run/batch/for_each.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "shardops/deck/format.hpp"
#include "shardops/io/read/glob.hpp"
#include "shardops/io/write/output_names.hpp"
#include "shardops/run/job.hpp"

namespace shardops::run {
namespace {

std::string normal_path(std::string const& path) {
  std::error_code error;
  auto const resolved = std::filesystem::weakly_canonical(path, error);
  return error ? path : resolved.string();
}

bool was_made_from(std::string const& output, std::string const& file) {
  std::string const end_of_path = deck::in_quotes("/" + std::filesystem::path(file).filename().string()).substr(1);
  return io::recorded_deck(output).find(end_of_path) != std::string::npos;
}

/// Where outputs lie beside the inputs, the glob may match what an earlier job or another share has written.
void drop_earlier_outputs(deck::Keys const& run, std::vector<std::string>& files) {
  std::set<std::string> matched;
  for (std::string const& file : files) matched.insert(normal_path(file));
  std::set<std::string> outputs;
  std::set<std::string> written;
  for (std::string const& file : files) {
    std::string const output = normal_path(deck::output_for(run, file));
    if (output == normal_path(file)) continue;
    outputs.insert(output);
    io::OutputNames const names(output);
    for (std::string const& name : {names.working, names.journal, names.scratch, names.lock}) written.insert(name);
    if (matched.count(output) > 0 && was_made_from(output, file)) written.insert(output);
  }
  auto const is_written = [&](std::string const& file) {
    std::string const path = normal_path(file);
    auto const part = path.rfind(".part-");
    return written.count(path) > 0 || (part != std::string::npos && outputs.count(path.substr(0, part)) > 0);
  };
  files.erase(std::remove_if(files.begin(), files.end(), is_written), files.end());
}

/// Over all shares, as those are written by other jobs.
void require_distinct_outputs(deck::Keys const& run, std::vector<std::string> const& files) {
  std::set<std::string> inputs;
  for (std::string const& file : files) inputs.insert(normal_path(file));
  std::map<std::string, std::string> writers;
  for (std::string const& file : files) {
    std::string const output = normal_path(deck::output_for(run, file));
    if (inputs.count(output) > 0) {
      throw InputError(
          fmt::format("{}: the output for {} is {}, which is one of the files of for_each: give run.output "
                      "another folder or suffix",
                      run.origin("output"), file, output));
    }
    auto const [earlier, is_new] = writers.emplace(output, file);
    if (is_new) continue;
    throw InputError(
        fmt::format("{}: {} and {} would both be written to {}: put {{stem}} into run.output, or {{file}} "
                    "if the names repeat",
                    run.origin("output"), earlier->second, file, output));
  }
}

/// Adds the files that the tensors of a step and of its layers name, but not those of a glob.
void add_named_files(deck::Keys const& keys, std::set<std::string>& named) {
  for (deck::Keys::Entry const& entry : keys.entries()) {
    if (auto const* const tables = std::get_if<std::vector<deck::Keys>>(&entry.value)) {
      for (deck::Keys const& table : *tables) add_named_files(table, named);
    }
    auto const* const form = std::get_if<TensorForm>(&entry.value);
    auto const* const stored = form != nullptr ? std::get_if<StoredTensor>(&form->origin) : nullptr;
    if (stored != nullptr && !stored->glob) named.insert(stored->files.begin(), stored->files.end());
  }
}

/// A file's own job refuses to replace what it reads, but knows nothing of what the others read.
void require_inputs_spared(std::string const& text, std::string const& path, std::vector<std::string> const& overrides,
                           deck::Keys const& run, std::vector<std::string> const& files) {
  auto const schemas = operator_schemas();
  std::map<std::string, std::string> readers;
  std::map<std::string, std::string> writers;
  for (std::string const& file : files) {
    std::set<std::string> named;
    try {
      deck::Deck const parsed = deck::parse_deck(text, path, overrides, schemas, file);
      for (deck::Step const& step : parsed.steps) add_named_files(step.keys, named);
    } catch (InputError const&) {
      continue;  // it is reported in its turn, and writes nothing
    }
    std::string const output = normal_path(deck::output_for(run, file));
    bool is_refused = false;
    for (std::string const& name : named) {
      std::string const input = normal_path(name);
      readers.emplace(input, file);
      is_refused = is_refused || input == output;
    }
    if (!is_refused) writers.emplace(output, file);
  }
  for (auto const& [output, writer] : writers) {
    auto const reader = readers.find(output);
    if (reader == readers.end()) continue;
    throw InputError(
        fmt::format("{}: the output for {} is {}, which is an input for {}: give run.output another folder or suffix",
                    run.origin("output"), writer, output, reader->second));
  }
}

/// A folder that all outputs share is the deck's fault. Any other is reported with its file.
void require_shared_folder(deck::Keys const& run, std::vector<std::string> const& files) {
  std::set<std::string> folders;
  for (std::string const& file : files)
    folders.insert(std::filesystem::path(deck::output_for(run, file)).parent_path().string());
  std::error_code ignored;
  if (folders.size() != 1 || std::filesystem::is_directory(*folders.begin(), ignored)) return;
  throw InputError(fmt::format("{}: cannot write the outputs: there is no folder {}; create it first",
                               run.origin("output"), *folders.begin()));
}

/// A file's name may be at fault, as by its suffix. If all are, the deck is.
void require_sound_deck(std::string const& text, std::string const& path, std::vector<std::string> const& overrides,
                        std::vector<std::string> const& files) {
  auto const schemas = operator_schemas();
  std::set<std::string> suffixes;
  std::string first_error;
  for (std::string const& file : files) {
    if (!suffixes.insert(std::filesystem::path(file).extension().string()).second) continue;
    try {
      deck::parse_deck(text, path, overrides, schemas, file);
      return;
    } catch (InputError const& error) {
      if (first_error.empty()) first_error = error.what();
    }
  }
  throw InputError(first_error);
}

}  // namespace

std::optional<std::vector<std::string>> files_for_each(std::string const& deck_text, std::string const& deck_path,
                                                       std::vector<std::string> const& overrides) {
  deck::Keys const run = deck::parse_run(deck_text, deck_path, overrides);
  if (!run.has("for_each")) return std::nullopt;
  std::vector<std::string> files;
  try {
    files = io::matches_of(run.text("for_each"));
  } catch (InputError const& error) {
    throw InputError(fmt::format("{}: for_each: {}", run.origin("for_each"), error.what()));
  }
  drop_earlier_outputs(run, files);
  require_sound_deck(deck_text, deck_path, overrides, files);
  require_shared_folder(run, files);
  require_distinct_outputs(run, files);
  require_inputs_spared(deck_text, deck_path, overrides, run, files);
  if (!run.has("for_each_share")) return files;
  auto const [number, count] = run.sides<2>("for_each_share");
  std::vector<std::string> share;
  for (Index i = 0; i < static_cast<Index>(files.size()); ++i) {
    if (i % count == number) share.push_back(files[i]);
  }
  return share;
}

}  // namespace shardops::run
