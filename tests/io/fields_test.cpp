// What the program makes of a file's coordinates and missing labels.

#include <cmath>

#include "io/files.hpp"

namespace shardops::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Fields : public testing::Test {
 protected:
  /// Checks a disco_conv step on a field along these axes. `options` go into the table of x.
  Outcome check(std::vector<Axis> const& axes, std::string const& options = "",
                std::string const& keys = "kernel_shape = 1\ntheta_cutoff = 0.5") const {
    save_field(folder / "a.nc", axes);
    std::string const deck = "[[step]]\nop = 'disco_conv'\nweight = { random = 'normal', shape = [1, 1, 1] }\n";
    return run_program(
        {"check", folder.write("deck.toml", deck + "x = { file = 'a.nc', dataset = 'x'" + options + " }\n" + keys)});
  }

  static void expect(Outcome const& outcome, int exit_code, std::vector<std::string> const& words) {
    EXPECT_EQ(outcome.exit_code, exit_code) << outcome;
    EXPECT_THAT(outcome.err, mentions(words));
  }

  static void expect_silence(Outcome const& outcome) {
    EXPECT_EQ(outcome.exit_code, 0) << outcome;
    EXPECT_THAT(outcome.err, Not(HasSubstr("warning")));
  }

  Scratch const folder;
  Axis const lat{"lat", spaced(7, 90, -30)};
  Axis const lon{"lon", spaced(12, 0, 30)};
};

TEST_F(Fields, MayStartAtAnyMeridian) {
  for (double const first : {0.0, -180.0, 15.1, 200.0}) expect_silence(check({lat, {"lon", spaced(12, first, 30)}}));
  expect_silence(check({lat, {"lon", {180, 270, 0, 90}}}));
  expect_silence(check({lat, {"lon", {0, -180}}}));
}

TEST_F(Fields, NeedLatitudeAndThenLongitude) {
  Axis const time{"time", counting(4)};
  expect(check({lon, lat}), 2, {"permute"});
  expect(check({lon, time}), 2, {"longitudes on H", "permute"});
  expect(check({lat, time, lon}, ", reshape = [7, 1, 4, 12]"), 2, {"latitudes on B", "permute"});
  expect(check({lat, lon}, ", permute = [1, 0]"), 2, {"permute"});
  expect_silence(check({lon, lat}, ", permute = [1, 0]"));
}

TEST_F(Fields, GoSouthAndEast) {
  Axis const rising{"lat", spaced(7, -90, 30)};
  Axis const falling{"lon", {90, 0, 270, 180}};
  expect(check({rising, lon}), 2, {"latitudes", "flip = [-2]"});
  expect(check({lat, falling}), 2, {"longitudes", "flip = [-1]"});
  expect(check({lat, lon}, ", flip = [1]"), 2, {"longitudes", "flip"});
  expect_silence(check({rising, falling}, ", flip = [0, 1]"));
}

TEST_F(Fields, WithAGivenPsiNeedOnlyFallingLatitudes) {
  save(folder / "psi.h5", "indices", {3, 1}, {0, 0, 0});
  save(folder / "psi.h5", "values", {1}, {1});
  std::string const psi = "psi_indices = 'psi.h5:/indices'\npsi_values = 'psi.h5:/values'";
  expect_silence(check({{"lat", {50, 49}}, {"lon", {3, 2, 1}}}, "", psi));
  expect(check({{"lat", {49, 50}}, lon}, "", psi), 2, {"flip"});
}

