// Convolutions past the sizes where 32-bit offsets fail, through the program from file to file.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>

#include "shardops/io/hdf5/hdf5.hpp"
#include "support/program.hpp"

namespace shardops::test {
namespace {

/// In [-1, 1), and unrelated to the values 2^31 and 2^32 places away.
float value_at(Index i) {
  std::uint64_t bits = static_cast<std::uint64_t>(i + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 31)) * 0xd6e8feb86659fd93U;
  return static_cast<float>(static_cast<std::int32_t>(bits >> 40)) / 0x1p23F - 1;
}

/// Writes value_at of each index, a frame at a time.
void write_tensor(hid_t file, char const* name, Shape const& shape) {
  io::Handle const dataset(
      H5Dcreate2(file, name, H5T_NATIVE_FLOAT, io::make_space(shape), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  std::vector<float> frame(shape[3] * shape[4]);
  Index next = 0;
  Box box = whole(shape);
  for (Index i = 0; i < shape[0] * shape[1] * shape[2]; ++i) {
    for (float& value : frame) value = value_at(next++);
    Index const place[] = {i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]};
    for (int axis = 0; axis < 3; ++axis) box[axis] = {place[axis], place[axis] + 1};
    io::write_box(dataset, box, H5T_NATIVE_FLOAT, frame.data());
  }
}

double plain_output(Shape const& x, Index output, Index t, Index h, Index w) {
  double sum = 0;
  for (Index term = 0; term < x[1] * 27; ++term) {
    Index const sample = ((term / 27 * x[2] + t + term / 9 % 3) * x[3] + h + term / 3 % 3) * x[4] + w + term % 3;
    sum += double{value_at(output * x[1] * 27 + term)} * value_at(sample);
  }
  return sum;
}

/// Checks the first and the last row of every frame.
void expect_result(std::string const& path, std::string const& step, Shape const& x, Index outputs) {
  io::Handle const file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
  io::Handle const y(H5Dopen2(file, ("/" + step + "/y").c_str(), H5P_DEFAULT));
  Shape const shape{1, outputs, x[2] - 2, x[3] - 2, x[4] - 2};
  ASSERT_EQ(io::shape_of_dataset(y), shape);
  double const typical = std::sqrt(static_cast<double>(x[1] * 27)) / 3;
  std::vector<double> row(shape[4]);
  for (Index frame = 0; frame < outputs * shape[2]; ++frame) {
    Index const o = frame / shape[2];
    Index const t = frame % shape[2];
    for (Index const h : {Index{0}, shape[3] - 1}) {
      io::read_box(y, {{0, 1}, {o, o + 1}, {t, t + 1}, {h, h + 1}, {0, shape[4]}}, H5T_NATIVE_DOUBLE, row.data());
      for (Index w = 0; w < shape[4]; ++w) {
        ASSERT_NEAR(row[w], plain_output(x, o, t, h, w), 2e-4 * typical) << step << to_string({o, t, h, w});
      }
    }
  }
}

void run_both_algorithms(Shape const& x, Index outputs, std::vector<std::string> const& kernels) {
  Scratch const folder;
  io::Handle file(H5Fcreate((folder / "in.h5").c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT));
  write_tensor(file, "x", x);
  write_tensor(file, "weight", {outputs, x[1], 3, 3, 3});
  file.close();
  std::string deck;
  for (char const* algorithm : {"direct", "winograd"}) {
    deck += fmt::format(
        "[[step]]\nop = 'conv3d'\nname = '{0}'\nalgorithm = '{0}'\nx = 'in.h5:/x'\nweight = 'in.h5:/weight'\n",
        algorithm);
  }
  Launch launch;
  launch.time_limit = std::chrono::minutes(20);
  for (std::string const& kernel : kernels) {
    std::string const output = folder / (kernel + ".h5");
    Outcome const outcome =
        run_program({"run", folder.write("deck.toml", deck), "run.output=" + output, "run.kernel=" + kernel}, launch);
    ASSERT_EQ(outcome.exit_code, 0) << outcome;
    fmt::print("{}", outcome.out);
    for (char const* step : {"direct", "winograd"}) expect_result(output, step, x, outputs);
  }
}

TEST(LargeConv3d, TheUnfoldedInputWouldPass2To32Entries) {
  run_both_algorithms({1, 16, 42, 514, 514}, 1, {"auto", "team"});
}

TEST(LargeConv3d, TheInputPasses2To31Elements) { run_both_algorithms({1, 32, 544, 512, 256}, 1, {"auto"}); }

}  // namespace
}  // namespace shardops::test
