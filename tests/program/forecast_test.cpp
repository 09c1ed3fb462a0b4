// Holds what `check` predicts to real runs.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <map>
#include <sstream>

#include "program/outputs.hpp"
#include "program/project_files.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

struct Prediction {
  double memory = 0;
  double traffic = 0;
  bool is_bound = false;
};

/// Checks and runs the deck, leaving out.h5 in `scratch`.
std::map<std::string, Prediction> predict_and_run(Scratch const& scratch, std::string const& deck, int ranks) {
  Launch const login{1, scratch.path(), {ranks > 1 ? "OMP_NUM_THREADS=1" : "OMP_NUM_THREADS=2"}};
  Outcome const checked = run_program({"check", deck, "--ranks", std::to_string(ranks)}, login);
  Outcome const ran =
      run_program({"run", deck, "run.output=out.h5", "run.warmup=0", "run.repeat=1"}, {ranks, scratch.path()});
  EXPECT_EQ(ran.exit_code, 0) << ran;

  std::map<std::string, Prediction> steps;
  std::istringstream lines(checked.out);
  std::string step;
  for (std::string line; std::getline(lines, line);) {
    std::string word;
    std::istringstream words(line);
    words >> word;
    if (word == "step") words >> step;
    if (word == "memory") steps[step].memory = std::stod(line.substr(line.find('(') + 1));
    if (word != "traffic") continue;
    steps[step].traffic = std::stod(line.substr(line.find('(') + 1));
    steps[step].is_bound = line.find("at most") != std::string::npos;
  }
  EXPECT_FALSE(steps.empty()) << checked;
  return steps;
}

TEST(Forecast, TrafficIsExact) {
  Scratch const scratch;
  for (auto const& deck : small_decks()) {
    for (auto const& [step, predicted] : predict_and_run(scratch, deck.string(), 3)) {
      double const sent = number_attribute(scratch / "out.h5", step, "sent_bytes");
      EXPECT_TRUE(predicted.is_bound ? sent <= predicted.traffic : sent == predicted.traffic)
          << deck << ", step " << step << ": sent " << sent << ", predicted " << predicted.traffic;
    }
  }
}

/// The largest peak of a step, and the largest prediction.
std::pair<double, double> peak_and_prediction(std::string const& steps, int ranks) {
  Scratch const scratch;
  double peak = 0;
  double prediction = 0;
  for (auto const& [step, predicted] : predict_and_run(scratch, scratch.write("job.toml", steps), ranks)) {
    peak = std::max(peak, number_attribute(scratch / "out.h5", step, "peak_bytes"));
    prediction = std::max(prediction, predicted.memory);
  }
  return {peak, prediction};
}

std::string step(std::string const& op, std::string const& keys) {
  return "[[step]]\nsave = false\nop = '" + op + "'\n" + keys + "\n";
}

std::string tensor(std::string const& key, std::string const& shape) {
  return key + " = { random = 'uniform', shape = [" + shape + "] }\n";
}

TEST(Forecast, TrafficOfGradientsIsExact) {
  std::string deck = step("disco_conv", tensor("x", "1, 3, 24, 48") + tensor("weight", "2, 3, 2") +
                                            tensor("grad_y", "1, 2, 24, 48") + "kernel_shape = 3");
  for (std::string const partition : {"space", "input_channels", "output_channels", "batch"}) {
    deck += step("conv3d", fmt::format("padding = 1\nname = '{0}'\npartition = '{0}'\n", partition) +
                               tensor("x", "2, 6, 4, 9, 5") + tensor("weight", "5, 6, 3, 3, 3") + tensor("bias", "5") +
                               tensor("grad_y", "2, 5, 4, 9, 5"));
  }
  Scratch const scratch;
  for (auto const& [name, predicted] : predict_and_run(scratch, scratch.write("job.toml", deck), 3)) {
    EXPECT_GT(predicted.traffic, 0) << name;
    EXPECT_EQ(number_attribute(scratch / "out.h5", name, "sent_bytes"), predicted.traffic) << name;
  }
}

