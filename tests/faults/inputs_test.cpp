// Inputs that change and look the same, and keys that look different and do not.

#include <csignal>

#include "faults/chain.hpp"
#include "io/files.hpp"

namespace shardops::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

/// The step `copy` gives its x back, after the step `wait`.
constexpr char const* copying_deck = R"(
[[step]]
op = "knn"
name = "wait"
queries = { random = "normal", shape = [4, 4] }
train = { random = "normal", shape = [4, 4] }
k = 1

[[step]]
op = "conv3d"
name = "copy"
x = "a/x.h5:/x"
weight = "one.h5:/x"
)";

constexpr char const* spelled_deck = R"(
[[step]]
op = "conv3d"
x = { random = "normal", shape = [1, 1, 3, 4, 4] }
weight = { random = "normal", shape = [9], reshape = [1, 1, 1, 3, 3], flip = [0] }
padding = 1

[[step]]
op = "disco_conv"
x = { random = "uniform", shape = [1, 1, 5, 8] }
weight = { random = "normal", shape = [1, 1, 4] }
basis = "harmonic"
kernel_shape = 2

[[step]]
op = "tiled_decode"
z = "@conv3d/y"
tile = [2, 2, 2]
spatial_upsample = 1
temporal_upsample = 1
decoder = "layers"
layer = [{ type = "silu" }, { type = "silu" }]
)";

class Inputs : public testing::Test {
 protected:
  Inputs() {
    folder.write("deck.toml", copying_deck);
    save(folder / "one.h5", "x", {1, 1, 1, 1, 1}, {1});
    save_twins(counting(2), counting(2, 10));
  }

  /// a/x.h5 and b/x.h5, of one size and time.
  void save_twins(Values const& a, Values const& b) const {
    for (auto const& [name, values] : {std::pair("a", a), std::pair("b", b)}) {
      fs::remove_all(folder / name);
      fs::create_directory(folder / name);
      save(folder / name + "/x.h5", "x", {static_cast<Index>(values.size())}, values);
      fs::last_write_time(folder / name + "/x.h5", fs::last_write_time(folder / "one.h5"));
    }
  }

  void exchange(std::string const& a, std::string const& b) const {
    fs::rename(folder / a, folder / "aside");
    fs::rename(folder / b, folder / a);
    fs::rename(folder / "aside", folder / b);
  }

  void link(std::string const& from, char const* name, char const* file, char const* target) const {
    io::checked(H5Lcreate_external(file, target, open_to_change(folder / from), name, H5P_DEFAULT, H5P_DEFAULT));
  }

  /// A virtual dataset x of two values from each file.
  void join(std::string const& name, Words const& files) const {
    Shape const shape{2 * static_cast<Index>(files.size())};
    Handle const creation(H5Pcreate(H5P_DATASET_CREATE));
    for (Index i = 0; i < shape[0]; i += 2) {
      io::checked(H5Pset_virtual(creation, io::make_selection(shape, {{i, i + 2}}), files[i / 2].c_str(), "x",
                                 io::make_space({2})));
    }
    save(folder / name, "x", shape, {}, H5T_NATIVE_DOUBLE, creation);
  }

  Outcome call(Words words, char const* command = "run") const {
    words.insert(words.begin(), {command, "deck.toml", "run.resume=true"});
    return run_program(words, {1, folder.path()});
  }

  Words kept(Words const& overrides) const {
    Outcome const outcome = call(overrides);
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    return kept_in(outcome.out);
  }

  Values copied(std::string const& x) const {
    kept({"copy.x=" + x});
    return load(folder / "deck.h5", "copy/y");
  }

  Scratch const folder;
};

