#include <algorithm>

#include "shardops/nn/vae/host/host.hpp"
#include "shardops/nn/vae/host/norm_simd.hpp"

namespace shardops::vae {
namespace {

/// The host's convolutions fold, so nothing is enlarged here.
void stage_on_host(Space const& /*space*/, Staging const& staging, Workspace /*workspace*/) {
  NormOperands const& given = staging.norm;
  Canvas const& to = staging.to;
  Index const channels = to.channels, height = side(staging.x, 0), width = side(staging.x, 1);
  simd::PositionNorm const norm{given.kind,   given.then_silu, channels,           given.groups,
                                given.length, given.eps,       given.scale.data(), given.shift.data()};
  Index const pieces = ceil_div(width * channels, 1 << 15);
  host_for("shardops::vae::stage", to.rows * pieces, [&](Index task, int /*worker*/) {
    Index const row = task / pieces - staging.border;
    Range const own = even_part(width, pieces, task % pieces);
    float* const line = reinterpret_cast<float*>(to.data + task / pieces * to.row_bytes()) + staging.border * channels;
    float const* const from = staging.x.data() + (clamped<Index>(row, 0, height - 1) * width + own.begin) * channels;
    if (!staging.replicates && !Range{0, height}.contains(row)) {
      std::fill(line + own.begin * channels, line + own.end * channels, 0.0F);
    } else if (norm.kind == NormKind::none) {
      std::copy_n(from, own.size() * channels, line + own.begin * channels);
    } else {
      simd::normalize_positions(norm, from, line + own.begin * channels, own.size());
    }
    auto const pad = [&](Range columns, Index nearest) {
      for (Index column = columns.begin; own.contains(nearest) && column < columns.end; ++column) {
        staging.replicates ? std::copy_n(line + nearest * channels, channels, line + column * channels)
                           : std::fill_n(line + column * channels, channels, 0.0F);
      }
    };
    pad({-staging.border, 0}, 0);
    pad({width, to.columns - staging.border}, width - 1);
  });
}

void find_moments_on_host(Space const& /*space*/, In<float, 2> x, Out<double, 3> moments) {
  host_for("shardops::vae::moments", side(moments, 0), [&](Index part, int /*worker*/) {
    Range const own = even_part(side(x, 0), side(moments, 0), part);
    std::fill_n(&moments(part, 0, 0), 2 * side(x, 1), 0.0);
    simd::add_moments(&x(own.begin, 0), own.size(), side(x, 1), &moments(part, 0, 0));
  });
}

std::unique_ptr<Convolution> host_convolution(Kernels const& kernels, ConvProblem const& problem) {
  return problem.side == 1 ? host_linear(kernels, problem) : host_winograd(kernels, problem);
}

}  // namespace

Kernels host_kernels(Settings const& settings) {
  return {settings,
          greater<Index>(float_lanes(), 8),
          Element::float32,
          64,
          0,
          stage_on_host,
          find_moments_on_host,
          host_convolution,
          host_attention};
}

}  // namespace shardops::vae
