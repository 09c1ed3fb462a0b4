#include "shardops/io/formats/classic_netcdf.hpp"

#include <netcdf.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <sstream>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"
#include "shardops/io/formats/flat.hpp"
#include "shardops/io/read/coordinate_variables.hpp"

namespace shardops::io {
namespace {

/// netCDF-C reads whole blocks. Its default is the file system's, which may be far more than a rank's part of a row.
constexpr std::size_t classic_block_bytes = 16 << 10;

class ClassicFile {
 public:
  explicit ClassicFile(std::string path) : path_(std::move(path)) {
    require_regular_file(path_);
    require_whole_classic_netcdf(path_);
    std::size_t block = classic_block_bytes;
    std::error_code ignored;
    // netCDF-C takes some relative names for URLs.
    check(nc__open(std::filesystem::canonical(path_, ignored).c_str(), NC_NOWRITE, &block, &id_));
  }
  ClassicFile(ClassicFile const&) = delete;
  ClassicFile& operator=(ClassicFile const&) = delete;
  ~ClassicFile() { nc_close(id_); }

  int id() const { return id_; }
  std::string const& path() const { return path_; }

  void check(int status) const {
    if (status != NC_NOERR) refuse_damaged(path_, nc_strerror(status));
  }

  /// `inquire` is nc_inq_varname or nc_inq_dimname.
  std::string name_of(int (*inquire)(int, int, char*), int item) const {
    std::array<char, NC_MAX_NAME + 1> name{};
    check(inquire(id_, item, name.data()));
    return name.data();
  }

  std::optional<int> find(std::string const& name) const {
    int variable = 0;
    if (nc_inq_varid(id_, name.c_str(), &variable) != NC_NOERR) return std::nullopt;
    return variable;
  }

  /// The name may have a slash before it.
  int require(std::string const& name) const {
    std::string const bare = name.substr(name.rfind('/', 0) == 0 ? 1 : 0);
    if (auto const variable = find(bare)) return *variable;
    if (int dimension = 0; nc_inq_dimid(id_, bare.c_str(), &dimension) == NC_NOERR)
      refuse_bare_dimension(address_of(path_, name));
    int count = 0;
    check(nc_inq_nvars(id_, &count));
    std::vector<std::string> names(count);
    for (int i = 0; i < count; ++i) names[i] = "/" + name_of(nc_inq_varname, i);
    std::sort(names.begin(), names.end());
    refuse_absent(path_, name, names);
  }

 private:
  std::string path_;
  int id_ = -1;
};

/// Text counts as bytes.
Number classic_number(nc_type type) {
  constexpr std::array by_type{Number::int8,    Number::uint8,   Number::int16, Number::int32,
                               Number::float32, Number::float64, Number::uint8, Number::uint16,
                               Number::uint32,  Number::int64,   Number::uint64};
  return by_type.at(type - NC_BYTE);
}

NumberType classic_type(nc_type type) {
  return {type == NC_FLOAT || type == NC_DOUBLE,
          type == NC_BYTE || type == NC_SHORT || type == NC_INT || type == NC_INT64,
          static_cast<std::size_t>(Encoding{classic_number(type)}.bytes())};
}

class ClassicVariable final : public Attributes {
 public:
  ClassicVariable(ClassicFile const& file, int id) : file_(file), id_(id) {
    int rank = 0;
    file.check(nc_inq_varndims(file.id(), id, &rank));
    dimensions_.resize(rank);
    file.check(nc_inq_var(file.id(), id, nullptr, &type_, nullptr, dimensions_.data(), nullptr));
  }

  std::string name() const { return file_.name_of(nc_inq_varname, id_); }
  std::vector<int> const& dimensions() const { return dimensions_; }
  bool holds_numbers() const { return type_ != NC_CHAR; }
  Index number_bytes() const { return static_cast<Index>(classic_type(type_).bytes); }

  Shape shape() const {
    Shape shape;
    for (int const dimension : dimensions_) {
      std::size_t length = 0;
      file_.check(nc_inq_dimlen(file_.id(), dimension, &length));
      shape.push_back(static_cast<Index>(length));
    }
    return shape;
  }

  Dataset describe(bool as_bfloat16 = false) const {
    std::string const address = address_of(file_.path(), name());
    if (!holds_numbers()) throw InputError(address + " holds text: save numbers in its place");
    Encoding encoding = encoding_of(classic_number(type_), false, as_bfloat16, address);
    apply_attributes(*this, classic_type(type_), true, address, encoding);
    Dataset dataset = flat_dataset(Format::classic_netcdf, file_.path(), name(), shape(), encoding, 0);
    dataset.has_scales = !dimensions_.empty();
    return dataset;
  }

  /// In the stored type, and this machine's byte order.
  void read(Box const& box, std::byte* stored) const {
    std::vector<std::size_t> start;
    std::vector<std::size_t> count;
    for (Range const range : box) {
      start.push_back(range.begin);
      count.push_back(range.size());
    }
    file_.check(nc_get_vara(file_.id(), id_, start.data(), count.data(), stored));
  }

  bool has(char const* name) const override { return attribute_type(name) != NC_NAT; }
  NumberType type(char const* name) const override { return classic_type(attribute_type(name)); }

