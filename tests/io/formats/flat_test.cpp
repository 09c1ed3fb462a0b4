// .npy, .npz and safetensors, as people save them and as they go wrong.

#include "io/formats/savers.hpp"

namespace shardops::test {
namespace {

class Flat : public testing::Test {
 protected:
  /// The name says nothing of the format.
  TensorForm saved(std::string const& bytes, std::string const& name = "") const {
    return stored(folder.write("a.h5", bytes), name);
  }

  template <class T>
  void expect_type(std::string const& numpy, std::string const& safetensors, Values const& bits,
                   Values const& want) const {
    SCOPED_TRACE(numpy + safetensors);
    EXPECT_EQ(read_whole(saved(safetensors_of(safetensors, {2}, {{"x", bytes_as<T>(bits)}}), "x")), want);
    if (numpy.empty()) return;
    EXPECT_EQ(read_whole(saved(npy_of("<" + numpy, {2}, bytes_as<T>(bits)))), want);
    EXPECT_EQ(read_whole(saved(npy_of(">" + numpy, {2}, bytes_as<T>(bits, true)))), want);
  }

  Scratch const folder;
  std::string const archive = folder / "a.npz";
  std::string const six = npy_of("<f4", {2, 3}, bytes_as<float>(counting(6)));
};

TEST_F(Flat, EveryTypeInBothByteOrders) {
  expect_type<std::uint8_t>("b1", "BOOL", {1, 0}, {1, 0});
  expect_type<std::int8_t>("i1", "I8", {-128, 1}, {-128, 1});
  expect_type<std::uint8_t>("u1", "U8", {255, 1}, {255, 1});
  expect_type<std::int16_t>("i2", "I16", {-300, 1}, {-300, 1});
  expect_type<std::uint16_t>("u2", "U16", {65000, 1}, {65000, 1});
  expect_type<std::int32_t>("i4", "I32", {-1e9, 1}, {-1e9, 1});
  expect_type<std::uint32_t>("u4", "U32", {4e9, 1}, {4e9, 1});
  expect_type<std::int64_t>("i8", "I64", {-1e18, 1}, {-1e18, 1});
  expect_type<std::uint64_t>("u8", "U64", {1e19, 1}, {1e19, 1});
  expect_type<std::uint16_t>("f2", "F16", {0xc100, 1}, {-2.5, 0x1p-24});
  expect_type<std::uint16_t>("", "BF16", {0xc020, 0x3f80}, {-2.5, 1});
  expect_type<float>("f4", "F32", {0.1F, 1}, {0.1F, 1});
  expect_type<double>("f8", "F64", {0.1, 1}, {0.1, 1});
}

TEST_F(Flat, Bfloat16BitsNeedAs) {
  auto const as_bits = [&](char const* type) {
    TensorForm form = saved(npy_of(type, {1}, bytes_as<std::uint16_t>({0xc020})));
    std::get<StoredTensor>(form.origin).as_bfloat16 = true;
    return form;
  };
  for (char const* const type : {"<V2", "|V2", "<i2", "<u2"}) EXPECT_EQ(read_whole(as_bits(type)), Values{-2.5});
  EXPECT_THAT(refusal_of(as_bits("<f2")), mentions({"16-bit reals", "leave `as` out"}));
  EXPECT_THAT(refusal_of(saved(npy_of("<V2", {1}, "ab"))), mentions({"as = \"bfloat16\""}));
}

TEST_F(Flat, ScalarsEmptyArraysAndFortranOrder) {
  EXPECT_EQ(read_whole(saved(npy_of("<f8", {}, bytes_as<double>({7})))), Values{7});
  EXPECT_EQ(read_whole(saved(safetensors_of("F64", {}, {{"x", bytes_as<double>({7})}}), "/x")), Values{7});
  EXPECT_EQ(io::open_source(saved(npy_of("<f8", {0, 3}, "", true)))->shape(), (Shape{0, 3}));
  EXPECT_EQ(read_whole(saved(safetensors_of("F32", {3, 0}, {{"x", ""}}), "x")), Values{});
  TensorForm const fortran = saved(npy_of("<f4", {2, 3}, bytes_as<float>({0, 3, 1, 4, 2.5, 5}), true));
  EXPECT_EQ(read_whole(fortran), (Values{0, 1, 2.5, 3, 4, 5}));
  EXPECT_THAT(refusal_of(fortran, Element::int64), mentions({"a.h5 holds 2.5 at [0, 2]"}));
}

TEST_F(Flat, WhatIsNoArrayOfNumbersIsRefusedByName) {
  for (auto const& [type, word] : std::map<std::string, std::string>{{"<c8", "complex"},
                                                                     {"<U3", "text"},
                                                                     {"<M8[ns]", "dates"},
                                                                     {"<f1", "float8"},
                                                                     {"<V1", "float8"},
                                                                     {"", "type"}}) {
    EXPECT_THAT(refusal_of(saved(npy_of(type, {0}, ""))), mentions({"a.h5", type, word}));
  }
  EXPECT_THAT(refusal_of(saved(npy_with_header("{'descr': [('a', '<f4')], ", ""))), mentions({"records"}));
  EXPECT_THAT(refusal_of(saved(npy_with_header("{}  ", "", 4))), mentions({"version 4"}));
  std::string const both = safetensors_with_header(
      R"({"w":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]},"x":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}})",
      "\1\2");
  EXPECT_THAT(refusal_of(saved(both, "/w")), mentions({"a.h5:/w", "F8_E4M3", "float8"}));
  EXPECT_EQ(read_whole(saved(both, "/x")), Values{2});
  EXPECT_THAT(refusal_of(saved(both, "/y")), mentions({"no dataset /y", "/w, /x"}));
  EXPECT_THAT(refusal_of(saved(both)), mentions({"FILE:/DATASET", "/w, /x"}));
  save(folder / "b.npy", "x", {1}, {1});
  EXPECT_THAT(refusal_of(stored(folder / "b.npy", "")), mentions({"FILE:/DATASET", "it has /x"}));
}

TEST_F(Flat, PicklesAreRefusedAndSafetensorsIsNamed) {
  auto const cure = mentions({"pickle", "safetensors"});
  EXPECT_THAT(refusal_of(saved("\x80\2}q.", "x")), cure);
  EXPECT_THAT(refusal_of(saved(npy_of("|O", {}, "\x80\4N."))), cure);
  save_zip(archive, {{"model/data.pkl", "\x80\2}q."}, {"model/data/0", "1234"}}, false);
  EXPECT_THAT(refusal_of(stored(archive)), cure);
  save_zip(archive, {{"x.npy", npy_of("|O", {}, "\x80\4N.")}, {"y.npy", six}}, true);
  EXPECT_THAT(refusal_of(stored(archive)), cure);
  EXPECT_EQ(read_whole(stored(archive, "y")), counting(6));

  std::string header = R"({"x":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})";
  header.resize(0x280, ' ');  // a length that begins as a pickle does
  EXPECT_EQ(read_whole(saved(safetensors_with_header(header, "\5"), "x")), Values{5});
}

TEST_F(Flat, MembersOfAnArchiveByAnySpelling) {
  for (bool const compressed : {false, true}) {
    save_zip(archive, {{"notes.txt", "hello"}, {"a/b.npy", six}, {"x.npy", six}}, compressed);
    for (char const* const name : {"x", "/x", "x.npy", "/x.npy", "/a/b"})
      EXPECT_EQ(read_whole(stored(archive, name)), counting(6)) << name;
    EXPECT_THAT(refusal_of(stored(archive, "/y")), mentions({"no dataset /y", "it has /a/b, /x"}));
    EXPECT_THAT(refusal_of(stored(archive, "notes.txt")), mentions({"not a NumPy array"}));
  }
}

TEST_F(Flat, AFileCutAnywhereIsRefused) {
  save_zip(archive, {{"x.npy", six}}, false);
  for (std::string const& bytes : {six, read_file(archive), safetensors_of("U8", {2}, {{"x", "ab"}, {"y", "cd"}})}) {
    for (std::size_t length = 0; length < bytes.size(); ++length) {
      EXPECT_THAT(refusal_of(saved(bytes.substr(0, length), "x")), mentions({"a.h5", length < 9 ? "" : "truncated"}))
          << length;
    }
  }
}

TEST_F(Flat, ACompressedMemberIsHeldToItsChecksum) {
  save_zip(archive, {{"x.npy", six}}, true);
  std::string bytes = read_file(archive);
  bytes[bytes.rfind("PK\1\2") + 16] ^= 1;
  EXPECT_THAT(refusal_of(saved(bytes, "x")), mentions({"a.h5:/x", "CRC", "damaged"}));
}

TEST_F(Flat, BatchesOfACompressedMemberExpandItOnce) {
  Draw draw(1);
  Values values(Index{64} * 8192);
  for (double& value : values) value = static_cast<double>(draw(0, 60000));
  std::string const member = npy_of("<u2", {64, 8192}, bytes_as<std::uint16_t>(values));
  save_zip(archive, {{"u.npy", member}, {"v.npy", member}}, true);
  auto const source = io::open_source({StoredTensor{{archive}, false, "", 0, false, {"u", "v"}, 1}, {}, {}, {}});
  auto const expect_row = [&](Index row) {
    Values const got = read_as(Element::float32, *source, {{{row, row + 1}, {0, 2}, {0, 8192}}});
    EXPECT_TRUE(std::equal(got.begin() + 8192, got.end(), values.begin() + row * 8192)) << row;
  };
  Index const before = bytes_read();
  for (Index row = 0; row < 63; ++row) expect_row(row);
  EXPECT_LT(bytes_read() - before, 3 * static_cast<Index>(member.size()));
  for (Index const row : {60, 0, 63, 5}) expect_row(row);
}

TEST_F(Flat, AFileThatChangesIsNoticed) {
  auto const source = io::open_source(saved(six));
  std::string const fingerprint = source->fingerprint();
  EXPECT_THAT(source->files(), testing::ElementsAre(folder / "a.h5"));
  EXPECT_NE(io::open_source(saved(npy_of("<f4", {1}, "abcd")))->fingerprint(), fingerprint);
  EXPECT_THAT(
      [&] {
        read_as(Element::float32, *source, {whole({2, 3})});
      },
      testing::ThrowsMessage<std::exception>(testing::HasSubstr("changed")));
}

}  // namespace
}  // namespace shardops::test
