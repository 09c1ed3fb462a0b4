#include "shardops/io/write/output.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <optional>

#include "io/files.hpp"
#include "shardops/core/error.hpp"
#include "shardops/io/write/disk.hpp"
#include "shardops/io/write/journal.hpp"
#include "shardops/io/write/output_format.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;
using Names = std::vector<std::string>;

/// Tiles of 2 x 3, dealt out in turn.
Layout tiles_of(Shape const& shape) {
  return [shape, ranks = world().size()](int rank) {
    std::vector<Box> boxes;
    int next = 0;
    for (Index y = 0; y < shape[0]; y += 2) {
      for (Index x = 0; x < shape[1]; x += 3) {
        if (next++ % ranks == rank) boxes.push_back(intersect({{y, y + 2}, {x, x + 3}}, whole(shape)));
      }
    }
    return boxes;
  };
}

/// Its values count up from `first`.
io::OutputTensor tensor(std::string const& name, Shape const& shape, Element element, Layout const& layout,
                        double first = 0) {
  return visit_element(element, [&](auto type) {
    auto const own = std::make_shared<std::vector<decltype(type)>>();
    for (Box const& box : layout(world().rank())) {
      for (double const value : slice(counting(volume(shape), first), shape, box)) own->emplace_back(value);
    }
    return io::OutputTensor{name, shape, element, layout, [own](Index at, Index count) -> void const* {
                              EXPECT_LE(at + count, static_cast<Index>(own->size()));
                              return own->data() + at;
                            }};
  });
}

/// Takes several rounds to write, without taking the memory.
io::OutputTensor large_tensor() {
  Shape const shape{9'000'000};
  auto const zeros = std::make_shared<Values>(world().rank() == 0 ? io::Output::piece_bytes / 8 : 0);
  return {"large", shape, Element::float64, on_first_rank(shape), [zeros](Index /*at*/, Index count) -> void const* {
            EXPECT_LE(count * 8, io::Output::piece_bytes);
            return zeros->data();
          }};
}

io::StepRecord record(std::string const& name) {
  return {name, "knn", "ring", "mpi", {0.5, 0.25}, 2, Index{1} << 40, 77, 1e12, "fine", "print of " + name};
}

/// The bytes that this process reads and writes during `work`.
double bytes_moved(FunctionRef<void()> work) {
  auto const so_far = [] {
    std::string name;
    double read = 0;
    double written = 0;
    std::ifstream("/proc/self/io") >> name >> read >> name >> written;
    return read + written;
  };
  double const before = so_far();
  work();
  return so_far() - before;
}

constexpr auto never = [] { return false; };

/// The parameter is `per_rank`.
class Output : public testing::TestWithParam<bool> {
 protected:
  ~Output() override { world().barrier(); }

  io::Output& start() {
    output.reset();
    world().barrier();
    return output.emplace(world(), path, GetParam(), io::Provenance{"9.9", "the deck", "OpenMP"});
  }

  void write(std::string const& step, double first = 0) {
    EXPECT_TRUE(
        output->write_step(record(step), {tensor("y", {5, 7}, Element::float32, tiles_of({5, 7}), first)}, never));
  }

  void keep(Names const& steps, std::string const& fingerprint = "kept") {
    std::map<std::string, std::string> fingerprints;
    for (std::string const& step : steps) fingerprints[step] = fingerprint;
    output->keep(fingerprints);
  }

  bool publish() { return world().max(Index{world().rank() == 0 && output->publish()}) > 0; }

  Names earlier() {
    Names names;
    for (auto const& step : output->earlier_steps()) names.push_back(step.name);
    return names;
  }

  Names steps_of_output() const { return io::members_of(Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT))); }

  /// The folder has the output, with the part files of so many steps, and nothing else.
  void expect_files_of(int steps) const {
    if (world().rank() == 0) {
      EXPECT_EQ(own.names().size(), 1U + (GetParam() ? steps * world().size() : 0))
          << testing::PrintToString(own.names());
    }
    world().barrier();
  }

  void on_first(FunctionRef<void()> work) const {
    world().barrier();
    world().agree([&] {
      if (world().rank() == 0) work();
    });
  }

  Scratch const own;
  fs::path const folder = world().broadcast(own.path(), 0);
  std::string const path = folder / "50% at 12:30.h5";
  std::optional<io::Output> output;
};

