// The tuner, on made-up kernels that are slow, wrong or large.

#include "shardops/run/trials/tuner.hpp"

#include <gmock/gmock.h>

#include <chrono>
#include <cmath>
#include <thread>

#include "shardops/exec/copy.hpp"
#include "shardops/run/shard_io.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

using Flaw = std::function<void(std::vector<float>&)>;

class Tuner : public testing::Test {
 protected:
  /// On each rank: several times the buckets of a sketch.
  static constexpr Index values = 300'000;
  static constexpr double room = 1000;

  static run::Port port_of(Index count) {
    Shape const shape{count * world().size()};
    return {"y", shape, Element::float32, split_along(shape, 0, world().size())};
  }

  /// Its delay and its flaw are on the last rank alone. Every third value is NaN, as in a masked field.
  run::Blueprint blueprint(std::string const& name, Index count, std::chrono::milliseconds delay, Flaw const& flaw) {
    run::Blueprint made;
    made.outputs = {port_of(count)};
    made.decomposition = name;
    made.cost = [](int /*rank*/) { return Cost{room}; };
    made.build = [=](Comm const& comm, run::Shards const& /*inputs*/, run::Shards const& outputs) {
      std::vector<float> y(count);
      for (Index i = 0; i < count; ++i) y[i] = i % 3 == 0 ? std::nanf("") : static_cast<float>(i % 17 - 8);
      bool const is_last = comm.rank() == comm.size() - 1;
      if (is_last && flaw) flaw(y);
      if (count == values) built_whole_.push_back(name);
      auto const write = [=, to = outputs["y"].data<float>()](Space const& space) {
        if (is_last) std::this_thread::sleep_for(delay);
        copy_to_device(space, to, y.data(), static_cast<Index>(y.size() * sizeof(float)));
      };
      return run::Plan{write, name, {}};
    };
    return made;
  }

  run::Candidate kernel(std::string const& name, std::chrono::milliseconds delay = 0ms, Flaw const& flaw = {}) {
    return {name, blueprint(name, values, delay, flaw)};
  }

  static run::Tuning tune(std::vector<run::Candidate> const& candidates) {
    run::Shards const inputs;
    run::Shards outputs;
    outputs.add("y", run::allocate_shard(port_of(values), world().rank()));
    run::Plan plan;
    return run::tune({world(), inputs, outputs, plan}, candidates, room, 2e-5);
  }

  static std::string winner(run::Tuning const& tuning) { return tuning.fastest ? tuning.fastest->decomposition : ""; }

  std::vector<std::string> built_whole_;
};

TEST(Sketch, OneLevelOfAVideoIsRoundingAndTwoAreNot) {
  auto const error = [](int step, Index buckets) {
    std::vector<char> levels(1000, 100);
    auto const sketch = [&] {
      return run::sketch_of({Element::uint8, {whole({1000})}, to_device("test", levels)}, buckets);
    };
    run::Sketch const expected = sketch();
    for (std::size_t i = 0; i < levels.size(); i += 7) levels[i] = static_cast<char>(100 + step);
    return run::error_of(world(), sketch(), expected);
  };
  EXPECT_EQ(error(1, 1000), 0);
  EXPECT_EQ(error(-1, 101), 0);
  EXPECT_GT(error(2, 1000), 1e-3);
  EXPECT_GT(error(20, 101), 1e-3);
}

TEST_F(Tuner, KeepsTheFastestOnTheSlowestRank) {
  auto const rounded = [](std::vector<float>& y) {
    for (float& value : y) value *= 1.00002F;
  };
  auto const tuning = tune({kernel("a", 110ms), kernel("b", 0ms, rounded), {"absent", {}}, kernel("c", 110ms)});
  EXPECT_EQ(winner(tuning), "b");
  EXPECT_THAT(tuning.record, testing::MatchesRegex("kernel_name = \"b\"  # a [0-9]+ ms, b [0-9.]+ ms, c [0-9]+ ms"));
  EXPECT_THAT(tuning.warnings, IsEmpty());
}

TEST_F(Tuner, DropsAKernelThatIsWrongInOneValue) {
  Flaw const flaws[] = {
      [](std::vector<float>& y) { y[200'002] += 1; }, [](std::vector<float>& y) { y[200'002] = std::nanf(""); },
      [](std::vector<float>& y) { y[200'001] = 0; }, [](std::vector<float>& y) { std::swap(y[1], y[200'002]); },
      [](std::vector<float>& y) { y.pop_back(); }};
  for (Flaw const& flaw : flaws) {
    auto const tuning = tune({kernel("a"), kernel("b"), kernel("wrong", 0ms, flaw)});
    EXPECT_THAT(tuning.record, HasSubstr("wrong disagrees"));
    EXPECT_THAT(tuning.warnings, ElementsAre(StartsWith("kernel wrong is dropped")));
  }
}

TEST_F(Tuner, OfTwoThatDisagreeTrustsTheLaterInTheList) {
  auto const tuning = tune({kernel("clever", 0ms, [](std::vector<float>& y) { y[1] = 99; }), kernel("plain", 20ms)});
  EXPECT_EQ(winner(tuning), "plain");
  EXPECT_THAT(tuning.warnings, ElementsAre(AllOf(HasSubstr("clever"), HasSubstr("from plain"))));
}

TEST_F(Tuner, NeverBuildsAKernelThatIsTooLargeOnOneRank) {
  std::vector<run::Candidate> candidates{kernel("large"), kernel("a"), kernel("b")};
  run::Blueprint large = blueprint("large", values, 0ms, {});
  large.cost = [](int rank) { return Cost{rank == world().size() - 1 ? room + 1 : 0}; };
  candidates[0].whole = large;
  EXPECT_THAT(tune(candidates).record, HasSubstr("large over the memory limit"));
  EXPECT_THAT(built_whole_, ElementsAre("a", "b"));
  EXPECT_EQ(winner(tune({candidates[0]})), "");
}

TEST_F(Tuner, ComparesOnlyWhatIsSplitAlike) {
  std::vector<run::Candidate> candidates{kernel("a"), kernel("b"), {"c", blueprint("c", values - 1, 0ms, {})}};
  candidates[0].part = blueprint("a", 1000, 0ms, {});
  candidates[1].part = blueprint("b", 999, 0ms, {});
  auto const tuning = tune(candidates);
  EXPECT_THAT(tuning.record, HasSubstr("c needs another split"));
  EXPECT_THAT(tuning.warnings, IsEmpty());
  EXPECT_THAT(built_whole_, testing::UnorderedElementsAre("a", "b"));
}

TEST_F(Tuner, TellsASlowKernelByAPartOfTheStep) {
  std::vector<run::Candidate> candidates{kernel("slow", 3000ms), kernel("fast", 100ms)};
  candidates[0].part = blueprint("slow", 1000, 300ms, {});
  candidates[1].part = blueprint("fast", 1000, 1ms, {});
  EXPECT_THAT(tune(candidates).record, AllOf(StartsWith("kernel_name = \"fast\""), HasSubstr("slow about ")));
  EXPECT_THAT(built_whole_, ElementsAre("fast"));
}

}  // namespace
}  // namespace shardops::test
