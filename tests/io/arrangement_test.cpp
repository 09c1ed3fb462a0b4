// Joining, permute, flip and reshape, against index arithmetic on the whole tensor.

#include <fmt/format.h>

#include <numeric>

#include "io/files.hpp"
#include "shardops/core/heartbeat.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

Values arranged(Values const& values, Shape const& shape, TensorForm const& form) {
  Shape const stride = strides(shape);
  Values result(values.size());
  for (std::size_t i = 0; i < result.size(); ++i) {
    auto rest = static_cast<Index>(i);
    Index offset = 0;
    for (auto axis = static_cast<Index>(shape.size()); axis-- > 0;) {
      Index const from = form.permute ? form.permute->at(axis) : axis;
      Index const at = rest % shape[from];
      rest /= shape[from];
      offset += (std::count(form.flip.begin(), form.flip.end(), axis) > 0 ? shape[from] - 1 - at : at) * stride[from];
    }
    result[i] = values[offset];
  }
  return result;
}

void draw_options(Random& random, Shape const& shape, TensorForm& form) {
  auto const rank = static_cast<Index>(shape.size());
  std::vector<Index> order(rank);
  std::iota(order.begin(), order.end(), 0);
  for (Index axis = 0; axis < rank; ++axis) {
    std::swap(order[axis], order[random.integer(0, axis)]);
    if (random.chance(0.3)) form.flip.push_back(axis);
  }
  if (random.chance()) form.permute = order;
  if (random.chance(0.3)) return;
  Shape sides(random.integer(1, 4), 1);
  for (Index rest = volume(shape), factor = 2; rest > 1; ++factor) {
    for (; rest % factor == 0; rest /= factor) sides[random.integer(0, static_cast<Index>(sides.size()) - 1)] *= factor;
  }
  if (random.chance()) sides[0] = -1;
  form.reshape = sides;
}

StoredTensor save_parts(Random& random, Scratch const& folder, Shape const& shape, Values const& values) {
  Index const axis = random.integer(0, static_cast<Index>(shape.size()) - 1);
  StoredTensor tensor{{}, false, "x", axis};
  for (Range const range : random.parts(shape[axis], static_cast<int>(random.integer(1, 3)))) {
    Box box = whole(shape);
    box[axis] = range;
    Shape chunk = extents(box);
    for (Index& side : chunk) side = random.integer(ceil_div(side, 5), side);
    Handle const creation = random.chance() && !range.empty() ? chunked(chunk) : Handle(H5Pcreate(H5P_DATASET_CREATE));
    tensor.files.push_back(folder / fmt::format("{}.h5", tensor.files.size()));
    hid_t const type = random.chance() ? H5T_NATIVE_FLOAT : H5T_STD_I32BE;
    save(tensor.files.back(), "x", extents(box), slice(values, shape, box), type, creation);
  }
  return tensor;
}

void expect_boxes(Random& random, TensorForm const& form, Values const& want, Element element) {
  auto const source = io::open_source(form);
  std::vector<Box> boxes(3, whole(source->shape()));
  Values wanted;
  for (Box& box : boxes) {
    for (Range& range : box) {
      Index const begin = random.integer(0, range.end - 1);
      if (random.chance(0.6)) range = {begin, random.integer(begin + (random.chance(0.95) ? 1 : 0), range.end)};
    }
    Values const part = slice(want, source->shape(), box);
    wanted.insert(wanted.end(), part.begin(), part.end());
  }
  EXPECT_TRUE(read_as(element, *source, boxes) == wanted);
}

void expect_random_arrangement(Random& random, Shape const& shape) {
  Scratch const folder;
  Values const values = counting(volume(shape));
  TensorForm form{save_parts(random, folder, shape, values), {}, {}, {}};
  draw_options(random, shape, form);
  for (Element const element : {Element::float32, Element::int64}) {
    expect_boxes(random, form, arranged(values, shape, form), element);
  }
  TensorForm plain{RandomTensor{true, shape, 5, random.chance()}, {}, {}, {}};
  form.origin = plain.origin;
  expect_boxes(random, form, arranged(read_whole(plain, Element::bfloat16), shape, form), Element::bfloat16);
}

TEST(Arrangement, AnyBoxOfASmallTensor) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Shape shape(random.integer(1, 4));
    for (Index& side : shape) side = random.integer(1, 8);
    expect_random_arrangement(random, shape);
  }
}

