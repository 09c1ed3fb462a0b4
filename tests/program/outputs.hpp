#pragma once

#include <string>
#include <vector>

namespace shardops::test {

/// Scalar attributes of a group of an output file. They throw if there is none.
double number_attribute(std::string const& file, std::string const& group, std::string const& name);
std::string text_attribute(std::string const& file, std::string const& group, std::string const& name);

/// Throws InputError if there is none.
std::vector<double> dataset_values(std::string const& file, std::string const& dataset);

}  // namespace shardops::test
