// NetCDF-4 variables, whose expected shapes and values are those that netCDF4-python 1.7 gives, and their coordinates.

#include <cmath>

#include "io/files.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

using io::set_attribute;
using testing::ElementsAre;
using testing::IsNan;

constexpr double real_fill = 9.9692099683868690e+36;

class Netcdf : public testing::Test {
 protected:
  struct Attribute {
    char const* name;
    Values values;
    hid_t type;
  };

  /// Saves a variable and reads it.
  Values read(hid_t type, Values const& values, std::vector<Attribute> const& attributes, bool is_unsigned = false) {
    std::filesystem::remove(file);
    {
      Handle const variable = save(file, "x", {static_cast<Index>(values.size())}, values, type);
      for (Attribute const& each : attributes) set_numbers(variable, each.name, each.values, each.type);
      if (is_unsigned) set_attribute(variable, "_Unsigned", "true");
    }
    return read_whole(stored(file));
  }

  /// A variable whose axes are all unlimited.
  Handle save_records(std::string const& name, Shape const& shape, hid_t type) const {
    std::vector<hsize_t> const sides(shape.begin(), shape.end());
    std::vector<hsize_t> const limits(shape.size(), H5S_UNLIMITED);
    Handle const space(H5Screate_simple(static_cast<int>(sides.size()), sides.data(), limits.data()));
    Handle const links(H5Pcreate(H5P_LINK_CREATE));
    H5Pset_create_intermediate_group(links, 1);
    Handle variable(H5Dcreate2(open_to_change(file), name.c_str(), type, space, links, chunked(Shape(shape.size(), 1)),
                               H5P_DEFAULT));
    if (volume(shape) > 0) io::write_box(variable, whole(shape), H5T_NATIVE_DOUBLE, counting(volume(shape), 1).data());
    return variable;
  }

  io::Coordinates coordinates(TensorForm form = {}) const {
    form.origin = stored(file).origin;
    return io::open_source(form)->coordinates();
  }

  TensorForm parts(Index axis) const { return {StoredTensor{{file, second}, false, "x", axis}, {}, {}, {}}; }

  Scratch const folder;
  std::string file = folder / "a.nc";
  std::string const second = folder / "b.nc";
};

TEST_F(Netcdf, TheDefaultFillIsMissingButInBytesAndUnpackedIntegers) {
  std::vector<hid_t> const reals{H5T_IEEE_F32LE, H5T_IEEE_F32BE, H5T_IEEE_F64LE, H5T_IEEE_F64BE};
  for (hid_t const type : reals) {
    EXPECT_THAT(read(type, {real_fill, 1}, {}), ElementsAre(IsNan(), 1));
    EXPECT_THAT(read_whole(stored(file), Element::float32), ElementsAre(IsNan(), 1));
    EXPECT_THAT(read(type, {real_fill, 1}, {{"_FillValue", {NAN}, type}}), ElementsAre(real_fill, 1));
    EXPECT_THAT(read(type, {real_fill, 1}, {{"missing_value", {1}, type}}), ElementsAre(IsNan(), IsNan()));
  }
  Attribute const packed{"scale_factor", {2}, H5T_NATIVE_DOUBLE};
  std::vector<std::pair<hid_t, double>> integers;
  integers.emplace_back(H5T_STD_I16BE, -32767);
  integers.emplace_back(H5T_STD_U16LE, 65535);
  integers.emplace_back(H5T_STD_I32LE, -2147483647);
  integers.emplace_back(H5T_STD_U32BE, 4294967295);
  for (auto const& [type, fill] : integers) {
    EXPECT_THAT(read(type, {fill, fill - 1}, {packed}), ElementsAre(IsNan(), 2 * (fill - 1)));
    EXPECT_THAT(read(type, {fill}, {}), ElementsAre(fill));
  }
  EXPECT_THAT(read(H5T_STD_I16LE, {-32767, -1}, {packed}, true), ElementsAre(IsNan(), 131070));
  EXPECT_THAT(read(H5T_STD_U8LE, {255}, {packed}), ElementsAre(510));
  EXPECT_THAT(read(H5T_STD_I8LE, {-127}, {packed}), ElementsAre(-254));
}

TEST_F(Netcdf, PlainHdf5HasNoDefaultFill) {
  file = folder / "a.h5";
  EXPECT_THAT(read(H5T_NATIVE_FLOAT, {real_fill}, {}), ElementsAre(real_fill));
  set_attribute(open_to_change(file), "_NCProperties", "version=2");
  EXPECT_THAT(read_whole(stored(file)), ElementsAre(IsNan()));
}

