// Holds the README and the docs to the program.

#include <gmock/gmock.h>

#include <iterator>
#include <sstream>

#include "program/project_files.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> between(std::string const& text, std::string const& open, std::string const& close) {
  std::vector<std::string> found;
  for (auto at = text.find(open); at != std::string::npos; at = text.find(open, at)) {
    at += open.size();
    found.push_back(text.substr(at, text.find(close, at) - at));
  }
  return found;
}

std::vector<std::string> code_blocks(fs::path const& page, std::string const& language) {
  return between(read_file(page), "```" + language + "\n", "```");
}

/// A line that starts the program, as its arguments and ranks. Other commands give no arguments.
std::vector<std::string> arguments_of(std::vector<std::string> words, int& ranks) {
  bool const by_script = words[0] == "tools/run";
  if (by_script || words[0] == "mpirun") {
    if (words[1] == "-n") ranks = std::stoi(words[2]);
    if (by_script) words.erase(words.begin() + 1, words.begin() + (words[1] == "-n" ? 3 : 1));
  }
  if (by_script) {
    words[0] = "run";
    return words;
  }
  auto const program = std::find(words.begin(), words.end(), "build/bin/shardops");
  return {program == words.end() ? program : program + 1, words.end()};
}

TEST(Manual, TheReadmesCommandsAndDecksRun) {
  Scratch const scratch;
  fs::create_directory_symlink(source_folder() / "inputs", scratch / "inputs");
  fs::path const readme = source_folder() / "README.md";
  auto const decks = code_blocks(readme, "toml");
  ASSERT_EQ(decks.size(), 1U);
  scratch.write("job.toml", decks[0]);

  int ran = 0;
  for (std::string const& block : code_blocks(readme, "sh")) {
    std::istringstream lines(block);
    for (std::string line; std::getline(lines, line);) {
      std::istringstream stream(line.substr(0, line.find('#')));
      std::vector<std::string> const words{std::istream_iterator<std::string>(stream), {}};
      if (words.empty()) continue;
      int ranks = 1;
      auto const arguments = arguments_of(words, ranks);
      if (arguments.empty()) {
        // Such as tools/test, which is what runs this.
        EXPECT_TRUE(fs::is_regular_file(source_folder() / words[0])) << line;
        continue;
      }
      Outcome const outcome = run_program(arguments, {ranks, scratch.path()});
      EXPECT_EQ(outcome.exit_code, 0) << line << "\n" << outcome;
      ++ran;
    }
  }
  EXPECT_GE(ran, 4);
}

TEST(Manual, TheKeyTablesAreThoseOfDescribe) {
  std::string tables = run_program({"describe", "--markdown"}).out;
  tables.erase(tables.find_last_not_of('\n') + 1);
  ASSERT_THAT(tables, testing::HasSubstr("| `logit_scale` |"));
  EXPECT_NE(read_file(source_folder() / "docs/decks.md").find(tables), std::string::npos)
      << "end docs/decks.md with the output of: shardops describe --markdown";
}

TEST(Manual, EveryLinkLeadsToAFile) {
  auto pages = files_under(source_folder() / "docs", ".md");
  pages.push_back(source_folder() / "README.md");
  for (fs::path const& page : pages) {
    std::string text = read_file(page);
    for (char const* const language : {"cpp", "python"}) {
      for (std::string const& code : code_blocks(page, language)) text.erase(text.find(code), code.size());
    }
    for (std::string const& link : between(text, "](", ")")) {
      if (link.find("://") != std::string::npos) continue;
      EXPECT_TRUE(fs::exists(page.parent_path() / link.substr(0, link.find('#')))) << page << " links to " << link;
    }
  }
}

}  // namespace
}  // namespace shardops::test