TEST_F(Inputs, PartsInAnotherOrderAreReadAgain) {
  std::string const listed = "{files=['a/x.h5', 'b/x.h5'], dataset='x'}";
  std::string const reversed = "{files=['b/x.h5', 'a/x.h5'], dataset='x'}";
  EXPECT_THAT(copied(listed), ElementsAre(0, 1, 10, 11));
  EXPECT_THAT(kept({"copy.x={files='*/x.h5', dataset='/x', axis=-1}"}), ElementsAre("wait", "copy"));
  EXPECT_THAT(copied(reversed), ElementsAre(10, 11, 0, 1));

  // These differ only between the blocks that are sampled.
  Values const zeros(100'000);
  Values other = zeros;
  other[3000] = 1;
  save_twins(zeros, other);
  EXPECT_EQ(copied(listed).at(3000), 0);
  EXPECT_EQ(copied(reversed).at(3000), 1);
}

TEST_F(Inputs, PartsThatChangePlacesAreReadAgain) {
  join("virtual.h5", {"a/x.h5", "b/x.h5"});
  link("link_0.h5", "x", "a/x.h5", "x");
  link("link_1.h5", "x", "b/x.h5", "x");
  for (char const* const x : {"{files='*/x.h5', dataset='x'}", "virtual.h5:/x", "{files='link_*', dataset='x'}"}) {
    EXPECT_THAT(copied(x), ElementsAre(0, 1, 10, 11)) << x;
    exchange("a", "b");
    EXPECT_THAT(copied(x), ElementsAre(10, 11, 0, 1)) << x;
    exchange("a", "b");
  }
}

TEST_F(Inputs, AFileThatIsSwappedDuringTheJobIsRefused) {
  for (int const ranks : {1, 2}) {
    // The job halts as it first writes, which is after it has taken the fingerprints and before it reads x.
    Scratch const outputs;
    Job job({"run", "deck.toml", "run.output=" + outputs / "out.h5"},
            {ranks, folder.path(), fault_settings("stop", outputs.path(), 2, ranks > 1 ? "0" : "")});
    ASSERT_TRUE(job.wait_until([&] { return job.err().find("the fault has come") != std::string::npos; }));
    exchange("a", "b");
    job.wait_until([&] {
      job.signal_ranks(SIGCONT);
      return false;
    });
    Outcome const outcome = job.wait();
    EXPECT_EQ(outcome.exit_code, 2) << outcome;
    EXPECT_THAT(outcome.err, mentions({"step copy", "a/x.h5 has changed"}));
    EXPECT_THAT(io::members_of(open_to_change(outputs / "out.h5")), ElementsAre("wait"));
  }
}

TEST_F(Inputs, NoFileOnTheWayToTheValuesCanBeTheOutput) {
  // first.h5 -> second.h5 -> third.h5 -> virtual.h5 -> fourth.h5 -> fifth.h5 -> header.h5 -> raw.h5
  link("first.h5", "x", "second.h5", "/soft/x");
  io::checked(H5Lcreate_soft("/group", open_to_change(folder / "second.h5"), "soft", H5P_DEFAULT, H5P_DEFAULT));
  link("second.h5", "group", "third.h5", "/");
  link("third.h5", "x", "virtual.h5", "x");
  join("virtual.h5", {"fourth.h5"});
  link("fourth.h5", "x", "fifth.h5", "x");
  link("fifth.h5", "x", "header.h5", "x");
  Handle const creation(H5Pcreate(H5P_DATASET_CREATE));
  io::checked(H5Pset_external(creation, "raw.h5", 0, 16));
  save(folder / "header.h5", "x", {2}, {5, 6}, H5T_NATIVE_DOUBLE, creation);
  for (std::string const name : {"first", "second", "third", "virtual", "fourth", "fifth", "header", "raw"}) {
    Outcome const outcome =
        call({"copy.x=first.h5:/x", "run.output=" + name + ".h5"}, name == "third" ? "run" : "check");
    EXPECT_EQ(outcome.exit_code, 2) << name << ": " << outcome;
    EXPECT_THAT(outcome.err, mentions({"would replace the input"}));
  }
  EXPECT_THAT(copied("first.h5:/x"), ElementsAre(5, 6));
}

TEST_F(Inputs, AnotherSpellingKeepsAStepAndAnotherValueDoesNot) {
  folder.write("deck.toml", spelled_deck);
  EXPECT_THAT(kept({}), IsEmpty());
  EXPECT_THAT(kept({"conv3d.padding=[1,1,1]", "conv3d.stride=[1,1,1]", "conv3d.groups=1.0", "conv3d.save=true",
                    "conv3d.weight={random='Normal', shape=[9], seed=0, permute=[0], flip=-1, reshape=[1,1,1,3,-1]}",
                    "disco_conv.kernel_shape=[2,2]", "disco_conv.out_shape=[5,8]", "tiled_decode.spatial_overlap=-0.0",
                    "tiled_decode.layer=[{type='silu', name='a', input='z'}, {type='silu', input='a'}]"}),
              ElementsAre("conv3d", "disco_conv", "tiled_decode"));
  EXPECT_THAT(kept({"disco_conv.out_shape=[5,4]", "tiled_decode.layer=[{type='silu'}, {type='silu', input='z'}]"}),
              ElementsAre("conv3d"));
  EXPECT_THAT(kept({"conv3d.padding=[1,1,0]"}), IsEmpty());
}

}  // namespace
}  // namespace shardops::test
