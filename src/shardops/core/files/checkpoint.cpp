#include "shardops/core/files/checkpoint.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <set>

#include "shardops/core/bfloat16.hpp"
#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"
#include "shardops/core/float16.hpp"
#include "shardops/core/heartbeat.hpp"

namespace shardops {
namespace {

namespace fs = std::filesystem;

std::string config_in(fs::path const& folder) {
  std::error_code error;
  if (!fs::is_directory(folder, error)) {
    throw InputError(fmt::format("{} is not a folder{}: name the one that has the model's config.json", folder.string(),
                                 error ? " (" + error.message() + ")" : ""));
  }
  if (!fs::exists(folder / "config.json", error) && fs::exists(folder / "vae" / "config.json", error))
    throw InputError(fmt::format("{} is a whole pipeline: name {}", folder.string(), (folder / "vae").string()));
  return (folder / "config.json").string();
}

/// Hidden files, such as the ._ twins that macOS adds to archives, do not count.
std::vector<std::string> names_ending_in(fs::path const& folder, std::string const& end) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_entry const& entry : fs::directory_iterator(folder, error)) {
    std::string const name = entry.path().filename().string();
    if (name[0] != '.' && name.size() > end.size() && name.substr(name.size() - end.size()) == end)
      names.push_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

/// The index or the one file: that which diffusers would load, or else the only one.
fs::path weights_in(fs::path const& folder) {
  std::vector<std::string> const indexes = names_ending_in(folder, ".safetensors.index.json");
  std::vector<std::string> const files = names_ending_in(folder, ".safetensors");
  std::string const usual = "diffusion_pytorch_model.safetensors";
  if (std::count(indexes.begin(), indexes.end(), usual + ".index.json") > 0) return folder / (usual + ".index.json");
  if (std::count(files.begin(), files.end(), usual) > 0) return folder / usual;
  if (indexes.size() == 1) return folder / indexes[0];
  if (files.size() == 1) return folder / files[0];
  if (!files.empty()) {
    throw InputError(fmt::format("{} has several safetensors files, and no index or {} to tell which is meant; {}",
                                 folder.string(), usual, listing_of(files)));
  }
  for (char const* const end : {".bin", ".pt", ".pth", ".ckpt"}) {
    if (auto const pickles = names_ending_in(folder, end); !pickles.empty()) refuse_pickle(folder / pickles[0]);
  }
  throw InputError(fmt::format("{} has no weights: {} is missing", folder.string(), usual));
}

Shape without_ones(Shape shape) {
  shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
  return shape;
}

/// Calls `use` with a value of the type.
template <class Use>
auto visit_stored(std::string const& type, std::string const& address, Use const& use) {
  if (type == "F64") return use(double{});
  if (type == "F16") return use(float16{});
  if (type == "BF16") return use(bfloat16{});
  if (type != "F32") refuse_safetensors_type(type, address);
  return use(float{});
}

}  // namespace

Checkpoint::Checkpoint(std::string const& folder) : folder_(folder), files_{config_in(folder)}, config_(files_[0]) {
  fs::path const weights = weights_in(folder);
  if (weights.extension() != ".json") {
    add_tensors_of(weights);
    return;
  }
  files_.push_back(weights);
  std::set<fs::path> parts;
  for (auto const& home : Config(weights).named_texts("weight_map")) parts.insert(fs::path(folder) / home.second);
  for (fs::path const& part : parts) add_tensors_of(part);
}

void Checkpoint::add_tensors_of(std::string const& file) {
  files_.push_back(file);
  for (auto& [name, entry] : read_safetensors_header(file)) {
    if (has(name)) throw InputError(fmt::format("{} is in both {} and {}", printable(name), tensors_[name].file, file));
    tensors_[name] = {std::move(entry), file, fs::last_write_time(file)};
  }
}

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> all;
  all.reserve(tensors_.size());
  for (auto const& tensor : tensors_) all.push_back(tensor.first);
  return all;
}

void Checkpoint::require(std::string const& name, Shape const& shape) const {
  if (!has(name))
    throw InputError(
        fmt::format("{} lacks the weight {} {}, which its config.json needs", folder_, name, to_string(shape)));
  Tensor const& tensor = tensors_.at(name);
  std::string const address = address_of(tensor.file, name);
  if (without_ones(tensor.entry.shape) != without_ones(shape)) {
    throw InputError(fmt::format("{} has the shape {}, but config.json needs {}", address,
                                 to_string(tensor.entry.shape), to_string(shape)));
  }
  Index const bytes = visit_stored(tensor.entry.type, address, [](auto value) { return Index{sizeof value}; });
  if (checked_product(volume(shape), bytes) != tensor.entry.bytes.size())
    refuse_safetensors_size(tensor.entry, address);
}

std::vector<float> Checkpoint::read(std::string const& name) const {
  Tensor const& tensor = tensors_.at(name);
  std::string const address = address_of(tensor.file, name);
  std::vector<float> values(volume(tensor.entry.shape));
  visit_stored(tensor.entry.type, address, [&](auto value) {
    std::vector<decltype(value)> stored(values.size());
    std::ifstream stream(tensor.file, std::ios::binary);
    stream.seekg(tensor.entry.bytes.begin).read(reinterpret_cast<char*>(stored.data()), tensor.entry.bytes.size());
    std::error_code error;
    if (!stream || fs::last_write_time(tensor.file, error) != tensor.written) refuse_changed(tensor.file);
    std::transform(stored.begin(), stored.end(), values.begin(), [](auto each) { return static_cast<float>(each); });
  });
  if (!std::all_of(values.begin(), values.end(), [](float each) { return std::isfinite(each); }))
    throw InputError(address + " holds a value that is not finite");
  heartbeat();
  return values;
}

}  // namespace shardops
