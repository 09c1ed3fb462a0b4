#include <cstdio>
#include <cstdlib>

#include "shardops/run/commands.hpp"
#include "shardops/run/executor.hpp"
#include "shardops/run/machine.hpp"
#include "shardops/run/report.hpp"
#include "shardops/run/runtime.hpp"

namespace shardops::run {
namespace {

/// Everything that can be refused is refused here, before any work.
Job prepare(Group const& world, std::string const& path, std::vector<std::string> const& overrides) {
  std::string text;
  world.agree([&] {
    limit_simd_from_environment();
    if (world.rank() == 0) text = deck::read_deck_text(path);
  });
  text = world.broadcast(text, 0);

  Group const node = world.node();
  MemoryLimit const limit = memory_share(node);
  Job job;
  world.agree([&] { job = draft_job(text, path, overrides, world.size()); });
  fit_job(job, limit, &world);
  world.agree([&] {
    if (world.rank() == 0) require_writable_output(job, path);
  });
  auto const warnings = speed_warnings(node);
  if (world.rank() == 0) {
    for (std::string const& warning : warnings) print_warning(warning);
    print_warnings(job);
  }
  return job;
}

}  // namespace

int run_deck(std::string const& path, std::vector<std::string> const& overrides) {
  catch_stop_signals();
  MpiRuntime const mpi;
  Group const world(MPI_COMM_WORLD);
  Supervisor supervisor(world);
  // Outside the guard, so that an error does not unwind through them.
  std::optional<KokkosRuntime> kokkos;
  std::optional<Job> job;
  std::optional<Comm> comm;
  std::optional<Executor> executor;
  supervisor.guard([&] {
    kokkos.emplace();
    job = prepare(world, path, overrides);
    if (job->deck.run.has("time_limit")) supervisor.set_time_limit(job->deck.run.real("time_limit"));
    comm.emplace(world.mpi(), CommOptions{job->transport});
    executor.emplace(*job, *comm, supervisor).run();
  });
  return done;
}

void print_error_once(std::string const& message) {
  std::optional<MpiRuntime> mpi;
  for (char const* const launcher_sets : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"}) {
    if (!mpi && std::getenv(launcher_sets) != nullptr) mpi.emplace();
  }
  int rank = 0;
  if (mpi) MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) std::fprintf(stderr, "shardops: error: %s\n", message.c_str());
  if (mpi) MPI_Barrier(MPI_COMM_WORLD);  // a launcher kills the rest when one rank ends badly
}

}  // namespace shardops::run
