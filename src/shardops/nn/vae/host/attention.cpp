// A task takes some queries of one head through all the keys. Its scores never leave the cache.

#include <algorithm>
#include <numeric>

#include "shardops/core/heartbeat.hpp"
#include "shardops/nn/vae/host/host.hpp"
#include "shardops/nn/vae/host/norm_simd.hpp"

namespace shardops::vae {
namespace {

class HostAttention final : public Attention {
 public:
  explicit HostAttention(AttentionProblem const& problem)
      : problem_(problem),
        size_(round_up(problem.head_size, panel_)),
        rows_(rows_in_cache(2 * size_ + 2 * block_keys, 24, 96)) {}

  /// For each head, the keys as [panel of keys][channel][key] and the values as [panel of channels][key][channel].
  Index packed_bytes(Index keys) const override {
    return round_up(problem_.heads * 2 * round_up(keys, panel_) * size_ * Index{sizeof(float)}, 64);
  }
  Index workspace_bytes() const override { return host_workers() * worker_bytes(); }

  void pack(Space const& /*space*/, In<float, 2> qkv, char* packed) const override {
    Index const keys = side(qkv, 0), panels = ceil_div(keys, panel_), width = problem_.heads * problem_.head_size;
    host_for("shardops::vae::pack_keys", problem_.heads * ceil_div(panels, 8), [&](Index task, int /*worker*/) {
      Index const head = task % problem_.heads, first = task / problem_.heads * 8 * panel_;
      float* const to_keys = reinterpret_cast<float*>(packed) + 2 * head * panels * panel_ * size_;
      float* const to_values = to_keys + panels * panel_ * size_;
      for (Index key = first; key < lesser(first + 8 * panel_, panels * panel_); ++key) {
        float const* const from = key < keys ? &qkv(key, width + head * problem_.head_size) : nullptr;
        Index const present = from != nullptr ? problem_.head_size : 0;
        float* const column = to_keys + (key - key % panel_) * size_ + key % panel_;
        for (Index c = 0; c < size_; ++c) column[c * panel_] = c < present ? from[c] : 0;
        for (Index c = 0; c < size_; c += panel_) {
          float* const to = to_values + (c * panels + key) * panel_;
          for (Index i = 0; i < panel_; ++i) to[i] = c + i < present ? from[width + c + i] : 0;
        }
      }
    });
  }

  void attend(Space const& /*space*/, In<float, 2> qkv, char const* packed, Index keys, Out<float, 2> peaks,
              Out<float, 2> totals, Out<float, 2> y, Workspace workspace) const override {
    Index const queries = side(qkv, 0), workers = host_workers();
    Index const blocks =
        greater(ceil_div(queries, rows_), lesser(ceil_div(queries, 12), ceil_div(2 * workers, problem_.heads)));
    host_for("shardops::vae::attention", problem_.heads * blocks, [&](Index task, int worker) {
      Index const head = task / blocks, first_channel = head * problem_.head_size;
      Range const own = even_part(queries, blocks, task % blocks);
      Workspace memory = workspace.part(worker, worker_bytes());
      Rows const rows = take_rows(memory, own.size());
      float const scale = score_scale(problem_);
      for (Index row = 0; row < own.size(); ++row) {
        Index const query = own.begin + row;
        for_each_channel(own.size(), row, [&](Index c, Index place) {
          rows.queries[place] = c < problem_.head_size ? scale * qkv(query, first_channel + c) : 0;
          rows.sums[place] = c < problem_.head_size ? y(query, first_channel + c) : 0;
        });
        std::fill_n(rows.peaks + row * lanes_, lanes_, peaks(query, head));
        std::fill_n(rows.totals + row * lanes_, lanes_, 0.0F);
        rows.totals[row * lanes_] = totals(query, head);
      }
      take_keys(rows, own.size(), reinterpret_cast<float const*>(packed) + 2 * head * round_up(keys, panel_) * size_,
                keys);
      for (Index row = 0; row < own.size(); ++row) {
        Index const query = own.begin + row;
        for_each_channel(own.size(), row, [&](Index c, Index place) {
          if (c < problem_.head_size) y(query, first_channel + c) = rows.sums[place];
        });
        peaks(query, head) = rows.peaks[row * lanes_];
        totals(query, head) = std::accumulate(rows.totals + row * lanes_, rows.totals + (row + 1) * lanes_, 0.0F);
      }
    });
  }

 private:
  static constexpr Index block_keys = 256;

  /// Each is [vector][row][lane].
  struct Rows {
    float *queries, *sums, *scores, *product, *peaks, *totals, *fades;
  };

  Rows take_rows(Workspace& workspace, Index rows) const {
    auto const take = [&](Index width) { return workspace.take<float>(rows, width).data(); };
    return {take(size_), take(size_), take(block_keys), take(panel_), take(lanes_), take(lanes_), take(lanes_)};
  }

  Index worker_bytes() const {
    return round_up(Workspace::bytes_for([&](Workspace& workspace) { take_rows(workspace, rows_); }), 64);
  }

  template <class Use>
  void for_each_channel(Index rows, Index row, Use const& use) const {
    for (Index c = 0; c < size_; c += lanes_) {
      for (Index lane = 0; lane < lanes_; ++lane) use(c + lane, c * rows + row * lanes_ + lane);
    }
  }

  void take_keys(Rows const& rows, Index count, float const* head, Index keys) const {
    auto const product = simd::winograd_kernels<float>().multiply;
    Index const padded = round_up(keys, panel_);
    for (Index first = 0; first < keys; first += block_keys) {
      Index const some = lesser(block_keys, keys - first);
      for (Index key = 0; key < some; key += panel_) {
        product({rows.queries,
                 head + (first + key) * size_,
                 rows.scores + key * count,
                 count,
                 size_ / lanes_,
                 simd::panel_vectors,
                 {}});
      }
      simd::weigh_scores({rows.scores, count, some, rows.peaks, rows.totals, rows.fades});
      for (Index c = 0; c < size_; c += panel_) {
        product({rows.scores,
                 head + padded * (size_ + c) + first * panel_,
                 rows.product,
                 count,
                 ceil_div(some, lanes_),
                 simd::panel_vectors,
                 {}});
        simd::fade_and_add(rows.sums + c * count, rows.product, rows.fades, simd::panel_vectors, count);
      }
      heartbeat();
    }
  }

  AttentionProblem problem_;
  Index lanes_ = float_lanes();
  Index panel_ = simd::panel_vectors * lanes_;
  /// Of a head, padded.
  Index size_;
  /// The most queries of a task.
  Index rows_;
};

}  // namespace

std::unique_ptr<Attention> host_attention(Kernels const& /*kernels*/, AttentionProblem const& problem) {
  return std::make_unique<HostAttention>(problem);
}

}  // namespace shardops::vae
