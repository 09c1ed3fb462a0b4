#include "conformance/expected.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "shardops/io/hdf5/input_file.hpp"

namespace shardops::test {
namespace {

using io::Handle;

/// Wide enough for every int64.
using Values = std::vector<long double>;

Values values_of(hid_t dataset) {
  Values values(volume(io::shape_of_dataset(dataset)));
  if (!values.empty()) io::checked(H5Dread(dataset, H5T_NATIVE_LDOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
  return values;
}

long double number(hid_t object, char const* name) {
  return io::number_attribute(object, name).value_or(Values{}).at(0);
}

/// Over the values that are not meant to be NaN.
struct Errors {
  Index count = 0;
  Index identical = 0;
  Index misplaced_nans = 0;
  long double squared_error = 0;
  long double squared_size = 0;
  long double worst = 0;
  long double largest = 0;

  Errors(Values const& got, Values const& want) {
    for (std::size_t i = 0; i < want.size(); ++i) {
      if (std::isnan(got[i]) != std::isnan(want[i])) ++misplaced_nans;
      if (std::isnan(want[i])) continue;
      ++count;
      if (got[i] == want[i]) ++identical;
      squared_error += (got[i] - want[i]) * (got[i] - want[i]);
      squared_size += want[i] * want[i];
      worst = std::max(worst, std::fabs(got[i] - want[i]));
      largest = std::max(largest, std::fabs(want[i]));
    }
  }
};

void expect_dataset(hid_t got, hid_t want) {
  std::string const check = io::text_attribute(want, "check");
  Handle const type(H5Dget_type(got));
  Handle const wanted_type(H5Dget_type(want));
  EXPECT_EQ(H5Tget_size(type), check == "bfloat16" ? 2 : H5Tget_size(wanted_type));
  EXPECT_EQ(H5Tget_class(type), H5Tget_class(wanted_type));
  EXPECT_EQ(H5Tget_sign(type), H5Tget_sign(wanted_type));
  ASSERT_EQ(io::shape_of_dataset(got), io::shape_of_dataset(want));
  Errors const errors(values_of(got), values_of(want));
  EXPECT_EQ(errors.misplaced_nans, 0);
  if (check == "exact") {
    EXPECT_EQ(errors.identical, errors.count);
  } else if (check == "bfloat16") {
    EXPECT_GE(100 * errors.identical, 99 * errors.count);
    EXPECT_LE(errors.worst, errors.largest / 64);
  } else {
    long double const tolerance = number(want, "tolerance");
    EXPECT_LE(std::sqrt(errors.squared_error), tolerance * std::sqrt(errors.squared_size));
    EXPECT_LE(errors.worst, 10 * tolerance * errors.largest);
  }
}

void expect_step(hid_t step, Signs const& signs) {
  for (char const* const name : {"op", "algorithm", "transport", "seconds", "setup_seconds", "sent_bytes"}) {
    ASSERT_TRUE(io::has_attribute(step, name)) << name;
  }
  EXPECT_THAT(io::text_attribute(step, "algorithm"), testing::HasSubstr(signs.algorithm));
  if (signs.ranks > 1 && signs.communicates) {
    EXPECT_GT(number(step, "sent_bytes"), 0);
  }
  if (signs.ranks == 1 || !signs.is_virtual) return;
  for (std::string const& name : io::members_of(step)) {
    EXPECT_EQ(H5Pget_layout(Handle(H5Dget_create_plist(io::open_dataset(step, name)))), H5D_VIRTUAL) << name;
  }
}

void expect_provenance(hid_t file, Signs const& signs) {
  for (char const* const name : {"format_version", "version", "deck", "ranks", "backend"}) {
    ASSERT_TRUE(io::has_attribute(file, name)) << name;
  }
  EXPECT_EQ(number(file, "ranks"), signs.ranks);
  for (std::string const& name : io::members_of(file)) {
    SCOPED_TRACE(name);
    expect_step(Handle(H5Oopen(file, name.c_str(), H5P_DEFAULT)), signs);
  }
}

}  // namespace

void expect_output(std::string const& output, std::string const& expected, Signs const& signs) {
  Handle const got = io::open_input(output);
  Handle const want = io::open_input(expected);
  std::string const own = "/ranks_" + std::to_string(signs.ranks) + "/";
  int compared = 0;
  for (std::string const& name : io::datasets_in(want)) {
    std::string const target = name.rfind(own, 0) == 0 ? name.substr(own.size() - 1) : name;
    if (target.rfind("/ranks_", 0) == 0) continue;
    SCOPED_TRACE(target);
    expect_dataset(io::open_dataset(got, target), io::open_dataset(want, name));
    ++compared;
  }
  EXPECT_GT(compared, 0);
  expect_provenance(got, signs);
}

}  // namespace shardops::test
