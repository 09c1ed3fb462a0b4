// Which steps a resumed job keeps, and which it does again.

#include "faults/chain.hpp"
#include "shardops/io/compare.hpp"
#include "shardops/io/write/output_format.hpp"

namespace shardops::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::IsEmpty;

class Resume : public Chain {
 protected:
  void expect_kept(Words const& overrides, Words const& kept) const {
    Words words = overrides;
    words.emplace_back("run.resume=true");
    Outcome const outcome = run(words);
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
    EXPECT_EQ(kept_in(outcome.out), kept);
    expect_result(overrides);
  }
};

TEST_P(Resume, RedoesAChangedStepAndThoseThatReadIt) {
  expect_kept({}, {});
  expect_kept({}, {"first", "second", "third"});
  expect_kept({"second.metric=l2"}, {"first"});
  expect_kept({"second.metric=l2", "run.precision=float64"}, {});
}

TEST_P(Resume, RedoesAStepWhoseFileChanged) {
  ASSERT_EQ(run().exit_code, 0);
  save_train(100);
  expect_kept({}, {"first", "second"});
}

TEST_P(Resume, RedoesAnUnsavedStepOnlyForAReaderThatRuns) {
  ASSERT_EQ(run({"second.save=false"}).exit_code, 0);
  expect_kept({"second.save=false"}, {"first", "second", "third"});
  expect_kept({"second.save=false", "third.k=3"}, {"first"});
  expect_kept({"third.k=3"}, {"first"});
}

TEST_P(Resume, GoesOnInAnotherFolderAtAnotherRankCount) {
  ASSERT_EQ(run({"third.k=3"}).exit_code, 0);
  std::string const whole = unbroken();
  Scratch const moved;
  for (Scratch const* const folder : {&inputs, &outputs}) {
    for (std::string const& name : folder->names()) fs::rename(*folder / name, moved / name);
  }
  Words const words{"run", "deck.toml", "run.output=out.h5", "run.output_layout=" + GetParam().layout,
                    "run.resume=true"};
  Outcome const outcome = run_program(words, {2, moved.path()});
  ASSERT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_EQ(kept_in(outcome.out), (Words{"first", "second"}));
  EXPECT_THAT(io::compare_files(moved / "out.h5", moved / fs::path(whole).filename(), {1e-6}).differences, IsEmpty());
}

TEST_P(Resume, LeavesANewerFormatAlone) {
  ASSERT_EQ(run().exit_code, 0);
  io::edit_file(output, 0, [](hid_t file) { io::set_attribute(file, "format_version", Index{2}); });
  std::string const before = read_file(output);
  Outcome const outcome = run({"run.resume=true"});
  EXPECT_EQ(outcome.exit_code, 2) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("format_version 2"));
  EXPECT_TRUE(read_file(output) == before);
}

INSTANTIATE_TEST_SUITE_P(, Resume, testing::ValuesIn(Chain::settings()), testing::PrintToStringParamName());

}  // namespace
}  // namespace shardops::test