TEST_F(Netcdf, AVirtualDatasetKeepsTheDefaultFillOfItsSource) {
  read(H5T_NATIVE_FLOAT, {real_fill, 1}, {});
  for (Index const length : {2, 3}) {
    Handle const creation(H5Pcreate(H5P_DATASET_CREATE));
    io::checked(H5Pset_virtual(creation, io::make_selection({length}, {{0, 2}}), "a.nc", "x", io::make_space({2})));
    save(folder / "all.h5", std::to_string(length), {length}, {}, H5T_NATIVE_FLOAT, creation);
  }
  EXPECT_THAT(read_whole(stored(folder / "all.h5", "2")), ElementsAre(IsNan(), 1));
  EXPECT_THAT(read_whole(stored(folder / "all.h5", "3")), ElementsAre(IsNan(), 1, 0));
}

TEST_F(Netcdf, TheValidRangeBoundsStoredValues) {
  hid_t const i16 = H5T_STD_I16LE;
  Values const values{-2, -1, 5, 6};
  EXPECT_THAT(read(i16, values, {{"valid_range", {-1, 5}, i16}, {"valid_min", {5}, i16}, {"scale_factor", {10}, i16}}),
              ElementsAre(IsNan(), -10, 50, IsNan()));
  EXPECT_THAT(read(i16, values, {{"valid_min", {-1}, H5T_NATIVE_DOUBLE}}), ElementsAre(IsNan(), -1, 5, 6));
  EXPECT_THAT(read(H5T_NATIVE_DOUBLE, values, {{"valid_range", {0, 1, 2}, i16}, {"valid_max", {5}, i16}}),
              ElementsAre(-2, -1, 5, IsNan()));
  EXPECT_THAT(read(H5T_STD_I8LE, values, {{"valid_range", {6, -2}, H5T_STD_I8LE}}, true),
              ElementsAre(254, IsNan(), IsNan(), 6));
}

TEST_F(Netcdf, MarksThatTheTypeCannotHoldAreIgnored) {
  hid_t const wide = H5T_NATIVE_DOUBLE;
  EXPECT_THAT(read(H5T_STD_I16LE, {0, 9}, {{"valid_range", {0.5, 5}, wide}}), ElementsAre(0, 9));
  EXPECT_THAT(read(H5T_STD_I16LE, {0, 9}, {{"missing_value", {9, 1e6}, wide}}), ElementsAre(0, 9));
  EXPECT_THAT(read(H5T_STD_I8LE, {-1}, {{"valid_max", {200}, wide}}, true), ElementsAre(255));
  EXPECT_THAT(read(H5T_NATIVE_FLOAT, {0.1F, 0}, {{"missing_value", {0.1}, wide}, {"valid_min", {0.1}, wide}}),
              ElementsAre(0.1F, 0));
}

TEST_F(Netcdf, UnpackingRoundsAsNumpyDoes) {
  auto const unpacked = [&](hid_t type, hid_t scale, hid_t offset) {
    return read(type, {12345}, {{"scale_factor", {0.01F}, scale}, {"add_offset", {273.15F}, offset}})[0];
  };
  hid_t const single = H5T_NATIVE_FLOAT;
  EXPECT_EQ(unpacked(H5T_STD_I16LE, single, single), 396.5999755859375);
  EXPECT_EQ(unpacked(H5T_STD_I16LE, single, H5T_NATIVE_DOUBLE), 396.59999084472656);
  EXPECT_EQ(unpacked(H5T_STD_I16LE, H5T_NATIVE_DOUBLE, single), 396.59999113716185);
  EXPECT_EQ(unpacked(H5T_STD_I32LE, single, single), 396.59999113716185);
}

TEST_F(Netcdf, AVariableMayHaveTheNameOfADimension) {
  save_dimension(file, "x", 2);
  EXPECT_THAT(refusal([&] { read_whole(stored(file)); }), mentions({"a.nc:/x", "dimension", "no variable"}));
  save(file, "_nc4_non_coord_x", {3}, {4, 5, 6});
  EXPECT_THAT(read_whole(stored(file, "/x")), ElementsAre(4, 5, 6));
  EXPECT_THAT(read_whole(stored(file, "x")), ElementsAre(4, 5, 6));
}

TEST_F(Netcdf, AVariableIsAsLongAsItsUnlimitedDimensions) {
  save_dimension(file, "time", 0);
  save_records("station", {3}, H5T_NATIVE_INT);
  attach_scales(save_records("group/longest", {2}, H5T_NATIVE_INT), {"time"});
  save_records("unrelated", {9}, H5T_NATIVE_INT);
  attach_scales(save_records("x", {1, 2}, H5T_STD_I16BE), {"time", "station"});
  attach_scales(save_records("bytes", {1}, H5T_STD_U8LE), {"time"});
  attach_scales(save_records("unwritten", {0}, H5T_NATIVE_FLOAT), {"time"});
  EXPECT_THAT(read_whole(stored(file)), ElementsAre(1, 2, IsNan(), IsNan(), IsNan(), IsNan()));
  EXPECT_THAT(read_whole(stored(file), Element::int64), ElementsAre(1, 2, -32767, -32767, -32767, -32767));
  EXPECT_THAT(read_whole(stored(file, "bytes")), ElementsAre(1, 255));
  EXPECT_THAT(read_whole(stored(file, "unwritten"), Element::float32), ElementsAre(IsNan(), IsNan()));

  std::filesystem::copy(file, second);
  auto const joined = io::open_source(parts(0));
  EXPECT_EQ(joined->shape(), (Shape{4, 3}));
  EXPECT_THAT(read_as(Element::float32, *joined, {{{1, 3}, {1, 2}}}), ElementsAre(IsNan(), 2));
}