TEST_P(Output, HoldsWholeTensorsOfEveryTypeAndLayout) {
  int const ranks = world().size();
  std::vector<io::OutputTensor> const tensors{
      tensor("tiled", {9, 11}, Element::bfloat16, tiles_of({9, 11})),
      tensor("columns", {2, 3, 4}, Element::float64, split_along({2, 3, 4}, 2, ranks)),
      tensor("ids", {2, 3}, Element::int64, split_along({2, 3}, 0, ranks)),
      tensor("scalar", {}, Element::float32, on_first_rank({})),
      tensor("empty", {0, 3}, Element::float32, split_along({0, 3}, 0, ranks))};
  EXPECT_TRUE(start().write_step(record("100% a"), tensors, never));
  EXPECT_TRUE(output->write_step(record("unsaved"), {}, never));
  EXPECT_FALSE(fs::exists(path));
  world().barrier();
  EXPECT_TRUE(publish());
  Handle const file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
  for (auto const& each : tensors) {
    std::string const name = "100% a/" + each.name;
    Handle const dataset(H5Dopen2(file, name.c_str(), H5P_DEFAULT));
    EXPECT_EQ(io::shape_of_dataset(dataset), each.shape);
    EXPECT_EQ(H5Tget_size(Handle(H5Dget_type(dataset))), static_cast<std::size_t>(size_of(each.element)));
    EXPECT_EQ(H5Pget_layout(Handle(H5Dget_create_plist(dataset))), GetParam() ? H5D_VIRTUAL : H5D_CONTIGUOUS);
    EXPECT_EQ(load(path, name), counting(volume(each.shape))) << name;
    EXPECT_EQ(read_whole(stored(path, name), each.element), counting(volume(each.shape))) << name;
  }
  EXPECT_THAT(steps_of_output(), ElementsAre("100% a", "unsaved"));
  EXPECT_EQ(io::text_attribute(file, "deck"), "the deck");
  EXPECT_THAT(io::number_attribute(file, "ranks"), testing::Optional(ElementsAre(ranks)));
  EXPECT_LT(fs::file_size(path), 30'000U);
}

TEST_P(Output, HoldsTheTimesOfManyRuns) {
  io::StepRecord step = record("a");
  step.seconds = counting(20'000);
  start().write_step(step, {}, never);
  publish();
  start();
  keep({"a"});
  EXPECT_TRUE(output->earlier_steps().at(0).seconds == step.seconds);
}

TEST_P(Output, LeavesNothingWithoutAStep) {
  start().keep({});
  EXPECT_FALSE(publish());
  EXPECT_THAT(own.names(), IsEmpty());
}

TEST_P(Output, ReplacesAnEarlierOneOnlyWhenPublished) {
  start();
  write("a");
  publish();
  start();
  write("a", 100);
  EXPECT_EQ(load(path, "a/y"), counting(35));
  EXPECT_EQ(read_whole(stored(output->working_path(), "a/y")), counting(35, 100));
  world().barrier();
  publish();
  EXPECT_EQ(load(path, "a/y"), counting(35, 100));
  expect_files_of(1);
}

TEST_P(Output, CanBeMovedAndOutlivesAnotherOfItsOldName) {
  start();
  write("a");
  publish();
  on_first([&] { fs::rename(path, folder / "kept.h5"); });
  start();
  write("a", 100);
  publish();
  on_first([&] {
    Scratch const elsewhere;
    for (auto const& name : own.names()) fs::rename(own / name, elsewhere / name);
    EXPECT_EQ(load(elsewhere / "kept.h5", "a/y"), counting(35));
    EXPECT_EQ(read_whole(stored(elsewhere / "kept.h5", "a/y")), counting(35));
  });
}

TEST_P(Output, KeepsStepsOfTheOutputAndOfAnUnpublishedRun) {
  start();
  for (char const* const step : {"a", "b", "c"}) write(step);
  publish();
  start();
  write("b", 100);
  auto const steps = start().earlier_steps();
  EXPECT_THAT(earlier(), ElementsAre("a", "b", "c"));
  auto const members = [](io::StepRecord const& r) {
    return std::tuple(r.op, r.algorithm, r.transport, r.seconds, r.setup_seconds, r.sent_bytes, r.peak_bytes, r.flops,
                      r.summary, r.fingerprint);
  };
  EXPECT_EQ(members(steps.at(0)), members(record("a")));
  keep({"a", "b"});
  write("d", 200);
  start();
  keep({"a", "b", "d"});
  write("e", 300);
  publish();
  EXPECT_THAT(steps_of_output(), ElementsAre("a", "b", "d", "e"));
  double first = 0;
  for (std::string const step : {"a", "b", "d", "e"}) EXPECT_EQ(load(path, step + "/y"), counting(35, 100 * first++));
  expect_files_of(4);
}

TEST_P(Output, OffersNoStepThatIsDamagedOrInTheOtherLayout) {
  start();
  write("a");
  publish();
  EXPECT_THAT(io::Output(world(), path, !GetParam(), {}).earlier_steps(), IsEmpty());
  on_first([&] { fs::resize_file(own / own.names().back(), 1000); });
  start();
  EXPECT_THAT(earlier(), IsEmpty());
}

TEST_P(Output, DropsAStepWhenOneRankStopsOrFails) {
  start();
  write("a");
  bool const is_last = world().rank() == world().size() - 1;
  EXPECT_FALSE(output->write_step(record("stopped"), {large_tensor()}, [&] { return is_last; }));
  auto failing = tensor("y", {5, 7}, Element::float32, tiles_of({5, 7}));
  if (is_last) failing.fetch = [](Index, Index) -> void const* { throw RunError("the device is lost"); };
  EXPECT_THROW(output->write_step(record("failed"), {failing}, never), RunError);
  publish();
  EXPECT_THAT(steps_of_output(), ElementsAre("a"));
  EXPECT_EQ(load(path, "a/y"), counting(35));
  EXPECT_LT(fs::file_size(path), 30'000U);
  expect_files_of(1);
}

TEST_P(Output, ReportsAFullDiskOnEveryRank) {
  start();
  write("a");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  rlimit const low{1 << 20, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &low);
  EXPECT_THAT([&] { output->write_step(record("b"), {large_tensor()}, never); },
              testing::ThrowsMessage<RunError>(mentions({path, "too large"})));
  write("c");
  setrlimit(RLIMIT_FSIZE, &usual);
  publish();
  EXPECT_THAT(steps_of_output(), ElementsAre("a", "c"));
  expect_files_of(2);
}

TEST_P(Output, NoticesThatItsWorkingFileWasReplaced) {
  start();
  write("a");
  on_first([&] {
    fs::copy_file(output->working_path(), own / "copy");
    fs::rename(own / "copy", output->working_path());
  });
  EXPECT_THAT([&] { write("b"); }, testing::ThrowsMessage<RunError>(mentions({"another job"})));
}

TEST_P(Output, IsNotPublishedWithoutItsParts) {
  if (!GetParam()) GTEST_SKIP() << "there are no part files";
  start();
  write("a");
  publish();
  start();
  write("a", 100);
  on_first([&] {
    std::string const prefix = io::steps_in(open_to_change(output->working_path())).at(0).part_prefix;
    ASSERT_TRUE(fs::remove(folder / io::part_name(prefix, world().size() - 1)));
    EXPECT_THAT([&] { output->publish(); }, testing::ThrowsMessage<RunError>(mentions({"part file", "/a/y"})));
    EXPECT_EQ(output->salvage(), output->working_path());
  });
  EXPECT_EQ(load(path, "a/y"), counting(35));
}

TEST_P(Output, GivesKeptStepsTheirNewFingerprints) {
  start();
  write("a");
  for (std::string const fingerprint : {"in place", "copied"}) {
    start();
    keep({"a"}, fingerprint);
    publish();
    EXPECT_EQ(start().earlier_steps().at(0).fingerprint, fingerprint);
  }
}

TEST_P(Output, AStepCostsTheSameAfterManyOthers) {
  if (!fs::exists("/proc/self/io") || world().size() > 2) GTEST_SKIP() << "counted by Linux, on one or two ranks";
  Names steps;
  auto const write_up_to = [&](std::size_t count) {
    return bytes_moved([&] {
      while (steps.size() < count) write(steps.emplace_back(std::to_string(steps.size())));
    });
  };
  // From the output, whose steps are copied, and then from the working file.
  auto const resume_twice = [&] {
    return bytes_moved([&] {
      publish();
      for (int i = 0; i < 2; ++i) {
        EXPECT_EQ(start().earlier_steps().size(), steps.size());
        keep(steps);
      }
    });
  };
  start();
  write_up_to(20);
  double const early_steps = write_up_to(40);
  double const short_resume = resume_twice();
  write_up_to(120);
  EXPECT_LT(write_up_to(140), 1.5 * early_steps);
  EXPECT_LT(resume_twice() / 140, 1.5 * short_resume / 40);
}

TEST_P(Output, RefusesANewerFormat) {
  start();
  write("a");
  publish();
  on_first([&] { io::set_attribute(open_to_change(path), "format_version", Index{2}); });
  EXPECT_THAT(refusal([&] { start().earlier_steps(); }), mentions({"format_version 2", "newer"}));
  EXPECT_THAT(refusal([&] { read_whole(stored(path, "a/y")); }), mentions({"format_version 2"}));
}

INSTANTIATE_TEST_SUITE_P(, Output, testing::Bool(), [](auto const& test) { return test.param ? "PerRank" : "Single"; });

TEST(Journal, UndoesSeveralEditsToTheByte) {
  Scratch const folder;
  io::OutputNames const names(folder / "out.h5");
  io::create_file(names.working);
  // Enough groups that their index changes its form, and grows.
  for (int i = 0; i < 30; ++i) {
    std::string const name = std::string(100, 'g') + std::to_string(i);
    auto const add_values = [&] {
      io::make_change(names, [&](hid_t file) {
        io::create_dataset(io::create_group(file, "new"), "x", H5T_NATIVE_DOUBLE, {i + 1});
      });
      Handle const values(H5Dopen2(io::open_for_values(names.working), "new/x", H5P_DEFAULT));
      io::write_box(values, whole({i + 1}), H5T_NATIVE_DOUBLE, counting(i + 1).data());
    };
    auto const change = [&] {
      add_values();
      io::make_change(names, [&](hid_t file) {
        io::checked(H5Lmove(file, "new", file, name.c_str(), H5P_DEFAULT, H5P_DEFAULT));
        io::set_attribute(file, "last", name);
      });
    };
    std::string const before = read_file(names.working);
    change();
    io::undo_change(names);
    ASSERT_TRUE(read_file(names.working) == before) << i;
    change();
    io::commit_change(names);
    ASSERT_EQ(load(names.working, name + "/x"), counting(i + 1));
  }
}

TEST(Lock, ExcludesAndIsExcludedByEitherKind) {
  Scratch const folder;
  std::string const path = folder.write("out.h5.lock", "");
  auto const by_fcntl = [](int descriptor) { return lockf(descriptor, F_TLOCK, 0) == 0; };
  auto const by_flock = [](int descriptor) { return flock(descriptor, LOCK_EX | LOCK_NB) == 0; };
  for (auto const take : {+by_fcntl, +by_flock}) {
    int const rival = open(path.c_str(), O_RDWR);
    {
      io::DiskFile const own(path, io::DiskFile::Mode::existing);
      EXPECT_TRUE(own.try_lock());
      read_file(path);  // closing it would drop a lock that belongs to the process
      EXPECT_FALSE(take(rival));
    }
    EXPECT_TRUE(take(rival));
    EXPECT_FALSE(io::DiskFile(path, io::DiskFile::Mode::existing).try_lock());
    ::close(rival);
  }
}

TEST(Writable, RefusesInputsUnderAnyNameAndWhatIsNoFile) {
  Scratch const folder;
  std::string const input = folder.write("in.h5", "data");
  std::string const part = folder.write("out.h5.part-0123456789ab-0.h5", "data");
  fs::create_symlink("in.h5", folder / "link.h5");
  Names const before = folder.names();
  auto const message = [&](std::string const& path) {
    return refusal([&] { io::require_writable(path, {input, part}); });
  };
  EXPECT_EQ(message(folder / "new.h5"), "no error");
  for (char const* const name : {"in.h5", "./in.h5", "link.h5", "out.h5"}) {
    EXPECT_THAT(message(folder / name), mentions({"replace the input"}));
  }
  EXPECT_THAT(message(folder / "none/out.h5"), mentions({"no folder", "none"}));
  EXPECT_THAT(message(folder.path()), mentions({"is a folder"}));
  EXPECT_THAT(message(folder / std::string(250, 'x')), mentions({"too long"}));
  EXPECT_EQ(folder.names(), before);
}

}  // namespace
}  // namespace shardops::test
