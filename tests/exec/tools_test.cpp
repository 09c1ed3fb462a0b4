#include <atomic>
#include <chrono>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/exec/host.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

namespace tools = Kokkos::Tools::Experimental;

/// Loads a Kokkos tool that lists its events.
class UnderATool : public testing::Test {
 protected:
  static inline std::vector<std::string> events;

  void SetUp() override {
    events.clear();
    tools::set_push_region_callback([](char const* name) { record(std::string("push ") + name); });
    tools::set_pop_region_callback([] { record("pop"); });
    tools::set_begin_parallel_for_callback([](char const* name, std::uint32_t /*device*/, std::uint64_t* id) {
      *id = 7;
      record(std::string("begin ") + name);
    });
    tools::set_end_parallel_for_callback([](std::uint64_t id) { record("end " + std::to_string(id)); });
  }
  void TearDown() override { tools::set_callbacks(earlier_); }

 private:
  static void record(std::string const& event) {
    static std::mutex mutex;
    std::lock_guard const lock(mutex);
    events.push_back(event);
  }

  tools::EventSet earlier_ = tools::get_callbacks();
};

TEST_F(UnderATool, GemmsInAHostKernelStayHiddenFromIt) {
  constexpr Index side = 8;
  std::vector<float> const ones(side * side, 1);
  Matrix<float const> const factor{ones.data(), side, side};
  for (Index const tasks : {1, 50}) {
    events.clear();
    std::vector<float> products(tasks * side * side);
    {
      Region const region("outer");
      host_for("products", tasks, [&](Index task, int /*worker*/) {
        host_gemm<float>({factor, Factor::plain, factor, Factor::plain, {&products[task * side * side], side, side}});
      });
    }
    EXPECT_EQ(events, (std::vector<std::string>{"push outer", "begin products", "end 7", "pop"}));
    EXPECT_EQ(products, std::vector<float>(products.size(), side));
  }
}

TEST_F(UnderATool, AHostKernelKeepsItsThreads) {
  int const workers = host_workers();
  auto const deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  std::atomic<int> arrived{0};
  std::atomic<int> met{0};
  host_for("meeting", workers, [&](Index /*task*/, int /*worker*/) {
    ++arrived;
    while (arrived < workers && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (arrived == workers) ++met;
  });
  EXPECT_EQ(met.load(), workers);
}

}  // namespace
}  // namespace shardops::test
