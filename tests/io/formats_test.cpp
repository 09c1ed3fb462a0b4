// Types, conventions and layouts of real files, and the files that are refused.

#include <fmt/format.h>
#include <sys/resource.h>

#include <cmath>
#include <numeric>

#include "io/files.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

using io::set_attribute;
using testing::ElementsAre;
using testing::IsNan;

class Formats : public testing::Test {
 protected:
  std::string message(Element element = Element::float32) const {
    return refusal([&] { read_whole(stored(file), element); });
  }

  /// Maps the whole of `source`'s /x, which has the shape `shape`.
  static void map(hid_t creation, hid_t target, std::string const& source, Shape const& shape) {
    io::checked(H5Pset_virtual(creation, target, source.c_str(), "x", io::make_space(shape)));
  }

  /// /x has `count` rows of 3, each from a file of its own.
  void stack_rows(Index count, Index mapped) const {
    Handle const creation(H5Pcreate(H5P_DATASET_CREATE));
    for (Index row = 0; row < mapped; ++row) {
      std::string const name = fmt::format("row{}.h5", row);
      save(folder / name, "x", {3}, counting(3, 3.0 * row));
      map(creation, io::make_selection({count, 3}, {{row, row + 1}, {0, 3}}), name, {3});
    }
    save(file, "x", {count, 3}, {}, H5T_NATIVE_DOUBLE, creation);
  }

  Scratch const folder;
  std::string const file = folder / "a.h5";
};

TEST_F(Formats, EveryNumberTypeInBothByteOrders) {
  Handle const twelve_bits(H5Tcopy(H5T_STD_U16LE));
  H5Tset_precision(twelve_bits, 12);
  H5Tset_offset(twelve_bits, 2);
  Handle const half = io::make_short_float(5);
  Handle const brain = io::make_short_float(8);
  hid_t const types[] = {H5T_STD_I8LE,       H5T_STD_U8LE,  H5T_STD_I16LE, H5T_STD_U16LE,  H5T_STD_I32LE,
                         H5T_STD_U32LE,      H5T_STD_I64LE, H5T_STD_U64LE, H5T_IEEE_F32LE, H5T_IEEE_F64LE,
                         H5T_NATIVE_LDOUBLE, twelve_bits,   half,          brain};
  for (hid_t const type : types) {
    for (H5T_order_t const order : {H5T_ORDER_LE, H5T_ORDER_BE}) {
      Handle const ordered(H5Tcopy(type));
      H5Tset_order(ordered, order);
      bool const is_unsigned = H5Tget_class(type) == H5T_INTEGER && H5Tget_sign(type) == H5T_SGN_NONE;
      Values const values{0, 1, 100, is_unsigned ? 200.0 : -100.0};
      std::filesystem::remove(file);
      save(file, "x", {4}, values, ordered);
      for (Element const element : {Element::float32, Element::float64, Element::bfloat16, Element::int64}) {
        EXPECT_EQ(read_whole(stored(file), element), values) << H5Tget_size(type) << " bytes as " << name_of(element);
      }
    }
  }
}

TEST_F(Formats, EveryFloat16) {
  std::vector<std::uint16_t> bits(65536);
  std::iota(bits.begin(), bits.end(), 0);
  Handle const half = io::make_short_float(5);
  io::write_box(save(file, "x", {65536}, {}, half), {{0, 65536}}, half, bits.data());
  Values const got = read_whole(stored(file), Element::float32);
  Values const want = load(file, "x");
  for (int i = 0; i < 65536; ++i) ASSERT_TRUE(std::isnan(want[i]) ? std::isnan(got[i]) : got[i] == want[i]) << i;
}

TEST_F(Formats, NarrowingRoundsOnce) {
  // The nearest float32 of the first is a tie between two bfloat16s.
  save(file, "x", {3}, {1 + 0x1p-8 + 0x1p-40, 1 + 0x1p-8, 2 - 0x1p-30}, H5T_IEEE_F64BE);
  EXPECT_EQ(read_whole(stored(file), Element::bfloat16), (Values{1 + 0x1p-7, 1, 2}));
  EXPECT_EQ(read_whole(stored(file), Element::float32), (Values{1 + 0x1p-8, 1 + 0x1p-8, 2}));
}

TEST_F(Formats, RefusesValuesThatDoNotFit) {
  save(file, "x", {2, 2}, {1, 2.5, INFINITY, 1e300});
  EXPECT_THAT(message(Element::int64), mentions({"a.h5:/x", "2.5", "[0, 1]", "whole"}));
  EXPECT_THAT(message(), mentions({"1e+300", "[1, 1]", "float64"}));
  std::filesystem::remove(file);
  save(file, "x", {1}, {0x1p63}, H5T_NATIVE_UINT64);
  EXPECT_THAT(message(Element::int64), mentions({"int64"}));
}

