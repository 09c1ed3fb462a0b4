// `stack` and `slice` on part files of every format, against index arithmetic.

#include <fmt/format.h>

#include <array>
#include <fstream>
#include <numeric>

#include "io/formats/savers.hpp"
#include "shardops/io/pieces.hpp"

namespace shardops::test {
namespace {

/// What `value_at` gives for each index of the box, in row-major order.
Values tabulated(Box const& box, FunctionRef<double(Shape const&)> value_at) {
  Values values(volume(box));
  Shape index = io::corner_of(box);
  for (double& value : values) {
    value = value_at(index);
    for (auto axis = box.size(); axis-- > 0 && ++index[axis] == box[axis].end;) index[axis] = box[axis].begin;
  }
  return values;
}

/// Saves the datasets u and v, which is -u, in format number `format`. Number 0 is .npy, which has only u.
void save_pair(Draw& draw, Index format, std::string const& path, Shape const& shape, Values const& u) {
  Values v = u;
  for (double& value : v) value = -value;
  bool const fortran = draw.one_in(2);
  auto const npy = [&](Values const& values) {
    if (!fortran) return npy_of("<f4", shape, bytes_as<float>(values));
    Shape const stride = strides(shape);
    Values const reversed = tabulated(whole({shape.rbegin(), shape.rend()}), [&](Shape const& index) {
      return values[std::inner_product(index.rbegin(), index.rend(), stride.begin(), Index{0})];
    });
    return npy_of(">i4", shape, bytes_as<std::int32_t>(reversed, true), true);
  };
  if (format == 0) std::ofstream(path) << npy(u);
  if (format == 1 || format == 2) save_zip(path, {{"u.npy", npy(u)}, {"v.npy", npy(v)}}, format == 2);
  if (format == 3)
    std::ofstream(path) << safetensors_of("F64", shape, {{"u", bytes_as<double>(u)}, {"v", bytes_as<double>(v)}});
  if (format == 4) {
    std::map<std::string, Index> lengths;
    std::vector<std::string> names;
    for (Index const side : shape) {
      names.push_back(names.empty() && draw.one_in(2) ? "time" : fmt::format("d{}", names.size()));
      lengths[names.back()] = side;
    }
    save_classic(path, NC_64BIT_OFFSET, lengths, {{"u", NC_INT, names, u}, {"v", NC_FLOAT, names, v}});
  }
  if (format == 5) {
    Shape chunk = shape;
    for (Index& side : chunk) side = draw(ceil_div(side, 4), side);
    save(path, "u", shape, u, H5T_NATIVE_FLOAT, chunked(chunk));
    save(path, "v", shape, v, H5T_STD_I32BE);
  }
}

/// Draws a slice of `shape` into `text`, and returns what it keeps of each axis.
std::vector<io::AxisFate> draw_slice(Draw& draw, Shape const& shape, std::string& text) {
  std::vector<io::AxisFate> kept;
  int next = 0;
  for (Index const side : shape) {
    Index const first = draw.one_in(2) ? 0 : draw(0, side - 1);
    Index const written = draw.one_in(2) ? first : first - side;
    if (draw.one_in(6)) {
      text += fmt::format("{},", written);
      kept.push_back({-1, first, 1, 1});
      continue;
    }
    Index const stop = draw.one_in(2) ? side : draw(first + 1, side);
    Index const step = draw.one_in(6) ? draw(1, side) : draw(1, 3);
    text += fmt::format(" {}:{}:{},", written, stop < side ? stop - side : side + draw(0, 9), step);
    kept.push_back({next++, first, step, ceil_div(stop - first, step)});
  }
  return kept;
}

/// Slices, perhaps transposes, and reads some boxes of the tensor, whose values are those of `value_at`.
void expect_slices(Draw& draw, TensorForm form, FunctionRef<double(Shape const&)> value_at) {
  auto const kept = draw_slice(draw, io::open_source(form)->shape(), form.slice);
  SCOPED_TRACE(form.slice);
  Shape shape;
  for (io::AxisFate const& fate : kept) {
    if (fate.axis >= 0) shape.push_back(fate.count);
  }
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (draw.one_in(2)) {
    std::reverse(order.begin(), order.end());
    std::reverse(shape.begin(), shape.end());
    form.permute = order;
  }
  auto const source = io::open_source(form);
  ASSERT_EQ(source->shape(), shape);
  std::vector<Box> boxes(2, whole(shape));
  for (Range& range : boxes[0]) {
    range.begin = draw(0, range.end - 1);
    range.end = draw(range.begin + 1, range.end);
  }
  Values want;
  Shape before(kept.size());
  for (Box const& box : boxes) {
    Values const part = tabulated(box, [&](Shape const& index) {
      for (std::size_t i = 0; i < kept.size(); ++i)
        before[i] = kept[i].first + (kept[i].axis < 0 ? 0 : index[order[kept[i].axis]] * kept[i].step);
      return value_at(before);
    });
    want.insert(want.end(), part.begin(), part.end());
  }
  EXPECT_TRUE(read_as(Element::float32, *source, boxes) == want);
}

/// A `format` of -1 draws one for each part.
void expect_stacked_parts(Draw& draw, Shape const& shape, Index format) {
  Scratch const folder;
  auto const rank = static_cast<Index>(shape.size());
  Shape const stride = strides(shape);
  StoredTensor tensor{{}, false, "u", draw(0, rank - 1)};
  if (format != 0 && !draw.one_in(3)) {
    tensor.datasets = {"u", "/v"};
    tensor.stack = draw(0, rank);
  }
  Box box = whole(shape);
  for (Index begin = 0; begin < shape[tensor.axis]; begin = box[tensor.axis].end) {
    box[tensor.axis] = {begin, draw.one_in(2) ? shape[tensor.axis] : draw(begin + 1, shape[tensor.axis])};
    tensor.files.push_back(folder / std::to_string(begin));
    save_pair(draw, format >= 0 ? format : draw(tensor.stack ? 1 : 0, 5), tensor.files.back(), extents(box),
              tabulated(box, [&](Shape const& index) {
                return std::inner_product(index.begin(), index.end(), stride.begin(), 1.0);
              }));
  }
  Shape stacked = stride;
  if (tensor.stack) stacked.insert(stacked.begin() + *tensor.stack, 0);
  for (int i = 0; i < 3; ++i) {
    expect_slices(draw, {tensor, {}, {}, {}}, [&](Shape const& index) {
      return (tensor.stack && index[*tensor.stack] == 1 ? -1 : 1) *
             std::inner_product(index.begin(), index.end(), stacked.begin(), 1.0);
    });
  }
}

TEST(Slice, OfSmallStacksInMixedFormats) {
  for (int seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Draw draw(seed);
    Shape shape(draw(1, 4));
    for (Index& side : shape) side = draw(1, 7);
    expect_stacked_parts(draw, shape, -1);
  }
}

TEST(Slice, OfManyPiecesInEachFormat) {
  Draw draw(0);
  for (Index format = 0; format <= 5; ++format) {
    for (Shape const& shape : {Shape{3, 100'000}, Shape{40, 9, 800}}) {
      SCOPED_TRACE(fmt::format("format {} shape {}", format, to_string(shape)));
      expect_stacked_parts(draw, shape, format);
    }
  }
}

TEST(Slice, OfRandomValuesAndOfArrayElements) {
  Draw draw(0);
  Scratch const folder;
  Shape const shape{6, 5, 300};
  TensorForm const random{RandomTensor{true, shape, 5, true}, {}, {}, {}};
  Values const values = read_whole(random, Element::float32);
  std::array<hsize_t, 2> const sides{5, 300};
  Handle const type(H5Tarray_create2(H5T_NATIVE_DOUBLE, 2, sides.data()));
  io::write_box(save(folder / "a.h5", "x", {6}, {}, type), {{0, 6}}, type, values.data());
  for (int i = 0; i < 40; ++i) {
    expect_slices(draw, i % 2 == 0 ? random : stored(folder / "a.h5"),
                  [&](Shape const& at) { return values[(at[0] * 5 + at[1]) * 300 + at[2]]; });
  }
}

TensorForm slice_of(TensorForm form, std::string const& text) {
  form.slice = text;
  return form;
}

TEST(Slice, HasTheShapesOfNumpyAndRefusesTheRest) {
  TensorForm const form{RandomTensor{true, {4, 5, 6}}, {}, {}, {}};
  for (auto const& [text, shape] :
       std::map<std::string, Shape>{{" ", {4, 5, 6}},
                                    {"...", {4, 5, 6}},
                                    {"..., -1", {4, 5}},
                                    {"+1, ..., ::4,", {5, 2}},
                                    {"0, 0, 0, ...", {}},
                                    {"None, :, None, 2", {1, 4, 1, 6}},
                                    {"3:1, 9:, -9:2", {0, 0, 2}},
                                    {"None:2:None", {2, 5, 6}},
                                    {"-99999999999999999999:99999999999999999999:99999999999999999999", {1, 5, 6}}}) {
    EXPECT_EQ(io::open_source(slice_of(form, text))->shape(), shape) << text;
    EXPECT_EQ(static_cast<Index>(read_whole(slice_of(form, text)).size()), volume(shape)) << text;
  }
  for (auto const& [text, word] : std::map<std::string, std::string>{{"4", "[4, 5, 6]"},
                                                                     {":, -6", "axis 1"},
                                                                     {"::-1", "flip"},
                                                                     {"::0", "1 or more"},
                                                                     {"1, 1, 1, 1", "4 axes"},
                                                                     {"..., ...", "only one"},
                                                                     {"1,,2", "START:STOP"},
                                                                     {"1.5", "START:STOP"},
                                                                     {"[0, 2]", "START:STOP"},
                                                                     {"1:2:3:4", "START:STOP"}}) {
    EXPECT_THAT(refusal_of(slice_of(form, text)), mentions({"slice", text, word}));
  }
  auto const fingerprint = [&](char const* text) { return io::open_source(slice_of(form, text))->fingerprint(); };
  EXPECT_EQ(fingerprint(":, 0:9"), fingerprint(""));
  EXPECT_EQ(fingerprint("-1, ..."), fingerprint("3"));
  EXPECT_NE(fingerprint("2"), fingerprint("3"));
  EXPECT_NE(fingerprint(":2"), fingerprint("::2"));
}

TEST(Slice, WhatIsSkippedNeedNotFit) {
  Scratch const folder;
  save(folder / "a.h5", "x", {2, 3}, {1, 0.5, 2, 3, 0.5, 4.5});
  EXPECT_EQ(read_whole(slice_of(stored(folder / "a.h5"), "0, ::2"), Element::int64), (Values{1, 2}));
  EXPECT_THAT(refusal_of(slice_of(stored(folder / "a.h5"), "1, ::2"), Element::int64), mentions({"4.5 at [1, 2]"}));
}

TEST(Slice, ReadsLittleMoreThanItKeeps) {
  Scratch const folder;
  Draw draw(0);
  Shape const shape{32, 16384};
  Values const values = counting(volume(shape));
  for (Index const format : {0, 1, 3, 4, 5}) {
    std::string const path = folder / std::to_string(format);
    if (format == 0) folder.write("0", npy_of("<f4", shape, bytes_as<float>(values)));
    if (format == 1) save_zip(path, {{"v.npy", npy_of("<f4", shape, bytes_as<float>(values))}}, false);
    if (format > 1) save_pair(draw, format, path, shape, values);
    auto const source = io::open_source(slice_of(stored(path, "v"), "3::16"));
    // netCDF-C 4.10 reads 4 MiB to open a file, whatever is asked of it.
    Index const start = bytes_read();
    read_as(Element::float32, *source, {whole({1, 1})});
    Index const before = bytes_read();
    Index const opening = before - start >= Index{1} << 22 ? Index{1} << 22 : 0;
    EXPECT_EQ(std::abs(read_as(Element::float32, *source, {whole({2, 16384})}).back()), 20 * 16384 - 1);
    EXPECT_THAT(bytes_read() - before - opening, testing::AllOf(testing::Gt(0), testing::Lt(volume(shape)))) << format;
  }
}

TEST(Slice, StridesThroughAFileOfManyGigabytes) {
  Scratch const folder;
  std::string const header = npy_of("<f4", {Index{1} << 32}, "");
  std::string const path = folder.write("sparse.npy", header);
  std::filesystem::resize_file(path, header.size() + (Index{4} << 32) - 4);
  std::ofstream(path, std::ios::app) << bytes_as<float>({7});
  Index const before = bytes_read();
  EXPECT_EQ(read_whole(slice_of(stored(path), "1073741823::1073741824")), (Values{0, 0, 0, 7}));
  EXPECT_LT(bytes_read() - before, 10'000);
}

TEST(Stack, PutsFilesOnANewAxisAndRefusesOtherShapes) {
  Scratch const folder;
  for (int const number : {10, 2})
    folder.write(fmt::format("p{}.npy", number), npy_of("<f4", {2}, bytes_as<float>(counting(2, number))));
  auto const stack = [&](char const* pattern, Index axis, std::vector<std::string> const& datasets = {}) {
    return TensorForm{StoredTensor{{folder / pattern}, true, "", 0, false, datasets, axis}, {}, {}, {}};
  };
  EXPECT_EQ(read_whole(stack("p*", 0)), (Values{2, 3, 10, 11}));
  EXPECT_EQ(read_whole(stack("p*", -1)), (Values{2, 10, 3, 11}));
  EXPECT_NE(io::open_source(stack("p*", 0))->fingerprint(), io::open_source(stack("p*", 1))->fingerprint());
  EXPECT_THAT(refusal_of(stack("p*", 2)), mentions({"stack is 2", "0 to 1"}));
  EXPECT_THAT(refusal_of(stack("p*", 0, {"u", "v"})), mentions({"p2.npy", "one array"}));
  folder.write("p11.npy", npy_of("<f4", {1}, "abcd"));
  EXPECT_THAT(refusal_of(stack("p*", 0)), mentions({"p11.npy", "[1]", "[2]", "one shape"}));
  for (char const* const name : {"u", "v"}) save(folder / "a.h5", name, {2}, {});
  save(folder / "a.h5", "w", {3}, {});
  EXPECT_THAT(refusal_of(stack("a.h5", 0, {"u", "w"})), mentions({"stack", "a.h5:/u", "[2]", "w has [3]"}));
  EXPECT_NE(io::open_source(stack("a.h5", 0, {"u", "v"}))->fingerprint(),
            io::open_source(stack("a.h5", 0, {"v", "u"}))->fingerprint());
}

}  // namespace
}  // namespace shardops::test