TEST_F(Fields, LatitudesAreHeldAgainstTheGrid) {
  auto const with_first = [&](double latitude) {
    Axis moved = lat;
    moved.values[0] = latitude;
    return check({moved, lon});
  };
  expect_silence(with_first(88.6));
  expect(with_first(88.4), 0, {"warning", "grid_in", "no grid fits"});
  expect(with_first(60.1), 0, {"warning", "grid_in"});
  expect(with_first(59.9), 2, {"latitudes", "grid_in"});

  Axis const centres{"lat", spaced(6, 75, -30)};
  expect(check({centres, lon}), 0, {"warning", "fit grid_in = \"cell_centred\""});
  expect_silence(check({centres, lon}, "", "kernel_shape = 1\ngrid_in = 'cell centred'"));

  Axis const gaussian{"lat", {59.444, 19.876, -19.876, -59.444}};
  expect(check({gaussian, lon}), 0, {"warning", "grid_in = \"legendre_gauss\""});
  std::string const on_gauss = "kernel_shape = 1\ngrid_in = 'legendre_gauss'";
  expect_silence(check({gaussian, lon}, "", on_gauss));
  expect(check({lat, lon}, "", on_gauss), 0, {"warning", "fit grid_in = \"equiangular\""});
}

TEST_F(Fields, LongitudesGoRoundTheGlobeOnce) {
  expect(check({lat, {"lon", spaced(13, 0, 30)}}), 2, {"13 longitudes", "360"});
  expect(check({lat, {"lon", spaced(12, 0, 10)}}), 2, {"longitudes"});
  expect(check({lat, {"lon", {0, 90, 184.6, 270}}}), 2, {"longitudes", "184.6"});
  expect_silence(check({lat, {"lon", {0, 90, 184.4, 270}}}));
}

TEST_F(Fields, TheDefaultCutoffWarnsWhereTorchHarmonicsHasAnother) {
  std::string const down = "kernel_shape = 1\nout_shape = [5, 6]\n";
  std::string const up = "kernel_shape = 1\nout_shape = [9, 24]\ntranspose = true\n";
  std::vector<Axis> const axes{{"row", counting(7)}, lon};
  expect(check(axes, "", down + "grid_out = 'lobatto'"), 0, {"warning", "theta_cutoff = 0.785398"});
  expect(check(axes, "", up + "grid_in = 'legendre_gauss'"), 0, {"warning", "theta_cutoff = 0.523598"});
  expect_silence(check(axes, "", down + "grid_in = 'lobatto'"));
  expect_silence(check(axes, "", up + "grid_out = 'lobatto'"));
  expect_silence(check(axes, "", down + "grid_out = 'lobatto'\ntheta_cutoff = 0.5"));
}

TEST_F(Fields, AVoteRefusesAMissingLabelByItsRow) {
  std::string const file = folder / "a.nc";
  save(file, "whole", {6}, {0, 1, 2, 0, 1, 255}, H5T_STD_U8LE);
  set_numbers(save(file, "filled", {6}, {0, 1, 2, 0, -9, 2}, H5T_STD_I16BE), "_FillValue", {-9}, H5T_STD_I16BE);
  set_numbers(save(file, "bounded", {1, 6}, {0, 1, 2, 0, 3, 2}, H5T_STD_U8LE), "valid_max", {2}, H5T_STD_U8LE);
  save(file, "unwritten", {6}, {0, 1, 2, 0, -2147483647, 2}, H5T_STD_I32LE);
  save(file, "real", {6}, {0, 1, 2, 0, NAN, 2});
  std::string const deck = folder.write("deck.toml", R"([[step]]
op = "knn"
queries = { random = "normal", shape = [6, 2] }
train = { random = "normal", shape = [6, 2] }
labels = "a.nc:/whole"
k = 2
)");
  auto const run = [&](std::vector<std::string> arguments, int ranks = 1) {
    arguments.insert(arguments.begin(), {"run", deck});
    return run_program(arguments, {ranks, folder.path()});
  };
  for (std::string const name : {"filled", "bounded", "unwritten", "real"}) {
    expect(run({"knn.vote_k=2", "knn.labels=a.nc:/" + name}), 2, {" labels: row 4 is missing"});
  }
  expect(run({"knn.vote_k=2", "knn.query_labels={ file = 'a.nc', dataset = 'filled', flip = [0] }"}, 3), 2,
         {"query_labels: row 1 is missing"});
  EXPECT_EQ(run({"knn.vote_k=2", "knn.query_labels=a.nc:/whole"}).exit_code, 0);
  EXPECT_EQ(run({"knn.labels=a.nc:/filled"}).exit_code, 0);
}

}  // namespace
}  // namespace shardops::test
