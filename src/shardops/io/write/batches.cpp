#include "shardops/io/write/batches.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "shardops/core/error.hpp"
#include "shardops/io/hash.hpp"
#include "shardops/io/pieces.hpp"
#include "shardops/io/write/annotations.hpp"
#include "shardops/io/write/disk.hpp"
#include "shardops/io/write/output_format.hpp"

namespace shardops::io {
namespace {

constexpr char const* hidden_start = ".batches-";
/// No step's name begins with a dot.
constexpr char const* progress_dataset = ".progress";
constexpr double seconds_between_syncs = 1;

Handle open_group(hid_t parent, std::string const& name) { return Handle(H5Gopen2(parent, name.c_str(), H5P_DEFAULT)); }

std::vector<std::string> steps_of_group(hid_t group) {
  auto names = members_of(group);
  names.erase(std::remove(names.begin(), names.end(), progress_dataset), names.end());
  return names;
}

/// A slot is this, the count of samples, and the tallies.
double slot_checksum(std::vector<double> const& slot) {
  std::uint64_t hash = 0;
  for (std::size_t i = 1; i < slot.size(); ++i) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &slot[i], sizeof bits);
    hash = split_mix(hash, bits);
  }
  return static_cast<double>(hash >> 11);
}

struct Segment {
  /// Of its first batch.
  Range samples;

  struct Part {
    /// By its place among the step's.
    Index tensor;
    int rank;
    /// Among the rank's boxes.
    Index number;
    Box box;
  };
  std::vector<Part> parts;
};

std::string segment_attribute(std::size_t number) { return fmt::format("segment {}", number); }

std::string segment_prefix(hid_t step, std::size_t number) {
  return fmt::format("{}{}.", text_attribute(step, "part_prefix"), number);
}

std::vector<Segment> segments_of(hid_t step) {
  std::vector<Segment> segments;
  while (auto const numbers = number_attribute(step, segment_attribute(segments.size()).c_str())) {
    std::size_t read = 0;
    auto const next = [&] { return static_cast<Index>(numbers->at(read++)); };
    Segment segment{{next(), next()}, {}};
    while (read < numbers->size()) {
      Segment::Part part{next(), static_cast<int>(next()), next(), {}};
      for (Index axes = next(); axes > 0; --axes) part.box.push_back({next(), next()});
      segment.parts.push_back(std::move(part));
    }
    segments.push_back(std::move(segment));
  }
  return segments;
}

std::vector<double> describe_segment(BatchedStep const& step, Range samples, int ranks) {
  std::vector<Index> numbers{samples.begin, samples.end};
  for (Index tensor = 0; tensor < static_cast<Index>(step.tensors.size()); ++tensor) {
    for (int rank = 0; rank < ranks; ++rank) {
      auto const boxes = step.tensors[tensor].layout(rank);
      for (Index i = 0; i < static_cast<Index>(boxes.size()); ++i) {
        if (volume(boxes[i]) == 0) continue;
        numbers.insert(numbers.end(), {tensor, Index{rank}, i, static_cast<Index>(boxes[i].size())});
        for (Range const range : boxes[i]) numbers.insert(numbers.end(), {range.begin, range.end});
      }
    }
  }
  return {numbers.begin(), numbers.end()};
}

/// `box`, and the same box of the batches after its own.
Handle select_in_batches(OutputTensor const& tensor, Box const& box, Index batch, Index batches) {
  Shape const corner = corner_of(box);
  Shape const sides = extents(box);
  std::vector<hsize_t> const start(corner.begin(), corner.end());
  std::vector<hsize_t> block(sides.begin(), sides.end());
  std::vector<hsize_t> stride(box.size(), 1);
  std::vector<hsize_t> count(box.size(), 1);
  if (sides[tensor.sample_axis] == batch) {
    block[tensor.sample_axis] *= batches;
  } else {
    stride[tensor.sample_axis] = batch;
    count[tensor.sample_axis] = batches;
  }
  Handle space = make_space(tensor.shape);
  checked(H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), stride.data(), count.data(), block.data()));
  return space;
}