TEST(Arrangement, AnyBoxOfATensorOfManyPieces) {
  Random random(1);
  for (Shape const& shape : std::vector<Shape>{{600'000}, {12, 40'000}, {30'000, 18}, {70, 80, 90}, {2, 3, 500, 100}}) {
    SCOPED_TRACE(to_string(shape));
    expect_random_arrangement(random, shape);
  }
}

TEST(Arrangement, ColumnsOfAFlatDatasetWithShortAndLongGaps) {
  Scratch const folder;
  Values const values = counting(2'400'000);
  save(folder / "a.h5", "x", {2'400'000}, values, H5T_NATIVE_FLOAT);
  for (Shape const& shape : {Shape{24'000, 100}, Shape{100, 24'000}}) {
    TensorForm form = stored(folder / "a.h5");
    form.reshape = shape;
    Box const box{{1, shape[0]}, {7, 30}};
    EXPECT_TRUE(read_as(Element::float32, *io::open_source(form), {box}) == slice(values, shape, box));
  }
}

TEST(Arrangement, ReadsFarIntoAHugeDatasetAndBeatsMeanwhile) {
  Scratch const folder;
  Shape const shape{5, Index{1} << 31};
  Box const last{{4, 5}, {shape[1] - 1'000'000, shape[1]}};
  Values const values = counting(volume(last));
  // The file is sparse.
  io::write_box(save(folder / "a.h5", "x", shape, {}, H5T_NATIVE_FLOAT), last, H5T_NATIVE_DOUBLE, values.data());
  TensorForm form = stored(folder / "a.h5");
  form.reshape = Shape{-1};
  auto const source = io::open_source(form);
  int beats = 0;
  HeartbeatListener const listener([&] { ++beats; });
  EXPECT_TRUE(read_as(Element::float64, *source, {{{volume(shape) - volume(last), volume(shape)}}}) == values);
  EXPECT_GT(beats, 1);
}

TEST(Arrangement, ScalarsAndEmptyTensors) {
  Scratch const folder;
  save(folder / "a.h5", "x", {}, {2.5});
  save(folder / "a.h5", "none", {0, 3}, {});
  TensorForm form = stored(folder / "a.h5");
  EXPECT_EQ(read_whole(form), Values{2.5});
  form.reshape = Shape{1, -1};
  EXPECT_EQ(read_whole(form), Values{2.5});
  form = stored(folder / "a.h5", "none");
  form.reshape = Shape{-1, 7};
  EXPECT_EQ(io::open_source(form)->shape(), (Shape{0, 7}));
  EXPECT_EQ(read_whole(form), Values{});
}

TEST(Arrangement, AGlobIsInNaturalOrderAndAListInItsOwn) {
  Scratch const folder;
  for (int const number : {10, 2, 1}) save(folder / fmt::format("p_{}.h5", number), "x", {1, 1}, {1.0 * number});
  EXPECT_EQ(read_whole({StoredTensor{{folder / "p_*.h5"}, true, "x", -1}, {}, {}, {}}), (Values{1, 2, 10}));
  EXPECT_EQ(read_whole({StoredTensor{{folder / "p_10.h5", folder / "p_1.h5"}, false, "x"}, {}, {}, {}}),
            (Values{10, 1}));
}

TEST(Arrangement, RefusesWhatDoesNotFit) {
  Scratch const folder;
  save(folder / "a.h5", "x", {2, 3}, {});
  save(folder / "b.h5", "x", {2, 4}, {});
  auto const message = [](TensorForm const& form) { return refusal([&] { io::open_source(form); }); };
  StoredTensor const a{{folder / "a.h5"}, false, "x"};
  EXPECT_THAT(message({a, Shape{0}, {}, {}}), mentions({"permute", "2 axes"}));
  EXPECT_THAT(message({a, Shape{1, -1}, {}, {}}), mentions({"permute", "twice"}));
  EXPECT_THAT(message({a, {}, {2}, {}}), mentions({"flip", "axis 2", "[2, 3]"}));
  EXPECT_THAT(message({a, {}, {}, Shape{4, -1}}), mentions({"reshape", "[4, -1]", "6 values"}));
  EXPECT_THAT(message({a, {}, {}, Shape{-1, -1}}), mentions({"reshape", "one side"}));
  EXPECT_THAT(message({a, {}, {}, Shape{0, -1}}), mentions({"reshape", "side of 0"}));
  EXPECT_THAT(message({a, {}, {}, Shape{Index{1} << 40, Index{1} << 40}}), mentions({"overflows"}));
  EXPECT_THAT(message({StoredTensor{{folder / "*.h5"}, true, "x"}, {}, {}, {}}),
              mentions({"b.h5", "[2, 4]", "axis 0"}));
  EXPECT_THAT(message({StoredTensor{{folder / "*.h5"}, true, "x", 2}, {}, {}, {}}), mentions({"axis is 2"}));
  EXPECT_THAT(message({StoredTensor{{folder / "*.nc"}, true, "x"}, {}, {}, {}}), mentions({"no file matches", "*.nc"}));
}

TEST(Fingerprint, FollowsTheFileAndTheOptionsButNotTheFolder) {
  Scratch const folder;
  Scratch const other;
  save(folder / "a.h5", "x", {2}, {1, 2});
  std::string const first = io::open_source(stored(folder / "a.h5"))->fingerprint();
  std::filesystem::rename(folder / "a.h5", other / "a.h5");
  TensorForm form = stored(other / "a.h5");
  EXPECT_EQ(io::open_source(form)->fingerprint(), first);
  form.flip = {0};
  EXPECT_NE(io::open_source(form)->fingerprint(), first);
  auto const time = std::filesystem::last_write_time(other / "a.h5");
  std::filesystem::last_write_time(other / "a.h5", time + std::chrono::seconds(1));
  EXPECT_NE(io::open_source(stored(other / "a.h5"))->fingerprint(), first);
  save(folder / "a.h5", "x", {2}, {1, 3});
  std::filesystem::last_write_time(folder / "a.h5", time);
  EXPECT_NE(io::open_source(stored(folder / "a.h5"))->fingerprint(), first);
}

}  // namespace
}  // namespace shardops::test
