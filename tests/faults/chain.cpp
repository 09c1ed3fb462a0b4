#include "faults/chain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <sstream>

#include "shardops/io/compare.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/write/output_format.hpp"
#include "support/built_paths.hpp"

namespace shardops::test {
namespace {

constexpr char const* deck = R"(
[[step]]
op = "knn"
name = "first"
queries = { random = "normal", shape = [30, 6] }
train = { random = "normal", shape = [90, 6], seed = 1 }
k = 8

[[step]]
op = "knn"
name = "second"
queries = "@first/scores"
train = { random = "uniform", shape = [60, 8], seed = 2 }
k = 4

[[step]]
op = "knn"
name = "third"
queries = "@second/scores"
train = "train.h5:/train"
k = 2
)";

std::vector<std::string> differences(std::string const& a, std::string const& b) {
  return io::compare_files(a, b, {0, 0}).differences;
}

Words steps_whose_row_has(std::string const& table, std::string const& word) {
  Words steps;
  std::istringstream rows(table);
  for (std::string row; std::getline(rows, row);) {
    if (row.find(word) != std::string::npos) {
      steps.push_back(row.substr(0, row.find(' ')));
    }
  }
  return steps;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, Setting const& setting) {
  return stream << setting.layout << "_" << setting.ranks;
}

Chain::Chain() {
  inputs.write("deck.toml", deck);
  save_train(1);
}

Words Chain::endless() {
  return {"third.queries={random='normal', shape=[400000, 32]}", "third.train={random='normal', shape=[400000, 32]}"};
}

Words Chain::other_seed() { return {"first.queries={random='normal', shape=[30, 6], seed=7}"}; }

Words Chain::command(Words const& overrides) const {
  Words words{"run", inputs / "deck.toml", "run.output=" + output, "run.output_layout=" + GetParam().layout};
  words.insert(words.end(), overrides.begin(), overrides.end());
  return words;
}

Outcome Chain::run(Words const& overrides) const { return run_program(command(overrides), {ranks()}); }

Words fault_settings(std::string const& fault, std::filesystem::path const& folder, int call, std::string const& rank) {
  return {std::string("LD_PRELOAD=") + FAULTY_DISK,
          "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0",
          "FAULT=" + fault,
          "FAULT_FOLDER=" + std::filesystem::canonical(folder).string(),
          fmt::format("FAULT_CALL={}", call),
          "FAULT_RANK=" + rank};
}

Launch Chain::with_fault(std::string const& fault, int call, std::optional<int> rank) const {
  return {ranks(), {}, fault_settings(fault, outputs.path(), call, rank && ranks() > 1 ? std::to_string(*rank) : "")};
}

void Chain::save_train(float last) const {
  Shape const shape{12, 4};
  std::vector<float> values(volume(shape), last);
  for (std::size_t i = 0; i + 1 < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
  io::create_file(inputs / "train.h5");
  io::edit_file(inputs / "train.h5", 0, [&](hid_t file) {
    io::write_box(io::create_dataset(file, "train", H5T_NATIVE_FLOAT, shape), whole(shape), H5T_NATIVE_FLOAT,
                  values.data());
  });
}

Words finished_in(std::string const& table) { return steps_whose_row_has(table, " knn "); }
Words kept_in(std::string const& table) { return steps_whose_row_has(table, " kept "); }

std::string Chain::unbroken(Words const& overrides) const {
  std::string path =
      inputs / fmt::format("{}.h5", std::hash<std::string>()(fmt::format("{}", fmt::join(overrides, " "))));
  if (std::filesystem::exists(path)) return path;
  Words words = overrides;
  words.insert(words.end(), {"run.output=" + path, "run.output_layout=single"});
  Outcome const outcome = run(words);
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  return path;
}

void Chain::expect_result(Words const& overrides) const {
  EXPECT_THAT(differences(output, unbroken(overrides)), testing::IsEmpty());
  auto const saved_steps = static_cast<int>(io::datasets_in(io::open_input(output)).size() / 2);
  EXPECT_THAT(outputs.names(), testing::SizeIs(1 + (GetParam().layout == "per_rank" ? saved_steps * ranks() : 0)));
}

Words Chain::steps_published() const {
  if (!std::filesystem::exists(output)) return {};
  Words steps = io::members_of(io::open_input(output));
  for (std::string const& difference : differences(output, unbroken())) {
    EXPECT_THAT(difference, testing::EndsWith("missing from " + output));
    EXPECT_THAT(steps, testing::Not(testing::Contains(difference.substr(1, difference.find('/', 1) - 1))));
  }
  return steps;
}

void Chain::expect_resume(Words const& finished) const {
  Outcome const outcome = run({"run.resume=true"});
  ASSERT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_THAT(kept_in(outcome.out), testing::IsSupersetOf(finished));
  expect_result();
}

}  // namespace shardops::test
