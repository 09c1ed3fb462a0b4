// On a host these meet the stand-in of tests/cudnn_double, and on an NVIDIA GPU cuDNN itself.

#include "shardops/exec/conv/vendor_conv.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>

#include "conv3d/plain.hpp"
#include "shardops/core/error.hpp"

namespace shardops::test {
namespace {

class VendorConv : public testing::Test {
  void SetUp() override {
    if (world().size() > 1 || !has_vendor_conv()) GTEST_SKIP();
  }
};

std::vector<double> channels_last(std::vector<double> const& values, Shape const& shape) {
  Index const positions = shape[2] * shape[3] * shape[4];
  std::vector<double> moved(values.size());
  for (Index i = 0; i < volume(shape); ++i) {
    moved[(i / positions / shape[1] * positions + i % positions) * shape[1] + i / positions % shape[1]] = values[i];
  }
  return moved;
}

template <class T>
Buffer<T> on_device(std::vector<double> const& values) {
  std::vector<float> const floats(values.begin(), values.end());
  return to_device("test", std::vector<T>(floats.begin(), floats.end()));
}

template <class T, class Y>
void check_vendor_conv(double bound, bool tf32 = false) {
  ConvShape const shape{2, 2, 8, 16, {4, 7, 9}, {2, 3, 3}, {1, 2, 1}, {0, 1, 2}, {1, 1, 2}, tf32};
  Convolution problem =
      convolution({2, 16, 4, 7, 9}, {32, 8, 2, 3, 3}, {shape.stride, shape.padding, shape.dilation, shape.groups});
  problem.bias.clear();
  for (auto* const values : {&problem.x, &problem.weight}) {
    for (double& value : *values) value = static_cast<T>(static_cast<float>(value));
  }
  auto const x = on_device<T>(channels_last(problem.x, problem.x_shape));
  auto const weight = on_device<T>(channels_last(problem.weight, problem.weight_shape));
  std::vector<double> const want = channels_last(problem.y(), problem.y_shape());
  auto const y = on_device<Y>(std::vector<double>(want.size(), std::nan("")));
  Buffer<char> const workspace("workspace", vendor_conv_workspace_bytes(shape));
  vendor_conv<T, Y>(Space(), shape, x.data(), weight.data(), y.data(), Workspace(workspace));
  auto const got = to_host(Space(), y.data(), y.size());
  EXPECT_TRUE(close({got.begin(), got.end()}, want, bound));
}

TEST_F(VendorConv, Float32IsRoundedOnlyWhereThatIsAllowed) {
  check_vendor_conv<float, float>(1e-6);
  check_vendor_conv<float, float>(1e-3, true);
}

TEST_F(VendorConv, NarrowOperandsAreSummedInFloat32) {
  check_vendor_conv<bfloat16, float>(1e-6);
  check_vendor_conv<float16, float>(1e-6);
  check_vendor_conv<bfloat16, bfloat16>(4e-3);
  check_vendor_conv<float16, float16>(5e-4);
}

TEST_F(VendorConv, AFilterLargerThanXIsAnError) {
  EXPECT_THROW((plan_vendor_conv<float, float>({1, 1, 8, 8, {2, 2, 2}, {5, 5, 5}})), RunError);
}

TEST_F(VendorConv, TheEnvironmentTurnsItOff) {
  Convolution const problem = convolution({1, 8, 5, 5, 5}, {8, 8, 2, 2, 2});
  EXPECT_THAT(problem.kernel_names(), testing::Contains("device_cudnn"));
  setenv("SHARDOPS_CUDNN", "0", 1);
  EXPECT_THAT(problem.kernel_names(), testing::Not(testing::Contains("device_cudnn")));
  unsetenv("SHARDOPS_CUDNN");
}

#ifdef SHARDOPS_CUDNN_DOUBLE
TEST(CudnnDouble, TakesTheLibrarysPlace) { EXPECT_TRUE(has_vendor_conv()); }
#endif

}  // namespace
}  // namespace shardops::test