TEST_F(Formats, Bfloat16Bits) {
  std::uint16_t const bits = 0xc020;
  Handle const opaque(H5Tcreate(H5T_OPAQUE, 2));
  io::write_box(save(file, "x", {1}, {}, opaque), {{0, 1}}, opaque, &bits);
  save(file, "big", {1}, {bits}, H5T_STD_U16BE);
  save(file, "wide", {1}, {1});
  auto const as_bits = [&](char const* name) {
    return read_whole({StoredTensor{{file}, false, name, 0, true}, {}, {}, {}});
  };
  EXPECT_EQ(as_bits("x"), Values{-2.5});
  EXPECT_EQ(as_bits("big"), Values{-2.5});
  EXPECT_THAT(refusal([&] { as_bits("wide"); }), mentions({"16-bit", "64-bit"}));
  EXPECT_THAT(message(), mentions({"as = \"bfloat16\""}));
}

TEST_F(Formats, NetcdfPackingAndMasks) {
  {
    Handle const packed = save(file, "x", {4}, {-1, 4, -100, 7}, H5T_STD_I8LE);
    set_attribute(packed, "scale_factor", 0.5);
    set_attribute(packed, "add_offset", 10.0);
    set_attribute(packed, "_FillValue", Index{-1});
    set_attribute(packed, "missing_value", Values{7, 1e20, 4.5});
    set_attribute(packed, "_Unsigned", "true");
    set_attribute(save(file, "real", {2}, {1e20, 3}, H5T_NATIVE_FLOAT), "missing_value", 1e20);
    set_attribute(save(file, "labels", {2}, {-1, 3}, H5T_NATIVE_INT), "_FillValue", Index{-1});
    set_attribute(save(file, "vague", {1}, {1}), "scale_factor", "0.01");
  }
  EXPECT_THAT(read_whole(stored(file)), ElementsAre(IsNan(), 12, 88, IsNan()));
  EXPECT_THAT(read_whole(stored(file, "real"), Element::float32), ElementsAre(IsNan(), 3));
  EXPECT_THAT(read_whole(stored(file, "labels"), Element::int64), ElementsAre(-1, 3));
  EXPECT_THAT(refusal([&] { read_whole(stored(file, "vague")); }), mentions({"scale_factor"}));
}

TEST_F(Formats, EnumerationsAndBitfieldsAreTheirIntegers) {
  std::vector<std::uint8_t> const bytes{0, 1, 0, 2, 0, 1, 1, 0};
  Handle const kinds(H5Tenum_create(H5T_STD_I16BE));
  H5Tenum_insert(kinds, "one", &bytes[0]);
  H5Tenum_insert(kinds, "two", &bytes[2]);
  Handle const four_bits(H5Tcopy(H5T_STD_B8LE));
  H5Tset_precision(four_bits, 4);
  H5Tset_offset(four_bits, 1);
  std::vector<std::pair<hid_t, Values>> cases;
  cases.emplace_back(kinds, Values{1, 2, 1});
  cases.emplace_back(H5T_STD_B8LE, Values{0, 1, 0});
  cases.emplace_back(H5T_STD_B16BE, Values{1, 2, 1});
  cases.emplace_back(H5T_STD_B16LE, Values{256, 512, 256});
  cases.emplace_back(H5T_STD_B32BE, Values{65538, 65792});
  cases.emplace_back(four_bits, Values{0, 0, 0, 1});
  for (auto const& [type, values] : cases) {
    std::filesystem::remove(file);
    auto const count = static_cast<Index>(values.size());
    {
      Handle const dataset = save(file, "x", {count}, {}, type);
      io::write_box(dataset, {{0, count}}, type, bytes.data());
      Handle const mark(H5Acreate2(dataset, "_FillValue", type, io::make_space({1}), H5P_DEFAULT, H5P_DEFAULT));
      io::checked(H5Awrite(mark, type, bytes.data()));
    }
    EXPECT_EQ(read_whole(stored(file), Element::int64), values);
    Values const masked = read_whole(stored(file));
    for (Index i = 0; i < count; ++i) EXPECT_EQ(std::isnan(masked[i]), values[i] == values[0]) << i;
  }
}

