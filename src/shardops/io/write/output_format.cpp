#include "shardops/io/write/output_format.hpp"

#include <fmt/format.h>

#include "shardops/core/heartbeat.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/pieces.hpp"
#include "shardops/io/write/annotations.hpp"
#include "shardops/io/write/disk.hpp"
#include "shardops/io/write/output_names.hpp"

namespace shardops::io {
namespace {

constexpr Index metadata_bytes = 32 << 10;
constexpr Index copied_at_once = Index{1} << 20;

Handle creation_properties(hid_t kind) {
  Handle properties(H5Pcreate(kind));
  checked(H5Pset_obj_track_times(properties, false));
  // This brings the newer kind of header, whose attributes may pass 64 KiB, as `seconds` and `vote_k` can.
  if (kind != H5P_FILE_CREATE) checked(H5Pset_attr_creation_order(properties, H5P_CRT_ORDER_TRACKED));
  return properties;
}

/// HDF5 reads the names of a virtual dataset's sources as patterns.
std::string escaped(std::string const& name) {
  std::string pattern;
  for (char const c : name) pattern.append(c == '%' ? 2 : 1, c);
  return pattern;
}

template <class T>
T number_of(hid_t object, char const* name) {
  auto const values = number_attribute(object, name);
  return values && values->size() == 1 ? static_cast<T>(values->front()) : T{};
}

SavedStep read_step(hid_t file, std::string const& name) {
  Handle const group(H5Oopen(file, name.c_str(), H5P_DEFAULT));
  auto const seconds = number_attribute(group, "seconds").value_or(std::vector<long double>{});
  return {{name,
           text_attribute(group, "op"),
           text_attribute(group, "algorithm"),
           text_attribute(group, "transport"),
           {seconds.begin(), seconds.end()},
           number_of<double>(group, "setup_seconds"),
           number_of<Index>(group, "sent_bytes"),
           number_of<Index>(group, "peak_bytes"),
           number_of<double>(group, "flops"),
           text_attribute(group, "summary"),
           text_attribute(group, "fingerprint"),
           text_attribute(group, "tuning")},
          has_attribute(group, "part_prefix"),
          text_attribute(group, "part_prefix")};
}

void copy_dataset(hid_t from, hid_t group, std::string const& name) {
  Handle const type(H5Dget_type(from));
  Shape const shape = shape_of_dataset(from);
  Handle const to = create_dataset(group, name, type, shape);
  std::vector<std::byte> values(std::min(volume(shape), copied_at_once) * H5Tget_size(type));
  for_each_piece(whole(shape), copied_at_once, [&](Box const& piece) {
    read_box(from, piece, type, values.data());
    write_box(to, piece, type, values.data());
    heartbeat();
  });
}

}  // namespace

void edit_file(std::string const& path, Index bytes, FunctionRef<void(hid_t file)> change) {
  // HDF5 goes by its own record of the file's end, and gives back what it has not used when it closes.
  DiskFile(path, DiskFile::Mode::existing).reserve(bytes + metadata_bytes);
  Handle file = open_for_values(path);
  change(file);
  file.close();
}

Handle open_for_values(std::string const& path, MPI_Comm communicator) {
  Handle const access(H5Pcreate(H5P_FILE_ACCESS));
  // Without this buffer, a write that fails does so at once.
  checked(H5Pset_sieve_buf_size(access, 0));
  if (communicator != MPI_COMM_NULL) checked(H5Pset_fapl_mpio(access, communicator, MPI_INFO_NULL));
  return Handle(H5Fopen(path.c_str(), H5F_ACC_RDWR, access));
}

void create_file(std::string const& path) {
  Handle const creation = creation_properties(H5P_FILE_CREATE);
  // This brings the newer kind of group. The older one rewrites the names of all its members to add one.
  checked(H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED));
  Handle(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation, H5P_DEFAULT)).close();
}

void write_provenance(hid_t file, Provenance const& provenance, int ranks) {
  set_attribute(file, "format_version", format_version);
  set_attribute(file, "version", provenance.version);
  set_attribute(file, "deck", provenance.deck);
  set_attribute(file, "ranks", Index{ranks});
  set_attribute(file, "backend", provenance.backend);
}

Handle create_group(hid_t file, std::string const& name) {
  Handle const creation = creation_properties(H5P_GROUP_CREATE);
  return Handle(H5Gcreate2(file, name.c_str(), H5P_DEFAULT, creation, H5P_DEFAULT));
}

