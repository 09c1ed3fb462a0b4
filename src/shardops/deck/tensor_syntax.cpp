#include <algorithm>

#include "shardops/deck/deck.hpp"
#include "shardops/deck/paths.hpp"
#include "shardops/deck/validate.hpp"

namespace shardops::deck {
namespace {

constexpr char const* forms = R"("FILE:/DATASET", "FILE.npy", "@STEP/NAME", or a table with file, files or random)";

Schema with_options(Schema schema) {
  if (schema.find("dataset") != nullptr) {
    schema.keys.push_back(
        Key("stack", Type::integer, "the place of a new axis that counts the listed datasets, or else the files")
            .optional());
    schema.keys.push_back(Key("as", Type::choice, "16-bit integer or opaque data holds the bits of this type")
                              .one_of({"bfloat16"})
                              .optional());
  }
  schema.keys.insert(
      schema.keys.end(),
      {Key("slice", Type::text, R"(what to keep, as NumPy indexes with positive steps: "4, :, 1:-1, ::2")").optional(),
       Key("permute", Type::integers, "the new order of the axes, after slice, as in numpy.transpose").optional(),
       Key("flip", Type::integers, "axes to reverse, after permute").or_single().optional(),
       Key("reshape", Type::integers, "the new shape, after flip; one side may be -1").at_least(-1).optional()});
  return schema;
}

std::string file_path(std::string const& file, Setting const& setting) {
  if (file.empty() || file.find('\0') != std::string::npos) setting.refuse("does not name a file");
  return (setting.author->folder / file).string();
}

/// A .npy file has no names inside. PyTorch's files pass too, so that they are refused with their cure.
bool may_stand_alone(std::string_view text) {
  auto const ends_with = [&](std::string_view end) {
    return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
  };
  return ends_with(".npy") || ends_with(".pt") || ends_with(".pth");
}

TensorForm from_string(std::string const& text, Setting const& setting) {
  TensorForm form;
  if (auto const colon = text.rfind(":/"); colon != std::string::npos && text.find('\0') == std::string::npos) {
    StoredTensor stored;
    stored.files = {file_path(text.substr(0, colon), setting)};
    stored.dataset = text.substr(colon + 1);
    form.origin = stored;
    return form;
  }
  if (may_stand_alone(text)) {
    form.origin = StoredTensor{{file_path(text, setting)}, false, ""};
    return form;
  }
  if (setting.typed && text.rfind('{', 0) == 0) {
    setting.refuse("is not a TOML table: put the override in single quotes, so that the shell keeps those inside it");
  }
  auto const slash = text.find('/');
  if (text.rfind('@', 0) != 0 || slash == std::string::npos)
    setting.refuse(std::string("is not a tensor; expected ") + forms);
  form.origin = StepTensor{text.substr(1, slash - 1), text.substr(slash + 1)};
  return form;
}

std::vector<std::string> listed_files(Setting const& files) {
  toml::array const& list = *files.node->as_array();
  if (!list.is_homogeneous(toml::node_type::string))
    files.refuse("is neither a glob nor a list of one or more file names");
  std::vector<std::string> paths;
  for (toml::node const& item : list) paths.push_back(file_path(item.as_string()->get(), files));
  return paths;
}

std::vector<std::string> listed_datasets(Setting const& datasets) {
  toml::array const& list = *datasets.node->as_array();
  if (!list.is_homogeneous(toml::node_type::string))
    datasets.refuse("is neither a name nor a list of one or more names");
  std::vector<std::string> names;
  for (toml::node const& item : list) {
    std::string const& name = names.emplace_back(item.as_string()->get());
    if (name.empty() || name.find('\0') != std::string::npos) datasets.refuse("has an item that is no name");
  }
  return names;
}

TensorForm from_table(Setting const& setting) {
  auto settings = settings_of(*setting.node->as_table(), *setting.author);
  auto const& schemas = tensor_schemas();
  auto const schema = std::find_if(schemas.begin(), schemas.end(), [&](Schema const& each) {
    return find_setting(settings, each.keys[0].name) != nullptr;
  });
  if (schema == schemas.end()) {
    require_known(settings, {"file", "files", "random", "dataset", "shape"}, "a tensor without file, files or random");
    setting.refuse(std::string("is not a tensor; expected ") + forms);
  }

  StoredTensor stored;
  for (Setting& each : settings) {
    if ((each.key != "files" && each.key != "dataset") || !each.node->is_array()) continue;
    if (each.key == "files") stored.files = listed_files(each);
    if (each.key == "dataset") stored.datasets = listed_datasets(each);
    each.typed = "";  // lets the list pass where the schema has a string
  }
  Keys const keys = validate(settings, *schema, "", setting.origin());

  TensorForm form;
  if (keys.has("slice")) form.slice = keys.text("slice");
  if (keys.has("permute")) form.permute = keys.integers("permute");
  if (keys.has("flip")) form.flip = keys.integers("flip");
  if (keys.has("reshape")) form.reshape = keys.integers("reshape");
  if (keys.has("random")) {
    form.origin = RandomTensor{keys.text("random") == "normal", keys.integers("shape"),
                               static_cast<std::uint64_t>(keys.integer("seed")), keys.flag("normalize")};
    return form;
  }
  stored.glob = keys.has("files") && stored.files.empty();
  if (stored.glob) stored.files = {glob_pattern(keys.text("files"), setting)};
  if (keys.has("file")) stored.files = {file_path(keys.text("file"), setting)};
  if (keys.has("axis")) stored.axis = keys.integer("axis");
  if (keys.has("dataset")) stored.dataset = keys.text("dataset");
  if (keys.has("stack")) stored.stack = keys.integer("stack");
  if (!stored.datasets.empty() && !stored.stack) {
    find_setting(settings, "dataset")->refuse("is a list, which needs stack = AXIS: the place of the new axis");
  }
  if (stored.datasets.empty() && stored.stack && stored.axis != 0) {
    find_setting(settings, "axis")->refuse("would join the files, which stack puts on a new axis: leave one out");
  }
  stored.as_bfloat16 = keys.has("as");
  form.origin = stored;
  return form;
}

}  // namespace

std::vector<Schema> const& tensor_schemas() {
  static Key const dataset =
      Key("dataset", Type::text, "its name inside the file; or a list of names, with stack").optional("none, for .npy");
  static std::vector<Schema> const schemas{
      with_options({"a tensor in a file",
                    "",
                    {Key("file", Type::text, "an HDF5, NetCDF, .npy, .npz, safetensors or MATLAB 7.3 file"), dataset}}),
      with_options(
          {"a tensor in part files",
           "",
           {Key("files", Type::text, "a glob, taken in natural order; or a list of names, in its own order"), dataset,
            Key("axis", Type::integer, "the axis along which the parts are joined").defaults_to("0")}}),
      with_options(
          {"a random tensor",
           "",
           {Key("random", Type::choice, "standard normal, or uniform from 0 to 1").one_of({"normal", "uniform"}),
            Key("shape", Type::integers, "its sides").at_least(0),
            Key("seed", Type::integer, "with the index of a value, all that the value depends on").defaults_to("0"),
            Key("normalize", Type::flag, "scale each row to length 1").defaults_to("false")}})};
  return schemas;
}

TensorForm parse_tensor(Setting const& setting) {
  if (auto const* const text = setting.node->as_string()) return from_string(text->get(), setting);
  if (!setting.node->is_table()) setting.refuse(std::string("is not a tensor; expected ") + forms);
  return from_table(setting);
}

}  // namespace shardops::deck