TEST_F(Formats, ArrayElementsAddTrailingAxes) {
  auto const array_of = [](hid_t type, std::vector<hsize_t> const& sides) {
    return Handle(H5Tarray_create2(type, sides.size(), sides.data()));
  };
  Values const values = counting(5 * 2 * 3 * 4);
  save(file, "plain", {5, 2, 3, 4}, values);
  Handle const in_chunks = chunked({2});
  int number = 0;
  std::vector<hid_t> const types{H5T_NATIVE_UINT8, H5T_IEEE_F32BE, H5T_NATIVE_DOUBLE, H5T_NATIVE_LDOUBLE};
  for (hid_t const type : types) {
    for (hid_t const creation : {hid_t{H5P_DEFAULT}, hid_t{in_chunks}}) {
      std::string const name = std::to_string(number++);
      io::write_box(save(file, name, {5}, {}, array_of(array_of(type, {4}), {2, 3}), creation), {{0, 5}},
                    array_of(array_of(H5T_NATIVE_DOUBLE, {4}), {2, 3}), values.data());
      EXPECT_EQ(read_whole(stored(file, name)), values);
      auto const part_of = [&](std::string const& dataset) {
        auto const source = io::open_source({stored(file, dataset).origin, Shape{3, 0, 1, 2}, {3}, {}});
        EXPECT_EQ(source->shape(), (Shape{4, 5, 2, 3}));
        return read_as(Element::float32, *source, {{{1, 3}, {1, 4}, {1, 2}, {0, 2}}});
      };
      EXPECT_EQ(part_of(name), part_of("plain"));
    }
  }
}

TEST_F(Formats, StorageWithoutValuesOrFillIsZero) {
  for (bool const is_undefined : {false, true}) {
    std::filesystem::remove(file);
    Handle const in_chunks = chunked({2});
    Handle const contiguous(H5Pcreate(H5P_DATASET_CREATE));
    for (hid_t const creation : {hid_t{in_chunks}, hid_t{contiguous}}) {
      io::checked(is_undefined ? H5Pset_fill_value(creation, H5T_NATIVE_DOUBLE, nullptr)
                               : H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER));
    }
    io::write_box(save(file, "some", {6}, {}, H5T_NATIVE_DOUBLE, in_chunks), {{2, 4}}, H5T_NATIVE_DOUBLE,
                  counting(2, 1).data());
    save(file, "none", {6}, {}, H5T_NATIVE_DOUBLE, in_chunks);
    save(file, "flat", {6}, {}, H5T_NATIVE_DOUBLE, contiguous);
    for (std::string const name : {"some", "none", "flat"}) {
      Values values(6, -1);
      io::open_source(stored(file, name))->read({{0, 6}}, Element::float64, values.data());
      EXPECT_EQ(values, name == "some" ? (Values{0, 0, 1, 2, 0, 0}) : Values(6, 0)) << name;
    }
  }
}

TEST_F(Formats, VirtualDatasetOfMoreSourcesThanDescriptors) {
  stack_rows(100, 100);
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  rlimit const low{64, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &low);
  EXPECT_EQ(read_whole(stored(file)), counting(300));
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_EQ(io::open_source(stored(file))->files().size(), 101U);
}

TEST_F(Formats, VirtualDatasetWithAGapOrAnOverlapReadsAsHdf5Does) {
  stack_rows(3, 2);
  EXPECT_EQ(read_whole(stored(file)), (Values{0, 1, 2, 3, 4, 5, 0, 0, 0}));
  Handle const creation(H5Pcreate(H5P_DATASET_CREATE));
  map(creation, io::make_selection({6}, {{0, 3}}), "row0.h5", {3});
  map(creation, io::make_selection({6}, {{1, 4}}), "row1.h5", {3});
  save(file, "overlap", {6}, {}, H5T_NATIVE_DOUBLE, creation);
  auto const source = io::open_source(stored(file, "overlap"));
  Values values(6, -1);
  source->read({{0, 6}}, Element::float64, values.data());
  EXPECT_EQ(values, (Values{0, 3, 4, 5, 0, 0}));
}

TEST_F(Formats, VirtualDatasetOfAnEndlessSeries) {
  stack_rows(2, 2);
  hsize_t const start = 0;
  hsize_t const block = 3;
  hsize_t const endless = H5S_UNLIMITED;
  Handle const space(H5Screate_simple(1, &start, &endless));
  H5Sselect_hyperslab(space, H5S_SELECT_SET, &start, &block, &endless, &block);
  Handle const creation(H5Pcreate(H5P_DATASET_CREATE));
  map(creation, space, "row%b.h5", {3});
  Handle(H5Dcreate2(open_to_change(file), "series", H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, creation, H5P_DEFAULT))
      .close();
  EXPECT_EQ(read_whole(stored(file, "series")), counting(6));
  EXPECT_EQ(io::open_source(stored(file, "series"))->files().size(), 3U);
}

