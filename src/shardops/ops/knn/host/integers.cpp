#include <algorithm>
#include <limits>

#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/ops/knn/host/integer_rows.hpp"
#include "shardops/ops/knn/host/search.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {
namespace {

/// A copy of the rows in 8-bit integers rules out most pairs. Tiles where it leaves too many take a GEMM instead.
template <class T>
class HostIntegers final : public HostSearch<T> {
  using R = Real<T>;

 public:
  static bool applies(Problem const& problem) { return std::is_same_v<R, float> && problem.features <= 1 << 13; }
  /// Short rows spend their time on selection, and the bound of long ones is too wide. So is any before the lists hold
  /// good rows.
  static bool pays(Problem const& problem) {
    // The plan shortens the batch until it fits.
    Problem one_block = problem;
    one_block.batch = lesser(problem.batch, largest_block);
    return simd::integer_kernels().pay && problem.features >= 32 && problem.features <= 4096 &&
           problem.rows / 32 >= problem.listed() &&
           memory(one_block).workspace_bytes <= problem.options.workspace_bytes / 4 * 3;
  }
  static KernelMemory memory(Problem const& problem) {
    return {IntegerRows::bytes(problem), HostSearch<T>::memory_with(problem, tiling_of(problem)).workspace_bytes};
  }

  HostIntegers(Space const& /*space*/, Problem const& problem) : HostSearch<T>(problem, tiling_of(problem)) {}

  std::string method() const override { return "int8 screen, exact rescoring (simd)"; }

  void set_train(Space const& /*space*/, TrainRows<T> const& train) override {
    if constexpr (std::is_same_v<R, float>) integers_ = IntegerRows(train);
    train_ = matrix_of(train.rows);
  }

 private:
  /// A multiple of any panel's width.
  static constexpr Index widest_panel = 32;
  /// The rows whose hits are multiplied together, which then stay in the level-2 cache.
  static constexpr Index words_together = 4;

  /// The scratch memory of a task.
  struct Views {
    Views(Workspace& workspace, Index block, Index features, Index rows) {
      Index const padded = round_up(block, widest_panel), quads = ceil_div(features, 4);
      queries = workspace.take<IntegerQuery>(block);
      rounding = workspace.take<float>(IntegerRows::scratch_size(features));
      query = workspace.take<simd::Quad>(quads);
      panels = workspace.take<simd::Quad>(padded, simd::integer_kernels().packed_size(quads));
      terms = workspace.take<float>(4, padded);
      words = workspace.take<std::uint32_t>(round_up(ceil_div(rows, simd::rows_per_word), words_together), padded);
      hits = workspace.take<simd::KnnHit>(block * lesser(rows, words_together * simd::rows_per_word));
      products = workspace.take<float>(rows, block + query_lanes);
    }

    Out<IntegerQuery, 1> queries;
    Out<float, 1> rounding;
    Out<simd::Quad, 1> query;
    Out<simd::Quad, 2> panels;
    Out<float, 2> terms;
    Out<std::uint32_t, 2> words;
    Out<simd::KnnHit, 1> hits;
    Out<float, 2> products;
  };

  static HostTiling tiling_of(Problem const& problem) {
    Index const block = lesser(round_up(problem.batch, query_lanes), largest_block);
    Index const rows = clamped<Index>(problem.rows, 1, most_filtered_rows);
    Index const bytes = Workspace::bytes_for([&](Workspace& all) { return Views(all, block, problem.features, rows); });
    return {block, rows, ceil_div(bytes, sizeof(R)), true};
  }

