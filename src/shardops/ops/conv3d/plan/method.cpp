#include "shardops/ops/conv3d/plan/method.hpp"

#include <fmt/core.h>

#include "shardops/ops/conv3d/device/team.hpp"

namespace shardops::conv3d {
namespace {

double bytes_of(Index count, Element element) { return static_cast<double>(count * size_of(element)); }

Method host_method(Geometry const& geometry, Extent const& extent, Element operand, Conv3dOptions const& options) {
  Host const host(operand, options.workspace_bytes / 2);
  Method method;
  method.direct = choose_direct_blocks(geometry, extent, host);
  method.plan_bytes = bytes_of(geometry.weights(), real_of(operand));
  method.scratch_bytes = checked_product(method.direct.worker_bytes, host.workers);
  if (options.algorithm == Conv3dAlgorithm::direct || !geometry.suits_winograd()) return method;
  method.winograd = choose_winograd_blocks(geometry, extent, host, method.direct.worker_bytes);
  Index const scratch = method.winograd.scratch_bytes(host.workers);
  bool const pays = method.winograd.cycles < method.direct.cycles && static_cast<double>(scratch) <= host.scratch_bytes;
  if (options.algorithm == Conv3dAlgorithm::automatic && !pays) return method;
  method.form = Form::host_winograd;
  method.plan_bytes += method.winograd.weight_bytes;
  method.scratch_bytes = scratch;
  return method;
}

Form team_form(Geometry const& geometry, Element operand, Conv3dAlgorithm algorithm) {
  // Winograd's points are float32, which would take bfloat16 off the tensor cores.
  bool const pays =
      geometry.suits_winograd() && lesser(geometry.inputs, geometry.outputs) >= 32 && operand != Element::bfloat16;
  if (algorithm == Conv3dAlgorithm::winograd || (algorithm == Conv3dAlgorithm::automatic && pays)) {
    return Form::team_winograd;
  }
  return geometry.outputs <= 2 ? Form::team_stencil : Form::team_unfolded;
}

Method team_method(Geometry const& geometry, Extent const& extent, Element operand, Conv3dOptions const& options) {
  Method method;
  method.form = team_form(geometry, operand, options.algorithm);
  method.plan_bytes = bytes_of(geometry.weights(), operand);
  if (method.form == Form::team_winograd)
    method.plan_bytes += bytes_of(geometry.weights() / 9 * tile_points, real_of(operand));
  // The stencil needs no scratch, but the same pieces keep its launches short.
  auto const bytes = method.form == Form::team_winograd ? team_winograd_bytes : team_unfolded_bytes;
  method.team_extent = shrink(extent, [&](Extent const& piece) {
    return 2 * bytes(geometry, piece, operand) <= static_cast<double>(options.workspace_bytes);
  });
  if (method.form != Form::team_stencil) {
    method.scratch_bytes = static_cast<Index>(lesser(bytes(geometry, method.team_extent, operand), 0x1p62));
  }
  return method;
}

}  // namespace

std::string Method::name() const {
  switch (form) {
    case Form::host_direct:
      return "direct, implicit GEMM (simd)";
    case Form::host_winograd:
      return fmt::format("winograd F({}x4x4, 3x3x3) (simd)", winograd.tile_frames);
    case Form::team_stencil:
      return "direct, stencil (team)";
    case Form::team_unfolded:
      return "direct, blocked GEMM (team)";
    default:
      return "winograd F(1x4x4, 3x3x3) (team)";
  }
}

Method choose_method(Geometry const& geometry, Extent const& extent, Element operand, Conv3dOptions const& options) {
  Method method = resolve(options.kernel) == Kernel::simd ? host_method(geometry, extent, operand, options)
                                                          : team_method(geometry, extent, operand, options);
  method.plan_bytes += bytes_of(geometry.groups * geometry.outputs, real_of(operand));
  return method;
}

}  // namespace shardops::conv3d
