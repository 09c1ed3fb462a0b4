#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include "shardops/ops/disco/plan/model.hpp"

namespace shardops::disco {

/// A job's ranks as meshes of neighbours, each of which takes some whole samples. Meshes never talk to each other.
/// Both ranks and samples are split evenly among them, so the first meshes may have one more of either.
class SampleSplit {
 public:
  /// What one rank does.
  struct Share {
    Range samples;
    int polar_ranks;
    int azimuth_ranks;
    /// Its place in the mesh.
    int polar;
    int azimuth;
  };

  /// `mesh` is the [polar, azimuth] ranks of every mesh, if that is not left to choose. Throws InputError.
  SampleSplit(Sparsity const& sparsity, int ranks, std::optional<std::array<Index, 2>> const& mesh, Element operand,
              DiscoConvOptions const& options);

  Share share(int rank) const;
  Cost cost(int rank) const;
  /// "8 sample x 2 polar x 1 azimuth", for one.
  std::string describe() const;

 private:
  struct Model {
    int polar_ranks;
    Prediction prediction;
  };

  Index batch_;
  int ranks_;
  int meshes_ = 1;
  /// By a mesh's samples and ranks.
  std::map<std::pair<Index, int>, Model> models_;
};

}  // namespace shardops::disco