  void search(QueryBlock<R>& block, Queries<T> const& queries, HostTiling const& tiling,
              Out<R, 1> scratch) const override {
    if constexpr (std::is_same_v<R, float>) {
      Workspace workspace(scratch.data(), tiling.scratch * Index{sizeof(R)});
      Views const views(workspace, block.queries().columns, block.queries().rows, tiling.tile_rows);
      pack_queries(block.places(), queries, views);
      // With this share of hits a GEMM takes as long. With few queries it takes longer, as it packs the rows.
      double const even_share = 0.29 + 6.0 / static_cast<double>(block.queries().columns);
      // After a failure the filter rests for half as many tiles as have passed.
      Index tiles = 0, next_try = 1;
      double share = 1;
      block.for_each_tile(tiling.tile_rows, [&](Range rows) {
        if (tiles++ < next_try) return multiply(block, views);
        share = filter(block, rows, views, share * static_cast<double>(block.places().size()) > 0.5);
        if (share > even_share) next_try = tiles + tiles / 2;
        share > even_share + 0.1 ? multiply(block, views) : add_hits(block, rows, views);
      });
    }
  }

  void pack_queries(Range places, Queries<T> const& queries, Views const& views) const {
    std::fill_n(views.panels.data(), views.panels.size(), 0);
    std::fill_n(views.terms.data(), views.terms.size(), 0.0F);
    std::fill_n(&views.terms(3, 0), side(views.terms, 1), std::numeric_limits<float>::infinity());
    for (Index j = 0; j < places.size(); ++j) {
      views.queries(j) =
          integers_.round_query(&queries.rows(places.begin + j, 0), queries.terms(places.begin + j).squares,
                                views.rounding.data(), views.query.data());
      kernels_.pack_query(views.query.data(), side(views.query, 0), j, views.panels.data());
      for (int i = 0; i < 3; ++i) views.terms(i, j) = views.queries(j).terms[i];
    }
  }

  /// Returns the share of the pairs that are hits.
  double filter(QueryBlock<float> const& block, Range rows, Views const& views, bool most_rows_are_hit) const {
    Index const count = block.places().size();
    float const* const least = block.least_scores();
    for (Index j = 0; j < count; ++j) views.terms(3, j) = views.queries(j).threshold(least[j]);
    Index const hits =
        kernels_.filter({integers_.rows(rows), integers_.terms(rows), views.panels.data(),
                         matrix_of(views.terms).block({0, 4}, {0, round_up(count, kernels_.panel_width)}),
                         matrix_of(views.words), reinterpret_cast<char const*>(train_.row(rows.begin)),
                         most_rows_are_hit ? rows.size() * train_.columns * Index{sizeof(T)} : 0});
    return static_cast<double>(hits) / static_cast<double>(count * rows.size());
  }

  static void add_hits(QueryBlock<float>& block, Range rows, Views const& views) {
    Index const count = block.places().size(), words = ceil_div(rows.size(), simd::rows_per_word);
    for (Index word = words; word < side(views.words, 0); ++word) std::fill_n(&views.words(word, 0), count, 0);
    for (Index first = 0; first < words; first += words_together) {
      simd::KnnHit* hit = views.hits.data();
      for (Index j = 0; j < count; ++j) {
        for (Index word = first; word < first + words_together; word += 2) {
          std::uint64_t bits = views.words(word, j) | std::uint64_t{views.words(word + 1, j)} << simd::rows_per_word;
          for (; bits != 0; bits &= bits - 1) {
            *hit++ = {static_cast<std::uint16_t>(j),
                      static_cast<std::uint16_t>(word * simd::rows_per_word + __builtin_ctzll(bits))};
          }
        }
      }
      block.add_hits(views.hits.data(), hit - views.hits.data());
    }
  }

  static void multiply(QueryBlock<float>& block, Views const& views) {
    Matrix<float const> const rows = block.rows(), queries = block.queries();
    Matrix<float> const products = matrix_of(views.products).block({0, rows.rows}, {0, queries.columns});
    host_gemm<float>({rows, Factor::plain, queries, Factor::plain, products});
    block.screen(products, 0);
  }

  simd::IntegerKernels kernels_ = simd::integer_kernels();
  IntegerRows integers_;
  Matrix<T const> train_;
};

}  // namespace

Entry host_integers() { return Entry::of<HostIntegers>("host_integers", Kernel::simd); }

}  // namespace shardops::knn
