#include "shardops/deck/deck.hpp"

#include <gmock/gmock.h>

#include <filesystem>

#include "shardops/core/error.hpp"
#include "shardops/deck/format.hpp"
#include "shardops/deck/spelling.hpp"

namespace shardops::deck {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Deck parse(std::string const& text, std::vector<std::string> const& overrides = {}) {
  Schema const layer{"scale", "", {Key("by", Type::real, "")}};
  Schema const blur{
      "box_blur",
      "",
      {Key("x", Type::tensor, "").optional(), Key("count", Type::integer, "").at_least(1).defaults_to("2"),
       Key("gain", Type::real, "").optional(), Key("stride", Type::integers, "").of_length(3).or_single().optional(),
       Key("edge", Type::choice, "").one_of({"zeros", "wrap_round"}).optional(),
       Key("layer", Type::tables, "").of_kinds({layer}).optional()}};
  return parse_deck(text, "/jobs/a[1]/deck.toml", overrides, {blur});
}

std::string const step = "[[step]]\nop = \"box_blur\"\n";

Keys keys_of(std::string const& lines, std::vector<std::string> const& overrides = {}) {
  return parse(step + lines, overrides).steps.at(0).keys;
}

std::string refusal(std::string const& text, std::vector<std::string> const& overrides = {}) {
  try {
    parse(text, overrides);
  } catch (InputError const& error) {
    return error.what();
  }
  return "no error";
}

std::string in_current_folder(char const* name) { return (std::filesystem::current_path() / name).string(); }

TEST(Deck, FillsInDefaults) {
  Deck const deck = parse(step);
  EXPECT_EQ(deck.steps.at(0).name, "box_blur");
  EXPECT_EQ(deck.steps[0].keys.integer("count"), 2);
  EXPECT_FALSE(deck.steps[0].keys.has("gain"));
  EXPECT_EQ(deck.run.text("output"), in_current_folder("deck.h5"));
}

TEST(Deck, ReadsWhatPeopleType) {
  Keys const keys = parse(
                        "\xef\xbb\xbf[[step]]\r\nop = 'Box-Blur'\r\ncount = 1e3\r\ngain = 2\r\nedge = \"Wrap "
                        "Round\"\r\nstride = 2.0\r\n")
                        .steps.at(0)
                        .keys;
  EXPECT_EQ(keys.integer("count"), 1000);
  EXPECT_EQ(keys.real("gain"), 2.0);
  EXPECT_EQ(keys.text("edge"), "wrap_round");
  EXPECT_EQ(keys.sides<3>("stride"), (std::array<Index, 3>{2, 2, 2}));
}

TEST(Deck, ErrorsGiveTheLineTheValueAndTheLimit) {
  EXPECT_THAT(refusal(step + "cuont = 3"), AllOf(HasSubstr("deck.toml:3"), HasSubstr("the nearest is count")));
  EXPECT_THAT(refusal(step + "\ncount = 0"), AllOf(HasSubstr("deck.toml:4: count = 0"), HasSubstr(">= 1")));
  EXPECT_THAT(refusal(step + "count = 2.5"), HasSubstr("expected integer"));
  EXPECT_THAT(refusal(step + "count = 1e19"), HasSubstr("overflows 64 bits"));
  EXPECT_THAT(refusal(step + "gain = nan"), HasSubstr("not finite"));
  EXPECT_THAT(refusal(step + "stride = [1, 2]"), HasSubstr("1 or 3 integers"));
  EXPECT_THAT(refusal(step + "edge = 'zero'"), HasSubstr("the nearest is zeros"));
  EXPECT_THAT(refusal(step + "[[step.layer]]\ntype = 'scale'"), HasSubstr("deck.toml:3: scale needs the key by"));
  EXPECT_THAT(refusal(step + "precision = 'float64'"), AllOf(HasSubstr("deck.toml:3"), HasSubstr("belongs in [run]")));
  EXPECT_THAT(refusal(step + "count == 3"), HasSubstr("deck.toml:3: not valid TOML"));
}

TEST(Deck, AWordThatIsFarFromAllGetsTheList) {
  EXPECT_THAT(refusal(step + "gelu = 3"),
              testing::EndsWith("one of op, name, save, kernel_name, x, count, gain, stride, edge, layer"));
  EXPECT_THAT(refusal(step + "edge = 'mirror'"), testing::EndsWith("is not one of zeros, wrap_round"));
  EXPECT_THAT(refusal("[[step]]\nop = 'gelu'"), testing::EndsWith("is not one of box_blur"));
  EXPECT_THAT(refusal(step + "[[step.layer]]\ntype = 'gelu'"), testing::EndsWith("is not one of scale"));
  EXPECT_THAT(refusal("author = 1\n" + step), testing::EndsWith("one of title, run, step"));
}

TEST(Deck, EqualValuesHaveOneNormalForm) {
  auto const form = [](std::string const& line) { return keys_of(line).entries().back().normal_form; };
  EXPECT_EQ(form("stride = 2"), form("stride = [2.0, 2, 2]"));
  EXPECT_EQ(form("stride = 2"), form("stride = [2]"));
  EXPECT_NE(form("stride = 2"), form("stride = [2, 2, 1]"));
  EXPECT_EQ(form("gain = 0"), form("gain = -0.0"));
  EXPECT_EQ(form("count = 2.0"), form(""));
  EXPECT_NE(form("count = 3"), form(""));
}

TEST(Deck, NeedsStepsWithUsableNames) {
  EXPECT_THAT(refusal(""), HasSubstr("at least one [[step]]"));
  EXPECT_THAT(refusal("[step]\nop = 'box_blur'"), HasSubstr("double brackets"));
  EXPECT_THAT(refusal(step + step), HasSubstr("taken by an earlier step"));
  EXPECT_THAT(refusal(step + "name = 'run'"), HasSubstr("kept for the [run] table"));
  EXPECT_THAT(refusal(step + "name = 'a/b'"), HasSubstr("no / or ="));
}

TEST(Deck, RefusesAbsurdNesting) {
  std::string dotted = "a";
  for (int i = 0; i < 100'000; ++i) dotted += ".a";
  EXPECT_THAT(refusal(dotted + " = 1"), HasSubstr("nested deeper than the limit of 32"));
  EXPECT_THAT(refusal("a = " + std::string(100'000, '[')), HasSubstr("nested deeper"));
  EXPECT_EQ(refusal("title = '" + dotted + "' # " + std::string(100, '[') + "\n" + step), "no error");
}

TEST(Deck, OverridesAddOrReplaceKeys) {
  Deck const deck = parse(step + "name = 'blur.0'\ncount = 5",
                          {"blur.0.count=6", "blur.0.edge=zeros", "run.output=2026", "run.time_limit=1h55m"});
  EXPECT_EQ(deck.steps.at(0).keys.integer("count"), 6);
  EXPECT_EQ(deck.steps[0].keys.text("edge"), "zeros");
  EXPECT_EQ(deck.run.text("output"), in_current_folder("2026"));
  EXPECT_EQ(deck.run.real("time_limit"), 6900);
  EXPECT_THAT(refusal(step, {"blur.count=1"}), HasSubstr("one of run, box_blur"));
  EXPECT_THAT(refusal(step, {"count=1.5"}), HasSubstr("expected run.KEY=VALUE"));
  EXPECT_THAT(refusal(step, {"box_blur.count=x"}), HasSubstr("override box_blur.count=x"));
  EXPECT_THAT(refusal(step, {"box_blur.x={file=in.h5,dataset=x}"}), HasSubstr("single quotes"));
}

TEST(Deck, PathsStartAtTheDeckOrAtTheCurrentFolder) {
  auto const stored = [](Keys const& keys) { return std::get<StoredTensor>(keys.tensor("x").origin); };
  StoredTensor const plain = stored(keys_of("x = 'run 12:/30.h5:/group/x'"));
  EXPECT_EQ(plain.files.at(0), "/jobs/a[1]/run 12:/30.h5");
  EXPECT_EQ(plain.dataset, "/group/x");
  EXPECT_EQ(stored(keys_of("", {"box_blur.x=in.h5:/x"})).files.at(0), in_current_folder("in.h5"));
  EXPECT_EQ(stored(keys_of("x = { files = 'p_*.h5', dataset = 'x' }")).files.at(0), "/jobs/a\\[1\\]/p_*.h5");
  EXPECT_THAT(stored(keys_of("x = { files = ['b', '/a'], dataset = 'x' }")).files,
              testing::ElementsAre("/jobs/a[1]/b", "/a"));
  EXPECT_THAT(refusal(step + "x = 'in.h5'"), HasSubstr("FILE:/DATASET"));
  EXPECT_THAT(refusal(step + "x = { file = 'a', dataset = 'x', axis = 1 }"), HasSubstr("has no key \"axis\""));
}

TEST(Deck, TensorsWithoutADatasetOrWithSeveral) {
  auto const written = [](std::string const& x) { return to_toml(keys_of("x = " + x).tensor("x")); };
  EXPECT_EQ(written("'a.npy'"), R"({ file = "/jobs/a[1]/a.npy" })");
  EXPECT_EQ(written("{ files = '/p*', stack = 0 }"), R"({ files = "/p*", stack = 0 })");
  std::string const stack = R"({ files = "/p*", dataset = ["u", "v"], stack = -1, axis = 1, slice = "2:, 0" })";
  EXPECT_EQ(written(stack), stack);
  EXPECT_THAT(refusal(step + "x = { file = 'a', dataset = ['u'] }"), HasSubstr("needs stack = AXIS"));
  EXPECT_THAT(refusal(step + "x = { file = 'a', dataset = [], stack = 0 }"), HasSubstr("one or more names"));
  EXPECT_THAT(refusal(step + "x = { files = 'p*', stack = 0, axis = 1 }"), HasSubstr("leave one out"));
}

TEST(Deck, TheResolvedDeckSaysTheSameFromAnyFolder) {
  Deck const deck = parse("title = \"a \\\"b\\\"\\n\"\n" + step +
                              "gain = 1e-7\nx = { files = 'p*', dataset = 'x', axis = 1, as = 'bfloat16', permute = "
                              "[1, 0], flip = 0, reshape = [-1] }\n"
                              "[[step.layer]]\ntype = 'scale'\nby = 3\n" +
                              step + "name = 'next'\nx = '@box_blur/y'",
                          {"run.memory_limit=2GiB"});
  std::string const resolved = deck.resolved();
  EXPECT_THAT(resolved,
              AllOf(HasSubstr("memory_limit = 2147483648.0"), HasSubstr("flip = [0]"), HasSubstr("[[step.layer]]")));
  EXPECT_EQ(parse(resolved).resolved(), resolved);
}

TEST(Spelling, OnlyACloseWordIsTheNearest) {
  std::vector<std::string> const words{"k", "knn", "silu", "labels", "conv3d", "logit_scale", "dilation"};
  EXPECT_EQ(nearest("K", words), "k");
  EXPECT_EQ(nearest("nkn", words), "knn");
  EXPECT_EQ(nearest("lables", words), "labels");
  EXPECT_EQ(nearest("Conv-2d", words), "conv3d");
  EXPECT_EQ(nearest("scale", words), "logit_scale");
  for (char const* const far : {"gelu", "relu", "q", "", "activation"})
    EXPECT_EQ(nearest(far, words), std::nullopt) << far;
}

TEST(Spelling, SizesAndDurations) {
  EXPECT_EQ(parse_size("8GiB"), 8.0 * (1 << 30));
  EXPECT_EQ(parse_size("1.5 mb"), 1.5e6);
  EXPECT_EQ(parse_size("4G"), 4.0 * (1 << 30));
  EXPECT_EQ(parse_size("8 gigs"), std::nullopt);
  EXPECT_EQ(parse_duration("1h 55m"), 6900);
  EXPECT_EQ(parse_duration("01:55:00"), 6900);
  EXPECT_EQ(parse_duration("2-01:55:00"), 2 * 86400 + 6900);
  EXPECT_EQ(parse_duration("1-2-01:55:00"), std::nullopt);
  EXPECT_EQ(parse_duration("0.5s"), 0.5);
  EXPECT_EQ(parse_duration("1:55"), std::nullopt);
  EXPECT_EQ(parse_duration("1h55"), std::nullopt);
}

}  // namespace
}  // namespace shardops::deck
