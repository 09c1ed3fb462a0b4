#include "shardops/io/compare.hpp"

#include <cmath>

#include "io/files.hpp"
#include "shardops/core/error.hpp"

namespace shardops::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::vector<std::string> differences(Values const& a, Values const& b, io::Tolerance const& tolerance = {},
                                     hid_t type = H5T_NATIVE_DOUBLE) {
  Scratch const folder;
  save(folder / "a.h5", "x", {static_cast<Index>(a.size())}, a, type);
  save(folder / "b.h5", "x", {static_cast<Index>(b.size())}, b, type);
  return io::compare_files(folder / "a.h5", folder / "b.h5", tolerance).differences;
}

TEST(Compare, AppliesBothTolerances) {
  EXPECT_THAT(differences({100.005, 0.009}, {100, 0}), IsEmpty());
  EXPECT_THAT(differences({100, 0.011}, {100, 0}), ElementsAre(mentions({"/x", "1 of 2", "[1]", "0.011"})));
  EXPECT_THAT(differences({100.005, 0.009}, {100, 0}, {1e-4, 0}), ElementsAre(mentions({"[1]"})));
  EXPECT_THAT(differences({1.4}, {1}, {0, 0.5}), IsEmpty());
}

TEST(Compare, WantsWhatIsNotFiniteInTheSamePlaces) {
  EXPECT_THAT(differences({NAN, INFINITY, 1}, {NAN, INFINITY, 1}), IsEmpty());
  EXPECT_THAT(differences({NAN, 1, 1, INFINITY, 5}, {1, NAN, INFINITY, -INFINITY, 1}),
              ElementsAre(mentions({"5 of 5"})));
}

TEST(Compare, WantsEqualIntegersAndShapes) {
  EXPECT_THAT(differences({1e9}, {1e9 + 1}, {}, H5T_NATIVE_INT64), ElementsAre(mentions({"1000000001"})));
  EXPECT_THAT(differences({1, 2}, {1}), ElementsAre(mentions({"shape", "[2]", "[1]"})));
  EXPECT_THAT(differences({}, {}), IsEmpty());
}

TEST(Compare, TakesOneLevelOfAVideoForRounding) {
  Scratch const folder;
  save(folder / "a.h5", "video", {3}, {0, 128, 255}, H5T_NATIVE_UINT8);
  save(folder / "b.h5", "video", {3}, {1, 127, 253}, H5T_NATIVE_UINT8);
  auto const found = [&](io::Tolerance const& tolerance) {
    return io::compare_files(folder / "a.h5", folder / "b.h5", tolerance).differences;
  };
  EXPECT_THAT(found({}), ElementsAre(mentions({"1 of 3", "255 against 253"})));
  EXPECT_THAT(found({1e-4, 0}), ElementsAre(mentions({"3 of 3"})));
  EXPECT_THAT(differences({1}, {2}, {}, H5T_NATIVE_UINT8), ElementsAre(mentions({"1 of 1"})));
}

TEST(Compare, TakesEveryStoredFormOfNumbersForItsValues) {
  EXPECT_THAT(differences({0x1p63}, {0x1p63 + 2048}, {}, H5T_STD_U64BE),
              ElementsAre(mentions({"9223372036854777856"})));
  Scratch const folder;
  hsize_t const side = 2;
  Handle const pair(H5Tarray_create2(H5T_NATIVE_DOUBLE, 1, &side));
  io::write_box(save(folder / "a.h5", "pairs", {2}, {}, pair), {{0, 2}}, pair, counting(4, 1).data());
  save(folder / "b.h5", "pairs", {2, 2}, {1, 2, 3, 4.00001});
  io::write_box(save(folder / "a.h5", "bits", {2}, {}, H5T_STD_B8LE), {{0, 2}}, H5T_STD_B8LE, "\1\2");
  save(folder / "b.h5", "bits", {2}, {1, 3}, H5T_NATIVE_INT);
  for (char const* const name : {"a.h5", "b.h5"}) save_dimension(folder / name, "time", 3);
  EXPECT_THAT(io::compare_files(folder / "a.h5", folder / "b.h5", {}).differences,
              ElementsAre(mentions({"/bits", "1 of 2", "2 against 3"})));
}

TEST(Compare, FindsMissingDatasetsAndChangedText) {
  Scratch const folder;
  Handle const text(H5Tcopy(H5T_C_S1));
  H5Tset_size(text, H5T_VARIABLE);
  for (char const* const name : {"a.h5", "b.h5"}) {
    save(folder / name, std::string("only_") + name[0], {}, {1});
    io::write_box(save(folder / name, "text", {}, {}, text), {}, text, static_cast<void const*>(&name));
  }
  io::Comparison const comparison = io::compare_files(folder / "a.h5", folder / "b.h5", {});
  EXPECT_EQ(comparison.datasets, 3);
  EXPECT_THAT(comparison.differences,
              ElementsAre(mentions({"/only_a", "b.h5"}), mentions({"/only_b", "a.h5"}), mentions({"/text"})));
  EXPECT_THAT(io::compare_files(folder / "a.h5", folder / "a.h5", {}).differences, IsEmpty());
  EXPECT_THROW(io::compare_files(folder / "a.h5", folder / "c.h5", {}), InputError);
}

}  // namespace
}  // namespace shardops::test
