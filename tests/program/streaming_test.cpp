// A k-NN train set that does not fit in memory.

#include <cmath>
#include <csignal>
#include <fstream>
#include <random>

#include "io/files.hpp"
#include "program/outputs.hpp"

namespace shardops::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Streaming : public testing::Test {
 protected:
  static constexpr Index rows = 30'000;
  static constexpr Index features = 32;

  /// Small whole numbers, so that scores tie.
  Streaming() {
    std::mt19937 engine(1);
    for (double& value : train_) value = static_cast<double>(engine() % 3);
    for (double& label : labels_) label = static_cast<double>(engine() % 5);
    save_inputs();
    scratch_.write("job.toml", R"([run]
workspace = "256KiB"
[[step]]
op = "knn"
train = "in.h5:/train"
labels = "in.h5:/labels"
queries = { file = "in.h5", dataset = "/train", slice = ":50" }
query_labels = { file = "in.h5", dataset = "/labels", slice = ":50" }
k = 12
metric = "l2"
vote_k = [1, 12]
)");
  }

  void save_inputs() const {
    std::filesystem::remove(scratch_ / "in.h5");
    save(scratch_ / "in.h5", "/train", {rows, features}, train_, H5T_NATIVE_FLOAT);
    save(scratch_ / "in.h5", "/labels", {rows}, labels_);
  }

  static std::vector<std::string> command(char const* name, std::vector<std::string> words) {
    words.insert(words.begin(), {name, "job.toml"});
    return words;
  }

  Outcome run(std::vector<std::string> const& overrides, int ranks = 1) const {
    return run_program(command("run", overrides), {ranks, scratch_.path()});
  }

  /// Returns the streamed step's algorithm.
  std::string expect_as_in_memory(std::vector<std::string> overrides, int ranks) const {
    overrides.emplace_back("run.output=held.h5");
    Outcome const held = run(overrides);
    EXPECT_EQ(held.exit_code, 0) << held;
    EXPECT_THAT(held.err, Not(HasSubstr("pieces")));
    overrides.back() = "run.memory_limit=1MiB";
    Outcome const streamed = run(overrides, ranks);
    EXPECT_EQ(streamed.exit_code, 0) << streamed;
    EXPECT_THAT(streamed.err, HasSubstr("train does not fit in memory"));
    Outcome const compared =
        run_program({"compare", "job.h5", "held.h5", "--rtol", "0", "--atol", "0"}, {1, scratch_.path()});
    EXPECT_EQ(compared.exit_code, 0) << compared;
    return text_attribute(scratch_ / "job.h5", "knn", "algorithm");
  }

  Scratch scratch_;
  Values train_ = Values(rows * features);
  Values labels_ = Values(rows);
};

TEST_F(Streaming, GivesTheBitsOfASearchInMemory) {
  EXPECT_THAT(expect_as_in_memory({}, 3), testing::AllOf(HasSubstr("pieces"), Not(HasSubstr("batches"))));
  expect_as_in_memory({"knn.train={file='in.h5', dataset='/train', permute=[1, 0]}", "knn.train_transposed=true",
                       "knn.metric=cosine", "run.precision=bfloat16", "run.repeat=2"},
                      2);
}

TEST_F(Streaming, LeavesOutEachRowWhenTheQueriesDoNotFitEither) {
  std::vector<std::string> overrides{"knn.exclude_self=true"};
  for (std::string const key : {"train", "queries", "labels", "query_labels"}) {
    char const* const dataset = key.find("labels") == std::string::npos ? "/train" : "/labels";
    overrides.push_back("knn." + key + "={file='in.h5', slice=':7001', dataset='" + dataset + "'}");
  }
  EXPECT_THAT(expect_as_in_memory(overrides, 2), mentions({"pieces", "batches"}));
}

TEST_F(Streaming, RefusesABadRowOfALatePieceByItsNumber) {
  auto const expect_refused = [&](std::vector<std::string> const& words) {
    save_inputs();
    Outcome const outcome = run({"run.memory_limit=1MiB"}, 2);
    EXPECT_EQ(outcome.exit_code, 2) << outcome;
    EXPECT_THAT(outcome.err, mentions(words));
  };
  train_[29'000 * features + 3] = NAN;
  expect_refused({"job.toml:5", "row 29000"});
  labels_[21'000] = NAN;
  expect_refused({"job.toml:6", "row 21000"});
}

TEST_F(Streaming, KeepsToTheMemoryAndTrafficThatCheckGives) {
  auto const peak_with = [&](std::vector<std::string> const& overrides) {
    EXPECT_EQ(run(overrides, 2).exit_code, 0);
    return number_attribute(scratch_ / "job.h5", "knn", "peak_bytes");
  };
  scratch_.write("job.toml", R"([[step]]
op = "knn"
train = { random = "uniform", shape = [1000000, 64] }
queries = { random = "uniform", shape = [8, 64] }
k = 3
)");
  [[maybe_unused]] double const idle = peak_with({"knn.train={random='uniform', shape=[8, 64]}"});
  [[maybe_unused]] double const peak = peak_with({"run.memory_limit=100MiB"});
  std::string const checked = run_program(command("check", {"--ranks", "2", "run.memory_limit=100MiB"}),
                                          {1, scratch_.path(), {"OMP_NUM_THREADS=1"}})
                                  .out;
  auto const figure = [&](char const* name) {
    return std::stod(checked.substr(checked.find('(', checked.find(name)) + 1));
  };
  EXPECT_EQ(number_attribute(scratch_ / "job.h5", "knn", "sent_bytes"), figure("  traffic"));
#ifndef __SANITIZE_ADDRESS__
  EXPECT_LT(peak - idle, figure("  memory") + 16e6);
#endif
}

class EndlessStreaming : public Streaming {
 protected:
  Job start(std::vector<std::string> overrides) const {
    overrides.emplace_back("run.memory_limit=1MiB");
    return Job(command("run", overrides), {2, scratch_.path()});
  }
  static bool has_begun(Job& job) {
    return job.wait_until([&] { return !job.out().empty(); });
  }
};

TEST_F(EndlessStreaming, ShowsProgressAndStopsAtASignal) {
  scratch_.write("job.toml", R"([[step]]
op = "knn"
train = { random = "uniform", shape = [1e11, 64] }
queries = { random = "uniform", shape = [8, 64] }
k = 3
)");
  Job job = start({"run.workspace=256KiB"});
  EXPECT_TRUE(job.wait_until([&] { return job.err().find(" left") != std::string::npos; })) << job.err();
  job.signal_ranks(SIGTERM);
  EXPECT_EQ(job.wait().exit_code, 75);
}

TEST_F(EndlessStreaming, RefusesAFileThatChanges) {
  Job job = start({"run.repeat=100000"});
  EXPECT_TRUE(has_begun(job)) << job.err();
  std::ofstream(scratch_ / "in.h5", std::ios::app) << "more";
  Outcome const outcome = job.wait();
  EXPECT_EQ(outcome.exit_code, 2) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("changed"));
}

}  // namespace
}  // namespace shardops::test
