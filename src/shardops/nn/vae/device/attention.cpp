// For a block of queries and a block of keys: a GEMM for the scores of all heads, a softmax, and a GEMM with the
// values.

#include "shardops/exec/team_reduce.hpp"
#include "shardops/nn/vae/device/device.hpp"

namespace shardops::vae {

/// `to` [head, position, channel] gets the heads from `first_channel` on, and zeros beyond their sides.
template <class T>
void split_heads(Space const& space, In<float, 2> qkv, Index first_channel, Index head_size, Out<T, 3> to) {
  for_each(
      space, "shardops::vae::split_heads", grid_of(to), KOKKOS_LAMBDA(Index head, Index position, Index c) {
        bool const is_real = position < side(qkv, 0) && c < head_size;
        to(head, position, c) = static_cast<T>(is_real ? qkv(position, first_channel + head * head_size + c) : 0.0F);
      });
}

/// All are [head, query, ...].
template <class T>
struct ScoreViews {
  Out<T, 3> queries;
  Out<float, 3> scores;
  Out<T, 3> weights;
  Out<float, 3> product;
  /// What earlier sums must now be multiplied by.
  Out<float, 2> fades;
};

template <class T>
void weigh_on_device(Space const& space, ScoreViews<T> const& block, Index keys, Out<float, 2> peaks,
                     Out<float, 2> totals) {
  for_each_team(
      space, "shardops::vae::softmax", grid_of(block.fades), 128, 0,
      KOKKOS_LAMBDA(Team const& team, Index head, Index query) {
        float const before = peaks(query, head);
        float const peak = greater(
            before, team_max<float>(team, {0, keys}, [&](Index key) { return block.scores(head, query, key); }));
        auto const total = team_sum<float>(team, {0, side(block.weights, 2)}, [&](Index key) {
          auto const weight = static_cast<T>(key < keys ? exp2f(block.scores(head, query, key) - peak) : 0.0F);
          block.weights(head, query, key) = weight;
          return static_cast<float>(weight);
        });
        if (team.team_rank() != 0) return;
        block.fades(head, query) = exp2f(before - peak);
        totals(query, head) = totals(query, head) * block.fades(head, query) + total;
        peaks(query, head) = peak;
      });
}

inline void join_heads(Space const& space, In<float, 3> product, In<float, 2> fades, Index head_size, Out<float, 2> y) {
  for_each(
      space, "shardops::vae::join_heads", grid(side(y, 0), side(fades, 0), head_size),
      KOKKOS_LAMBDA(Index query, Index head, Index c) {
        y(query, head * head_size + c) = y(query, head * head_size + c) * fades(head, query) + product(head, query, c);
      });
}

template <class T>
class DeviceAttention final : public Attention {
 public:
  DeviceAttention(Kernels const& kernels, AttentionProblem const& problem)
      : settings_(kernels.settings), problem_(problem), size_(round_up(problem.head_size, unit)) {
    Index const scores = lesser<Index>(settings_.workspace_bytes / 8, 1 << 24) / problem.heads;
    keys_ = lesser<Index>(round_up(problem.positions, unit), scores < 1 << 20 ? 512 : 2048);
    queries_ = clamped<Index>(scores / keys_, 1, problem.positions);
  }

  /// [keys or values, head, key, channel]
  Index packed_bytes(Index keys) const override {
    return round_up(2 * problem_.heads * round_up(keys, unit) * size_ * Index{sizeof(T)}, 64);
  }
  Index workspace_bytes() const override {
    return Workspace::bytes_for([&](Workspace& workspace) { take_block(workspace, queries_, keys_); });
  }

  void pack(Space const& space, In<float, 2> qkv, char* packed) const override {
    split_heads<T>(space, qkv, problem_.heads * problem_.head_size, problem_.head_size,
                   view_of(reinterpret_cast<T*>(packed), 2 * problem_.heads, round_up(side(qkv, 0), unit), size_));
  }

  void attend(Space const& space, In<float, 2> qkv, char const* packed, Index keys, Out<float, 2> peaks,
              Out<float, 2> totals, Out<float, 2> y, Workspace workspace) const override {
    Index const heads = problem_.heads, head_stride = round_up(keys, unit) * size_;
    for (Index first = 0; first < side(qkv, 0); first += queries_) {
      Index const rows = lesser(queries_, side(qkv, 0) - first);
      auto const own = [&](auto const& all) { return view_of(all.data() + first * side(all, 1), rows, side(all, 1)); };
      for (Index key = 0; key < keys; key += keys_) {
        Index const some = lesser(keys_, keys - key), columns = round_up(some, unit);
        Workspace memory = workspace;
        ScoreViews<T> const block = take_block(memory, rows, columns);
        T const* const from = reinterpret_cast<T const*>(packed) + key * size_;
        if (key == 0) split_heads<T>(space, own(qkv), 0, problem_.head_size, block.queries);
        multiply_as_set<T>(space, settings_,
                           {{block.queries.data(), rows, size_},
                            Factor::plain,
                            {from, columns, size_},
                            Factor::transposed,
                            {block.scores.data(), rows, columns},
                            score_scale(problem_)},
                           {heads, rows * size_, head_stride, rows * columns});
        weigh_on_device<T>(space, block, some, own(peaks), own(totals));
        multiply_as_set<T>(space, settings_,
                           {{block.weights.data(), rows, columns},
                            Factor::plain,
                            {from + heads * head_stride, columns, size_},
                            Factor::plain,
                            {block.product.data(), rows, size_}},
                           {heads, rows * columns, head_stride, rows * size_});
        join_heads(space, block.product, block.fades, problem_.head_size, own(y));
      }
    }
  }

 private:
  /// Tensor cores want rows that begin at multiples of 16 bytes.
  static constexpr Index unit = 8;

  ScoreViews<T> take_block(Workspace& workspace, Index rows, Index columns) const {
    Index const heads = problem_.heads;
    return {workspace.take<T>(heads, rows, size_), workspace.take<float>(heads, rows, columns),
            workspace.take<T>(heads, rows, columns), workspace.take<float>(heads, rows, size_),
            workspace.take<float>(heads, rows)};
  }

  Settings settings_;
  AttentionProblem problem_;
  /// Of a head, padded.
  Index size_;
  /// Of a block.
  Index keys_ = 0, queries_ = 0;
};

std::unique_ptr<Attention> device_attention(Kernels const& kernels, AttentionProblem const& problem) {
  return visit_operand(kernels.settings.operand, [&](auto value) -> std::unique_ptr<Attention> {
    return std::make_unique<DeviceAttention<decltype(value)>>(kernels, problem);
  });
}

}  // namespace shardops::vae
