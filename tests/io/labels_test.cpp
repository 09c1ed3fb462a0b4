// The coordinates and attributes in an output, and samples that are split among ranks.

#include "io/files.hpp"
#include "shardops/io/compare.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/join_scales.hpp"
#include "shardops/io/write/annotations.hpp"

namespace shardops::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Kind = io::Scale::Kind;

constexpr char const* two_layers = R"([[step]]
op = "disco_conv"
name = "down"
x = { files = "year_*.nc", dataset = "x", flip = [0], reshape = [-1, 1, 7, 12] }
weight = { random = "normal", shape = [2, 1, 2] }
kernel_shape = 3
theta_cutoff = 0.9
out_shape = [4, 6]
grid_out = "cell_centred"
activation = "gelu"

[[step]]
op = "disco_conv"
name = "up"
x = "@down/y"
weight = { random = "normal", shape = [1, 2, 2] }
kernel_shape = 3
theta_cutoff = 0.9
transpose = true
grid_in = "cell_centred"
out_shape = [7, 12]
)";

class Labels : public testing::Test {
 protected:
  Labels() {
    save_year("year_1.nc", {0, 6}, "hours since 2020-02-28");
    save_year("year_2.nc", {0.5}, "days since 2020-03-01 00:00:00");
    folder.write("deck.toml", two_layers);
  }

  void save_year(std::string const& name, Values const& times, std::string const& units) const {
    save_field(folder / name, {{"time", times, {{"units", units}, {"calendar", "noleap"}}},
                               {"latitude", spaced(7, 90, -30)},
                               {"longitude", spaced(12, -180, 30)}});
  }

  std::string run(std::vector<std::string> words, int ranks = 1, std::string const& command = "run") const {
    words.insert(words.begin(), {command, "deck.toml"});
    Outcome const outcome = run_program(words, {ranks, folder.path()});
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    EXPECT_THAT(outcome.err, testing::Not(testing::HasSubstr("grid_in")));
    return outcome.out;
  }

  io::Annotations annotations(std::string const& tensor, std::string const& file = "deck.h5") const {
    return io::annotations_of(io::open_dataset(io::open_input(folder / file), tensor));
  }

  void expect_labelled(std::string const& step, Values const& latitudes, Values const& longitudes,
                       std::string const& file = "deck.h5") const {
    auto const scales = annotations(step + "/y", file).scales;
    ASSERT_EQ(scales.size(), 4U);
    EXPECT_EQ(scales[0].name, "time");
    EXPECT_EQ(scales[0].bytes, 4);
    EXPECT_THAT(scales[0].numbers, ElementsAre(36, 6, 0));
    EXPECT_THAT(scales[0].attributes,
                ElementsAre(testing::Pair("calendar", "noleap"), testing::Pair("units", "hours since 2020-02-28")));
    EXPECT_EQ(scales[1].name, "channel");
    EXPECT_EQ(scales[2].attributes.at("units"), "degrees_north");
    EXPECT_EQ(load(folder / file, step + "/lat"), latitudes);
    EXPECT_EQ(load(folder / file, step + "/lon"), longitudes);
  }

  void expect_both_labelled() const {
    expect_labelled("down", spaced(4, 67.5, -45), spaced(6, -180, 60));
    expect_labelled("up", spaced(7, 90, -30), spaced(12, -180, 30));
  }

  std::vector<std::string> differences(std::string const& a, std::string const& b) const {
    return io::compare_files(folder / a, folder / b, {1e-5}).differences;
  }

  Scratch const folder;
};

TEST_F(Labels, PassThroughPartFilesOptionsStepsAndResume) {
  for (std::string const layout : {"run.output_layout=single", "run.output_layout=per_rank"}) {
    run({layout, "up.save=false"}, 2);
    EXPECT_THAT(run({layout, "run.resume=true"}), testing::ContainsRegex("\ndown [^\n]* kept "));
    expect_both_labelled();
  }
  run({"run.output=next.h5", "down.x=deck.h5:/up/y"});
  expect_labelled("up", spaced(7, 90, -30), spaced(12, -180, 30), "next.h5");
}

