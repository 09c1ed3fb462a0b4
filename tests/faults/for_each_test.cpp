// A deck that runs once for each of many files.

#include <cmath>

#include "faults/chain.hpp"
#include "io/files.hpp"
#include "shardops/io/compare.hpp"
#include "shardops/io/hdf5/input_file.hpp"

namespace shardops::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class ForEach : public testing::Test {
 protected:
  ForEach() {
    inputs.write("deck.toml", R"([run]
for_each = "set*.h5"
[[step]]
op = "knn"
name = "near"
queries = "{file}:/x"
train = { random = "normal", shape = [40, 6] }
k = 4
[[step]]
op = "knn"
name = "own"
queries = "@near/scores"
train = { files = "{stem}.h*", dataset = "/y" }
k = 2
)");
    save_set("set1", 7, 1);
    save_set("set2", 9, 2);
    save_set("set[3]", 5, 3);
    save_set("set10", 7, 4);
  }

  void save_set(std::string const& stem, Index rows, double last) const {
    Values values = counting(rows * 6, std::isnan(last) ? 0 : last);
    for (double& value : values) value = std::sin(value * value);
    std::filesystem::remove(inputs / (stem + ".h5"));
    save(inputs / (stem + ".h5"), "y", {rows, 4}, {values.begin(), values.begin() + rows * 4});
    values.back() = last;
    save(inputs / (stem + ".h5"), "x", {rows, 6}, values);
  }

  Outcome call(Words words, int ranks = 1, char const* command = "run") const {
    words.insert(words.begin(), {command, inputs / "deck.toml"});
    return run_program(words, {ranks, outputs.path()});
  }

  /// The deck that the output records gives the same when it runs alone.
  void expect_as_alone(std::string const& name) const {
    Scratch const alone;
    alone.write("one.toml", io::text_attribute(io::open_input(outputs / name), "deck"));
    Outcome const outcome = run_program({"run", "one.toml", "run.output=one.h5", "run.batch=99"}, {1, alone.path()});
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
    EXPECT_THAT(io::compare_files(outputs / name, alone / "one.h5", {0, 0}).differences, IsEmpty()) << name;
  }

  bool was_planned(std::string const& name, char const* step) const {
    Handle const group(H5Gopen2(io::open_input(outputs / name), step, H5P_DEFAULT));
    return io::number_attribute(group, "setup_seconds").value_or(std::vector<long double>{}).at(0) > 0;
  }

  Scratch const inputs;
  Scratch const outputs;
};

TEST_F(ForEach, ReusesAPlanOnlyForTheSameShapesAndTrainSet) {
  for (char const* const batch : {"run.batch=99", "run.batch=3"}) {
    Outcome const outcome = call({batch}, 2);
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
    ASSERT_THAT(outputs.names(), ElementsAre("set1.h5", "set10.h5", "set2.h5", "set[3].h5"));
    for (std::string const& name : outputs.names()) expect_as_alone(name);
    EXPECT_TRUE(was_planned("set1.h5", "near"));
    EXPECT_FALSE(was_planned("set10.h5", "near"));
    EXPECT_TRUE(was_planned("set10.h5", "own"));
  }
}

TEST_F(ForEach, GoesOnAfterBadFilesAndResumesOnlyThose) {
  inputs.write("set0.h5", "not HDF5");
  save_set("set1", 7, std::nan(""));
  Outcome const outcome = call({"run.batch=3"}, 2);
  EXPECT_EQ(outcome.exit_code, 2) << outcome;
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("for " + inputs / "set0.h5"), HasSubstr("for " + inputs / "set1.h5"),
                                 HasSubstr("samples 6 to 6")));
  EXPECT_THAT(outcome.out, HasSubstr("3 of 5 files done"));
  expect_as_alone("set10.h5");
  Outcome const checked = call({}, 1, "check");
  EXPECT_EQ(checked.exit_code, 2);
  EXPECT_THAT(checked.err, HasSubstr("for " + inputs / "set0.h5"));

  auto const written = std::filesystem::last_write_time(outputs / "set2.h5");
  save_set("set0", 7, 5);
  save_set("set1", 7, 1);
  ASSERT_EQ(call({"run.resume=true"}).exit_code, 0);
  EXPECT_THAT(outputs.names(), ElementsAre("set0.h5", "set1.h5", "set10.h5", "set2.h5", "set[3].h5"));
  EXPECT_EQ(std::filesystem::last_write_time(outputs / "set2.h5"), written);
  expect_as_alone("set1.h5");
}

TEST_F(ForEach, SharesItsFilesAmongJobs) {
  ASSERT_EQ(call({"run.for_each_share=[1, 2]", "run.output={stem}.out", "near.queries={file}:/x"}).exit_code, 0);
  EXPECT_THAT(outputs.names(), ElementsAre("set2.out", "set[3].out"));
  EXPECT_THAT(call({"run.for_each_share=[7, 8]"}).out, HasSubstr("0 of 0 files done"));
}

TEST_F(ForEach, DoesNotTakeItsOwnOutputsForFiles) {
  Words const words{"run.output=" + inputs / "{stem}_out.h5", "run.output_layout=per_rank", "run.resume=true"};
  for (char const* const verb : {"wrote ", "kept "}) {
    Outcome const outcome = call(words);
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    EXPECT_THAT(outcome.out, AllOf(HasSubstr(verb + inputs / "set1_out.h5"), HasSubstr("4 of 4 files done")));
  }
  save_set("set1_out", 7, 1);
  EXPECT_THAT(call(words).err, HasSubstr("one of the files of for_each"));
}

TEST_F(ForEach, AStopNamesTheFileUnderWay) {
  Outcome const outcome = call({"run.time_limit=0.001"});
  EXPECT_EQ(outcome.exit_code, 75) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("; it was at file 1 of 4, " + inputs / "set1.h5"));
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr("no step had finished")));
}

TEST_F(ForEach, RefusesTheDecksOwnFaultsOnce) {
  auto const expect_refused = [&](Words const& words, std::string const& reason) {
    Outcome const outcome = call(words);
    EXPECT_EQ(outcome.exit_code, 2) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr(reason));
    EXPECT_EQ(std::count(outcome.err.begin(), outcome.err.end(), '\n'), 1) << outcome;
  };
  expect_refused({"run.for_each=none*"}, "no file matches");
  expect_refused({"run.output=all.h5"}, "would both be written to");
  expect_refused({"run.output={file}"}, "one of the files of for_each");
  expect_refused({"run.output={stem}0.w", "own.train={stem}.w:/y"}, "an input for " + inputs / "set10.h5");
  expect_refused({"run.output=absent/{stem}.h5"}, "there is no folder");
  expect_refused({"near.kk=3"}, "has no key");
  expect_refused({"run.for_each_share=[2, 2]"}, "from 0 to n - 1");
  inputs.write("deck.toml", "run.for_each = 'set*'\n[[step]]\nop = 'knn'\nk = 1\nqueries = 'a:/x'\ntrain = 'a:/x'\n");
  expect_refused({}, "put {file} or {stem}");
  EXPECT_THAT(outputs.names(), IsEmpty());
}

}  // namespace
}  // namespace shardops::test
