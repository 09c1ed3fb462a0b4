#include <algorithm>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/nn/vae/passes/pass.hpp"

namespace shardops::vae {

/// Where one of `count` places lies among `trained`, as PyTorch interpolates.
struct Between {
  KOKKOS_FUNCTION Between(Index place, Index count, Index trained) {
    double const at = greater(
        (static_cast<double>(place) + 0.5) * static_cast<double>(trained) / static_cast<double>(count) - 0.5, 0.0);
    ends[0] = static_cast<Index>(at);
    ends[1] = lesser(ends[0] + 1, trained - 1);
    shares[1] = static_cast<float>(at - static_cast<double>(ends[0]));
    shares[0] = 1 - shares[1];
  }

  Index ends[2];
  float shares[2];
};

/// x has the rows from `first_row` on, of `height`.
inline void add_positions(Space const& space, In<float, 4> x, In<float, 4> table, Index first_row, Index height,
                          Out<float, 4> y) {
  Index const run = memory_is_host ? side(y, 3) : 1;
  for_each(
      space, "shardops::vae::add_positions", grid(side(y, 0), side(y, 1), side(y, 2), side(y, 3) / run),
      KOKKOS_LAMBDA(Index t, Index h, Index w, Index piece) {
        Between const frame(t, side(y, 0), side(table, 0)), row(first_row + h, height, side(table, 1));
        Between const column(w, side(y, 2), side(table, 2));
        for (Index c = piece * run; c < (piece + 1) * run; ++c) y(t, h, w, c) = x(t, h, w, c);
        for (int corner = 0; corner < 8; ++corner) {
          int const i = corner / 4, j = corner / 2 % 2, k = corner % 2;
          float const share = frame.shares[i] * row.shares[j] * column.shares[k];
          for (Index c = piece * run; c < (piece + 1) * run; ++c)
            y(t, h, w, c) += share * table(frame.ends[i], row.ends[j], column.ends[k], c);
        }
      });
}

namespace {

class EmbedPass final : public Pass {
 public:
  EmbedPass(Site const& site, Embed embedding) : site_(site), embedding_(std::move(embedding)) {}

  KernelMemory memory() const override { return {static_cast<double>(rows() * channels()) * sizeof(float), 0}; }

  /// The first row of the table is the class token's, and gets the token itself too.
  void prepare(Space const& space) override {
    std::vector<float> const stored = site_.read(embedding_.table), token = site_.read(embedding_.class_token);
    std::vector<float> table(rows() * channels());
    for (Index row = 0; row < rows(); ++row)
      std::copy_n(&stored[row * site_.x.channels], site_.x.channels, &table[row * channels()]);
    std::transform(token.begin(), token.end(), table.begin(), table.begin(), std::plus<>());
    table_ = to_device(space, "shardops::vae::positions", table);
  }

  void run(Call const& call) const override {
    auto const [frames, height, width] = embedding_.sides;
    add_positions(call.space, call.x.frames, view_of(table_.data() + channels(), frames, height, width, channels()),
                  call.slab.rows().begin, call.slab.height, call.y.frames);
    copy_bytes(call.space, call.y.frames.data() + call.y.frames.size(), table_.data(),
               static_cast<Index>((call.y.positions.size() - call.y.frames.size()) * sizeof(float)));
  }

 private:
  Index rows() const { return 1 + embedding_.sides[0] * embedding_.sides[1] * embedding_.sides[2]; }
  Index channels() const { return site_.kernels.padded(site_.x.channels); }

  Site site_;
  Embed embedding_;
  Buffer<float> table_;
};

}  // namespace

std::unique_ptr<Pass> make_pass(Site const& site, Embed const& embedding) {
  return std::make_unique<EmbedPass>(site, embedding);
}

}  // namespace shardops::vae
