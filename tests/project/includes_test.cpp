// Includes go one way, as docs/architecture.md draws them.

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <set>
#include <string>

namespace {

namespace fs = std::filesystem;

std::map<std::string, std::set<std::string>> const below{
    {"core", {}},
    {"deck", {"core"}},
    {"io", {"core"}},
    {"exec", {"core"}},
    {"comm", {"core", "exec"}},
    {"ops", {"core", "exec", "comm"}},
    {"nn", {"core", "exec", "comm", "ops"}},
    {"run", {"core", "deck", "io", "exec", "comm", "ops", "nn"}},
    {"python", {"core", "deck", "io", "exec", "comm", "ops", "nn", "run", "shardops.hpp"}},
    {"shardops.hpp", {"core", "exec", "comm", "ops", "nn"}}};

/// By the start of a library's header, the folders that may include it.
std::map<std::string, std::set<std::string>> const users{
    {"hdf5", {"io"}},     {"H5", {"io"}},        {"nccl", {"comm"}},
    {"rccl", {"comm"}},   {"toml++", {"deck"}},  {"Kokkos", {"exec"}},
    {"cublas", {"exec"}}, {"rocblas", {"exec"}}, {"mpi", {"core", "comm", "io", "run"}},
    {"cudnn", {"exec"}},  {"netcdf", {"io"}},    {"zip.h", {"io"}}};

std::string part(fs::path const& path, int index) { return std::next(path.begin(), index)->string(); }

bool allowed(fs::path const& file, std::string const& header) {
  std::string const layer = part(file, 1);
  if (header.rfind("shardops/", 0) == 0) {
    if (part(header, 1) != layer) return below.at(layer).count(part(header, 1)) > 0;
    return layer != "ops" || part(header, 2) == part(file, 2);
  }
  if (header.rfind("hwy/", 0) == 0) return file.filename().string().find("_simd.cpp") != std::string::npos;
  for (auto const& [start, folders] : users) {
    if (header.rfind(start, 0) == 0) return folders.count(layer) > 0;
  }
  return true;
}

TEST(Includes, TheRuleTellsRightFromWrong) {
  EXPECT_TRUE(allowed("shardops/ops/knn/knn.cpp", "shardops/exec/gemm/gemm.hpp"));
  EXPECT_FALSE(allowed("shardops/ops/knn/knn.cpp", "shardops/ops/siglip/options.hpp"));
  EXPECT_FALSE(allowed("shardops/core/shape.cpp", "shardops/io/read/source.hpp"));
  EXPECT_FALSE(allowed("shardops/run/job.cpp", "hdf5.h"));
  EXPECT_FALSE(allowed("shardops/ops/knn/host/search.cpp", "hwy/highway.h"));
}

TEST(Includes, GoOneWay) {
  char const* const source = std::getenv("SHARDOPS_SOURCE");
  ASSERT_NE(source, nullptr);
  fs::path const root = fs::path(source) / "src";
  int checked = 0;
  for (auto const& entry : fs::recursive_directory_iterator(root / "shardops")) {
    if (!entry.is_regular_file()) continue;
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      if (line.rfind("#include ", 0) != 0) continue;
      std::string const header = line.substr(10, line.find_first_of("\">", 10) - 10);
      EXPECT_TRUE(allowed(entry.path().lexically_relative(root), header)) << entry.path() << " includes " << header;
      ++checked;
    }
  }
  EXPECT_GT(checked, 100);
}

// Older versions of fmt, which the tests may be built with, forgive both.
TEST(Includes, SuitFmt11AndLater) {
  char const* const source = std::getenv("SHARDOPS_SOURCE");
  ASSERT_NE(source, nullptr);
  int joins = 0;
  for (char const* const folder : {"apps", "src", "tests"}) {
    for (auto const& entry : fs::recursive_directory_iterator(fs::path(source) / folder)) {
      if (entry.path().extension() != ".cpp" && entry.path().extension() != ".hpp") continue;
      std::ifstream file(entry.path());
      std::string const text(std::istreambuf_iterator<char>(file), {});
      auto const has = [&](char const* name) { return text.find(std::string("fmt") + name) != std::string::npos; };
      EXPECT_FALSE(has("/core.h")) << entry.path();
      EXPECT_TRUE(has("/ranges.h") || !has("::join")) << entry.path();
      joins += has("::join") ? 1 : 0;
    }
  }
  EXPECT_GT(joins, 0);
}

}  // namespace
