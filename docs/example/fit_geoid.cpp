// Fits a DISCO layer by gradient descent, so that it takes the noise out of a noisy copy of the Earth's geoid.
// Usage: mpiexec -n 3 fit_geoid inputs/data/geoid.h5. It fails unless the loss falls at every step.
#include <hdf5.h>

#include <Kokkos_Core.hpp>
#include <cstdio>
#include <random>
#include <shardops/shardops.hpp>
#include <stdexcept>
#include <vector>

using shardops::Index;
using Field = Kokkos::View<float****, Kokkos::LayoutRight>;
using Weights = Kokkos::View<float***, Kokkos::LayoutRight>;

constexpr Index latitudes = 181, longitudes = 360;

std::vector<float> read_geoid(char const* path) {
  std::vector<float> metres(latitudes * longitudes);
  hsize_t const count = metres.size();
  hid_t const file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT), height = H5Dopen2(file, "height", H5P_DEFAULT);
  if (H5Dread(height, H5T_NATIVE_FLOAT, H5Screate_simple(1, &count, nullptr), H5S_ALL, H5P_DEFAULT, metres.data()) <
      0) {
    throw std::runtime_error("cannot read the geoid");
  }
  H5close();
  return metres;
}

Field own_part(std::vector<float> const& whole, shardops::Range rows) {
  Field part("field", 1, 1, rows.size(), longitudes);
  auto const host = Kokkos::create_mirror_view(part);
  std::copy_n(whole.begin() + rows.begin * longitudes, part.size(), host.data());
  Kokkos::deep_copy(part, host);
  return part;
}

bool fit(shardops::Comm const& comm, std::vector<float> metres) {
  shardops::Range const rows = shardops::even_part(latitudes, comm.size(), comm.rank());
  Field const target = own_part(metres, rows);
  std::mt19937 random(1);
  std::normal_distribution<float> noise(0, 10);
  for (float& height : metres) height += noise(random);
  Field const x = own_part(metres, rows), y = own_part(metres, rows);

  shardops::DiscoFilter filter;
  filter.kernel_shape = {5};
  filter.theta_cutoff = 0.07;
  Index const filters = shardops::filter_count(filter);
  Weights const weight("weight", 1, 1, filters), gradient("gradient", 1, 1, filters);
  shardops::DiscoConvOptions options;
  options.gradients = true;
  std::array<Index, 4> const shard{1, 1, rows.size(), longitudes};
  shardops::Space const space;
  shardops::DiscoConv<float> layer(space, comm, {shard, shard}, filter, weight, /*bias=*/{}, options);
  shardops::DiscoGradients<float> wanted;
  wanted.weight = gradient;

  double previous = HUGE_VAL;
  for (int step = 0; step < 12; ++step) {
    layer.run(space, x, y);
    // The loss is the mean squared error, and y becomes its gradient.
    double loss = 0;
    Kokkos::parallel_reduce(
        Kokkos::RangePolicy<shardops::Space>(space, 0, rows.size() * longitudes),
        KOKKOS_LAMBDA(Index i, double& sum) {
          float const error = y.data()[i] - target.data()[i];
          sum += error * error / (latitudes * longitudes);
          y.data()[i] = 2 * error / (latitudes * longitudes);
        },
        loss);
    comm.sum(&loss, 1);
    if (comm.rank() == 0) std::printf("step %2d: off by %.3f m\n", step, std::sqrt(loss));
    if (!(loss < previous)) return false;
    previous = loss;
    layer.backward(space, x, y, wanted);
    Kokkos::parallel_for(
        Kokkos::RangePolicy<shardops::Space>(space, 0, filters),
        KOKKOS_LAMBDA(Index k) { weight(0, 0, k) -= 1e-4F * gradient(0, 0, k); });
    layer.set_weights(space, weight, {});
  }
  // Better than half the noise.
  return previous < 5 * 5;
}

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  Kokkos::initialize(argc, argv);
  bool has_learnt = false;
  try {
    has_learnt = fit(shardops::Comm(MPI_COMM_WORLD), read_geoid(argc > 1 ? argv[1] : "geoid.h5"));
  } catch (std::exception const& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  Kokkos::finalize();
  MPI_Finalize();
  return has_learnt ? 0 : 1;
}
