// Properties of the headers that shardops parses itself. Each round of --gtest_repeat takes new seeds, and so fuzzes.

#include "io/formats/savers.hpp"
#include "shardops/core/error.hpp"

namespace shardops::test {
namespace {

Draw next_draw() {
  static std::uint64_t seed = 0;
  return Draw(seed++);
}

std::string one_of(Draw& draw, std::vector<std::string> const& choices) {
  return choices[draw(0, static_cast<Index>(choices.size()) - 1)];
}

Shape small_shape(Draw& draw) {
  Shape shape(draw(0, 4));
  for (Index& side : shape) side = draw(0, 9) == 0 ? 0 : draw(1, 4);
  return shape;
}

/// In any order, with any blanks.
std::string braced(Draw& draw, std::vector<std::string> items) {
  std::rotate(items.begin(), items.begin() + draw(0, static_cast<Index>(items.size()) - 1), items.end());
  std::string text;
  for (std::string const& item : items)
    text.append(text.empty() ? "{" : ",").append(one_of(draw, {"", " ", "\n\t"})).append(item);
  return text + "}";
}

std::string any_npy_header(Draw& draw, Shape const& shape) {
  std::string sides;
  for (Index const side : shape) sides += std::to_string(side) + one_of(draw, {",", ", ", "L, ", " ,"});
  if (shape.size() > 1 && draw.one_in(2)) sides.erase(sides.rfind(','));
  return braced(draw, {one_of(draw, {"'descr': '<i2'", R"("descr":"=i2")", "u'descr' : u'<i2'"}),
                       "'fortran_order': False", "'shape': (" + sides + ")"}) +
         one_of(draw, {"", "\n", "     \n"});
}

std::string any_safetensors_header(Draw& draw, Shape const& shape) {
  std::string const entry = braced(draw, {R"("dtype": "I16")", "\"shape\":" + to_string(shape),
                                          "\"data_offsets\":" + to_string(Shape{0, 2 * volume(shape)})});
  return braced(draw, {one_of(draw, {R"("x":)", R"("\u0078" :)"}) + entry, R"("__metadata__":{"a":"}"})",
                       R"("y":{"dtype":"F4","shape":[0],"data_offsets":[0,0],"more":[[]]})"}) +
         one_of(draw, {"", "   "});
}

std::string mutated(Draw& draw, std::string text) {
  static std::vector<std::string> const words{"-1",
                                              "0",
                                              "9",
                                              "1e3",
                                              "2147483648",
                                              "4611686018427387903",
                                              "9223372036854775807",
                                              "18446744073709551616",
                                              "null",
                                              "True",
                                              "'",
                                              "\"",
                                              "[",
                                              "]",
                                              "(",
                                              ")",
                                              "{",
                                              "}",
                                              ",",
                                              ":",
                                              "\\",
                                              "O",
                                              "f16",
                                              "\xff\xff\xff\xff"};
  for (Index edits = draw(1, 3); edits > 0 && !text.empty(); --edits) {
    auto at = static_cast<std::size_t>(draw(0, static_cast<Index>(text.size()) - 1));
    if (draw.one_in(2)) at = std::min(text.find_first_of("0123456789", at), text.size() - 1);
    Index const kind = draw(0, 4);
    if (kind == 0) text[at] = static_cast<char>(draw(0, 255));
    if (kind == 1) text.erase(at, draw(1, 12));
    if (kind == 2) text.insert(at, text.substr(at, draw(1, 30)));
    if (kind > 2) text.replace(at, kind - 3, one_of(draw, words));
  }
  return text;
}

/// The file is refused in one line that names it, or else all that it claims to have is in it and can be read.
/// Returns whether it was read.
bool expect_read_or_refused(Scratch const& folder, std::string const& bytes) {
  try {
    auto const source = io::open_source(stored(folder.write("fuzzed", bytes)));
    if (volume(source->shape()) > static_cast<Index>(bytes.size())) {
      ADD_FAILURE() << "the shape " << to_string(source->shape()) << " from " << testing::PrintToString(bytes);
      return false;
    }
    read_as(Element::float64, *source, {whole(source->shape())});
    source->coordinates();
    return true;
  } catch (InputError const& error) {
    EXPECT_THAT(error.what(), testing::AllOf(testing::HasSubstr("fuzzed"), testing::Not(testing::HasSubstr("\n"))));
    EXPECT_THAT(error.what(), testing::Not(testing::HasSubstr("changed"))) << testing::PrintToString(bytes);
    return false;
  }
}

template <class Header, class Wrap>
void expect_header_properties(Header const& any_header, Wrap const& wrap) {
  Scratch const folder;
  Draw draw = next_draw();
  int survivors = 0;
  for (int i = 0; i < 150; ++i) {
    Shape const shape = small_shape(draw);
    std::string const header = any_header(draw, shape);
    std::string const data = bytes_as<std::int16_t>(counting(volume(shape)));
    TensorForm const form = stored(folder.write("valid", wrap(draw, header, data)));
    ASSERT_EQ(refusal_of(form), "no error") << header;
    EXPECT_EQ(io::open_source(form)->shape(), shape) << header;
    EXPECT_EQ(read_whole(form), counting(volume(shape))) << header;
    for (int j = 0; j < 8; ++j)
      survivors += expect_read_or_refused(folder, wrap(draw, mutated(draw, header), data)) ? 1 : 0;
    expect_read_or_refused(folder, mutated(draw, wrap(draw, header, data)));
  }
  EXPECT_THAT(survivors, testing::AllOf(testing::Gt(0), testing::Lt(600)));
}

TEST(Headers, NpyReadsInAnySpellingAndIsRefusedCleanlyWhenBroken) {
  expect_header_properties(any_npy_header, [](Draw& draw, std::string const& header, std::string const& data) {
    return npy_with_header(header, data, static_cast<int>(draw(1, 3)));
  });
}

TEST(Headers, SafetensorsReadsInAnySpellingAndIsRefusedCleanlyWhenBroken) {
  expect_header_properties(any_safetensors_header,
                           [](Draw& /*draw*/, std::string const& header, std::string const& data) {
                             return safetensors_with_header(header, data);
                           });
}

TEST(Headers, ClassicNetcdfIsRefusedCleanlyWhenBroken) {
  Scratch const folder;
  Draw draw = next_draw();
  for (int const kind : {0, NC_64BIT_OFFSET, NC_64BIT_DATA}) {
    save_classic(folder / "valid", kind, {{"time", 2}, {"lat", 3}},
                 {{"lat", NC_FLOAT, {"lat"}, counting(3), {{"units", "degrees"}}},
                  {"x", NC_SHORT, {"time", "lat"}, counting(6), {}, {{"scale_factor", {NC_FLOAT, {2}}}}}});
    std::string const valid = read_file(folder / "valid");
    EXPECT_TRUE(expect_read_or_refused(folder, valid));
    for (int i = 0; i < 200; ++i) {
      std::string bytes = valid;
      for (Index edits = draw(1, 2); edits > 0; --edits) {
        bytes[draw(3, static_cast<Index>(bytes.size()) - 100)] = static_cast<char>(draw(0, draw.one_in(2) ? 12 : 255));
      }
      expect_read_or_refused(folder, bytes);
    }
  }
}

TEST(Headers, DeepNestingAndHugeLengthsAreRefused) {
  Scratch const folder;
  std::string const deep = std::string(50'000, '[') + std::string(50'000, ']');
  EXPECT_FALSE(expect_read_or_refused(
      folder, safetensors_with_header(R"({"x":{"dtype":"U8","data_offsets":)" + deep + "}}", "")));
  EXPECT_FALSE(expect_read_or_refused(folder, npy_with_header("{'shape':" + std::string(50'000, '('), "")));
  EXPECT_FALSE(expect_read_or_refused(folder, npy_of("<f8", {Index{1} << 61}, "")));
  EXPECT_FALSE(expect_read_or_refused(folder, npy_of("<f8", Shape(1000, 1), "12345678")));
  EXPECT_FALSE(expect_read_or_refused(folder, std::string("\xff\xff\xff\xff\0\0\0\0{}", 10)));
}

}  // namespace
}  // namespace shardops::test
