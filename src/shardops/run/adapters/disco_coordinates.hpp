#pragma once

// Whether the grid that a disco_conv step assumes is the one that its field's file describes, and its output's.

#include <string>
#include <vector>

#include "shardops/io/coordinates.hpp"
#include "shardops/ops/disco/options.hpp"
#include "shardops/run/adapter.hpp"

namespace shardops::run {

/// Throws InputError for what `permute` or `flip` would cure, in an x of four axes. A given psi may be for any grid,
/// so then only rising latitudes are refused.
void require_north_first_and_eastward(io::Coordinates const& x, bool builds_psi);

/// Throws InputError unless x covers the globe, and returns warnings. `grids` names each DiscoGrid, in order.
/// The output of an earlier step does cover it, and so at worst draws a warning.
std::vector<std::string> check_grid(io::Coordinates const& x, DiscoGrid grid_in, std::vector<std::string> const& grids,
                                    bool is_from_step);

/// Gives y the sample coordinate of x, and longitudes from its first. Only with `latitudes`, which a given psi does
/// not tell, do they go into the file. Later steps get them either way.
void label_output(Port& y, io::Coordinates const& x, std::vector<double> const& latitudes);

/// Adds one if the filter's default cutoff is not that of torch-harmonics.
void warn_of_default_cutoff(DiscoFilter const& filter, bool transpose, Index height, Index out_height,
                            std::vector<std::string>& warnings);

}  // namespace shardops::run