void write_attributes(hid_t group, SavedStep const& step) {
  StepRecord const& record = step.record;
  set_attribute(group, "op", record.op);
  set_attribute(group, "algorithm", record.algorithm);
  set_attribute(group, "transport", record.transport);
  set_attribute(group, "seconds", record.seconds);
  set_attribute(group, "setup_seconds", record.setup_seconds);
  set_attribute(group, "sent_bytes", record.sent_bytes);
  set_attribute(group, "peak_bytes", record.peak_bytes);
  set_attribute(group, "flops", record.flops);
  set_attribute(group, "summary", record.summary);
  if (!record.tuning.empty()) set_attribute(group, "tuning", record.tuning);
  set_attribute(group, "fingerprint", record.fingerprint);
  if (step.per_rank) set_attribute(group, "part_prefix", step.part_prefix);
}

std::vector<SavedStep> steps_in(hid_t file) {
  std::vector<SavedStep> steps;
  if (!has_attribute(file, "format_version")) return steps;
  for (std::string const& name : members_of(file)) {
    bool const is_finished = H5Aexists_by_name(file, name.c_str(), "fingerprint", H5P_DEFAULT) > 0;
    if (is_finished) steps.push_back(read_step(file, name));
  }
  return steps;
}

Handle create_dataset(hid_t group, std::string const& name, hid_t type, Shape const& shape) {
  Handle const creation = creation_properties(H5P_DATASET_CREATE);
  checked(H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY));
  checked(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER));
  return Handle(H5Dcreate2(group, name.c_str(), type, make_space(shape), H5P_DEFAULT, creation, H5P_DEFAULT));
}

std::string box_name(std::string const& tensor, std::size_t box) { return fmt::format("{}.{}", tensor, box); }

void create_virtual_dataset(hid_t group, OutputTensor const& tensor, std::vector<VirtualPart> const& parts) {
  Handle const creation = creation_properties(H5P_DATASET_CREATE);
  checked(H5Pset_layout(creation, H5D_VIRTUAL));
  if (tensor.element != Element::int64 && tensor.element != Element::uint8) {
    // What other programs then see in place of a lost part file.
    double const not_a_number = std::numeric_limits<double>::quiet_NaN();
    checked(H5Pset_fill_value(creation, H5T_NATIVE_DOUBLE, &not_a_number));
  }
  for (VirtualPart const& part : parts) {
    checked(H5Pset_virtual(creation, part.selection, escaped(part.file).c_str(), escaped(part.dataset).c_str(),
                           part.source_selection));
  }
  Handle(H5Dcreate2(group, tensor.name.c_str(), make_type(tensor.element), make_space(tensor.shape), H5P_DEFAULT,
                    creation, H5P_DEFAULT))
      .close();
}

void create_virtual_dataset(hid_t group, SavedStep const& step, OutputTensor const& tensor, int ranks) {
  std::vector<VirtualPart> parts;
  for (int rank = 0; rank < ranks; ++rank) {
    auto const boxes = tensor.layout(rank);
    for (std::size_t i = 0; i < boxes.size(); ++i) {
      if (volume(boxes[i]) == 0) continue;
      parts.push_back({make_selection(tensor.shape, boxes[i]), part_name(step.part_prefix, rank),
                       fmt::format("/{}/{}", step.record.name, box_name(tensor.name, i)),
                       make_space(extents(boxes[i]))});
    }
  }
  create_virtual_dataset(group, tensor, parts);
}

void copy_step(hid_t from, std::string const& to, SavedStep const& step) {
  std::string const& name = step.record.name;
  Handle const source(H5Gopen2(from, name.c_str(), H5P_DEFAULT));
  auto const tensors = tensors_in(source);
  auto const open = [&](std::string const& tensor) { return Handle(H5Dopen2(source, tensor.c_str(), H5P_DEFAULT)); };
  Index bytes = 0;
  std::map<std::string, Annotations> annotations;
  for (std::string const& tensor : tensors) {
    annotations[tensor] = annotations_of(open(tensor));
    bytes += static_cast<Index>(H5Dget_storage_size(open(tensor))) + stored_bytes(annotations[tensor]);
  }
  // References to dimension scales mean nothing in another file.
  Handle const without_attributes(H5Pcreate(H5P_OBJECT_COPY));
  checked(H5Pset_copy_object(without_attributes, H5O_COPY_WITHOUT_ATTR_FLAG));
  edit_file(to, bytes, [&](hid_t file) {
    Handle const group = create_group(file, name);
    write_attributes(group, step);
    for (std::string const& tensor : tensors) {
      if (step.per_rank) {
        checked(H5Ocopy(source, tensor.c_str(), group, tensor.c_str(), without_attributes, H5P_DEFAULT));
      } else {
        copy_dataset(open(tensor), group, tensor);
      }
      annotate(group, tensor, annotations[tensor]);
    }
  });
}

}  // namespace shardops::io