/// `place` is the tensor's among those of its step that have samples.
void join_segments(hid_t group, hid_t hidden, std::string const& step, OutputTensor const& tensor, Index place) {
  auto const segments = segments_of(hidden);
  Index const samples = tensor.shape[tensor.sample_axis];
  std::vector<VirtualPart> sources;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    Range const first = segments[i].samples;
    Index const end = i + 1 < segments.size() ? segments[i + 1].samples.begin : samples;
    Index const batches = (end - first.begin) / first.size();
    std::string const prefix = segment_prefix(hidden, i);
    for (Segment::Part const& part : segments[i].parts) {
      if (part.tensor != place) continue;
      Shape used = extents(part.box);
      Shape room = used;
      used[tensor.sample_axis] *= batches;
      room[tensor.sample_axis] *= (samples - first.begin) / first.size();
      sources.push_back({select_in_batches(tensor, part.box, first.size(), batches), part_name(prefix, part.rank),
                         fmt::format("/{}/{}", step, box_name(tensor.name, part.number)),
                         make_selection(room, whole(used))});
    }
  }
  create_virtual_dataset(group, tensor, sources);
}

void write_whole(hid_t group, OutputTensor const& tensor) {
  Handle const type = make_type(tensor.element);
  Handle const dataset = create_dataset(group, tensor.name, type, tensor.shape);
  Index first = 0;
  for_each_piece(whole(tensor.shape), Output::piece_bytes / size_of(tensor.element), [&](Box const& piece) {
    write_box(dataset, piece, type, tensor.fetch(first, volume(piece)));
    first += volume(piece);
  });
}

}  // namespace

std::string batches_group(std::string const& key) {
  std::uint64_t hash = 0;
  for (char const c : key) hash = split_mix(hash, static_cast<unsigned char>(c));
  return fmt::format("{}{:016x}", hidden_start, hash);
}

std::vector<std::string> batches_groups_in(hid_t file) {
  std::vector<std::string> groups;
  for (std::string const& name : members_of(file)) {
    if (name.rfind(hidden_start, 0) == 0) groups.push_back(name);
  }
  return groups;
}

std::vector<std::string> part_prefixes_of_batches(hid_t file) {
  std::vector<std::string> prefixes;
  for (std::string const& name : batches_groups_in(file)) {
    Handle const group = open_group(file, name);
    for (std::string const& step : steps_of_group(group))
      prefixes.push_back(text_attribute(open_group(group, step), "part_prefix"));
  }
  return prefixes;
}

void create_batches_group(hid_t file, std::string const& group, std::vector<BatchedStep> const& steps,
                          std::vector<std::string> const& prefixes, std::size_t tallies) {
  Handle const hidden = create_group(file, group);
  Shape const slots{2, static_cast<Index>(tallies) + 2};
  write_box(create_dataset(hidden, progress_dataset, H5T_NATIVE_DOUBLE, slots), whole(slots), H5T_NATIVE_DOUBLE,
            std::vector<double>(volume(slots)).data());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    Handle const step = create_group(hidden, steps[i].record.name);
    if (!prefixes.empty()) {
      set_attribute(step, "part_prefix", prefixes[i]);
      continue;
    }
    for (OutputTensor const& tensor : steps[i].tensors)
      create_dataset(step, tensor.name, make_type(tensor.element), tensor.shape);
  }
}

