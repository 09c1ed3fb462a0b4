// Calls each operator on this program's own views and sub-communicator, with inputs whose results are easy to tell.

#include <cmath>
#include <cstdio>
#include <shardops/shardops.hpp>

using shardops::Comm;
using shardops::Index;
using shardops::Space;

template <class Data, class... Sides>
auto filled(float value, Sides... sides) {
  Kokkos::View<Data, Kokkos::LayoutRight> view("example", sides...);
  Kokkos::deep_copy(view, value);
  return view;
}

template <class View>
double first_of(View const& view) {
  return static_cast<double>(shardops::to_host(Space(), view.data(), 1)[0]);
}

bool report(char const* what, double got, double expected) {
  std::printf("%-12s %g (expected %g)\n", what, got, expected);
  return std::abs(got - expected) <= 1e-4 * expected;
}

// Each rank has 4 of the rows. With logits of 0, every pair costs log 2.
bool siglip_loss(Comm const& comm) {
  auto const image = filled<float**>(0.5F, 4, 8);
  auto const text = filled<float**>(0.25F, 4, 8);
  shardops::SiglipLoss<float> plan(comm, 4, 8);
  auto const result = plan.run(Space(), image, text, /*logit_scale=*/10, /*logit_bias=*/-10);
  return report("siglip_loss", result.loss, 4 * comm.size() * std::log(2.0));
}

// Each rank has 5 train rows and one query. The last rank's rows score best.
bool knn(Comm const& comm) {
  shardops::KnnOptions options;
  options.k = 3;
  shardops::Knn<float> plan(comm, filled<float**>(1.0F + static_cast<float>(comm.rank()), 5, 8), options);
  auto const scores = filled<float**>(0, 1, 3);
  auto const ids = filled<Index**>(0, 1, 3);
  plan.run(Space(), filled<float**>(1, 1, 8), scores, ids);
  return report("knn", first_of(scores), 8.0 * comm.size());
}

// Each rank has 6 latitudes. One normalised filter keeps a constant field as it is.
bool disco_conv(Comm const& comm) {
  shardops::DiscoFilter filter;
  filter.kernel_shape = {1};
  shardops::DiscoShards const shards{{1, 1, 6, 16}, {1, 1, 6, 16}};
  shardops::DiscoConv<float> plan(comm, shards, filter, filled<float***>(1, 1, 1, 1), /*bias=*/{});
  auto const y = filled<float****>(0, 1, 1, 6, 16);
  plan.run(Space(), filled<float****>(3, 1, 1, 6, 16), y);
  return report("disco_conv", first_of(y), 3);
}

// Each rank has 2 of the input channels, and gets the sum over all.
bool conv3d(Comm const& comm) {
  shardops::Conv3d<float> plan(comm, shardops::Conv3dPartition::input_channels, {1, 2, 4, 4, 4},
                               filled<float*****>(1, 1, 2, 3, 3, 3), /*bias=*/{});
  auto const y = filled<float*****>(0, 1, 1, 2, 2, 2);
  plan.run(Space(), filled<float*****>(1, 1, 2, 4, 4, 4), y);
  return report("conv3d", first_of(y), 27.0 * 2 * comm.size());
}

// Every rank has the latent, and asks for the whole video.
bool tiled_decode(Comm const& comm) {
  shardops::TiledDecodeOptions options;
  options.tile = {2, 4, 4};
  options.spatial_overlap = 0.25;
  options.spatial_upsample = 2;
  options.blend = shardops::TileBlend::seamless;
  options.output_type = shardops::Element::float32;
  options.replicate = true;
  shardops::TiledDecode<float> plan(comm, {1, 3, 2, 10, 10}, options);
  auto const video = filled<float*****>(0, 1, 3, 2, 20, 20);
  plan.run(Space(), filled<float*****>(7, 1, 3, 2, 10, 10), video);
  return report("tiled_decode", first_of(video), 7);
}

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  Kokkos::initialize(argc, argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);

  bool right = true;
  try {
    Comm const comm(half);
    for (auto* const example : {siglip_loss, knn, disco_conv, conv3d, tiled_decode}) right = example(comm) && right;
  } catch (std::exception const& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }

  MPI_Comm_free(&half);
  Kokkos::finalize();
  MPI_Finalize();
  return right ? 0 : 1;
}