TEST_F(Formats, RefusesVirtualDatasetsWhoseSourcesChanged) {
  stack_rows(2, 2);
  std::string const source = folder / "row1.h5";
  std::filesystem::remove(source);
  EXPECT_THAT(message(), mentions({"row1.h5", "missing"}));
  save(source, "y", {3}, {});
  EXPECT_THAT(message(), mentions({"row1.h5", "no dataset x", "/y"}));
  save(source, "x", {2}, {});
  EXPECT_THAT(message(), mentions({"row1.h5", "[2]"}));
  std::filesystem::remove(source);
  set_attribute(save(source, "x", {3}, {}), "scale_factor", 2.0);
  EXPECT_THAT(message(), mentions({"row1.h5", "scale_factor"}));
  std::filesystem::remove(source);
  set_attribute(save(source, "x", {3}, {}), "valid_max", 2.0);
  EXPECT_THAT(message(), mentions({"row1.h5", "valid range"}));
}

TEST_F(Formats, LinksAndRawFiles) {
  H5Lcreate_external("b.h5", "/y", open_to_change(file), "x", H5P_DEFAULT, H5P_DEFAULT);
  EXPECT_THAT(message(), mentions({"b.h5:/y", "missing"}));
  Handle const creation(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_external(creation, "raw", 1, 2);
  save(folder / "b.h5", "y", {2}, {}, H5T_NATIVE_UINT8, creation);
  folder.write("raw", "\1\2");
  EXPECT_THAT(message(), mentions({"raw", "3 bytes"}));
  folder.write("raw", "\1\2\3");
  EXPECT_EQ(read_whole(stored(file)), (Values{2, 3}));
  EXPECT_THAT(io::open_source(stored(file))->files(), ElementsAre(file, folder / "b.h5", folder / "raw"));
}

TEST_F(Formats, RefusesADamagedChunk) {
  Handle const creation = chunked({1000});
  H5Pset_fletcher32(creation);
  save(file, "x", {1000}, counting(1000), H5T_NATIVE_DOUBLE, creation);
  std::string bytes = read_file(file);
  bytes[bytes.size() - 2000] ^= 1;
  folder.write("a.h5", bytes);
  EXPECT_THAT(message(), mentions({"a.h5:/x", "damaged"}));
  folder.write("a.h5", bytes.substr(0, 5000));
  EXPECT_THAT(message(), mentions({"a.h5", "truncated"}));
}

TEST_F(Formats, SaysWhatAFileIsInstead) {
  EXPECT_THAT(message(), mentions({"a.h5", "No such file"}));
  for (auto const& [head, cure] : std::vector<std::pair<std::string, std::string>>{{"", "empty"},
                                                                                   {"GRIB", "cdo"},
                                                                                   {"MATLAB 5.0 MAT-file", "-v7.3"},
                                                                                   {"\x1f\x8b", "gunzip"},
                                                                                   {"1,2", "not an HDF5"}}) {
    folder.write("a.h5", head);
    EXPECT_THAT(message(), mentions({"a.h5", cure}));
  }
  EXPECT_THAT(refusal([&] { read_whole(stored(folder.path())); }), mentions({"folder"}));
}

TEST_F(Formats, SaysWhatADatasetIsInstead) {
  Handle const complex(H5Tcreate(H5T_COMPOUND, 8));
  H5Tinsert(complex, "r", 0, H5T_NATIVE_FLOAT);
  H5Tinsert(complex, "i", 4, H5T_NATIVE_FLOAT);
  save(file, "x", {1}, {}, complex);
  set_attribute(save(file, "name", {1}, {65}, H5T_NATIVE_UINT16), "MATLAB_class", "char");
  EXPECT_THAT(message(), mentions({"complex"}));
  EXPECT_THAT(refusal([&] { read_whole(stored(file, "name")); }), mentions({"MATLAB text"}));
  EXPECT_THAT(refusal([&] { read_whole(stored(file, "/a/b")); }), mentions({"no dataset /a/b", "/name, /x"}));
}

TEST_F(Formats, RefusesAFileThatChangedAfterItWasChecked) {
  save(file, "x", {2}, {1, 2});
  auto const source = io::open_source(stored(file));
  std::filesystem::remove(file);
  save(file, "x", {2}, {1, 2}, H5T_NATIVE_INT64);
  EXPECT_THAT(refusal([&] { read_as(Element::float64, *source, {{{0, 2}}}); }), mentions({"changed"}));
}

}  // namespace
}  // namespace shardops::test
