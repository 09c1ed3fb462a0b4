// Jobs that take their samples a batch at a time.

#include <cmath>
#include <set>

#include "faults/chain.hpp"
#include "io/files.hpp"
#include "shardops/io/compare.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/write/batches.hpp"

namespace shardops::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// `early` has one sample. `near` and `vote` are a chain, which ends because `last` needs all of near's scores.
constexpr char const* batched_deck = R"(
[[step]]
op = "knn"
name = "early"
queries = { random = "normal", shape = [1, 6] }
train = "in.h5:/x"
k = 2

[[step]]
op = "knn"
name = "near"
queries = "in.h5:/x"
train = "in.h5:/x"
exclude_self = true
k = 4

[[step]]
op = "knn"
name = "vote"
queries = "@near/scores"
train = { random = "normal", shape = [23, 4], seed = 2 }
labels = "in.h5:/labels"
query_labels = "in.h5:/labels"
k = 4
vote_k = [1, 3]

[[step]]
op = "knn"
name = "last"
queries = "@vote/scores"
train = "@near/scores"
k = 2
)";

class Batches : public testing::TestWithParam<std::string> {
 protected:
  Batches() {
    inputs.write("deck.toml", batched_deck);
    save_samples(0);
  }

  void save_samples(double phase) const {
    Values x = counting(23 * 6, phase);
    Values labels = counting(23);
    for (double& value : x) value = std::sin(value * value);
    for (double& label : labels) label = std::fmod(label, 3);
    std::filesystem::remove(inputs / "in.h5");
    save(inputs / "in.h5", "x", {23, 6}, x);
    save(inputs / "in.h5", "labels", {23}, labels);
  }

  Outcome run(Words words, Launch const& launch = {}) const {
    words.insert(words.begin(),
                 {"run", inputs / "deck.toml", "run.output=" + output, "run.output_layout=" + GetParam()});
    return run_program(words, launch);
  }

  Launch with_fault(std::string const& fault, int call, int ranks = 1) const {
    return {ranks, {}, fault_settings(fault, outputs.path(), call, ranks > 1 ? "0" : "")};
  }

  void run_whole(Words words = {}) const {
    words.insert(words.end(), {"run.output=" + whole_output, "run.output_layout=single"});
    ASSERT_EQ(run(words).exit_code, 0);
  }

  /// The output has the bits of run_whole's, and each other file in its folder is one of its parts.
  void expect_result(Outcome const& outcome) const {
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
    EXPECT_THAT(io::compare_files(output, whole_output, {0, 0}).differences, IsEmpty());
    Handle const file = io::open_input(output);
    EXPECT_THAT(io::members_of(file), ElementsAre("early", "last", "near", "vote"));
    std::set<std::string> used{"out.h5"};
    for (std::string const& name : io::datasets_in(file)) {
      for (std::string const& path : io::open_source(stored(output, name))->files())
        used.insert(std::filesystem::path(path).filename());
    }
    EXPECT_THAT(outputs.names(), testing::ElementsAreArray(used));
  }

  /// Of the chain that is under way, or 0.
  Index samples_on_disk() const {
    if (!std::filesystem::exists(partial) || std::filesystem::exists(output + ".journal")) return 0;
    auto const groups = io::batches_groups_in(io::open_input(partial));
    return groups.empty() ? 0 : io::ProgressRecord(partial, groups[0]).progress().samples;
  }

  void clear_outputs() const {
    for (std::string const& name : outputs.names()) std::filesystem::remove(outputs / name);
  }

  /// Leaves the first chain with some batches done.
  Outcome break_midway(std::string const& fault, Words const& words) const {
    for (int call = 20; call < 400; call += 9) {
      clear_outputs();
      Outcome outcome = run(words, with_fault(fault, call));
      if (samples_on_disk() > 0) return outcome;
    }
    throw std::runtime_error("no fault came between two batches");
  }

  Scratch const inputs;
  Scratch const outputs;
  std::string const output = outputs / "out.h5";
  std::string const partial = output + ".partial";
  std::string const whole_output = inputs / "whole.h5";
};

TEST_P(Batches, GiveTheOutputOfOneRun) {
  run_whole();
  Outcome const outcome = run({"run.batch=5", "run.repeat=2"}, {3});
  expect_result(outcome);
  Handle const vote(H5Gopen2(io::open_input(output), "vote", H5P_DEFAULT));
  Handle const whole_vote(H5Gopen2(io::open_input(whole_output), "vote", H5P_DEFAULT));
  EXPECT_THAT(io::text_attribute(vote, "algorithm"), HasSubstr("in batches of 5"));
  EXPECT_THAT(io::number_attribute(vote, "seconds"), testing::Optional(ElementsAre(testing::Gt(0), testing::Gt(0))));
  for (char const* const name : {"summary", "fingerprint"})
    EXPECT_EQ(io::text_attribute(vote, name), io::text_attribute(whole_vote, name));
}

TEST_P(Batches, OfOneSampleOrTunedDoToo) {
  run_whole();
  expect_result(run({"run.batch=1"}));
  expect_result(run({"run.batch=10", "run.tune=true"}));
}

TEST_P(Batches, ThatAreNotSavedAreGatheredForALaterChain) {
  Words const unsaved{"near.save=false", "vote.save=false"};
  run_whole(unsaved);
  expect_result(run({"run.batch=4", unsaved[0], unsaved[1]}, {2}));
}

