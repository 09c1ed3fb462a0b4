#include <gmock/gmock.h>

#include <cmath>

#include "knn/problem.hpp"
#include "shardops/ops/knn/plan/sizes.hpp"

namespace shardops::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// Each rank has `rows` rows, and as many queries as a run asks for.
template <class T = float>
struct EvenSearch {
  Index rows = 10;
  Index features = 4;
  KnnOptions options;
  std::vector<double> train = Random(world().rank()).normal(rows * features);

  Knn<T> plan(bool labelled = false) const {
    Tensor<T, 2> const shard({static_cast<Index>(train.size()) / features, features}, train);
    if (!labelled) return {world(), shard.view(), options};
    return {world(), shard.view(), Tensor<Index, 1>({rows}).view(), options};
  }

  std::vector<double> ids(Knn<T>& knn, std::vector<double> const& queries) const {
    Index const count = static_cast<Index>(queries.size()) / features;
    Tensor<Index, 2> const found({count, options.k});
    knn.run(Space(), Tensor<T, 2>({count, features}, queries).view(), Tensor<Real<T>, 2>({count, options.k}).view(),
            found.view());
    return found.values();
  }

  std::string plan_refusal(bool labelled = false) const {
    return refusal([&] { plan(labelled); });
  }
};

bool is_last_rank() { return world().rank() == world().size() - 1; }

TEST(KnnPlan, ChoosesAKernelOfTheFormAndRefusesAnUnknownName) {
  EvenSearch<> search;
  for (Kernel const form : kernels()) {
    search.options.kernel = form;
    EXPECT_THAT(search.plan().algorithm(), HasSubstr(form == Kernel::simd ? "kernel host_" : "kernel device_"));
  }
  if (is_last_rank()) search.options.kernel_name = "fastest";
  EXPECT_THAT(search.plan_refusal(), AllOf(HasSubstr("fastest"), HasSubstr("device_tiles")));
}

TEST(KnnPlan, IsMadeOnTheCallersSpace) {
  EvenSearch<> search;
  search.options.k = 3;
  auto plain = search.plan();
  Knn<float> knn(Space(), world(), Tensor<float, 2>({10, 4}, search.train).view(), search.options);
  EXPECT_EQ(search.ids(knn, search.train), search.ids(plain, search.train));
}

TEST(KnnPlan, NoQueriesGiveEmptyListsAndVotes) {
  for (std::string const& kernel : knn::kernels().names()) {
    EvenSearch<> search;
    search.options = {3, KnnMetric::l2, false, {1, 3}};
    search.options.kernel_name = kernel;
    auto knn = search.plan(true);
    Tensor<float, 2> const scores({0, 3});
    Tensor<Index, 2> const labels({0, 3});
    knn.run(Space(), Tensor<float, 2>({0, 4}).view(), scores.view(), labels.view(), labels.view());
    KnnHits const hits =
        knn.vote(Space(), scores.view(), labels.view(), Tensor<Index, 1>({0}).view(), Tensor<Index, 2>({2, 0}).view());
    EXPECT_EQ(hits.queries, 0);
    EXPECT_THAT(hits.top1, testing::ElementsAre(0, 0));
    EXPECT_THAT(hits.top5, testing::ElementsAre(0, 0));
  }
}

TEST(KnnPlan, AnswersBatchesOfAnySizeAndASmallerKGivesAPrefix) {
  for (std::string const& kernel : knn::kernels().names()) {
    EvenSearch<> search{200, 6, {}};
    search.options.kernel_name = kernel;
    search.options.k = 30;
    std::vector<double> const queries = Random(50 + world().rank()).normal(9 * 6);
    auto wide = search.plan();
    std::vector<double> const all = search.ids(wide, queries);
    search.options.k = 4;
    search.options.max_batch = 5 + world().rank();
    auto narrow = search.plan();
    for (Range const part : {Range{0, 9}, Range{2, 2}, Range{3, 4 + world().rank()}}) {
      EXPECT_EQ(search.ids(narrow, slice(queries, {9, 6}, {part, {0, 6}})), slice(all, {9, 30}, {part, {0, 4}}));
    }
  }
}

template <class T>
void expect_cost_as_predicted(std::string const& kernel, KnnMetric metric, bool labelled, Index workspace_bytes) {
  EvenSearch<T> search{700, 24, {}};
  search.options = {
      40, metric, false, std::vector<Index>(labelled ? 1 : 0, 20), 1, workspace_bytes, 0, Kernel::automatic, kernel};
  Index const queries = 7;
  knn::Problem const problem{search.options, element_of<T>(), 700, 24, labelled, world().size()};
  Cost const cost = knn::cost_of(problem, queries, world().rank());

  Index const before = buffer_usage().live_bytes;
  auto knn = search.plan(labelled);
  auto const held = static_cast<double>(buffer_usage().live_bytes - before);
  EXPECT_NEAR(held, cost.workspace_bytes, 0.01 * held);
  Index const packed_copy = kernel == "device_float16"  ? 768 * 40 * 2 + 24 * 8
                            : kernel == "host_integers" ? 730 * (24 + 16)
                                                        : 0;
  EXPECT_LE(held, static_cast<double>(workspace_bytes + 700 * (24 * Index{sizeof(T)} + 16) + packed_copy));

  Index const count = even_part(queries, world().size(), world().rank()).size();
  Tensor<T, 2> const own({count, 24}, Random(1).normal(count * 24));
  Tensor<Real<T>, 2> const scores({count, 40});
  Tensor<Index, 2> const ids({count, 40});
  Index const allocations = buffer_usage().allocations;
  Index const sent = world().sent_bytes();
  knn.run(Space(), own.view(), scores.view(), ids.view());
  EXPECT_EQ(world().sent_bytes() - sent, cost.sent_bytes);
  EXPECT_EQ(buffer_usage().allocations, allocations);
}