  std::string text(char const* name) const override {
    if (attribute_type(name) != NC_CHAR) return {};
    auto const letters = values_of(nc_get_att_text, name);
    std::string const text(letters.begin(), std::find(letters.begin(), letters.end(), '\0'));
    return text.substr(0, text.find_last_not_of(' ') + 1);
  }

  std::optional<std::vector<long double>> numbers(char const* name) const override {
    auto const widened = [](auto const& values) { return std::vector<long double>(values.begin(), values.end()); };
    nc_type const stored = attribute_type(name);
    if (stored == NC_NAT || stored == NC_CHAR) return std::nullopt;
    if (stored == NC_INT64) return widened(values_of(nc_get_att_longlong, name));
    if (stored == NC_UINT64) return widened(values_of(nc_get_att_ulonglong, name));
    return widened(values_of(nc_get_att_double, name));
  }

 private:
  nc_type attribute_type(char const* name) const {
    nc_type stored = NC_NAT;
    return nc_inq_atttype(file_.id(), id_, name, &stored) == NC_NOERR ? stored : NC_NAT;
  }

  template <class T>
  std::vector<T> values_of(int (*get)(int, int, char const*, T*), char const* name) const {
    std::size_t count = 0;
    file_.check(nc_inq_attlen(file_.id(), id_, name, &count));
    std::vector<T> values(count);
    if (count > 0) file_.check(get(file_.id(), id_, name, values.data()));
    return values;
  }

  ClassicFile const& file_;
  int id_;
  nc_type type_ = NC_NAT;
  std::vector<int> dimensions_;
};

class ClassicReader final : public BoxReader {
 public:
  explicit ClassicReader(Hyperslab const& slab) : file_(slab.file), variable_(file_, file_.require(slab.dataset)) {
    if (variable_.shape() != slab.shape || variable_.number_bytes() != slab.encoding.bytes())
      refuse_changed(address_of(slab.file, slab.dataset));
  }

  void read(Box const& box, std::byte* stored) override { variable_.read(box, stored); }

 private:
  ClassicFile file_;
  ClassicVariable variable_;
};

/// Those of one axis among the variables of the field's dimensions, the last first, and those that its `coordinates`
/// names. Each comes with the axis of the field that it lies along.
std::vector<std::pair<ClassicVariable, int>> classic_candidates(ClassicFile const& file, ClassicVariable const& field) {
  std::vector<int> const& dimensions = field.dimensions();
  std::vector<std::string> names(dimensions.size());
  std::transform(dimensions.rbegin(), dimensions.rend(), names.begin(),
                 [&](int each) { return file.name_of(nc_inq_dimname, each); });
  std::istringstream listed(field.text("coordinates"));
  for (std::string name; listed >> name;) names.push_back(name);
  std::vector<std::pair<ClassicVariable, int>> candidates;
  for (std::string const& name : names) {
    auto const id = file.find(name);
    if (!id) continue;
    ClassicVariable const variable(file, *id);
    if (variable.dimensions().size() != 1 || !variable.holds_numbers() || variable.shape()[0] > longest_coordinate)
      continue;
    auto const along = std::find(dimensions.begin(), dimensions.end(), variable.dimensions()[0]);
    if (along != dimensions.end()) candidates.emplace_back(variable, static_cast<int>(along - dimensions.begin()));
  }
  return candidates;
}

}  // namespace

Dataset describe_classic_netcdf(std::string const& file, std::string const& name, bool as_bfloat16) {
  ClassicFile const opened(file);
  return ClassicVariable(opened, opened.require(name)).describe(as_bfloat16);
}

std::unique_ptr<BoxReader> open_classic_netcdf(Hyperslab const& slab) { return std::make_unique<ClassicReader>(slab); }

Coordinates classic_netcdf_coordinates(std::string const& file, std::string const& name, int unread_axis) {
  ClassicFile const opened(file);
  ClassicVariable const field(opened, opened.require(name));
  auto const candidates = classic_candidates(opened, field);
  Coordinates found;
  for (auto const& [variable, along] : candidates) {
    Coordinate* const angle = angle_held_by(variable, variable.name(), found);
    if (angle == nullptr || angle->axis >= 0) continue;
    *angle = {along, along == unread_axis ? std::vector<double>() : degrees_in(variable.describe(), variable)};
  }
  for (int axis = 0; unread_axis < 0 && axis < static_cast<int>(field.dimensions().size()); ++axis) {
    if (axis == found.latitude.axis || axis == found.longitude.axis) continue;
    Scale& scale = found.scales.emplace_back(Scale{axis, opened.name_of(nc_inq_dimname, field.dimensions()[axis])});
    auto const along =
        std::find_if(candidates.begin(), candidates.end(), [&](auto const& each) { return each.second == axis; });
    if (along == candidates.end()) continue;
    ClassicVariable const& variable = along->first;
    try {
      read_scale_numbers(variable.describe(), scale);
    } catch (InputError const&) {
      continue;  // no job should fail for want of a label
    }
    scale.name = variable.name();
    copy_scale_attributes(variable, scale);
  }
  return found;
}

}  // namespace shardops::io
