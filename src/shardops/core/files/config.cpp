#include "shardops/core/files/config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"

namespace shardops {
namespace {

using Setting = nlohmann::json;

bool is_flag(Setting const& value) { return value.is_boolean(); }
bool is_real(Setting const& value) { return value.is_number(); }
bool is_text(Setting const& value) { return value.is_string(); }

auto is_count_from(Index least) {
  return [least](Setting const& value) {
    if (!value.is_number()) return false;
    auto const number = value.get<double>();
    return number == std::floor(number) && number >= static_cast<double>(least) && number <= Config::largest_count;
  };
}

template <class Fits>
auto is_list_of(Fits const& fits) {
  return [fits](Setting const& value) { return value.is_array() && std::all_of(value.begin(), value.end(), fits); };
}

}  // namespace

struct Config::Json {
  Setting object;
};

Config::Config(std::string const& file) : file_(file) {
  require_regular_file(file);
  auto const shallow = [&](int depth, Setting::parse_event_t /*event*/, Setting& /*value*/) {
    if (depth > 32) refuse_damaged(file, "its JSON is nested over 32 deep");
    return true;
  };
  try {
    json_ = std::make_shared<Json>(Json{Setting::parse(std::ifstream(file), shallow, true, true)});
  } catch (Setting::exception const& error) {
    std::string const reason = error.what();
    throw InputError(fmt::format("{} is not JSON: {}", file, printable(reason.substr(reason.find(' ') + 1))));
  }
  if (!json_->object.is_object()) throw InputError(file + " is not a JSON object");
}

bool Config::has(std::string const& key) {
  asked_.insert(key);
  return json_->object.contains(key) && !json_->object.at(key).is_null();
}

template <class Value, class Fits>
Value Config::read(std::string const& key, Value const& otherwise, Fits const& fits, std::string const& expected) {
  if (!has(key)) return otherwise;
  if (!fits(json_->object.at(key))) refuse(key, "is not " + expected);
  return json_->object.at(key).get<Value>();
}

Config Config::section(std::string const& key) {
  if (!has(key) || !json_->object.at(key).is_object()) refuse(key, "is not an object of settings");
  return {file_, std::make_shared<Json>(Json{json_->object.at(key)})};
}

bool Config::flag(std::string const& key, bool otherwise) { return read(key, otherwise, is_flag, "true or false"); }

Index Config::count(std::string const& key, Index otherwise, Index least) {
  return read(key, otherwise, is_count_from(least), fmt::format("a whole number from {} to {}", least, largest_count));
}

double Config::real(std::string const& key, double otherwise) { return read(key, otherwise, is_real, "a number"); }

std::string Config::text(std::string const& key, std::string const& otherwise) {
  return read(key, otherwise, is_text, "a string");
}

std::vector<bool> Config::flags(std::string const& key, std::vector<bool> const& otherwise) {
  return read(key, otherwise, is_list_of(is_flag), "a list of true and false");
}

std::vector<Index> Config::counts(std::string const& key, std::vector<Index> const& otherwise) {
  auto const fits = [](Setting const& value) { return !value.empty() && is_list_of(is_count_from(1))(value); };
  return read(key, otherwise, fits, fmt::format("a list of one or more whole numbers from 1 to {}", largest_count));
}

std::vector<double> Config::reals(std::string const& key, std::vector<double> const& otherwise) {
  return read(key, otherwise, is_list_of(is_real), "a list of numbers");
}

std::vector<std::string> Config::texts(std::string const& key, std::vector<std::string> const& otherwise) {
  return read(key, otherwise, is_list_of(is_text), "a list of strings");
}

std::map<std::string, std::string> Config::named_texts(std::string const& key) {
  auto const fits = [](Setting const& value) {
    return value.is_object() && std::all_of(value.begin(), value.end(), is_text);
  };
  return read(key, std::map<std::string, std::string>(), fits, "an object of strings");
}

std::vector<std::string> Config::unknown() const {
  std::vector<std::string> keys;
  for (auto const& item : json_->object.items()) {
    if (item.key().rfind('_', 0) != 0 && asked_.count(item.key()) == 0) keys.push_back(item.key());
  }
  return keys;
}

void Config::refuse(std::string const& key, std::string const& fault) const {
  std::string const value =
      json_->object.contains(key) ? " = " + printable(json_->object.at(key).dump()) : ", which it leaves out,";
  throw InputError(fmt::format("{}: {}{} {}", file_, printable(key), value, fault));
}

}  // namespace shardops
