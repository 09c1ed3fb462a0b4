#include <fmt/format.h>

#include <algorithm>

#include "shardops/core/error.hpp"
#include "shardops/deck/deck.hpp"
#include "shardops/deck/spelling.hpp"
#include "shardops/run/adapter.hpp"
#include "shardops/run/commands.hpp"

namespace shardops::run {
namespace {

struct Topic {
  std::string name;
  std::vector<deck::Schema> schemas;
};

std::vector<Topic> topics() {
  std::vector<Topic> all{
      {"run", {deck::run_schema()}}, {"step", {deck::step_schema()}}, {"tensor", deck::tensor_schemas()}};
  for (Adapter const& adapter : adapters()) {
    all.push_back({adapter.schema.name, {adapter.schema}});
    for (deck::Key const& key : adapter.schema.keys) {
      for (deck::Schema kind : key.kinds) {
        kind.name = fmt::format("[[step.{}]] of type {}", key.name, kind.name);
        all.back().schemas.push_back(kind);
      }
    }
  }
  return all;
}

void print_markdown(deck::Schema const& schema) {
  fmt::print("### {}\n\n", schema.name);
  if (!schema.meaning.empty()) fmt::print("{}\n\n", schema.meaning);
  if (schema.keys.empty()) return;
  fmt::print("| key | type | default | meaning |\n|---|---|---|---|\n");
  for (deck::Key const& key : schema.keys) {
    fmt::print("| `{}` | {} | {} | {} |\n", key.name, describe_type(key), describe_default(key), key.meaning);
  }
  fmt::print("\n");
}

void print_plain(deck::Schema const& schema) {
  fmt::print("{}{}{}\n", schema.name, schema.meaning.empty() ? "" : ": ", schema.meaning);
  std::size_t width = 0;
  for (deck::Key const& key : schema.keys) width = std::max(width, key.name.size());
  for (deck::Key const& key : schema.keys) {
    bool const required = !key.fallback && !key.when_absent;
    fmt::print("  {:<{}}  {}\n", key.name, width, key.meaning);
    fmt::print("  {:<{}}  ({}; {}{})\n", "", width, describe_type(key),
               required ? "" : "default: ", describe_default(key));
  }
  fmt::print("\n");
}

}  // namespace

int describe(std::string const& topic, bool markdown) {
  std::string const wanted = deck::canonical(topic);
  std::vector<std::string> names;
  for (Topic const& each : topics()) {
    names.push_back(each.name);
    if (!wanted.empty() && wanted != each.name) continue;
    std::for_each(each.schemas.begin(), each.schemas.end(), markdown ? print_markdown : print_plain);
  }
  if (wanted.empty() || std::find(names.begin(), names.end(), wanted) != names.end()) return done;
  throw InputError(fmt::format("nothing is called \"{}\"; expected {}", topic, deck::choices_for(wanted, names)));
}

}  // namespace shardops::run