TEST_F(Netcdf, CoordinatesAreKnownByUnitsNameOrAxis) {
  using Attributes = decltype(Axis::attributes);
  auto const axes_found = [&](char const* name, Attributes const& attributes) {
    save_field(file, {{"level", {1, 2}}, {name, {45, -45}, attributes}});
    return std::pair{coordinates().latitude.axis, coordinates().longitude.axis};
  };
  std::pair const latitude{1, -1};
  std::pair const longitude{-1, 1};
  std::pair const neither{-1, -1};
  for (char const* const units : {"degrees_north", "degree_north", "degree_N", "degrees_N", "degreeN", "degreesN"}) {
    EXPECT_EQ(axes_found("j", {{"units", units}}), latitude) << units;
  }
  EXPECT_EQ(axes_found("i", {{"units", "degreesE"}}), longitude);
  EXPECT_EQ(axes_found("Latitude", {{"units", "degrees"}}), latitude);
  EXPECT_EQ(axes_found("lon", {}), longitude);
  EXPECT_EQ(axes_found("i", {{"standard_name", "longitude"}}), longitude);
  EXPECT_EQ(axes_found("j", {{"axis", "Y"}}), latitude);
  EXPECT_EQ(axes_found("j", {{"axis", "Y"}, {"units", "degrees_east"}}), longitude);
  EXPECT_EQ(axes_found("j", {{"axis", "Y"}, {"units", "m"}}), neither);
  EXPECT_EQ(axes_found("angle", {{"units", "degrees"}}), neither);

  save_field(file, {{"lat", {M_PI / 2, 0}, {{"units", "radians"}}}});
  EXPECT_THAT(coordinates().latitude.degrees, ElementsAre(testing::DoubleNear(90, 1e-5), 0));
}

TEST_F(Netcdf, ACoordinateNeedNotHaveTheNameOfItsDimension) {
  save_dimension(file, "lon", 3);
  save_dimension(file, "row", 2);
  attach_scales(save(file, "lat", {2}, {45, -45}), {"row"});
  {
    Handle const field = save(file, "x", {2, 3}, {});
    attach_scales(field, {"row", "lon"});
    set_attribute(field, "coordinates", "gone lat");
  }
  EXPECT_EQ(coordinates().latitude.axis, 0);
  EXPECT_THAT(coordinates().latitude.degrees, ElementsAre(45, -45));
  EXPECT_EQ(coordinates().longitude.axis, -1);
}

TEST_F(Netcdf, CoordinatesFollowTheirAxis) {
  save_field(file, {{"lat", {-45, 45}}, {"lon", {0, 120, 240}}});
  io::Coordinates const moved = coordinates({{}, Shape{1, 0}, {1}, Shape{1, 3, 2}});
  EXPECT_EQ(moved.latitude.axis, 2);
  EXPECT_THAT(moved.latitude.degrees, ElementsAre(45, -45));
  EXPECT_EQ(moved.longitude.axis, 1);
  EXPECT_THAT(moved.longitude.degrees, ElementsAre(0, 120, 240));
  EXPECT_EQ(coordinates({{}, {}, {}, Shape{6}}).latitude.axis, -1);
}

TEST_F(Netcdf, PartsMustAgreeOnTheAxesThatDoNotJoinThem) {
  Axis const time{"time", {0}};
  Axis const lat{"lat", {60, 20}};
  Axis const lon{"lon", {180, 270}};
  save_field(file, {time, lat, lon});
  auto const message = [&](std::vector<Axis> const& axes) {
    save_field(second, axes);
    return refusal([&] { io::open_source(parts(0)); });
  };
  EXPECT_THAT(message({time, {"lat", {60, 17.9}}, lon}), mentions({"b.nc", "latitudes", "17.9"}));
  EXPECT_THAT(message({time, lat, {"lon", {0, 90}}}), mentions({"b.nc", "longitudes"}));
  EXPECT_THAT(message({time, lon, lat}), mentions({"b.nc", "axis 2"}));

  save_field(second, {{"time", {7}}, {"lat", {60, 18.1}}, {"lon", {-180, -90}}});
  EXPECT_EQ(io::open_source(parts(0))->shape(), (Shape{2, 2, 2}));
  save_field(second, {time, {"lat", {-20, -60}}, lon});
  EXPECT_THAT(io::open_source(parts(1))->coordinates().latitude.degrees, ElementsAre(60, 20, -20, -60));
}

}  // namespace
}  // namespace shardops::test
