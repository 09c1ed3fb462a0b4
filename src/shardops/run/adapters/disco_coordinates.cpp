#include "shardops/run/adapters/disco_coordinates.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "shardops/core/error.hpp"
#include "shardops/ops/disco/plan/grid.hpp"

namespace shardops::run {
namespace {

constexpr int height_axis = 2;
constexpr int width_axis = 3;

/// The first longitude that is not on an even circle eastward, or none. Whole turns do not count.
std::optional<std::size_t> first_uneven(std::vector<double> const& longitudes) {
  double const step = 360 / static_cast<double>(longitudes.size());
  for (std::size_t w = 0; w < longitudes.size(); ++w) {
    double const error = std::remainder(longitudes[w] - longitudes[0] - static_cast<double>(w) * step, 360);
    if (std::fabs(error) > io::coordinate_tolerance * step) return w;
  }
  return std::nullopt;
}

bool fall(std::vector<double> const& longitudes) {
  double eastward = 0;
  for (std::size_t w = 1; w < longitudes.size(); ++w)
    eastward += std::remainder(longitudes[w] - longitudes[w - 1], 360);
  return eastward < 0 && first_uneven(longitudes);
}

/// The furthest that a latitude is from the grid's, in degrees.
double distance_from(DiscoGrid grid, std::vector<double> const& latitudes) {
  auto const theta = disco::colatitudes(grid, static_cast<Index>(latitudes.size()));
  double distance = 0;
  for (std::size_t h = 0; h < theta.size(); ++h) {
    distance = std::fmax(distance, std::fabs(90 - theta[h] * 180 / disco::pi - latitudes[h]));
  }
  return distance;
}

std::vector<std::string> check_latitudes(std::vector<double> const& latitudes, DiscoGrid grid_in,
                                         std::vector<std::string> const& grids, bool is_from_step) {
  if (latitudes.size() < 2) return {};
  double const step = 180 / static_cast<double>(latitudes.size() - 1);
  double const distance = distance_from(grid_in, latitudes);
  if (distance <= io::coordinate_tolerance * step) return {};
  std::vector<std::string> fitting;
  for (std::size_t i = 0; i < grids.size(); ++i) {
    if (distance_from(static_cast<DiscoGrid>(i), latitudes) <= io::coordinate_tolerance * step)
      fitting.push_back(grids[i]);
  }
  std::string const message = fmt::format(
      "the latitudes of x, from {:g} to {:g}, are up to {:.3g} degrees from those of grid_in = \"{}\", which is "
      "{:.0f}% "
      "of a step: {}",
      latitudes.front(), latitudes.back(), distance, grids[static_cast<std::size_t>(grid_in)], 100 * distance / step,
      fitting.empty() ? "no grid fits them, so regrid the field to a global one, or give psi"
                      : fmt::format("they fit grid_in = \"{}\"", fmt::join(fitting, "\" or \"")));
  // Exactly one step off, as without one pole, stays a warning whichever way the file's numbers were rounded.
  if (distance > step + 1e-5 && !is_from_step) throw InputError("x", message);
  return {message};
}

io::Scale angle_scale(io::Coordinate const& angle, char const* name, char const* standard_name, char const* units) {
  io::Scale scale{angle.axis, name};
  scale.numbers.assign(angle.degrees.begin(), angle.degrees.end());
  scale.attributes = {{"standard_name", standard_name}, {"units", units}};
  return scale;
}

}  // namespace

void require_north_first_and_eastward(io::Coordinates const& x, bool builds_psi) {
  auto const require_axis = [](io::Coordinate const& coordinate, char const* name, int axis) {
    if (coordinate.axis < 0 || coordinate.axis == axis) return;
    throw InputError("x", fmt::format("x is [B, C, H, W] with its {} on {}, where disco_conv needs them on {}: reorder "
                                      "the axes with permute, so that they end in latitude and longitude",
                                      name, "BCHW"[coordinate.axis], "BCHW"[axis]));
  };
  auto const backwards = [](char const* fault, int axis) {
    return InputError("x", fmt::format("{}: reverse that axis with flip, as in x = {{ file = ..., dataset = ..., "
                                       "flip = [{}] }}",
                                       fault, axis - 4));
  };
  if (builds_psi) {
    require_axis(x.latitude, "latitudes", height_axis);
    require_axis(x.longitude, "longitudes", width_axis);
  }
  if (x.latitude.axis == height_axis && x.latitude.degrees.front() < x.latitude.degrees.back()) {
    throw backwards("the latitudes of x rise from the south, but disco_conv needs north first", height_axis);
  }
  if (builds_psi && fall(x.longitude.degrees)) {
    throw backwards("the longitudes of x fall, but disco_conv needs them to go east", width_axis);
  }
}

std::vector<std::string> check_grid(io::Coordinates const& x, DiscoGrid grid_in, std::vector<std::string> const& grids,
                                    bool is_from_step) {
  auto warnings = check_latitudes(x.latitude.degrees, grid_in, grids, is_from_step);
  auto const& longitudes = x.longitude.degrees;
  if (auto const w = first_uneven(longitudes)) {
    double const step = 360 / static_cast<double>(longitudes.size());
    throw InputError(
        "x", fmt::format("the {} longitudes of x, from {:g} to {:g}, do not go round the globe in steps of "
                         "{:g} degrees, as number {} is {:g}: drop a repeated meridian, regrid the field, or give psi",
                         longitudes.size(), longitudes.front(), longitudes.back(), step, *w, longitudes[*w]));
  }
  return warnings;
}

void label_output(Port& y, io::Coordinates const& x, std::vector<double> const& latitudes) {
  io::Scale samples{0, "sample"};
  for (io::Scale const& scale : x.scales) {
    if (scale.axis == 0) samples = scale;
  }
  for (char const* const taken : {"y", "channel", "lat", "lon"}) {
    if (samples.name == taken) samples.name = "sample";
  }
  bool const has_first = x.longitude.axis == width_axis && std::isfinite(x.longitude.degrees.front());
  io::Coordinate longitude{width_axis,
                           std::vector<double>(y.shape[width_axis], has_first ? x.longitude.degrees[0] : 0)};
  for (std::size_t w = 0; w < longitude.degrees.size(); ++w)
    longitude.degrees[w] += 360 * static_cast<double>(w) / static_cast<double>(longitude.degrees.size());
  io::Coordinate const latitude{latitudes.empty() ? -1 : height_axis, latitudes};
  y.coordinates = {latitude, longitude, {samples}};
  if (latitudes.empty()) return;
  y.annotations.scales = {samples,
                          {1, "channel"},
                          angle_scale(latitude, "lat", "latitude", "degrees_north"),
                          angle_scale(longitude, "lon", "longitude", "degrees_east")};
}

void warn_of_default_cutoff(DiscoFilter const& filter, bool transpose, Index height, Index out_height,
                            std::vector<std::string>& warnings) {
  if (filter.theta_cutoff || (transpose ? filter.grid_in : filter.grid_out) == DiscoGrid::equiangular) return;
  Index const gaps = (transpose ? height : out_height) - 1;
  warnings.push_back(fmt::format(
      "theta_cutoff defaults to the largest gap between the latitudes of {0}, but torch-harmonics 0.9.2 takes "
      "pi / {1} = {2:.3g} on every grid: for weights trained with that default, set theta_cutoff = {2}",
      transpose ? "grid_in" : "grid_out", gaps, disco::pi / static_cast<double>(gaps)));
}

}  // namespace shardops::run