TEST_P(Batches, AKillLosesOneAtMost) {
  run_whole();
  std::set<Index> seen;
  for (int call = 2; !HasFailure(); call += GetParam() == "single" ? 7 : 17) {
    SCOPED_TRACE(call);
    clear_outputs();
    if (run({"run.batch=8"}, with_fault("kill", call)).exit_code == 0) break;
    seen.insert(samples_on_disk());
    expect_result(run({"run.resume=true", "run.batch=" + std::to_string(3 + call % 9)}));
  }
  EXPECT_THAT(seen, ElementsAre(0, 8, 16));
}

TEST_P(Batches, OutliveAFullDiskAndThenAStopOnOtherRanks) {
  run_whole();
  Outcome const failed = break_midway("full", {"run.batch=2"});
  EXPECT_EQ(failed.exit_code, 3);
  EXPECT_THAT(failed.err, HasSubstr("cannot write the output"));
  Index const before = samples_on_disk();
  for (int call = 4; call < 100 && samples_on_disk() == before; call += 12)
    EXPECT_EQ(run({"run.resume=true", "run.batch=4"}, with_fault("term", call, 2)).exit_code, 75);
  EXPECT_GT(samples_on_disk(), before);
  expect_result(run({"run.resume=true", "run.batch=3"}));
}

TEST_P(Batches, AStopPublishesOnlyWholeStepsAndOtherRanksGoOn) {
  run_whole();
  Outcome const stopped = break_midway("term", {"run.batch=3"});
  EXPECT_EQ(stopped.exit_code, 75);
  EXPECT_THAT(stopped.err, HasSubstr("up to sample " + std::to_string(samples_on_disk() - 1) + " in " + partial));
  EXPECT_THAT(io::members_of(io::open_input(output)), ElementsAre("early"));
  expect_result(run({"run.resume=true", "run.batch=6"}, {3}));
}

TEST_P(Batches, ThatAreDoneAreNotDoneAgainUnlessAnInputChanges) {
  break_midway("term", {"run.batch=3"});
  // A mark in the first row, which only a resume that keeps the batch leaves there.
  auto const group = io::batches_groups_in(io::open_input(partial)).at(0);
  std::string const prefix = io::text_attribute(
      Handle(H5Gopen2(io::open_input(partial), (group + "/near").c_str(), H5P_DEFAULT)), "part_prefix");
  Index const mark = 777;
  io::write_box(prefix.empty() ? io::open_dataset(open_to_change(partial), group + "/near/ids")
                               : io::open_dataset(open_to_change(outputs / (prefix + "0.0.h5")), "near/ids.0"),
                {{0, 1}, {0, 1}}, H5T_NATIVE_INT64, &mark);
  Scratch const before;
  std::filesystem::copy(outputs.path(), before.path());

  // No batch is asked for now, and an earlier step runs again.
  ASSERT_EQ(run({"run.resume=true", "early.k=1"}).exit_code, 0);
  EXPECT_EQ(load(output, "/near/ids")[0], mark);

  clear_outputs();
  std::filesystem::copy(before.path(), outputs.path());
  save_samples(0.5);
  run_whole();
  expect_result(run({"run.resume=true", "run.batch=3"}));
}

INSTANTIATE_TEST_SUITE_P(, Batches, testing::Values("single", "per_rank"),
                         [](auto const& layout) { return layout.param; });

TEST(AutomaticBatches, KeepToTheLimitAsCheckPredictsWhateverTheSamples) {
  Scratch const scratch;
  scratch.write("job.toml", R"([run]
memory_limit = "2MiB"
[[step]]
op = "disco_conv"
x = { random = "normal", shape = [50, 4, 37, 72] }
weight = { random = "normal", shape = [4, 4, 2], seed = 1 }
kernel_shape = 3
)");
  auto const call = [&](Words const& words, int ranks = 1) {
    Outcome outcome = run_program(words, {ranks, scratch.path(), {"OMP_NUM_THREADS=1"}});
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return outcome;
  };
  auto const after = [](std::string const& text, std::string const& start) {
    auto const at = text.find(start);
    return at == std::string::npos ? text : text.substr(at, text.find('\n', at) - at);
  };
  Outcome const checked = call({"check", "job.toml", "--ranks", "2"});
  ASSERT_THAT(checked.err, HasSubstr("its 50 samples do not fit in memory at once"));
  EXPECT_THAT(call({"run", "job.toml"}, 2).out, HasSubstr(after(checked.err, "in batches of")));
  Handle const step(H5Gopen2(io::open_input(scratch / "job.h5"), "disco_conv", H5P_DEFAULT));
  EXPECT_THAT(io::number_attribute(step, "sent_bytes"), testing::Optional(ElementsAre(0)));
  EXPECT_THAT(call({"run", "job.toml", "run.memory_limit=1GiB", "run.output=whole.h5"}).out,
              testing::Not(HasSubstr("batches")));
  call({"compare", "job.h5", "whole.h5"});

  Outcome const larger =
      call({"check", "job.toml", "--ranks", "2", "disco_conv.x={random='normal', shape=[500, 4, 37, 72]}"});
  EXPECT_EQ(after(larger.out, "  memory"), after(checked.out, "  memory"));
  Outcome const refused = run_program({"check", "job.toml", "run.batch=40"}, {1, scratch.path()});
  EXPECT_EQ(refused.exit_code, 2);
  EXPECT_THAT(refused.err, testing::AllOf(HasSubstr("in batches of 40"), HasSubstr("lower run.batch")));
}

}  // namespace
}  // namespace shardops::test
