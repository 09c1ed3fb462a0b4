#include "shardops/exec/conv/vendor_conv.hpp"
#include "shardops/exec/quad.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/nn/vae/device/device.hpp"

namespace shardops::vae {

/// Of one group of a position's channels.
struct Standardizer {
  float mean, factor;
};

inline void find_standardizers(Space const& space, In<float, 3> x, NormOperands const& norm,
                               Out<Standardizer, 3> found) {
  NormKind const kind = norm.kind;
  Index const length = norm.length;
  float const eps = norm.eps;
  for_each(
      space, "shardops::vae::standardizers", grid_of(found), KOKKOS_LAMBDA(Index h, Index w, Index group) {
        auto const count = static_cast<float>(length);
        float sum = 0, squares = 0;
        for (Index c = 0; kind != NormKind::rms && c < length; ++c) sum += x(h, w, group * length + c);
        float const mean = sum / count;
        for (Index c = 0; c < length; ++c) {
          float const distance = x(h, w, group * length + c) - mean;
          squares += distance * distance;
        }
        found(h, w, group) = {mean, norm_factor(kind, squares, count, eps)};
      });
}

template <class T>
void fill_canvas(Space const& space, Staging const& staging, In<Standardizer, 3> standardizers) {
  Canvas const& canvas = staging.to;
  auto const to = view_of(reinterpret_cast<Quad<T>*>(canvas.data), canvas.rows, canvas.columns, canvas.channels / 4);
  auto const x = view_of(reinterpret_cast<Quad<float> const*>(staging.x.data()), side(staging.x, 0), side(staging.x, 1),
                         canvas.channels / 4);
  NormOperands const norm = staging.norm;
  Index const border = staging.border, doubles = staging.enlarge == 2 ? 1 : 0;
  bool const replicates = staging.replicates;
  for_each(
      space, "shardops::vae::stage", grid_of(to), KOKKOS_LAMBDA(Index row, Index column, Index quad) {
        Index const near_row = clamped<Index>(row - border, 0, (side(x, 0) << doubles) - 1);
        Index const near_column = clamped<Index>(column - border, 0, (side(x, 1) << doubles) - 1);
        Quad<T> results{};
        if (replicates || (near_row == row - border && near_column == column - border)) {
          Index const h = near_row >> doubles, w = near_column >> doubles;
          Quad<float> const values = x(h, w, quad);
          for (int i = 0; i < 4; ++i) {
            auto const c = static_cast<int>(4 * quad) + i;
            float value = values[i];
            if (is_by_position(norm.kind)) {
              int const group =
                  norm.groups == 1 ? 0 : lesser(c / static_cast<int>(norm.length), static_cast<int>(norm.groups) - 1);
              Standardizer const own = standardizers(h, w, group);
              value = (value - own.mean) * own.factor;
            }
            if (norm.kind != NormKind::none) value = value * norm.scale(c) + norm.shift(c);
            results[i] = static_cast<T>(norm.then_silu ? activated(Activation::silu, value) : value);
          }
        }
        to(row, column, quad) = results;
      });
}

inline void stage_on_device(Space const& space, Staging const& staging, Workspace workspace) {
  Out<Standardizer, 3> standardizers;
  if (is_by_position(staging.norm.kind)) {
    standardizers = workspace.take<Standardizer>(side(staging.x, 0), side(staging.x, 1), staging.norm.groups);
    find_standardizers(space, staging.x, staging.norm, standardizers);
  }
  visit_operand(staging.to.element, [&](auto value) { fill_canvas<decltype(value)>(space, staging, standardizers); });
}

/// A few positions at a time are summed in float32, about the first of them.
inline void find_moments_on_device(Space const& space, In<float, 2> x, Out<double, 3> moments) {
  for_each(
      space, "shardops::vae::moments", grid(side(moments, 0), side(moments, 1)), KOKKOS_LAMBDA(Index part, Index c) {
        Range const own = even_part(side(x, 0), side(moments, 0), part);
        double total = 0, total_squares = 0;
        for (Index first = own.begin; first < own.end; first += 32) {
          Index const end = lesser(first + 32, own.end);
          float const centre = x(first, c);
          float sum = 0, squares = 0;
          for (Index position = first + 1; position < end; ++position) {
            float const distance = x(position, c) - centre;
            sum += distance;
            squares += distance * distance;
          }
          double const plain = sum + static_cast<double>(end - first) * centre;
          total += plain;
          total_squares += squares + centre * (plain + sum);
        }
        moments(part, c, 0) = total;
        moments(part, c, 1) = total_squares;
      });
}

Kernels device_kernels(Settings const& settings) {
  return {settings,
          ConvShape::channel_unit,
          settings.operand,
          2048,
          sizeof(Standardizer),
          stage_on_device,
          find_moments_on_device,
          device_convolution,
          device_attention};
}

}  // namespace shardops::vae
