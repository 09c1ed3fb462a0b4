// Classic NetCDF of the three kinds. The conventions themselves are tested on NetCDF-4, which shares their code.

#include <cmath>

#include "io/formats/savers.hpp"

namespace shardops::test {
namespace {

using testing::ElementsAre;
using testing::IsNan;

class Classic : public testing::TestWithParam<int> {
 protected:
  /// Winds at three times, on two latitudes and three longitudes.
  void save_winds(std::string const& path, double first_hour, double north = 45) const {
    save_classic(path, GetParam(), {{"time", 3}, {"y", 2}, {"lon", 3}},
                 {{"time", NC_INT, {"time"}, spaced(3, first_hour, 6), {{"units", "hours since 2020-01-01"}}},
                  {"phi", NC_FLOAT, {"y"}, {north, -45}, {{"units", "degrees_north"}}},
                  {"lon", NC_DOUBLE, {"lon"}, {0, 120, 240}},
                  {"u", NC_SHORT, {"time", "y", "lon"}, counting(18), {{"coordinates", "gone phi"}}},
                  {"v", NC_FLOAT, {"time", "y", "lon"}, counting(18, 100)}});
  }

  Scratch const folder;
  std::string const file = folder / "a.dat";
  std::string const second = folder / "b.dat";
};

INSTANTIATE_TEST_SUITE_P(Kinds, Classic, testing::Values(0, NC_64BIT_OFFSET, NC_64BIT_DATA));

TEST_P(Classic, PackingAndMasks) {
  save_classic(file, GetParam(), {{"time", 3}, {"n", 3}},
               {{"packed",
                 NC_SHORT,
                 {"time"},
                 {12345, -32767, 7},
                 {},
                 {{"scale_factor", {NC_FLOAT, {0.01F}}},
                  {"add_offset", {NC_FLOAT, {273.15F}}},
                  {"missing_value", {NC_SHORT, {7}}}}},
                {"bytes", NC_BYTE, {"time"}, {-1, -2, 3}, {{"_Unsigned", "true"}}, {{"_FillValue", {NC_BYTE, {-2}}}}},
                {"bounded", NC_DOUBLE, {"n"}, {-1, 0, 9}, {}, {{"valid_range", {NC_INT, {0, 5}}}}},
                {"unwritten", NC_FLOAT, {"time"}, {}},
                {"labels", NC_INT, {"n"}, {1, NC_FILL_INT, 2}},
                {"scalar", NC_DOUBLE, {}, {2.5}}});
  EXPECT_THAT(read_whole(stored(file, "packed")), ElementsAre(396.5999755859375, IsNan(), IsNan()));
  EXPECT_THAT(read_whole(stored(file, "/bytes")), ElementsAre(255, IsNan(), 3));
  EXPECT_THAT(read_whole(stored(file, "bounded")), ElementsAre(IsNan(), 0, IsNan()));
  EXPECT_THAT(read_whole(stored(file, "unwritten"), Element::float32), ElementsAre(IsNan(), IsNan(), IsNan()));
  EXPECT_THAT(read_whole(stored(file, "labels")), ElementsAre(1, NC_FILL_INT, 2));
  EXPECT_EQ(io::open_source(stored(file, "labels"))->first_missing({{0, 3}}), Shape{1});
  EXPECT_THAT(read_whole(stored(file, "scalar")), ElementsAre(2.5));
}

TEST_P(Classic, SaysWhatANameIsInstead) {
  save_classic(file, GetParam(), {{"time", 0}, {"n", 2}},
               {{"words", NC_CHAR, {"n"}, {}}, {"none", NC_INT, {"time", "n"}, {}}});
  EXPECT_THAT(refusal_of(stored(file, "/x")), mentions({"no dataset /x", "/none, /words"}));
  EXPECT_THAT(refusal_of(stored(file, "/n")), mentions({"a.dat:/n", "no variable"}));
  EXPECT_THAT(refusal_of(stored(file, "/words")), mentions({"a.dat:/words", "text"}));
  EXPECT_EQ(io::open_source(stored(file, "none"))->shape(), (Shape{0, 2}));
}

TEST_P(Classic, AFileCutAnywhereIsRefused) {
  auto const expect_refusals = [&] {
    std::string const bytes = read_file(file);
    EXPECT_EQ(refusal_of(stored(file, "u")), "no error");
    for (std::size_t length = 4; length < bytes.size(); ++length) {
      EXPECT_THAT(refusal_of(stored(folder.write("cut.nc", bytes.substr(0, length)), "u")),
                  mentions({"cut.nc", "truncated"}))
          << length;
    }
  };
  save_winds(file, 0);
  expect_refusals();
  // The records of a lone variable are not padded.
  save_classic(file, GetParam(), {{"time", 4}, {"n", 3}}, {{"u", NC_BYTE, {"time", "n"}, counting(12)}});
  expect_refusals();
}

TEST_P(Classic, CoordinatesComeThroughJoiningStackingAndSlicing) {
  save_winds(file, 0);
  save_winds(second, 18);
  TensorForm const form{StoredTensor{{file, second}, false, "", 0, false, {"u", "v"}, 1}, {}, {3}, {}, "1::2, ..., 1:"};
  auto const source = io::open_source(form);
  EXPECT_EQ(source->shape(), (Shape{3, 2, 2, 2}));
  io::Coordinates const found = source->coordinates();
  EXPECT_EQ(found.latitude.axis, 2);
  EXPECT_THAT(found.latitude.degrees, ElementsAre(45, -45));
  EXPECT_EQ(found.longitude.axis, 3);
  EXPECT_THAT(found.longitude.degrees, ElementsAre(240, 120));
  ASSERT_EQ(found.scales.size(), 1U);
  io::Scale const& time = found.scales[0];
  EXPECT_EQ(std::tuple(time.axis, time.name, time.kind, time.bytes),
            std::tuple(0, "time", io::Scale::Kind::signed_integer, 4));
  EXPECT_THAT(time.numbers, ElementsAre(6, 18, 30));
  EXPECT_EQ(time.attributes.at("units"), "hours since 2020-01-01");

  TensorForm row = stored(file, "u");
  row.slice = ":, 0";
  EXPECT_EQ(io::open_source(row)->coordinates().latitude.axis, -1);
  EXPECT_EQ(io::open_source(row)->coordinates().longitude.axis, 1);

  save_winds(second, 18, 20);
  EXPECT_THAT(refusal_of(form), mentions({"b.dat", "latitudes"}));
}

}  // namespace
}  // namespace shardops::test