ProgressRecord::ProgressRecord(std::string path, std::string const& group) : path_(std::move(path)) {
  Handle const file(H5Fopen(path_.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
  Handle const dataset(H5Dopen2(open_group(file, group), progress_dataset, H5P_DEFAULT));
  Shape const shape = shape_of_dataset(dataset);
  offset_ = checked(static_cast<Index>(H5Dget_offset(dataset)));
  if (shape.size() != 2 || shape[1] < 2) throw RunError("its record of batches is damaged");
  slot_bytes_ = shape[1] * Index{sizeof(double)};
  for (int const number : {0, 1}) {
    std::vector<double> slot(shape[1]);
    read_box(dataset, {{number, number + 1}, {0, shape[1]}}, H5T_NATIVE_DOUBLE, slot.data());
    if (slot[0] != slot_checksum(slot) || static_cast<Index>(slot[1]) <= progress_.samples) continue;
    progress_ = {static_cast<Index>(slot[1]), {slot.begin() + 2, slot.end()}};
    next_slot_ = 1 - number;
  }
}

void ProgressRecord::save(BatchProgress progress) {
  std::vector<double> slot{0, static_cast<double>(progress.samples)};
  slot.insert(slot.end(), progress.tallies.begin(), progress.tallies.end());
  if (static_cast<Index>(slot.size() * sizeof(double)) != slot_bytes_)
    throw RunError("its record of batches is of another release: run again without resume");
  slot[0] = slot_checksum(slot);
  // Closed again, so that a network file system has it before other nodes write beside it.
  DiskFile const file(path_, DiskFile::Mode::existing);
  file.write(offset_ + next_slot_ * slot_bytes_,
             {reinterpret_cast<char const*>(slot.data()), static_cast<std::size_t>(slot_bytes_)});
  double const now = std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  if (now > synced_at_ + seconds_between_syncs) {
    file.sync();
    synced_at_ = now;
  }
  next_slot_ = 1 - next_slot_;
  progress_ = std::move(progress);
}

std::vector<std::string> add_segment(hid_t file, OutputNames const& names, std::string const& group,
                                     std::vector<BatchedStep> const& steps, Range samples, int ranks) {
  std::vector<std::string> prefixes;
  for (BatchedStep const& step : steps) {
    Handle const hidden = open_group(file, group + "/" + step.record.name);
    auto segments = segments_of(hidden);
    // Of these, no batch was recorded.
    while (!segments.empty() && segments.back().samples.begin >= samples.begin) {
      std::string const prefix = segment_prefix(hidden, segments.size() - 1);
      for (Segment::Part const& part : segments.back().parts)
        unlink(names.beside(part_name(prefix, part.rank)).c_str());
      segments.pop_back();
      checked(H5Adelete(hidden, segment_attribute(segments.size()).c_str()));
    }
    set_attribute(hidden, segment_attribute(segments.size()).c_str(), describe_segment(step, samples, ranks));
    prefixes.push_back(segment_prefix(hidden, segments.size()));
  }
  return prefixes;
}

bool has_parts_of_batches(hid_t file, OutputNames const& names, std::string const& group, Index samples) {
  Handle const hidden = open_group(file, group);
  for (std::string const& name : steps_of_group(hidden)) {
    Handle const step = open_group(hidden, name);
    auto const segments = segments_of(step);
    for (std::size_t i = 0; i < segments.size() && segments[i].samples.begin < samples; ++i) {
      std::string const prefix = segment_prefix(step, i);
      for (Segment::Part const& part : segments[i].parts) {
        if (!exists(names.beside(part_name(prefix, part.rank)))) return false;
      }
    }
  }
  return true;
}

void finish_batches_group(hid_t file, std::string const& group, std::vector<BatchedStep> const& steps) {
  for (BatchedStep const& step : steps) {
    std::string const& name = step.record.name;
    std::string const hidden_name = fmt::format("{}/{}", group, name);
    Handle const hidden = open_group(file, hidden_name);
    bool const per_rank = has_attribute(hidden, "part_prefix");
    if (!per_rank) checked(H5Lmove(file, hidden_name.c_str(), file, name.c_str(), H5P_DEFAULT, H5P_DEFAULT));
    Handle const finished = per_rank ? create_group(file, name) : open_group(file, name);
    Index place = 0;
    for (OutputTensor const& tensor : step.tensors) {
      if (tensor.sample_axis < 0) {
        write_whole(finished, tensor);
      } else if (per_rank) {
        join_segments(finished, hidden, name, tensor, place++);
      }
      annotate(finished, tensor.name, tensor.annotations);
    }
    write_attributes(finished, {step.record, per_rank, text_attribute(hidden, "part_prefix")});
  }
  checked(H5Ldelete(file, group.c_str(), H5P_DEFAULT));
}

}  // namespace shardops::io
