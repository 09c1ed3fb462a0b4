// Runs one case at each of its rank counts. The arguments are KEY=VALUE: folder, the keys of case.json, and set, which
// gives an override.

#include <gmock/gmock.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <sstream>

#include "conformance/expected.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

std::map<std::string, std::vector<std::string>> arguments;

std::string argument(std::string const& key) { return arguments[key].empty() ? "" : arguments[key].front(); }

std::string lowered(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

void expect_said_once(std::string messages, std::string const& word) {
  // The name of the case's folder must not pass for the word.
  std::string const folder = argument("folder");
  for (auto at = messages.find(folder); at != std::string::npos; at = messages.find(folder))
    messages.erase(at, folder.size());
  std::istringstream stream(lowered(messages));
  std::set<std::string> lines;
  for (std::string line; std::getline(stream, line);) {
    if (line.find(lowered(word)) == std::string::npos) continue;
    EXPECT_TRUE(lines.insert(line).second) << "printed more than once: " << line;
  }
  EXPECT_FALSE(lines.empty()) << "stderr does not mention " << word;
}

void expect_case(int ranks) {
  Scratch const scratch;
  std::vector<std::string> command{"run", argument("folder") + "/deck.toml", "run.output=" + scratch / "out.h5"};
  command.insert(command.end(), arguments["set"].begin(), arguments["set"].end());
  Outcome const outcome = run_program(command, {ranks});
  SCOPED_TRACE(testing::Message() << ranks << " ranks, " << outcome);
  ASSERT_EQ(outcome.exit_code, std::stoi(argument("exit")));
  for (std::string const& word : arguments["mentions"]) expect_said_once(outcome.err, word);
  if (outcome.exit_code != 0) {
    EXPECT_THAT(scratch.names(), testing::IsEmpty());
    return;
  }
  expect_output(scratch / "out.h5", argument("folder") + "/expected.h5",
                {ranks, argument("algorithm"), argument("communicates") == "ON", argument("virtual") == "ON"});
}

TEST(Conformance, AtEachRankCount) {
  ASSERT_FALSE(arguments["ranks"].empty());
  for (std::string const& ranks : arguments["ranks"]) expect_case(std::stoi(ranks));
}

}  // namespace
}  // namespace shardops::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  for (std::string const& word : std::vector<std::string>(argv + 1, argv + argc)) {
    shardops::test::arguments[word.substr(0, word.find('='))].push_back(word.substr(word.find('=') + 1));
  }
  return RUN_ALL_TESTS();
}
