#include "shardops/nn/vae/passes/normalizer.hpp"

#include "shardops/exec/team_reduce.hpp"

namespace shardops::vae {

inline void add_up_groups(Space const& space, In<double, 3> moments, Index length, Out<double, 2> sums) {
  for_each_team(
      space, "shardops::vae::add_up_groups", grid_of(sums), 256, 0,
      KOKKOS_LAMBDA(Team const& team, Index group, Index power) {
        auto const sum = team_sum<double>(team, {0, side(moments, 0)}, [&](Index part) {
          double share = 0;
          for (Index c = 0; c < length; ++c) share += moments(part, group * length + c, power);
          return share;
        });
        if (team.team_rank() == 0) sums(group, power) = sum;
      });
}

/// From the sums of `count` values in each group.
inline void find_affine(Space const& space, In<double, 2> sums, double count, double eps, NormOperands const& given,
                        Out<float, 2> affine) {
  for_each(
      space, "shardops::vae::find_affine", side(affine, 1), KOKKOS_LAMBDA(Index c) {
        Index const group = lesser(c / given.length, given.groups - 1);
        double const mean = sums(group, 0) / count;
        double const scale = given.scale(c) / sqrt(greater(sums(group, 1) / count - mean * mean, 0.0) + eps);
        affine(0, c) = static_cast<float>(scale);
        affine(1, c) = static_cast<float>(given.shift(c) - mean * scale);
      });
}

KernelMemory Normalizer::memory(Index staged_positions) const {
  if (norm_.kind == NormKind::none) return {};
  auto const pair_bytes = static_cast<double>(2 * channels() * Index{sizeof(float)});
  if (norm_.kind != NormKind::group)
    return {pair_bytes, staged_positions * norm_.groups * site_.kernels.bytes_per_norm};
  return {2 * pair_bytes + static_cast<double>(2 * norm_.groups * Index{sizeof(double)}) +
              rank_sum_cost(2 * norm_.groups, site_.largest.ranks.size(), 0, Element::float64).workspace_bytes,
          parts(site_.largest) * channels() * 2 * Index{sizeof(double)}};
}

double Normalizer::sent_bytes(Slab const& slab) const {
  if (norm_.kind != NormKind::group) return 0;
  return rank_sum_cost(2 * norm_.groups, slab.ranks.size(), slab.place(), Element::float64).sent_bytes;
}

void Normalizer::prepare(Space const& space) {
  if (norm_.kind == NormKind::none) return;
  auto const upload = [&](std::string const& name, float otherwise) {
    return site_.upload(space, name.empty() ? std::vector<float>(site_.x.channels, otherwise) : site_.read(name));
  };
  weight_ = upload(norm_.weight, 1);
  bias_ = upload(norm_.bias, 0);
  if (norm_.kind != NormKind::group) return;
  affine_ = Buffer<float>("shardops::vae::affine", 2 * channels());
  sums_ = Buffer<double>("shardops::vae::norm_sums", 2 * norm_.groups);
  rank_sum_.emplace(sums_.size(), site_.largest.ranks.size());
}

NormOperands Normalizer::measure(Call const& call) const {
  NormOperands operands{
      norm_.kind,       norm_.then_silu, norm_.groups, site_.x.channels / norm_.groups, static_cast<float>(norm_.eps),
      view_of(weight_), view_of(bias_)};
  if (norm_.kind != NormKind::group) return operands;
  Slab const& slab = call.slab;
  auto const moments = Workspace(call.workspace).take<double>(parts(slab), channels(), 2);
  site_.kernels.find_moments(call.space, call.x.positions, moments);
  add_up_groups(call.space, moments, operands.length, view_of(sums_, norm_.groups, 2));
  if (slab.ranks.size() > 1) rank_sum_->run(call.space, *call.comm, slab.ranks, view_of(sums_));
  Index const count = slab.positions(site_.x) / slab.rows().size() * slab.height * operands.length;
  find_affine(call.space, view_of(sums_, norm_.groups, 2), static_cast<double>(count), norm_.eps, operands,
              view_of(affine_, 2, channels()));
  operands.scale = view_of(affine_.data(), channels());
  operands.shift = view_of(affine_.data() + channels(), channels());
  return operands;
}

namespace {

class NormPass final : public Pass {
 public:
  NormPass(Site const& site, Norm const& norm) : site_(site), normalizer_(site, norm) {}

  KernelMemory memory() const override { return normalizer_.memory(site_.largest.positions(site_.x)); }
  double sent_bytes(Slab const& slab) const override { return normalizer_.sent_bytes(slab); }
  void prepare(Space const& space) override { normalizer_.prepare(space); }

  void run(Call const& call) const override {
    Index const positions = side(call.y.positions, 0), channels = side(call.y.positions, 1);
    Canvas const y{reinterpret_cast<char*>(call.y.positions.data()), Element::float32, 1, positions, channels};
    site_.kernels.stage(call.space, {reshaped(call.x.positions, 1, positions, channels), normalizer_.measure(call), y},
                        call.workspace);
  }

 private:
  Site site_;
  Normalizer normalizer_;
};

}  // namespace

std::unique_ptr<Pass> make_pass(Site const& site, Normalize const& normalize) {
  return std::make_unique<NormPass>(site, normalize.norm);
}

}  // namespace shardops::vae