TEST_F(Labels, AreWholeInAnOutputThatIsWrittenInBatches) {
  for (std::string const layout : {"run.output_layout=single", "run.output_layout=per_rank"}) {
    run({layout, "run.batch=2"});
    expect_both_labelled();
  }
}

TEST_F(Labels, ALoneSampleKeepsItsTimeAndAnUnknownOneHasNone) {
  run({"down.x={ file = 'year_2.nc', dataset = 'x', reshape = [1, 1, 7, 12] }"});
  EXPECT_EQ(load(folder / "deck.h5", "up/time"), Values{0.5});
  run({"down.x={ random = 'normal', shape = [2, 1, 7, 12] }"});
  io::Scale const samples = annotations("up/y").scales.at(0);
  EXPECT_EQ(samples.name, "sample");
  EXPECT_EQ(samples.size(), 0);
  EXPECT_EQ(load(folder / "deck.h5", "up/lon"), spaced(12, 0, 30));
}

TEST_F(Labels, KeepTheirTypeAndText) {
  Handle const file = open_to_change(folder / "a.h5");
  save(folder / "a.h5", "x", {2, 2, 2}, counting(8));
  io::Annotations const given{{{0, "stamp", Kind::signed_integer, 8, {-1, 0x1p62L + 1}},
                               {1, "level", Kind::unsigned_integer, 2, {50, 65'535}},
                               {2, "member", Kind::text, 8, {}, {"control", ""}}},
                              {{"vote_k", {1, 20}}}};
  io::annotate(file, "x", given);
  H5Fflush(file, H5F_SCOPE_GLOBAL);
  io::Annotations const found = io::annotations_of(io::open_dataset(file, "x"));
  EXPECT_EQ(found.attributes, given.attributes);
  ASSERT_EQ(found.scales.size(), 3U);
  auto const parts = [](io::Scale const& s) { return std::tuple{s.name, s.kind, s.bytes, s.numbers, s.texts}; };
  for (int axis = 0; axis < 3; ++axis) EXPECT_EQ(parts(found.scales[axis]), parts(given.scales[axis]));
}

TEST_F(Labels, AreComparedOnlyWhereBothFilesHaveThem) {
  run({});
  for (char const* const step : {"down", "up"}) {
    std::string const name = std::string(step) + "/y";
    Shape const shape = io::shape_of_dataset(io::open_dataset(io::open_input(folder / "deck.h5"), name));
    Handle(H5Gcreate2(open_to_change(folder / "plain.h5"), step, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)).close();
    save(folder / "plain.h5", name, shape, load(folder / "deck.h5", name));
  }
  EXPECT_THAT(differences("deck.h5", "plain.h5"), IsEmpty());
  EXPECT_THAT(differences("plain.h5", "deck.h5"), IsEmpty());
  save_year("year_2.nc", {1}, "days since 2020-03-01");
  run({"run.output=later.h5"});
  EXPECT_THAT(differences("deck.h5", "later.h5"), ElementsAre(mentions({"/down/time"}), mentions({"/up/time"})));
}

TEST_F(Labels, VotesCarryTheirVoteK) {
  save(folder / "a.h5", "labels", {4}, {0, 1, 0, 1});
  folder.write("deck.toml", R"([[step]]
op = "knn"
queries = { random = "normal", shape = [4, 2] }
train = { random = "normal", shape = [4, 2] }
labels = "a.h5:/labels"
query_labels = "a.h5:/labels"
k = 3
vote_k = [3, 1]
)");
  for (char const* const resume : {"run.resume=false", "run.resume=true"}) {
    run({resume});
    for (std::string const name : {"predictions", "top1", "top5"})
      EXPECT_THAT(annotations("knn/" + name).attributes["vote_k"], ElementsAre(3, 1)) << name;
  }
}

TEST_F(Labels, AnySplitOfTheSamplesGivesTheSameOutputAndTheTrafficThatCheckSays) {
  save(folder / "psi.h5", "indices", {3, 3}, {0, 1, 1, 0, 3, 1, 47, 2, 13});
  save(folder / "psi.h5", "values", {3}, {1, -2, 3});
  folder.write("deck.toml", std::string(two_layers) + R"(
[[step]]
op = "disco_conv"
x = "@up/y"
weight = { random = "normal", shape = [1, 1, 2] }
psi_indices = "psi.h5:/indices"
psi_values = "psi.h5:/values"
)");
  run({"run.output=one.h5"});
  auto const sent = [&](char const* step) {
    Handle const group(H5Gopen2(io::open_input(folder / "deck.h5"), step, H5P_DEFAULT));
    return static_cast<Index>(io::number_attribute(group, "sent_bytes").value_or(std::vector<long double>{}).at(0));
  };
  run({}, 2);
  EXPECT_THAT(differences("one.h5", "deck.h5"), IsEmpty());
  EXPECT_EQ(sent("down") + sent("up") + sent("disco_conv"), 0);

  std::vector<std::string> words{"up.ranks=[1,2]", "disco_conv.ranks=[2,1]"};
  run(words, 4);
  EXPECT_THAT(differences("one.h5", "deck.h5"), IsEmpty());
  words.insert(words.end(), {"--ranks", "4"});
  auto const exactly = [&](char const* step) { return "(" + std::to_string(sent(step)) + " bytes) sent"; };
  EXPECT_THAT(run(words, 1, "check"),
              mentions({"3 sample x (", "2 sample x 1 polar x 2", exactly("down"), exactly("up")}));
}

/// The second time of two part files, in the units of the first.
std::vector<io::Scale> joined_times(std::string const& first, std::string const& second, long double time,
                                    std::string const& calendar = "standard") {
  auto const part = [&](std::string const& units, long double value) {
    return std::vector<io::Scale>{
        {0, "t", Kind::signed_integer, 4, {value}, {}, {{"units", units}, {"calendar", calendar}}}};
  };
  auto joined = part(first, 0);
  io::join_scales(joined, part(second, time), 0);
  return joined;
}

TEST(JoinedScales, CountTimeFromTheFirstPartsStart) {
  for (auto const& [calendar, days] : {std::pair{"standard", 366},
                                       {"proleptic_gregorian", 366},
                                       {"julian", 366},
                                       {"noleap", 365},
                                       {"all_leap", 366},
                                       {"360_day", 360}}) {
    EXPECT_EQ(joined_times("days since 2020-1-1", "days since 2021-01-01", 1, calendar).at(0).numbers[1], days + 1);
  }
  EXPECT_EQ(joined_times("days since 1582-10-04", "days since 1582-10-15", 0).at(0).numbers[1], 1);
  EXPECT_EQ(joined_times("days since 1900-02-28", "days since 1900-03-01", 0).at(0).numbers[1], 1);
  EXPECT_EQ(joined_times("s since 2000-1-1T00:00:00Z", "min since 2000-1-1 6:30:5.0 +05:30", 2).at(0).numbers[1], 3725);
  EXPECT_EQ(joined_times("hours", "days", 2).at(0).numbers[1], 48);
  EXPECT_THAT(joined_times("months since 2020-1-1", "months since 2021-1-1", 0), IsEmpty());
}

TEST(JoinedScales, WidenTheTypeOnlyWhereTheyMust) {
  auto const type = [](std::vector<io::Scale> const& scales) {
    return std::pair{scales.at(0).kind, scales.at(0).bytes};
  };
  EXPECT_EQ(type(joined_times("days since 2020-1-1", "hours since 2020-1-1", 48)), std::pair(Kind::signed_integer, 4));
  EXPECT_EQ(type(joined_times("days since 2020-1-1", "hours since 2020-1-1", 6)), std::pair(Kind::real, 8));
  EXPECT_EQ(type(joined_times("s since 1900-1-1", "days since 2020-1-1", 0)), std::pair(Kind::signed_integer, 8));
}

}  // namespace
}  // namespace shardops::test