TEST(Forecast, SplitsOfSamplesAndOfSeveralAxesAreExactAndRight) {
  auto const conv = [](std::string const& name, std::string const& x, std::string const& weight,
                       std::string const& keys) {
    return "[[step]]\nop = 'conv3d'\nactivation = 'gelu'\npadding = 1\nname = '" + name + "'\n" + keys +
           "\nx = { random = 'normal', shape = [" + x + "] }\n" + tensor("weight", weight) + tensor("bias", "3");
  };
  Scratch const scratch;
  std::string const deck =
      scratch.write("job.toml", conv("blocks", "2, 2, 2, 2, 2", "3, 2, 3, 3, 2", "partition = 'space'") +
                                    conv("sums", "2, 192, 1, 1, 1", "3, 64, 3, 3, 3", "groups = 3") +
                                    conv("uneven", "3, 2, 20, 5, 5", "3, 2, 3, 3, 3", "") +
                                    conv("idle", "3, 2, 4, 5, 5", "3, 2, 3, 3, 3", "partition = 'batch'"));
  for (auto const& [step, predicted] : predict_and_run(scratch, deck, 4)) {
    EXPECT_EQ(number_attribute(scratch / "out.h5", step, "sent_bytes"), predicted.traffic) << step;
    EXPECT_EQ(predicted.traffic == 0, step == "idle");
  }
  std::string const splits = run_program({"check", deck, "--ranks", "4"}).out;
  for (char const* const words : {"blocks with halos", "2 parts, then input channels", "3 parts, then space"}) {
    EXPECT_NE(splits.find(words), std::string::npos) << splits;
  }
  EXPECT_EQ(run_program({"run", deck, "run.output=alone.h5"}, {1, scratch.path()}).exit_code, 0);
  Outcome const compared = run_program({"compare", "out.h5", "alone.h5", "--atol", "1e-4"}, {1, scratch.path()});
  EXPECT_EQ(compared.exit_code, 0) << compared;
}

/// Four steps whose tensors would take twice the memory if none were freed.
std::string long_chain() {
  std::string const weight = tensor("weight", "4, 4, 1, 1, 1");
  std::string text = step("conv3d", "name = 's0'\n" + weight + tensor("x", "4, 32, 512, 512"));
  for (int i = 1; i < 4; ++i) {
    text += step("conv3d", weight + "name = 's" + std::to_string(i) + "'\nx = '@s" + std::to_string(i - 1) + "/y'");
  }
  return text;
}

TEST(Forecast, MemoryIsWithinAQuarter) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizer's own memory would be counted";
#endif
  std::string const jobs[] = {
      step("siglip_loss",
           tensor("image", "768, 16384") + tensor("text", "768, 16384") + "logit_scale = 1e-3\ngradients = true"),
      step("knn", tensor("queries", "64, 128") + tensor("train", "300000, 128") + "k = 10"),
      step("disco_conv", tensor("x", "32, 4, 360, 720") + tensor("weight", "4, 4, 2") + "kernel_shape = 3"),
      step("conv3d", tensor("x", "8, 32, 384, 384") + tensor("weight", "8, 8, 3, 3, 3")),
      step("conv3d", tensor("x", "8, 16, 384, 384") + tensor("weight", "8, 8, 3, 3, 3") +
                         tensor("grad_y", "8, 16, 384, 384") + "padding = 1"),
      step("tiled_decode",
           tensor("z", "3, 24, 90, 90") + "tile = [4, 32, 32]\nspatial_upsample = 8\ntemporal_upsample = 4"),
      long_chain()};
  for (int const ranks : {1, 2}) {
    // MPI, the libraries and the program itself.
    double const idle =
        peak_and_prediction(step("knn", tensor("queries", "4, 4") + tensor("train", "4, 4") + "k = 1"), ranks).first;
    for (std::string const& job : jobs) {
      auto const [peak, prediction] = peak_and_prediction(job, ranks);
      EXPECT_NEAR(prediction / (peak - idle), 1, 0.25) << ranks << " ranks:\n" << job;
    }
  }
}

}  // namespace
}  // namespace shardops::test
