// Whatever a deck or an override says, `check` accepts it or refuses it with an InputError, and does so at once.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <sstream>

#include "program/project_files.hpp"
#include "shardops/core/error.hpp"
#include "shardops/run/commands.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> const numbers{"0",
                                       "1",
                                       "2",
                                       "3",
                                       "7",
                                       "-1",
                                       "64",
                                       "4097",
                                       "1000000",
                                       "2147483648",
                                       "4294967297",
                                       "1099511627776",
                                       "4611686018427387904",
                                       "9223372036854775807",
                                       "-9223372036854775808",
                                       "1e300",
                                       "1e-300",
                                       "0.5",
                                       "0.999999999",
                                       "nan",
                                       "-inf"};

std::vector<std::string> const values{
    "true",
    "false",
    "''",
    "[]",
    "{}",
    "[[1]]",
    "[1, 1]",
    "[0, 0, 0]",
    "[1, 2, 3]",
    "[2, 'a']",
    "1979-05-27",
    "'@'",
    "'@first/y'",
    "':/'",
    "'in.h5:/'",
    "'in.h5:/x'",
    "'deck.toml:/x'",
    "'winograd'",
    "'space'",
    "'input_channels'",
    "'output_channels'",
    "'seamless'",
    "'layers'",
    "'l2'",
    "'zernike'",
    "'fourier_bessel'",
    "'lobatto'",
    "'team'",
    "'bfloat16'",
    "'float64'",
    "'per_rank'",
    "{ random = 'normal', shape = [] }",
    "{ random = 'normal', shape = [0, 4] }",
    "{ random = 'uniform', shape = [2, 3, 4], permute = [2, 0, 1], flip = [1], reshape = [-1, 2] }",
    "{ random = 'normal', shape = [1, 2, 1048576, 1048576, 1048576] }",
    "{ random = 'normal', shape = [4, 6, 8], slice = '1, None, 1:-1:3' }",
    "{ files = '*', dataset = 'x', axis = 1 }",
    "[{ type = 'silu' }]"};

class Mutator {
 public:
  explicit Mutator(std::vector<std::string> keys) : keys_(std::move(keys)) {}

  std::size_t below(std::size_t count) { return engine_() % count; }
  std::string const& pick(std::vector<std::string> const& list) { return list[below(list.size())]; }
  std::string setting() {
    std::string const key = pick(keys_);
    return key + " = " + pick(below(2) == 0 ? numbers : values);
  }

  /// Mostly edits that leave valid TOML, as those reach deepest.
  void mutate(std::string& text) {
    std::size_t const at = below(text.size() + 1);
    std::size_t const line_end = std::min(text.find('\n', at), text.size());
    std::size_t const line = at == 0 ? 0 : text.rfind('\n', at - 1) + 1;
    std::size_t const kind = below(12);
    if (kind < 6) return replace_a_number(text);
    if (std::size_t const equals = text.find('=', line); kind < 8 && equals < line_end) {
      text.replace(equals + 1, line_end - equals - 1, pick(values));
    } else if (kind < 10) {
      text.insert(line_end, "\n" + setting());
    } else if (kind == 10) {
      text.erase(line, line_end - line);
    } else {
      std::string const marks = "[]{}\"'\\=.,#\n\r \x80\xff\xc3-_e";
      std::size_t const replaced = below(3);
      text.replace(at, replaced, 1, marks[below(marks.size())]);
    }
  }

 private:
  void replace_a_number(std::string& text) {
    std::vector<std::size_t> starts;
    for (std::size_t at = 1; at < text.size(); ++at) {
      if (std::isdigit(static_cast<unsigned char>(text[at])) != 0 && (text[at - 1] == ' ' || text[at - 1] == '['))
        starts.push_back(at);
    }
    if (starts.empty()) return;
    std::size_t const start = starts[below(starts.size())];
    text.replace(start, text.find_first_not_of("0123456789._", start) - start, pick(numbers));
  }

  std::mt19937_64 engine_{std::getenv("SHARDOPS_TEST_SEED") != nullptr ? std::stoull(std::getenv("SHARDOPS_TEST_SEED"))
                                                                       : 8};
  std::vector<std::string> keys_;
};

std::string without_comments(std::string const& text) {
  std::istringstream lines(text);
  std::string result;
  for (std::string line; std::getline(lines, line);) {
    if (line.find_first_not_of(' ') < line.find('#')) result += line.substr(0, line.find('#')) + "\n";
  }
  return result;
}

/// Every key that the manual has a row for.
std::vector<std::string> documented_keys() {
  std::istringstream lines(read_file(source_folder() / "docs/decks.md"));
  std::vector<std::string> keys;
  for (std::string line; std::getline(lines, line);) {
    if (line.rfind("| `", 0) == 0) keys.push_back(line.substr(3, line.find('`', 3) - 3));
  }
  return keys;
}

/// Sends a stream to nowhere while it lives.
class Muted {
 public:
  explicit Muted(std::FILE* stream) : stream_(stream), saved_(dup(fileno(stream))) {
    int const sink = open("/dev/null", O_WRONLY);
    point_at(sink);
  }
  Muted(Muted const&) = delete;
  Muted& operator=(Muted const&) = delete;
  ~Muted() { point_at(saved_); }

 private:
  void point_at(int descriptor) const {
    std::fflush(stream_);
    dup2(descriptor, fileno(stream_));
    close(descriptor);
  }

  std::FILE* stream_;
  int saved_;
};

TEST(Mutations, CheckNeverCrashesOrHangs) {
  Scratch const scratch;
  fs::copy(source_folder() / "tests/conformance/cases", scratch / "cases", fs::copy_options::recursive);
  fs::copy(source_folder() / "inputs", scratch / "inputs", fs::copy_options::recursive);
  auto const decks = files_under(scratch.path(), ".toml");
  std::printf("After a crash, the deck and its arguments are in %s\n", (scratch / "last.txt").c_str());
  Mutator mutator(documented_keys());
  int accepted = 0;
  int refused = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    fs::path const& original = decks[mutator.below(decks.size())];
    std::string text = without_comments(read_file(original));
    std::vector<std::string> overrides;
    for (auto edits = 1 + mutator.below(2); edits > 0; --edits) {
      if (mutator.below(5) > 0) {
        mutator.mutate(text);
        continue;
      }
      std::string const target = mutator.pick({"run", "knn", "conv3d", "siglip_loss", "disco_conv", "tiled_decode"});
      overrides.push_back(target + "." + mutator.setting());
      overrides.back().replace(overrides.back().find(" = "), 3, "=");
      if (mutator.below(4) == 0) mutator.mutate(overrides.back());
    }
    overrides.push_back("run.output=" + scratch / "out.h5");
    int const ranks = std::stoi(mutator.pick({"1", "1", "2", "3", "6", "64"}));
    std::string const trace = original.string() + "\n" + text + "\n" + testing::PrintToString(overrides) + " --ranks " +
                              std::to_string(ranks);
    scratch.write("last.txt", trace);
    std::string const deck = scratch.write((original.parent_path() / "mutated").string(), text);

    alarm(60);
    try {
      Muted const muted(stdout);
      run::check_deck(deck, overrides, ranks, ranks % 2 == 0);
      ++accepted;
    } catch (InputError const&) {
      ++refused;
    } catch (std::exception const& error) {
      ADD_FAILURE() << error.what() << "\n" << trace;
    }
    alarm(0);
  }
  // Both ends are reached, so the mutations are neither idle nor all fatal to the parser.
  EXPECT_GT(accepted, 200);
  EXPECT_GT(refused, 200);
}

}  // namespace
}  // namespace shardops::test