TEST(KnnPlan, CostsWhatIsPredicted) {
  for (std::string const& kernel : knn::kernels().names()) {
    expect_cost_as_predicted<float>(kernel, KnnMetric::inner_product, false, 200'000'000);
    expect_cost_as_predicted<bfloat16>(kernel, KnnMetric::cosine, true, 1'000'000);
  }
  for (std::string const& kernel : kernels_for<double>()) {
    expect_cost_as_predicted<double>(kernel, KnnMetric::l2, true, 3'000'000);
  }
}

TEST(KnnPlan, TheFloat16ScreensWorkspaceIsFlat) {
  for (Index const features : {2, 128, 4096}) {
    for (Index const k : {1, 200, 100'000}) {
      knn::Problem problem{{k, KnnMetric::l2, false, {k}}, Element::float32, 100'000'000, features, true, 4096};
      problem.options.kernel_name = "device_float16";
      problem.batch = knn::largest_batch(problem);
      EXPECT_LE(knn::workspace_bytes(problem), KnnOptions().workspace_bytes) << features << " " << k;
    }
  }
}

TEST(KnnPlan, WorkspaceIsFlat) {
  for (std::string const& kernel : kernels_for<double>()) {
    for (Index const features : {2, 128, 4096}) {
      for (Index const k : {1, 200, 100'000}) {
        knn::Problem problem{{}, Element::float64, 100'000'000, features, true, 4096};
        problem.options = {k, KnnMetric::l2, false, {k}, 1, KnnOptions().workspace_bytes, 0, Kernel::automatic, kernel};
        double const copy = 8e8 * static_cast<double>(features + 2);
        EXPECT_LE(knn::cost_of(problem, 1'000'000'000, 0).workspace_bytes - copy, 210e6) << features << " " << k;
      }
    }
  }
}

TEST(KnnPlan, RefusesBadOptions) {
  auto const with = [](auto const& change, bool labelled = false) {
    EvenSearch<> search;
    change(search.options);
    return search.plan_refusal(labelled);
  };
  std::string const rows = std::to_string(10 * world().size());
  EXPECT_THAT(with([](KnnOptions& options) { options.k = 0; }), HasSubstr("k is 0"));
  EXPECT_THAT(with([](KnnOptions& options) { options.k = 777; }), AllOf(HasSubstr("777"), HasSubstr(rows + " rows")));
  EXPECT_THAT(with([](KnnOptions& options) { options.vote_k = {1, 2}; }, true), HasSubstr("vote_k has 2"));
  EXPECT_THAT(with([](KnnOptions& options) { options.vote_k = {1}; }), HasSubstr("needs the train set's labels"));
  EXPECT_THAT(with([](KnnOptions& options) { options.temperature = NAN; }), HasSubstr("temperature is nan"));
  EXPECT_THAT(with([](KnnOptions& options) { options.max_batch = is_last_rank() ? -1 : 0; }),
              HasSubstr("max_batch is -1"));
  if (world().size() == 1) return;
  EXPECT_THAT(with([](KnnOptions& options) { options.k = is_last_rank() ? 2 : 1; }), HasSubstr("k must be the same"));
  EXPECT_THAT(EvenSearch<>().plan_refusal(is_last_rank()), HasSubstr("labels must be the same"));
  EXPECT_THAT((EvenSearch<>{10, is_last_rank() ? 3 : 4, {}}.plan_refusal()), HasSubstr("width of train"));
}

TEST(KnnPlan, RefusesValuesThatCannotBeScored) {
  std::string const train_row = std::to_string(10 * world().size() - 3);
  std::string const query_row = std::to_string(2 * world().size() - 1);
  for (std::string const& kernel : knn::kernels().names()) {
    for (double const bad : {double{NAN}, -HUGE_VAL, 1e30}) {
      EvenSearch<> search;
      search.options.kernel_name = kernel;
      auto knn = search.plan();
      std::vector<double> queries(8, 1.0);
      std::vector<double> const answer = search.ids(knn, queries);
      if (is_last_rank()) queries[5] = search.train[7 * 4 + 2] = bad;
      EXPECT_THAT(search.plan_refusal(), AllOf(HasSubstr("train"), HasSubstr("row " + train_row)));
      EXPECT_THAT(refusal([&] { search.ids(knn, queries); }),
                  AllOf(HasSubstr("queries"), HasSubstr("row " + query_row)));
      EXPECT_EQ(search.ids(knn, std::vector<double>(8, 1.0)), answer);
    }
  }
}

TEST(KnnPlan, RefusesViewsOfTheWrongShape) {
  EvenSearch<> const search;
  auto knn = search.plan();
  Tensor<float, 2> const queries({2, 4});
  Tensor<float, 2> const scores({2, 1});
  Tensor<Index, 2> const ids({2, 1});
  Tensor<Index, 2> const odd({is_last_rank() ? 3 : 2, 1});
  EXPECT_THAT(refusal([&] { knn.run(Space(), scores.view(), scores.view(), ids.view()); }), HasSubstr("queries has"));
  EXPECT_THAT(refusal([&] { knn.run(Space(), queries.view(), scores.view(), odd.view()); }), HasSubstr("ids has"));
  EXPECT_THAT(refusal([&] { knn.run(Space(), queries.view(), scores.view(), ids.view(), ids.view()); }),
              HasSubstr("was given none"));
  EXPECT_THAT(refusal([&] { knn.vote(Space(), scores.view(), ids.view(), ids.view()); }), HasSubstr("vote_k is empty"));
}

}  // namespace
}  // namespace shardops::test
